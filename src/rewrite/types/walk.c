/* The walk over a body that splits each node. */
#include "rewrite/split_types.h"

#include "rewrite/thresholds.h"
#include "rewrite/types/parts.h"
#include "transform/frame.h"

typedef bool expansion(ebb_graph *g, const ebb_eqn *e, ebb_val *out);

static void split_body(ebb_graph *g, const ebb_body *body, const parts *inputs, parts *outputs);

static size_t count_parts(const ebb_type *types, size_t count) {
    size_t total = count;
    for (size_t i = 0; i < count; i++)
        total += ebb_is_complex(types[i].dtype);
    return total;
}

/* Each complex value takes two places. Gives how many were filled. */
static size_t flatten(const parts *values, size_t count, ebb_val *flat) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        flat[used++] = values[i].re;
        if (!ebb_is_none(values[i].im))
            flat[used++] = values[i].im;
    }
    return used;
}

/* The graph owns it. NULL after an error. */
static ebb_body *split_inner_body(ebb_graph *g, ebb_body *body) {
    if (!body->has_split_types)
        return body;
    ebb_graph *inner = ebb_nest(g);
    parts *inputs = EBB_NEW(g, parts, body->ninputs), *outputs = EBB_NEW(g, parts, body->noutputs);
    ebb_val *flat = EBB_NEW(g, ebb_val, 2 * (size_t)body->noutputs);
    for (uint32_t i = 0; flat && i < body->ninputs; i++) {
        ebb_type type = body->nodes[i].type;
        inputs[i].re = ebb_input(inner, part_type(type));
        if (ebb_is_complex(type.dtype))
            inputs[i].im = ebb_input(inner, part_type(type));
    }
    if (flat)
        split_body(inner, body, inputs, outputs);
    ebb_closure *f = ebb_nest_close(inner, flat, flat ? flatten(outputs, body->noutputs, flat) : 0);
    return f ? f->body : NULL;
}

/* Loops, branches and stacks carry the parts side by side. */
static void carry_parts(ebb_graph *g, const ebb_eqn *e, const parts *in, parts *out) {
    int64_t params[EBB_SCAN_NPARAMS] = {0};
    ebb_val *flat_in = EBB_NEW(g, ebb_val, 2 * e->nin),
            *flat_out = EBB_NEW(g, ebb_val, 2 * e->nout);
    ebb_type *types = EBB_NEW(g, ebb_type, 2 * e->nout);
    ebb_body **bodies = EBB_NEW(g, ebb_body *, e->nbodies);
    for (size_t b = 0; bodies && b < e->nbodies; b++)
        bodies[b] = split_inner_body(g, e->bodies[b]);
    if (ebb_graph_failed(g))
        return;
    ebb_eqn wide = {.prim = e->prim,
                    .in = flat_in,
                    .nin = flatten(in, e->nin, flat_in),
                    .types = types,
                    .params = params,
                    .nparams = e->nparams,
                    .bodies = bodies,
                    .nbodies = e->nbodies};
    for (size_t i = 0; i < e->nout; i++)
        for (size_t k = count_parts(&e->types[i], 1); k > 0; k--)
            types[wide.nout++] = part_type(e->types[i]);
    for (size_t i = 0; i < e->nparams; i++)
        params[i] = e->params[i];
    size_t nsums = e->prim->op == EBB_OP_MAP ? (size_t)params[EBB_MAP_NSUMS] : 0;
    if (e->prim->op == EBB_OP_SCAN) {
        size_t ncarry = (size_t)params[EBB_SCAN_NCARRY], nxs = (size_t)params[EBB_SCAN_NXS];
        params[EBB_SCAN_NCARRY] = (int64_t)count_parts(e->in_types, ncarry);
        params[EBB_SCAN_NXS] = (int64_t)count_parts(e->in_types + ncarry, nxs);
    } else if (e->prim->op == EBB_OP_MAP) {
        params[EBB_MAP_NXS] = (int64_t)count_parts(e->in_types, (size_t)params[EBB_MAP_NXS]);
        params[EBB_MAP_NSUMS] = (int64_t)count_parts(e->types + e->nout - nsums, nsums);
    }
    ebb_emit(g, &wide, flat_out);
    for (size_t i = 0; i < e->nout; i++) {
        out[i].re = ebb_fitted(g, *flat_out++, i + nsums < e->nout ? EBB_BOOL : e->types[i].dtype);
        if (ebb_is_complex(e->types[i].dtype))
            out[i].im = *flat_out++;
    }
}

