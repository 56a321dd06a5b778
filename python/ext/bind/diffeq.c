/* Solving differential equations. ebbtide/diffeq/_call.py makes the requests. */
#define EBB_PY_MODULE "diffeq"
#include "deferred.h"

#include "base/context.h"
#include "diffeq/solve.h"
#include "diffeq/step_sizes.h"

typedef struct {
    const ebb_ode_problem *problem;
    const ebb_ode_options *options;
} request;

#define EBB_PY_STRUCT ebb_ode_problem
EBB_PY_LAYOUT(problem_fields, FIELD(field), LIST(y0, ny), FIELD(t0), FIELD(t1), FIELD(control),
              FIELD(product), FIELD(stochastic), FIELD(control_with_area), FIELD(nonstiff),
              FIELD(mass), FIELD(path), FIELD(nonstiff_product));
#undef EBB_PY_STRUCT

static const ebb_py_layout tableau_fields;
#define EBB_PY_STRUCT ebb_ode_tableau
EBB_PY_LAYOUT(tableau_fields, FIELD(stages), UNCOUNTED(a), UNCOUNTED(b), UNCOUNTED(e),
              UNCOUNTED(diagonal), NESTED(nonstiff, tableau_fields), FIELD(error_order));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT ebb_ode_stepper
EBB_PY_LAYOUT(stepper_fields, FIELD(start), FIELD(step), FIELD(error_order));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT ebb_ode_controller
EBB_PY_LAYOUT(controller_fields, FIELD(rtol), FIELD(atol), FIELD(norm), FIELD(pcoeff),
              FIELD(icoeff), FIELD(dcoeff), FIELD(safety), FIELD(factor_min), FIELD(factor_max),
              FIELD(error_order), FIELD(dt_min), FIELD(dt_max), FIELD(stop_at_dt_min),
              FIELD(step_ts), FIELD(jump_ts), FIELD(nmeasured), FIELD(predictive));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT ebb_ode_chooser
EBB_PY_LAYOUT(chooser_fields, FIELD(start), FIELD(judge), FIELD(rtol), FIELD(atol));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT ebb_ode_save
EBB_PY_LAYOUT(save_fields, FIELD(t0), FIELD(t1), FIELD(ts), FIELD(every), FIELD(fn));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT ebb_ode_event
EBB_PY_LAYOUT(event_fields, FIELD(condition), FIELD(direction), FIELD(locate), FIELD(reset));
#undef EBB_PY_STRUCT

static const ebb_py_layout option_fields;
#define EBB_PY_STRUCT ebb_ode_options
EBB_PY_LAYOUT(option_fields, FIELD(method), NESTED(stepper, stepper_fields),
              NESTED(tableau, tableau_fields), FIELD(halved), NESTED(chooser, chooser_fields),
              NESTED(controller, controller_fields), FIELD(dt0), FIELD(step_to), FIELD(max_steps),
              FIELD(direction), NESTED_LIST(saves, nsaves, save_fields), FIELD(dense),
              FIELD(keep_error), NESTED_LIST(events, nevents, event_fields), FIELD(progress),
              FIELD(quietly), FIELD(origin), FIELD(newton_rtol), FIELD(newton_atol),
              FIELD(newton_iterations), FIELD(iteration), FIELD(linear_solver), FIELD(nfirst),
              LIST(solver_state, nsolver_state), LIST(controller_state, ncontroller_state),
              FIELD(adjoint), FIELD(newton_kappa), FIELD(rest_solver), FIELD(cutoff),
              FIELD(rest_cutoff), FIELD(tape_bytes), FIELD(made_jump),
              NESTED(backward, option_fields));
#undef EBB_PY_STRUCT

#define EBB_PY_STRUCT request
EBB_PY_LAYOUT(request_fields, NESTED(problem, problem_fields), NESTED(options, option_fields));
#undef EBB_PY_STRUCT

enum { HEAD_T0, HEAD_T1, HEAD_RESULT, HEAD_STEPS, HEAD_ACCEPTED, HEAD_REJECTED, HEAD_EVENT, HEAD };

