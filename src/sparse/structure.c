/* From a function to the pattern of its Jacobian, and so to a way of solving with it. */
#include <inttypes.h>

#include "analysis/dependence.h"
#include "ebbtide/transform.h"
#include "graph/prims.h"
#include "sparse/lu.h"
#include "sparse/system.h"

/* Below the first size, dense factors cost less than the analysis would save. Above the second they
 * take gigabytes, so a system that is not sparse is solved by iteration. */
enum { LEAST_ANALYSED = 48, LARGEST_DENSE = 8000 };

/* From here on, dense factors cost more than GMRES does even where it fails. */
enum { LEAST_ITERATED = 1000 };

/* The most elements in sparse factors or in the products that give a matrix: 1 GiB. */
enum { MOST_ELEMENTS = 1 << 27 };

bool ebb_seeks_structure(int64_t size, ebb_linear_solver choice) {
    return size > 0 && !ebb_is_dense_solver(choice) &&
           (choice != EBB_LINEAR_AUTO || size >= LEAST_ANALYSED);
}

static ebb_val derivative_along(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                                ebb_val direction) {
    ebb_val *tangents = ebb_graph_alloc(g, ebb_closure_ninputs(f) + 1, sizeof *tangents);
    ebb_val value = EBB_NONE, change = EBB_NONE;
    if (!tangents)
        return ebb_poison();
    tangents[0] = direction;
    ebb_jvp(g, f, args, tangents, &value, &change);
    ebb_type type = ebb_closure_output_type(f, 0);
    type.dtype = ebb_dtype_of(g, direction);
    type.weak = false;
    return ebb_conform(g, ebb_tan_or_zeros(g, change, type), type);
}

ebb_closure *ebb_linearised(ebb_graph *outer, const ebb_closure *f, const ebb_val *args) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val change = derivative_along(g, f, args, ebb_input(g, ebb_closure_input_type(f, 0)));
    return ebb_nest_close(g, &change, 1);
}

/* It is the derivative that is analysed, so custom rules and stop_gradient count as they should. */
static ebb_dependence *dependence_of(ebb_graph *outer, const ebb_closure *f, int64_t n,
                                     bool is_local) {
    ebb_val *args = ebb_graph_alloc(outer, ebb_closure_ninputs(f), sizeof *args);
    ebb_graph *g = ebb_nest(outer);
    ebb_val direction = ebb_input(g, ebb_closure_input_type(f, 0));
    for (size_t i = 0; args && i < ebb_closure_ninputs(f); i++)
        args[i] = ebb_input(g, ebb_closure_input_type(f, i));
    ebb_val change = derivative_along(g, f, args, direction);
    ebb_dependence_query query = {
        .limit = 32 + (int64_t)(8 * sqrt((double)n)), .reads_zeros = true, .is_local = is_local};
    return ebb_find_dependence(outer, ebb_nest_close(g, &change, 1), query);
}

/* It has no items if there would be more than `most`. */
static ebb_pattern pattern_of(ebb_workspace *w, const ebb_closure *f, int32_t n, int64_t most,
                              bool is_local) {
    ebb_dependence *d = dependence_of(w->g, f, n, is_local);
    int32_t *starts = ebb_integers(w, n + 1, 0);
    int64_t count = 0;
    for (int32_t i = 0; starts && i < n && count <= most; i++) {
        ebb_sources row = ebb_sources_of(d, 0, i);
        count += row.is_all ? n : row.count;
        starts[i + 1] = (int32_t)count;
    }
    int32_t *items = count <= most ? ebb_integers(w, count, 0) : NULL;
    for (int32_t i = 0; items && i < n; i++) {
        ebb_sources row = ebb_sources_of(d, 0, i);
        for (int32_t k = 0; k < starts[i + 1] - starts[i]; k++)
            items[starts[i] + k] = row.is_all ? k : row.items[k];
    }
    ebb_dependence_free(d);
    return (ebb_pattern){n, starts, items};
}

static ebb_val constant_of(ebb_graph *g, const int32_t *items, int64_t count) {
    ebb_array *array = NULL;
    ebb_type type = ebb_type_make(EBB_I32, 1, &count);
    ebb_val value = ebb_graph_note(g, ebb_array_new(ebb_graph_context(g), type, items, &array))
                        ? ebb_constant(g, array)
                        : ebb_poison();
    ebb_array_release(array);
    return value;
}