/* The expansion is traced on the node's own types, and then split. */
static bool split_expansion(ebb_graph *g, const ebb_eqn *e, expansion *expand, const parts *in,
                            parts *out) {
    ebb_val *values = EBB_NEW(g, ebb_val, e->nin + e->nout);
    if (!values)
        return true;
    ebb_graph *inner = ebb_nest(g);
    for (size_t i = 0; i < e->nin; i++)
        values[i] = ebb_input(inner, e->in_types[i]);
    ebb_eqn apart = *e;
    apart.in = values;
    bool expanded = expand(inner, &apart, values + e->nin);
    const ebb_closure *f = ebb_nest_close(inner, values + e->nin, expanded ? e->nout : 0);
    if (f && f->ncaptures)
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a primitive captured an array while expanding");
    else if (f && expanded)
        split_body(g, f->body, in, out);
    return expanded || !f;
}

/* The node's own operation on one part. Operands that are not complex serve both. */
static void emit_on_part(ebb_graph *g, const ebb_eqn *e, const parts *in, bool imaginary,
                         parts *out) {
    ebb_val *values = EBB_NEW(g, ebb_val, e->nin + e->nout);
    ebb_type *types = EBB_NEW(g, ebb_type, e->nout);
    if (!types)
        return;
    for (size_t i = 0; i < e->nin; i++)
        values[i] = imaginary && !ebb_is_none(in[i].im) ? in[i].im : in[i].re;
    for (size_t i = 0; i < e->nout; i++)
        types[i] = part_type(e->types[i]);
    ebb_eqn wide = *e;
    wide.in = values;
    wide.types = types;
    ebb_emit(g, &wide, values + e->nin);
    for (size_t i = 0; i < e->nout; i++)
        *(imaginary ? &out[i].im : &out[i].re) = values[e->nin + i];
}

static parts converted(ebb_graph *g, parts x, ebb_dtype from, ebb_type to) {
    if (!ebb_is_complex(to.dtype))
        return (parts){.re = ebb_narrow_convert(g, x.re, from, to.dtype)};
    ebb_dtype part = ebb_part_of(to.dtype);
    ebb_val re = ebb_narrow_convert(g, x.re, ebb_is_complex(from) ? ebb_part_of(from) : from, part);
    return (parts){re,
                   ebb_is_complex(from) ? ebb_convert(g, x.im, part) : ebb_zeros(g, part_type(to))};
}

static ebb_val reinterpreted(ebb_graph *g, ebb_val x, ebb_dtype from, ebb_dtype to) {
    if (ebb_dtype_bytes(to) > 2)
        return ebb_bitcast(g, x, ebb_part_of(to));
    ebb_val bits = from == EBB_BOOL ? ebb_convert(g, x, EBB_U32) : ebb_narrow_bits(g, x, from);
    return to == EBB_BOOL ? ebb_convert(g, bits, to) : ebb_narrow_from_bits(g, bits, to);
}

/* A real matrix in a complex product takes half the work. */
static ebb_val matrix_term(ebb_graph *g, ebb_val x, ebb_val y) {
    return is_literal_zero(g, x) || is_literal_zero(g, y) ? EBB_NONE : ebb_matmul(g, x, y);
}

static parts matrix_product(ebb_graph *g, parts x, parts y, ebb_type type) {
    ebb_val re = ebb_matmul(g, x.re, y.re), taken = matrix_term(g, x.im, y.im);
    ebb_val im = matrix_term(g, x.re, y.im), added = matrix_term(g, x.im, y.re);
    re = ebb_is_none(taken) ? re : ebb_sub(g, re, taken);
    return (parts){re, ebb_tan_or_zeros(g, ebb_tan_add(g, im, added), part_type(type))};
}

static ebb_combine combining_of(const ebb_eqn *e) {
    ebb_opcode op = e->prim->op;
    bool combines = op == EBB_OP_REDUCE || op == EBB_OP_UPDATE || op == EBB_OP_SCATTER;
    return combines ? (ebb_combine)e->params[0] : EBB_COMBINE_SET;
}

/* Whether each element of the result is one of an operand's. */
static bool only_moves(const ebb_eqn *e) {
    ebb_opcode op = e->prim->op;
    if (op >= EBB_OP_BROADCAST && op <= EBB_OP_REDUCE)
        return combining_of(e) == EBB_COMBINE_SET;
    return op == EBB_OP_SELECT || op == EBB_OP_STOP_GRADIENT;
}

