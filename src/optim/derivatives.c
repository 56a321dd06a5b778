/* Primitives that cost nothing until they are differentiated. */
#include "ebbtide/linalg.h"
#include "ebbtide/transform.h"
#include "optim/state_arrays.h"

/* root(z, captures..., a sparse structure's constants) is z. Its body is the residual
 * F(z, captures...). Its params, if it has any, are the rest of the structure. */
static bool root_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    (void)g;
    out[0] = e->in[0];
    return true;
}

static ebb_structure structure_of_root(ebb_graph *outer, const ebb_eqn *e,
                                       const ebb_closure *residual, ebb_val *args) {
    if (e->nparams) {
        ebb_structure s = {(ebb_structure_kind)e->params[0],
                           e->params[1],
                           e->params[2],
                           EBB_NONE,
                           EBB_NONE,
                           EBB_NONE};
        if (ebb_has_factors(&s)) {
            s.plan = e->in[e->nin - 3];
            s.colours = e->in[e->nin - 2];
            s.long_rows = e->in[e->nin - 1];
        }
        return s;
    }
    if (!ebb_seeks_structure(ebb_type_size(e->types[0]), EBB_LINEAR_AUTO))
        return (ebb_structure){0};
    ebb_graph *g = ebb_nest(outer);
    ebb_val z = args[0], value = EBB_NONE;
    args[0] = ebb_input(g, e->types[0]);
    ebb_apply(g, residual, args, &value);
    args[0] = z;
    return ebb_structure_of(outer, ebb_nest_close(g, &value, 1), EBB_LINEAR_AUTO);
}

/* dz = -(dF/dz)^-1 dF, taken at the node's own result, so that higher derivatives are right. */
static void root_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    size_t count = e->bodies[0]->ninputs;
    bool moves = false;
    for (size_t i = 1; i < count; i++)
        moves |= !ebb_is_none(d[i]);
    ebb_val *args = moves ? ebb_graph_alloc(g, 2 * count, sizeof *args) : NULL;
    if (!args)
        return;
    ebb_val *tangents = args + count;
    args[0] = e->out[0];
    ebb_copy_values(args + 1, e->in + 1, count - 1);
    ebb_copy_values(tangents + 1, d + 1, count - 1);

    ebb_closure *residual = ebb_closure_of_body(g, e->bodies[0]);
    ebb_val value = EBB_NONE, change = EBB_NONE, slope = EBB_NONE;
    ebb_jvp(g, residual, args, tangents, &value, &change);
    if (ebb_is_none(change))
        return;
    ebb_structure structure = structure_of_root(g, e, residual, args);
    if (structure.kind) {
        dout[0] =
            ebb_solve_map(g, &structure, ebb_linearised(g, residual, args), ebb_neg(g, change));
        return;
    }
    ebb_jacfwd(g, residual, args, 0, &value, &slope);
    if (e->types[0].rank == 0)
        dout[0] = ebb_tan_mul(g, change, ebb_div(g, ebb_float(g, -1), slope));
    else
        dout[0] = ebb_solve(g, ebb_neg(g, slope), change);
}

EBB_PRIM(root_primitive, .name = "root", .jvp = root_jvp, .expand = root_expand);

ebb_val ebb_as_structured_root(ebb_graph *g, const ebb_closure *residual, ebb_val z,
                               const ebb_structure *s) {
    const ebb_val *operands = ebb_closure_operands(g, residual, &z);
    size_t count = operands ? residual->body->ninputs : 0;
    ebb_val *in = ebb_graph_alloc(g, count + 3, sizeof *in);
    if (!operands || !in)
        return z;
    ebb_copy_values(in, operands, count);
    if (s && ebb_has_factors(s)) {
        ebb_copy_values(in + count, (ebb_val[]){s->plan, s->colours, s->long_rows}, 3);
        count += 3;
    }
    ebb_type type = ebb_type_of(g, z);
    ebb_eqn e = {.prim = &root_primitive,
                 .in = in,
                 .nin = count,
                 .types = &type,
                 .nout = 1,
                 .params = s ? (int64_t[]){s->kind, s->nfactors, s->ncolours} : NULL,
                 .nparams = s ? 3 : 0,
                 .bodies = &residual->body,
                 .nbodies = 1};
    ebb_emit(g, &e, &z);
    return z;
}

ebb_val ebb_as_root(ebb_graph *g, const ebb_closure *residual, ebb_val z) {
    return ebb_as_structured_root(g, residual, z, NULL);
}

/* correction(z, the residual's captures..., the inverse's captures...) is z. Its bodies are the
 * residual F and a rough inverse of dF/dz. */
enum { CHORD_ITERATIONS = 3 };

static void correction_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    size_t count = e->bodies[0]->ninputs;
    ebb_val *args = ebb_graph_alloc(g, e->nin + count + 1, sizeof *args);
    if (!args)
        return;
    ebb_val *tangents = args + count, *inputs = tangents + count, value = EBB_NONE,
            change = EBB_NONE;
    args[0] = e->out[0];
    ebb_copy_values(args + 1, e->in + 1, count - 1);
    ebb_copy_values(tangents + 1, d + 1, count - 1);
    ebb_copy_values(inputs + 1, e->in + count, e->nin - count);
    ebb_closure *residual = ebb_closure_of_body(g, e->bodies[0]);
    ebb_jvp(g, residual, args, tangents, &value, &change);
    const ebb_closure *slope = ebb_is_none(change) ? NULL : ebb_linearised(g, residual, args);
    for (int i = 0; slope && i < CHORD_ITERATIONS; i++) {
        if (i)
            ebb_apply(g, slope, dout, &value);
        inputs[0] = i ? ebb_add(g, change, value) : change;
        ebb_inline(g, e->bodies[1], inputs, &value);
        dout[0] = i ? ebb_sub(g, dout[0], value) : ebb_neg(g, value);
    }
}

EBB_PRIM(correction_primitive, .name = "correction", .jvp = correction_jvp, .expand = root_expand);

ebb_val ebb_as_correction(ebb_graph *g, const ebb_closure *residual, const ebb_closure *inverse,
                          ebb_val z) {
    if (!residual || !inverse)
        return z;
    size_t count = 1 + residual->ncaptures + inverse->ncaptures;
    ebb_val *in = ebb_graph_alloc(g, count, sizeof *in);
    if (!in)
        return z;
    in[0] = z;
    ebb_capture_values(g, residual, in + 1);
    ebb_capture_values(g, inverse, in + 1 + residual->ncaptures);
    ebb_type type = ebb_type_of(g, z);
    ebb_eqn e = {.prim = &correction_primitive,
                 .in = in,
                 .nin = count,
                 .types = &type,
                 .nout = 1,
                 .bodies = (ebb_body *[]){residual->body, inverse->body},
                 .nbodies = 2};
    ebb_emit(g, &e, &z);
    return z;
}