/* Whether there is more than a diagonal, and no row is empty. */
static bool is_coupled(ebb_pattern p) {
    for (int32_t i = 0; i < p.n; i++)
        if (ebb_row_length(p, i) == 0)
            return false;
    return p.starts[p.n] > p.n;
}

static ebb_structure sparse_structure(ebb_workspace *w, const ebb_closure *f, int32_t n,
                                      int64_t most_entries, bool is_local) {
    ebb_pattern p = pattern_of(w, f, n, most_entries, is_local);
    if (is_local && !(p.items && is_coupled(p)))
        return (ebb_structure){0};
    ebb_colouring c = p.items ? ebb_colour(w, p, MOST_ELEMENTS) : (ebb_colouring){0};
    ebb_array *plan = c.places ? ebb_plan_lu(w, p, c.places, MOST_ELEMENTS) : NULL;
    if (!plan)
        return (ebb_structure){0};
    ebb_structure s = {.kind = is_local ? EBB_STRUCTURE_LOCAL : EBB_STRUCTURE_SPARSE,
                       .nfactors = ebb_lu_length(ebb_array_data(plan)),
                       .ncolours = c.ncolours};
    s.plan = ebb_constant(w->g, plan);
    s.colours = constant_of(w->g, c.colours, n);
    s.long_rows = constant_of(w->g, c.long_rows, c.nlong);
    ebb_array_release(plan);
    return s;
}

static ebb_structure analysed(ebb_graph *g, const ebb_closure *f, int64_t most_entries,
                              bool is_local) {
    int64_t n = ebb_type_size(ebb_closure_input_type(f, 0));
    if (ebb_graph_failed(g) || n > MOST_ELEMENTS / 8)
        return (ebb_structure){0};
    ebb_workspace w = {g, {.ctx = ebb_graph_context(g), .kind = EBB_MEM_SCRATCH}};
    ebb_structure s = sparse_structure(
        &w, f, (int32_t)n, most_entries < MOST_ELEMENTS / 4 ? most_entries : MOST_ELEMENTS / 4,
        is_local);
    ebb_arena_free(&w.arena);
    return s;
}

ebb_structure ebb_structure_within(ebb_graph *g, const ebb_closure *f, int64_t most_entries) {
    return analysed(g, f, most_entries, false);
}

static ebb_structure chosen(ebb_graph *g, const ebb_closure *f, ebb_linear_solver choice,
                            int64_t least_iterated) {
    int64_t n = ebb_type_size(ebb_closure_input_type(f, 0));
    if ((unsigned)choice > EBB_LINEAR_SVD)
        ebb_graph_fail(g, EBB_ERR_VALUE, "there is no linear solver %d", (int)choice);
    if (ebb_graph_failed(g) || !ebb_seeks_structure(n, choice))
        return (ebb_structure){0};
    ebb_structure s = {0};
    if (choice != EBB_LINEAR_GMRES && n <= MOST_ELEMENTS)
        s = ebb_structure_within(g, f, choice == EBB_LINEAR_AUTO ? n * n / 4 : n * n);
    if (!s.kind && choice == EBB_LINEAR_SPARSE)
        ebb_graph_fail(g, EBB_ERR_LIMIT,
                       "sparse factors of this Jacobian, of %" PRId64
                       " rows, would take more than 1 GiB; use GMRES",
                       n);
    if (!s.kind && choice == EBB_LINEAR_AUTO && n >= least_iterated && n <= MOST_ELEMENTS)
        s = analysed(g, f, n * n / 4, true);
    if (!s.kind && (choice == EBB_LINEAR_GMRES || n > LARGEST_DENSE))
        s.kind = EBB_STRUCTURE_FREE;
    return s;
}

ebb_structure ebb_structure_of(ebb_graph *g, const ebb_closure *f, ebb_linear_solver choice) {
    return chosen(g, f, choice, LARGEST_DENSE + 1);
}

ebb_structure ebb_structure_for_steps(ebb_graph *g, const ebb_closure *f,
                                      ebb_linear_solver choice) {
    return chosen(g, f, choice, LEAST_ITERATED);
}
