/* Simplifying elementwise operations as they are emitted.
 *
 * No rewrite changes a result at infinity, NaN or -0. So for floats x * 0, x - x and x + 0 stay:
 * they are NaN, NaN and +0 at infinity, infinity and -0. A new rule must be known to fold.h. */
#include <math.h>

#include "base/context.h"
#include "graph/elementwise.h"
#include "graph/literal.h"

/* Repeated squaring loses about half an ulp for each unit of the power. */
enum { LARGEST_UNROLLED_POWER = 8 };

static ebb_val on_scalars(ebb_graph *g, const ebb_eqn *e) {
    ebb_val scalars[3];
    for (size_t i = 0; i < e->nin; i++)
        if (ebb_is_none(scalars[i] = ebb_repeated_scalar(g, e->in[i])))
            return EBB_NONE;
    ebb_type type = e->types[0];
    type.rank = 0;
    ebb_val scalar = ebb_emit_one(g, e->prim, type, scalars, e->nin, NULL, 0);
    return ebb_broadcast_to(g, scalar, e->types[0].rank, e->types[0].shape);
}

static ebb_number reinterpret(ebb_number number, ebb_dtype from, ebb_dtype to) {
    _Alignas(ebb_number) char bytes[sizeof number];
    ebb_number_store(from, bytes, 0, number);
    return ebb_number_load(to, bytes, 0);
}

static ebb_val on_literals(ebb_graph *g, const ebb_eqn *e, ebb_dtype dtype, ebb_number *in) {
    ebb_type type = e->types[0];
    ebb_number out;
    if (e->prim->op == EBB_OP_CONVERT)
        return ebb_literal(g, type, ebb_number_convert(in[0], dtype, type));
    if (e->prim->op == EBB_OP_STOP_GRADIENT)
        return e->in[0];
    /* Negating a weak number keeps its precision. */
    if (e->prim->op == EBB_OP_NEG && type.weak && ebb_is_float(dtype))
        return ebb_literal(g, type, (ebb_number){.real = -in[0].real});
    for (int i = 0; i < 2; i++)
        in[i] = ebb_number_fit(dtype, in[i]);
    if (e->prim->op == EBB_OP_BITCAST) {
        out = reinterpret(in[0], dtype, type.dtype);
        /* A literal f32 is held as a double, which would alter the bits of some NaNs. */
        return type.dtype == EBB_F32 && isnan(out.real) ? EBB_NONE : ebb_literal(g, type, out);
    }
    if (!ebb_number_apply(e->prim->op, dtype, in, &out))
        return EBB_NONE;
    bool is_sought = ebb_is_float(type.dtype) && isinf(out.real) &&
                     ebb_graph_context(g)->float_checks & EBB_CHECK_INFS;
    return is_sought ? EBB_NONE : ebb_literal(g, type, out);
}

static ebb_val half_power(ebb_graph *g, ebb_val x) {
    ebb_val at_end = ebb_eq(g, x, ebb_number_like(g, x, -INFINITY));
    ebb_val root = ebb_shift(g, ebb_sqrt(g, x), 0); /* Adding 0 makes -0 positive, as pow does. */
    return ebb_where(g, at_end, ebb_number_like(g, x, INFINITY), root);
}

static bool has_exact_inverse(ebb_dtype dtype, double c) {
    int exponent = 0, limit = dtype == EBB_F32 ? 120 : 1000;
    return isfinite(c) && fabs(frexp(c, &exponent)) == 0.5 && exponent > -limit && exponent < limit;
}

/* x op c, or c op x if `c_first`. */
static ebb_val with_real(ebb_graph *g, const ebb_eqn *e, bool c_first, double c) {
    ebb_val x = e->in[c_first];
    switch (e->prim->op) {
    case EBB_OP_ADD: return c == 0 && signbit(c) ? x : EBB_NONE;
    case EBB_OP_SUB: return !c_first && c == 0 && !signbit(c) ? x : EBB_NONE;
    case EBB_OP_MUL: return c == 1 ? x : c == -1 ? ebb_neg(g, x) : EBB_NONE;
    case EBB_OP_DIV:
        return !c_first && has_exact_inverse(e->types[0].dtype, c) ? ebb_scale(g, x, 1 / c)
                                                                   : EBB_NONE;
    case EBB_OP_WEIGH:
        return (c_first && c != 0) || (!c_first && isfinite(c)) ? ebb_mul(g, e->in[0], e->in[1])
                                                                : EBB_NONE;
    case EBB_OP_POW:
        if (!c_first && c == rint(c) && fabs(c) <= LARGEST_UNROLLED_POWER &&
            (c >= -1 || ebb_is_complex(e->types[0].dtype)))
            return ebb_whole_power(g, x, (int64_t)c);
        return !c_first && c == 0.5 ? half_power(g, x) : EBB_NONE;
    default: return EBB_NONE;
    }
}