static void split_complex(ebb_graph *g, const ebb_eqn *e, const parts *in, parts *out) {
    ebb_opcode op = e->prim->op;
    if (only_moves(e) || combining_of(e) == EBB_COMBINE_ADD || op == EBB_OP_ADD ||
        op == EBB_OP_SUB || op == EBB_OP_NEG || ebb_has_trait(e->prim, EBB_ONLY_ADDS)) {
        emit_on_part(g, e, in, false, out);
        emit_on_part(g, e, in, true, out);
    } else if (combining_of(e) != EBB_COMBINE_SET) {
        split_expansion(g, e, ebb_expand_combining, in, out);
    } else if (op == EBB_OP_MATMUL) {
        *out = matrix_product(g, in[0], in[1], e->types[0]);
    } else if (op != EBB_OP_OTHER) {
        *out = ebb_complex_operation(g, op, in[0], in[e->nin - 1]);
    } else if (e->prim == &ebb_prim_complex) {
        *out = (parts){in[0].re, in[1].re};
    } else if (e->prim == &ebb_prim_modulus) {
        out->re = ebb_modulus_of_parts(g, in[0]);
    } else if (ebb_has_trait(e->prim, EBB_MOVES_PARTS)) {
        out->re = e->prim == &ebb_prim_real ? in[0].re : in[0].im;
    } else {
        ebb_graph_fail(g, EBB_ERR_TYPE, "%s does not accept complex numbers", e->prim->name);
    }
}

/* Few places are wrapped or rounded by themselves, so that the rest of the array is not read. */
static ebb_val fitted_where_scattered(ebb_graph *g, const ebb_eqn *e, const parts *in, ebb_val x) {
    ebb_dtype dtype = e->types[0].dtype;
    if (!ebb_is_narrow(dtype) || ebb_size(g, in[1].re) > ebb_size(g, x) / SIZE_FOR_EACH_WRITTEN)
        return ebb_fitted(g, x, dtype);
    ebb_val at[EBB_MAX_RANK];
    size_t count = e->nin - 2;
    for (size_t i = 0; i < count; i++)
        at[i] = in[2 + i].re;
    ebb_val fitted = ebb_fitted(g, ebb_gather(g, x, at, count), dtype);
    return ebb_scatter(g, x, fitted, at, count, EBB_COMBINE_SET);
}

static void split_narrow(ebb_graph *g, const ebb_eqn *e, parts *in, parts *out) {
    ebb_opcode op = e->prim->op;
    ebb_combine how = combining_of(e);
    bool compares = how == EBB_COMBINE_MIN || how == EBB_COMBINE_MAX;
    if (ebb_op_is_elementwise(op)) {
        out->re = ebb_narrow_operation(g, op, e->in_types[0].dtype,
                                       (ebb_val[]){in[0].re, in[e->nin - 1].re});
        if (!ebb_is_none(out->re))
            return;
    }
    /* Only the window needs rounding, and the update may then stay in place. */
    if (op == EBB_OP_UPDATE && how != EBB_COMBINE_SET) {
        split_expansion(g, e, ebb_expand_combining, in, out);
        return;
    }
    bool wraps = op == EBB_OP_NEG || (op >= EBB_OP_ADD && op <= EBB_OP_MUL) ||
                 (op >= EBB_OP_NOT && op <= EBB_OP_XOR);
    ebb_dtype dtype = e->types[0].dtype;
    for (size_t i = 0; wraps && ebb_is_narrow(dtype) && ebb_is_integer(dtype) && i < e->nin; i++)
        in[i].re = ebb_unwrapped(g, in[i].re, dtype);
    /* Gathers are quicker from a wide copy than from an argument's narrow memory. */
    if (op == EBB_OP_GATHER && ebb_is_unsigned(dtype) &&
        ebb_type_size(e->types[0]) > ebb_size(g, in[0].re))
        in[0].re = ebb_fitted(g, in[0].re, dtype);
    bool flips = compares && dtype == EBB_U64;
    for (size_t i = 0; flips && i < 2 && i < e->nin; i++)
        in[i].re = ebb_flip_top_bit(g, in[i].re);
    emit_on_part(g, e, in, false, out);
    if (flips)
        out->re = ebb_flip_top_bit(g, out->re);
    for (size_t i = 0; !compares && !only_moves(e) && i < e->nout; i++)
        out[i].re = op == EBB_OP_SCATTER ? fitted_where_scattered(g, e, in, out->re)
                                         : ebb_fitted(g, out[i].re, e->types[i].dtype);
}

static bool any_type_is(const ebb_eqn *e, bool (*test)(ebb_dtype)) {
    for (size_t i = 0; i < e->nin + e->nout; i++)
        if (test(i < e->nin ? e->in_types[i].dtype : e->types[i - e->nin].dtype))
            return true;
    return false;
}

static bool needs_splitting(const ebb_eqn *e) {
    for (size_t b = 0; b < e->nbodies; b++)
        if (e->bodies[b]->has_split_types)
            return true;
    return any_type_is(e, ebb_is_split);
}

