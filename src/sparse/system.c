/* Factors and solves as graph. A solve is differentiated through its map, never its factors. */
#include "sparse/system.h"

#include "ebbtide/arrange.h"
#include "ebbtide/transform.h"
#include "graph/prims.h"
#include "linalg/krylov.h"
#include "sparse/lu.h"

/* Each product costs as much as the whole basis, which a preconditioner lets be short. */
enum { GMRES_PRODUCTS = 1000, PLAIN_RESTART = 40, PRECONDITIONED_RESTART = 10 };

static ebb_closure *transposed_map(ebb_graph *g, const ebb_closure *map) {
    ebb_val origin = ebb_zeros(g, ebb_closure_input_type(map, 0)), unused = EBB_NONE;
    return ebb_vjp(g, map, &origin, NULL, &unused);
}

/* What a pattern leaves out is mixed into its entries, but mostly cancels if the columns have signs
 * with no pattern. A preconditioner is thus for the matrix with its columns so turned. */
static ebb_val with_signs(ebb_graph *g, ebb_val x) {
    ebb_val places = ebb_square(g, ebb_iota(g, EBB_F64, ebb_dim(g, x, -1)));
    ebb_val turns = ebb_scale(g, places, 0.6180339887498949);
    ebb_val flips = ebb_lt(g, ebb_sub(g, turns, ebb_floor(g, turns)), ebb_float(g, 0.5));
    return ebb_where(g, flips, ebb_neg(g, x), x);
}

/* The map's products with the rows of a matrix. */
static ebb_val products_with(ebb_graph *g, const ebb_closure *map, ebb_val seeds) {
    ebb_val products = ebb_poison();
    seeds = ebb_convert(g, seeds, ebb_closure_input_type(map, 0).dtype);
    ebb_vmap(g, map, &seeds, &(bool){true}, ebb_dim(g, seeds, 0), &products, NULL);
    return products;
}

ebb_val ebb_compress(ebb_graph *g, const ebb_structure *s, const ebb_closure *map) {
    if (s->kind == EBB_STRUCTURE_FREE)
        return ebb_float_as(g, EBB_F64, 0);
    ebb_val each = ebb_expand_dims(g, ebb_iota(g, EBB_I32, s->ncolours), 1), parts[2];
    bool is_turned = s->kind == EBB_STRUCTURE_LOCAL;
    ebb_val seeds = ebb_eq(g, each, s->colours);
    if (is_turned)
        seeds = with_signs(g, ebb_convert(g, seeds, EBB_F64));
    parts[0] = products_with(g, map, seeds);
    if (ebb_size(g, s->long_rows) == 0)
        return parts[0];
    ebb_val rows = ebb_iota(g, EBB_I32, ebb_size(g, s->colours));
    seeds = ebb_eq(g, ebb_expand_dims(g, s->long_rows, 1), rows);
    parts[1] = products_with(g, transposed_map(g, map), seeds);
    if (is_turned)
        parts[1] = with_signs(g, parts[1]);
    return ebb_concatenate(g, parts, 2, 0);
}

/* (products, plan) */
static ebb_status factorise_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    (void)kernel;
    return ebb_lu_factorise(ctx, buffers[1], buffers[0], buffers[2]);
}

EBB_PRIM(factorise_prim, .name = "sparse_factors", .run = factorise_run);

ebb_val ebb_factorise_compressed(ebb_graph *g, const ebb_structure *s, ebb_val products) {
    if (s->kind == EBB_STRUCTURE_FREE)
        return ebb_blank_sparse_factors(g, s);
    ebb_val in[] = {ebb_convert(g, products, EBB_F64), s->plan};
    return ebb_emit_one(g, &factorise_prim, ebb_type_make(EBB_F64, 1, &s->nfactors), in, 2, NULL,
                        0);
}

ebb_val ebb_blank_sparse_factors(ebb_graph *g, const ebb_structure *s) {
    return ebb_zeros(g, ebb_type_make(EBB_F64, 1, (int64_t[]){s->nfactors ? s->nfactors : 1}));
}

/* A solve's operands are these, and then whatever its body, the map, takes after its argument. */
enum { B, FACTORS, PLAN, CAPTURES };
enum { KIND, TRANSPOSED, NPARAMS };

static ebb_status substitute_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return ebb_lu_substitute(ctx, buffers[PLAN], buffers[FACTORS], kernel->params[TRANSPOSED],
                             buffers[B], buffers[CAPTURES]);
}

EBB_PRIM(substitute_prim, .name = "sparse_substitution", .run = substitute_run);

/* Builds the node's map, at the argument `x` and the operands `in`. */
static ebb_val map_at(ebb_graph *g, const ebb_eqn *e, ebb_val x, const ebb_val *in) {
    ebb_val *inputs = ebb_graph_alloc(g, e->nin, sizeof *inputs), image = ebb_poison();
    for (size_t i = 0; inputs && i <= e->nin - CAPTURES; i++)
        inputs[i] = i ? in[CAPTURES + i - 1] : x;
    if (inputs)
        ebb_inline(g, e->bodies[0], inputs, &image);
    return image;
}

static ebb_closure *map_of(ebb_graph *outer, const ebb_eqn *e) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val image = map_at(g, e, ebb_input(g, e->bodies[0]->nodes[0].type), e->in);
    return ebb_nest_close(g, &image, 1);
}

static ebb_val squared_norm(ebb_graph *g, ebb_val x) {
    return ebb_sum(g, ebb_square(g, ebb_convert(g, x, EBB_F64)));
}

