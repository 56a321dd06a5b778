/* Higher derivatives multiply one tangent by another. The product stays one node until lowering:
 * differentiating its masks would lose a term wherever a tangent merely passes through zero. */
#include "graph/elementwise.h"

static bool product_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    for (int k = 0; k < 2; k++) {
        double value = 0;
        if (ebb_uniform_value(g, e->in[k], &value)) {
            *out = value == 0 ? ebb_zeros(g, e->types[0]) : ebb_tan_mul(g, e->in[1 - k], e->in[k]);
            return true;
        }
    }
    return false;
}

static void product_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val from_first = ebb_tangent_product(g, d[0], e->in[1]);
    *dout = ebb_tan_add(g, from_first, ebb_tangent_product(g, d[1], e->in[0]));
}

static void product_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    size_t linear = ebb_is_none(e->in[1]);
    if (ebb_is_none(e->in[1 - linear]))
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a product of two tangents is not linear");
    else
        cin[linear] = ebb_tangent_product(g, ct[0], e->in[1 - linear]);
}

static bool product_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_val matters = ebb_ne(g, e->in[1], ebb_number_like(g, e->in[1], 0));
    *out =
        ebb_conform(g, ebb_tan_mul(g, ebb_tan_where(g, matters, e->in[0]), e->in[1]), e->types[0]);
    return true;
}

static const ebb_prim product_prim = {.name = "tangent_product",
                                      .fold = product_fold,
                                      .jvp = product_jvp,
                                      .transpose = product_transpose,
                                      .batch = ebb_batch_elementwise,
                                      .expand = product_expand};

ebb_val ebb_tangent_product(ebb_graph *g, ebb_val a, ebb_val b) {
    if (ebb_is_none(a))
        return EBB_NONE;
    ebb_val pair[] = {a, b};
    ebb_promote_all(g, pair, 2);
    ebb_broadcast_all(g, product_prim.name, pair, 2);
    ebb_type type = ebb_type_of(g, pair[0]);
    type.weak &= ebb_type_of(g, pair[1]).weak;
    return ebb_emit_one(g, &product_prim, type, pair, 2, NULL, 0);
}