EBB_PY_SETUP(samples) {
    return PyModule_AddIntConstant(module, "SAMPLES", EBB_ODE_SAMPLES) == 0;
}

static size_t saved_arrays(const request *r, const ebb_ode_save *save) {
    return save->fn ? ebb_closure_noutputs(save->fn) : r->problem->ny;
}

/* The results are the head; each save's times and arrays; any dense output; and, if they were asked
 * for, the solver's state, the controller's and any error, with None between. This counts all but
 * those. */
static size_t count_results(const request *r) {
    size_t count = HEAD + (r->options->dense ? 1 + r->problem->ny : 0);
    for (size_t i = 0; i < r->options->nsaves; i++)
        count += 1 + saved_arrays(r, &r->options->saves[i]);
    return count;
}

static ebb_val *put(ebb_val *out, const ebb_val *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        *out++ = values[i];
    return out;
}

static ebb_dtype head_dtype(ebb_graph *g, int place, ebb_dtype time) {
    return place <= HEAD_T1 ? time : ebb_default_int(g);
}

static ebb_val *put_results(ebb_graph *g, const request *r, const ebb_ode_solution *s,
                            ebb_val *out) {
    ebb_val head[HEAD] = {r->problem->t0, r->problem->t1, s->result, s->steps,
                          s->accepted,    s->rejected,    s->event};
    for (int i = 0; i < HEAD; i++)
        *out++ = ebb_convert(g, head[i], head_dtype(g, i, ebb_dtype_of(g, s->t)));
    for (size_t i = 0; i < r->options->nsaves; i++)
        out = put(put(out, &s->saved[i].ts, 1), s->saved[i].ys, s->saved[i].nys);
    return r->options->dense ? put(put(out, &s->dense_ts, 1), s->dense, r->problem->ny) : out;
}

/* Building a solver costs more than a short solve, so the usual kinds wait for the compiler. */
static bool expand_solve(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    request r = {0};
    const ebb_ode_solution *s = ebb_py_recall(g, e, &request_fields, &r)
                                    ? ebb_ode_solve_finally(g, r.problem, r.options)
                                    : NULL;
    if (s)
        put_results(g, &r, s, out);
    return true;
}

EBB_PRIM(solve_primitive, .name = "diffeqsolve", .tuple = true, .effect = true,
         .expand = expand_solve);

static bool can_wait(ebb_graph *g, const request *r) {
    bool plain = r->problem->field && !r->options->dense && !ebb_graph_context(g)->float_checks &&
                 ebb_closure_ninputs(r->problem->field) == 1 + r->problem->ny;
    plain &= !r->options->tableau && !(r->options->backward && r->options->backward->tableau);
    for (size_t i = 0; i < r->options->nsaves; i++)
        plain &= !r->options->saves[i].every;
    return plain;
}

static ebb_type rows_of(ebb_graph *g, int64_t count, ebb_type row) {
    int64_t *shape = ebb_graph_alloc(g, row.rank + 1, sizeof *shape);
    for (int axis = 0; shape && axis <= row.rank; axis++)
        shape[axis] = axis ? row.shape[axis - 1] : count;
    ebb_type rows = ebb_type_make(row.dtype, shape ? row.rank + 1 : 0, shape);
    ebb_graph_note(g, ebb_type_validate(rows));
    return rows;
}

static void defer_solve(ebb_graph *g, const request *r, ebb_val *out) {
    size_t count = count_results(r);
    ebb_type *types = ebb_graph_alloc(g, count, sizeof *types), *next = types;
    if (!types)
        return;
    ebb_type time = ebb_closure_input_type(r->problem->field, 0);
    for (int i = 0; i < HEAD; i++)
        *next++ = ebb_scalar_type(head_dtype(g, i, time.dtype));
    for (size_t i = 0; i < r->options->nsaves; i++) {
        const ebb_ode_save *save = &r->options->saves[i];
        int64_t rows = save->t0 + save->t1 + (ebb_is_none(save->ts) ? 0 : ebb_size(g, save->ts));
        *next++ = rows_of(g, rows, time);
        for (size_t j = 0; j < saved_arrays(r, save); j++)
            *next++ = rows_of(g, rows,
                              save->fn ? ebb_closure_output_type(save->fn, j)
                                       : ebb_closure_input_type(r->problem->field, 1 + j));
    }
    ebb_py_defer(g, &solve_primitive, &request_fields, r, types, count, out);
}