static ebb_val substituted(ebb_graph *g, const ebb_eqn *e, ebb_val b) {
    bool is_turned = e->params[KIND] == EBB_STRUCTURE_LOCAL, is_transposed = e->params[TRANSPOSED];
    ebb_val in[] = {ebb_convert(g, b, EBB_F64), e->in[FACTORS], e->in[PLAN]};
    if (is_turned && is_transposed)
        in[B] = with_signs(g, in[B]);
    ebb_val x =
        ebb_emit_one(g, &substitute_prim, ebb_type_of(g, in[B]), in, CAPTURES, e->params, NPARAMS);
    return ebb_convert_like(g, is_turned && !is_transposed ? with_signs(g, x) : x, e->types[0]);
}

/* The preconditioner is on the left, so that the residual is about the error. Otherwise the stiff
 * modes of b, which hardly count in x, would set the tolerance. */
static ebb_val iterate(ebb_graph *g, const ebb_eqn *e) {
    bool is_local = e->params[KIND] == EBB_STRUCTURE_LOCAL;
    ebb_val b = is_local ? substituted(g, e, e->in[B]) : e->in[B];
    ebb_type type = ebb_type_of(g, b);
    double rtol = type.dtype == EBB_F64 ? 1e-10 : 1e-5;
    ebb_graph *inner = ebb_nest(g);
    ebb_val image = map_at(inner, e, ebb_input(inner, e->bodies[0]->nodes[0].type), e->in);
    image = is_local ? substituted(inner, e, image) : image;
    const ebb_closure *map = ebb_nest_close(inner, &image, 1);
    inner = ebb_nest(g);
    ebb_val same = ebb_input(inner, type);
    ebb_krylov_problem p = {
        .product = map, .preconditioner = ebb_nest_close(inner, &same, 1), .b = b};
    p.guess = ebb_zeros(g, type);
    p.rtol = ebb_number_like(g, b, rtol);
    p.atol = ebb_number_like(g, b, 0);
    int restart = is_local ? PRECONDITIONED_RESTART : PLAIN_RESTART;
    p.max_steps = ebb_int(g, GMRES_PRODUCTS / restart);
    ebb_val x = ebb_gmres(g, &p, restart);
    ebb_apply(g, map, &x, &image);
    ebb_val allowed = ebb_scale(g, squared_norm(g, b), 100 * rtol * rtol);
    ebb_val converged = ebb_le(g, squared_norm(g, ebb_sub(g, image, b)), allowed);
    return ebb_where(g, converged, x, ebb_number_like(g, x, NAN));
}

static bool solve_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    *out = e->params[KIND] == EBB_STRUCTURE_SPARSE ? substituted(g, e, e->in[B]) : iterate(g, e);
    return true;
}

static ebb_val emit_solve(ebb_graph *g, const ebb_val *first, const int64_t *params,
                          const ebb_closure *map);

/* dx = a^-1 (db - da x) */
static void solve_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val change = d[B], *in = ebb_graph_alloc(g, e->nin, sizeof *in);
    bool moves = false;
    for (size_t i = CAPTURES; i < e->nin; i++)
        moves |= !ebb_is_none(d[i]);
    if (moves && in) {
        ebb_graph *inner = ebb_nest(g);
        for (size_t i = CAPTURES; i < e->nin; i++)
            in[i] = ebb_input(inner, ebb_type_of(g, e->in[i]));
        ebb_val image = map_at(inner, e, e->out[0], in), moved = EBB_NONE;
        ebb_jvp(g, ebb_nest_close(inner, &image, 1), e->in + CAPTURES, d + CAPTURES, &image,
                &moved);
        change = ebb_tan_add(g, change, ebb_tan_neg(g, moved));
    }
    if (!in || ebb_is_none(change))
        return;
    for (size_t i = 0; i < e->nin; i++)
        in[i] = i == B ? change : e->in[i];
    ebb_eqn again = *e;
    again.in = in;
    ebb_emit(g, &again, dout);
}

static void solve_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_val first[] = {ct[0], e->in[FACTORS], e->in[PLAN]};
    const ebb_closure *map = e->nbodies ? transposed_map(g, map_of(g, e)) : NULL;
    cin[B] = emit_solve(g, first, (int64_t[]){e->params[KIND], !e->params[TRANSPOSED]}, map);
}

EBB_PRIM(solve_prim, .name = "structured_solve", .jvp = solve_jvp, .transpose = solve_transpose,
         .expand = solve_expand);

static ebb_val emit_solve(ebb_graph *g, const ebb_val *first, const int64_t *params,
                          const ebb_closure *map) {
    size_t count = CAPTURES + (map ? map->ncaptures : 0);
    ebb_val *in = ebb_graph_alloc(g, count, sizeof *in), x = ebb_poison();
    if (!in)
        return x;
    for (size_t i = 0; i < CAPTURES; i++)
        in[i] = first[i];
    if (map)
        ebb_capture_values(g, map, in + CAPTURES);
    ebb_type type = ebb_type_of(g, first[B]);
    ebb_eqn e = {.prim = &solve_prim,
                 .in = in,
                 .nin = count,
                 .types = &type,
                 .nout = 1,
                 .params = params,
                 .nparams = NPARAMS,
                 .bodies = map ? &map->body : NULL,
                 .nbodies = map != NULL};
    ebb_emit(g, &e, &x);
    return x;
}

ebb_val ebb_solve_structured(ebb_graph *g, const ebb_structure *s, ebb_val factors,
                             const ebb_closure *map, ebb_val b) {
    ebb_val first[] = {b, factors, s->kind == EBB_STRUCTURE_FREE ? factors : s->plan};
    return emit_solve(g, first, (int64_t[]){s->kind, false}, map);
}

ebb_val ebb_solve_map(ebb_graph *g, const ebb_structure *s, const ebb_closure *map, ebb_val b) {
    return ebb_solve_structured(g, s, ebb_factorise_compressed(g, s, ebb_compress(g, s, map)), map,
                                b);
}