static parts literal_parts(ebb_graph *g, ebb_type type, int64_t param) {
    ebb_val re =
        ebb_literal(g, part_type(type), ebb_number_fit(type.dtype, (ebb_number){.integer = param}));
    return (parts){re, ebb_is_complex(type.dtype) ? ebb_number_like(g, re, 0) : EBB_NONE};
}

/* The halves of a stack of parts, as ebb_as_pairs makes for a kernel that takes real pairs. */
static bool rejoins_pairs(ebb_graph *g, const ebb_eqn *e, const parts *in, parts *out) {
    ebb_type type = e->types[0];
    if (e->nin != 2 || e->params[0] != type.rank - 1 || type.shape[type.rank - 1] != 2 ||
        e->in_types[0].shape[type.rank - 1] != 1)
        return false;
    ebb_val re = ebb_reshape(g, in[0].re, type.rank - 1, type.shape);
    out->re = ebb_joined_pairs(g, (parts){re, ebb_reshape(g, in[1].re, type.rank - 1, type.shape)});
    return true;
}

static void split_node(ebb_graph *g, const ebb_eqn *e, parts *in, parts *out) {
    ebb_opcode op = e->prim->op;
    if (!needs_splitting(e)) {
        if (op != EBB_OP_CONCAT || !rejoins_pairs(g, e, in, out))
            emit_on_part(g, e, in, false, out);
        return;
    }
    if (op == EBB_OP_OTHER && e->prim->expand && split_expansion(g, e, e->prim->expand, in, out))
        return;
    if (op >= EBB_OP_SCAN)
        carry_parts(g, e, in, out);
    else if (op == EBB_OP_LITERAL)
        *out = literal_parts(g, e->types[0], e->params[0]);
    else if (op == EBB_OP_TABLE)
        *out = ebb_split_table(g, e->types[0], e->params);
    else if (op == EBB_OP_CONVERT)
        *out = converted(g, in[0], e->in_types[0].dtype, e->types[0]);
    else if (op == EBB_OP_BITCAST)
        out->re = reinterpreted(g, in[0].re, e->in_types[0].dtype, e->types[0].dtype);
    else if (e->prim->run_unsplit)
        ebb_call_unsplit(g, e, in, out);
    else if (any_type_is(e, ebb_is_complex))
        split_complex(g, e, in, out);
    else
        split_narrow(g, e, in, out);
}

/* Whether only the first result of a tuple is read. */
static bool gives_only_first(const ebb_body *body, uint32_t index) {
    uint32_t second = index + 2, others = body->nodes[index].nresults - 1;
    for (uint32_t i = 0; i < body->noutputs; i++)
        if (body->outputs[i] - second < others)
            return false;
    for (const ebb_node *node = body->nodes + second; node < body->nodes + body->nnodes; node++)
        for (uint32_t i = 0; i < node->nin; i++)
            if (node->in[i] - second < others)
                return false;
    return true;
}

static void split_body(ebb_graph *g, const ebb_body *body, const parts *inputs, parts *outputs) {
    parts *values = EBB_NEW(g, parts, body->nnodes);
    const ebb_val *unused = EBB_NEW(g, ebb_val, body->nnodes);
    for (uint32_t index = 0; index < body->nnodes && !ebb_graph_failed(g); index++) {
        const ebb_node *node = &body->nodes[index];
        ebb_eqn e;
        if (index < body->ninputs)
            values[index] = inputs[index];
        if (index < body->ninputs || node->prim->op == EBB_OP_RESULT)
            continue;
        parts *in = EBB_NEW(g, parts, node->nin);
        if (!ebb_node_equation(g, body, index, unused, &e))
            break;
        for (uint32_t i = 0; i < node->nin; i++)
            in[i] = values[node->in[i]];
        if (node->prim->may_give_one && needs_splitting(&e) && gives_only_first(body, index))
            e.nout = 1;
        split_node(g, &e, in, values + ebb_first_result(body, index));
    }
    for (uint32_t i = 0; i < body->noutputs && !ebb_graph_failed(g); i++)
        outputs[i] = values[body->outputs[i]];
}

void ebb_inline_split(ebb_graph *g, const ebb_body *body, const ebb_val *inputs, ebb_val *outputs) {
    parts *in = EBB_NEW(g, parts, body->ninputs), *out = EBB_NEW(g, parts, body->noutputs);
    if (!out)
        return;
    for (uint32_t i = 0; i < body->ninputs; i++)
        in[i] = ebb_from_words(g, inputs[i], body->nodes[i].type.dtype);
    split_body(g, body, in, out);
    for (uint32_t i = 0; i < body->noutputs; i++)
        outputs[i] = ebb_to_words(g, out[i], ebb_body_output_type(body, i).dtype);
}