EBB_PY_OP_MANY(solve, "request:o with_states:b runs_now:b") {
    request r = {&(ebb_ode_problem){0}, &(ebb_ode_options){0}};
    if (!ebb_py_read_fields(call, &request_fields, a[0].object, &r))
        return;
    bool with_states = a[1].flag;
    /* A Jacobian's pattern may depend on captured arrays, which the compiler does not see. */
    bool is_final = a[2].flag && !with_states && can_wait(g, &r);
    if (is_final && !ebb_ode_seeks_structure(g, r.problem, r.options)) {
        ebb_val *out = ebb_py_results(call, count_results(&r));
        if (out)
            defer_solve(g, &r, out);
        return;
    }
    const ebb_ode_solution *s =
        (is_final ? ebb_ode_solve_finally : ebb_ode_solve)(g, r.problem, r.options);
    size_t nerror = s && s->error ? r.problem->ny : 0;
    size_t nstates = s && with_states ? s->nsolver_state + s->ncontroller_state + nerror + 2 : 0;
    ebb_val *out = s ? ebb_py_results(call, count_results(&r) + nstates) : NULL;
    if (!out)
        return;
    out = put_results(g, &r, s, out);
    if (!with_states)
        return;
    out = put(out, s->solver_state, s->nsolver_state) + 1;
    out = put(out, s->controller_state, s->ncontroller_state) + 1;
    put(out, s->error, nerror);
}

EBB_PY_OP_MANY(judge_step, "controller:o times:V arrays:V") {
    ebb_ode_controller controller = {.size = sizeof controller};
    ebb_val *out = ebb_py_results(call, 5);
    if (out && ebb_py_expect(call, "times", a[1].n, 4) &&
        ebb_py_read_fields(call, &controller_fields, a[0].object, &controller))
        ebb_ode_judge_by_hand(g, &controller, a[1].vals, a[2].vals, a[2].n / 3, out);
}

/* The doubles of a built-in method, or of its explicit part: the rows of a with their diagonal,
 * then b and e. Empty if it has no such part. */
EBB_PY_FUNCTION(coefficients, "method:i explicit:b -> bytes") {
    const ebb_ode_scheme *scheme = ebb_ode_scheme_of(&(ebb_ode_options){.method = a[0].integer});
    const ebb_tableau *m = scheme ? scheme->tableau : NULL;
    bool is_part = a[1].flag;
    int n = m && (!is_part || m->explicit_a) ? m->stages : 0;
    double all[(EBB_MAX_STAGES + 2) * EBB_MAX_STAGES];
    for (int j = 0; j < n; j++) {
        for (int i = 0; i < n; i++)
            all[i * n + j] = (is_part ? m->explicit_a : m->a)[i][j];
        if (j && !is_part)
            all[j * n + j] = m->gamma * (m->shares ? m->shares[j] : 1);
        all[n * n + j] = (is_part && m->explicit_b ? m->explicit_b : m->b)[j];
        all[n * n + n + j] = (is_part && m->explicit_e ? m->explicit_e : m->e)[j];
    }
    return PyBytes_FromStringAndSize((char *)all, (Py_ssize_t)sizeof *all * (n + 2) * n);
}

EBB_PY_OP(dense_evaluate, "ts:v accepted:v dense:v t:v left:b derivative:b",
          ebb_dense_evaluate(g, a[0].val, a[1].val, a[2].val, a[3].val, a[4].flag, a[5].flag))