static ebb_val with_integer(const ebb_eqn *e, bool c_first, int64_t c) {
    ebb_val x = e->in[c_first], constant = e->in[!c_first];
    bool all_set = c == ebb_number_fit(e->types[0].dtype, (ebb_number){.integer = -1}).integer;
    switch (e->prim->op) {
    case EBB_OP_ADD:
    case EBB_OP_XOR: return c == 0 ? x : EBB_NONE;
    case EBB_OP_SUB:
    case EBB_OP_SHL:
    case EBB_OP_SHR:
    case EBB_OP_SAR: return !c_first && c == 0 ? x : EBB_NONE;
    case EBB_OP_MUL: return c == 1 ? x : c == 0 ? constant : EBB_NONE;
    case EBB_OP_DIV: return !c_first && c == 1 ? x : EBB_NONE;
    case EBB_OP_AND: return all_set ? x : c == 0 ? constant : EBB_NONE;
    case EBB_OP_OR: return c == 0 ? x : all_set ? constant : EBB_NONE;
    default: return EBB_NONE;
    }
}

static ebb_val with_constants(ebb_graph *g, const ebb_eqn *e) {
    ebb_number in[2] = {{0}, {0}};
    bool known[2] = {ebb_uniform_number(g, e->in[0], &in[0]), false};
    if (e->prim->op == EBB_OP_SELECT)
        return known[0] ? e->in[in[0].integer ? 1 : 2] : EBB_NONE;
    known[1] = e->nin == 1 || ebb_uniform_number(g, e->in[1], &in[1]);
    ebb_dtype dtype = ebb_dtype_of(g, e->in[0]);
    /* The splitting pass gives arithmetic on these types its meaning, and it is folded then. */
    bool converts = e->prim->op == EBB_OP_CONVERT || e->prim->op == EBB_OP_STOP_GRADIENT;
    if (!converts && (ebb_is_split(dtype) || ebb_is_split(e->types[0].dtype)))
        return known[1] && e->prim->op == EBB_OP_POW && ebb_is_complex(dtype) && in[1].real != 0.5
                   ? with_real(g, e, false, in[1].real)
                   : EBB_NONE;
    if (known[0] && known[1])
        return e->types[0].rank ? EBB_NONE : on_literals(g, e, dtype, in);
    if (e->nin == 1 || (!known[0] && !known[1]))
        return EBB_NONE;
    ebb_number c = ebb_number_fit(dtype, in[known[1]]);
    return ebb_is_float(dtype) ? with_real(g, e, known[0], c.real)
                               : with_integer(e, known[0], c.integer);
}

static ebb_val by_structure(ebb_graph *g, const ebb_eqn *e, ebb_origin first) {
    ebb_opcode op = e->prim->op;
    bool repeats = first.node->prim == e->prim;
    switch (op) {
    case EBB_OP_NEG:
    case EBB_OP_NOT: return repeats ? ebb_origin_operand(first, 0) : EBB_NONE;
    case EBB_OP_ABS:
    case EBB_OP_STOP_GRADIENT: return repeats ? e->in[0] : EBB_NONE;
    case EBB_OP_AND:
    case EBB_OP_OR:
    case EBB_OP_MIN:
    case EBB_OP_MAX: return ebb_same_val(e->in[0], e->in[1]) ? e->in[0] : EBB_NONE;
    case EBB_OP_SELECT: return ebb_same_val(e->in[1], e->in[2]) ? e->in[1] : EBB_NONE;
    case EBB_OP_CONVERT:
        if (first.node->type.dtype == e->types[0].dtype &&
            first.node->type.weak == e->types[0].weak)
            return e->in[0];
        /* A change of weakness alone leaves the value as it was. */
        if (repeats && first.owner->nodes[first.node->in[0]].type.dtype == first.node->type.dtype)
            return ebb_convert_like(g, ebb_origin_operand(first, 0), e->types[0]);
        return EBB_NONE;
    default: return EBB_NONE;
    }
}

static bool may_be_uniform(const ebb_node *node) {
    return node->prim == &ebb_prim_literal || node->prim == &ebb_prim_broadcast;
}

static bool found(ebb_val folded, ebb_val *out) {
    if (folded.trace)
        *out = folded;
    return folded.trace;
}

bool ebb_fold_elementwise(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_origin first = ebb_origin_of(g, e->in[0]);
    bool any_uniform = may_be_uniform(first.node) ||
                       (e->nin > 1 && may_be_uniform(ebb_origin_of(g, e->in[1]).node));
    return found(by_structure(g, e, first), out) ||
           (any_uniform && e->types[0].rank && found(on_scalars(g, e), out)) ||
           (any_uniform && found(with_constants(g, e), out));
}
