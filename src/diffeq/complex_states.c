#include "diffeq/complex_states.h"

#include <string.h>

#include "ebbtide/arrange.h"

/* A control's increments, which follow the state among the arguments, stay as they are. */
static bool takes_complex(const ebb_closure *f, size_t ny) {
    for (size_t i = 0; f && f->body->has_split_types && i < f->body->ninputs; i++)
        if (ebb_is_complex(f->body->nodes[i].type.dtype) &&
            (i <= ny || i >= ebb_closure_ninputs(f)))
            return true;
    return false;
}

bool ebb_ode_is_complex(const ebb_ode_problem *p) {
    return takes_complex(p->field, p->ny) || takes_complex(p->nonstiff, p->ny) ||
           takes_complex(p->product, p->ny);
}

static bool has_two_parts(ebb_graph *g, const ebb_ode_plan *plan, size_t array) {
    return ebb_is_complex(ebb_dtype_of(g, plan->y0[array]));
}

/* How many real arrays stand for the first `count` of the state, which may be gone round again. */
static size_t count_parts(ebb_graph *g, const ebb_ode_plan *plan, size_t count) {
    size_t total = count;
    for (size_t i = 0; i < count; i++)
        total += has_two_parts(g, plan, i % plan->ny);
    return total;
}

static void *copy_of(ebb_graph *g, const void *items, size_t count, size_t size) {
    void *copy = items ? ebb_graph_alloc(g, count, size) : NULL;
    return copy ? memcpy(copy, items, count * size) : NULL;
}

/* Gives the end of what it wrote. */
static ebb_val *split(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *y, ebb_val *parts) {
    for (size_t i = 0; i < plan->ny; i++) {
        *parts++ = ebb_real(g, y[i]);
        if (has_two_parts(g, plan, i))
            *parts++ = ebb_imag(g, y[i]);
    }
    return parts;
}

static const ebb_val *joined(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *parts) {
    ebb_val *y = parts ? ebb_ode_list(g, plan, plan->ny) : NULL;
    for (size_t i = 0; y && i < plan->ny; i++, parts++) {
        y[i] = *parts;
        if (has_two_parts(g, plan, i))
            y[i] = ebb_complex(g, y[i], *++parts);
    }
    return y;
}

/* Where the state lies in a closure: after so many arguments and so many times more, and so many
 * times among its first and its last results. */
typedef struct {
    size_t before, first_results, last_results, again;
} layout;

static ebb_val input_in_parts(ebb_graph *g, ebb_type type) {
    ebb_type part = ebb_type_make(ebb_part_of(type.dtype), type.rank, type.shape);
    ebb_val real = ebb_input(g, part);
    return ebb_convert_like(g, ebb_complex(g, real, ebb_input(g, part)), type);
}

/* What it captures is split too, since adjoint equations carry real parameters. */
static const ebb_closure *on_parts(ebb_graph *g, const ebb_ode_plan *plan, const ebb_closure *f,
                                   layout at) {
    if (!f)
        return NULL;
    size_t nargs = ebb_closure_ninputs(f), nout = ebb_closure_noutputs(f), ny = plan->ny;
    ebb_val *inputs = ebb_graph_alloc(g, f->body->ninputs + 3 * nout, sizeof *inputs);
    if (!inputs)
        return NULL;
    ebb_val *results = inputs + f->body->ninputs, *outputs = results + nout, *end = outputs;
    ebb_capture_values(g, f, inputs + nargs);
    ebb_graph *in = ebb_nest(g);
    for (size_t i = 0; i < f->body->ninputs; i++) {
        ebb_type type = f->body->nodes[i].type;
        if (i < nargs) {
            bool is_state = i >= at.before && i < at.before + (1 + at.again) * ny;
            inputs[i] = is_state && ebb_is_complex(type.dtype) ? input_in_parts(in, type)
                                                               : ebb_input(in, type);
        } else if (ebb_is_complex(type.dtype)) {
            ebb_val real = ebb_real(g, inputs[i]);
            inputs[i] = ebb_complex(in, real, ebb_imag(g, inputs[i]));
        }
    }
    ebb_inline(in, f->body, inputs, results);
    for (size_t i = 0; i < nout;) {
        bool is_state = i < at.first_results * ny || i >= nout - at.last_results * ny;
        if (is_state)
            end = split(in, plan, results + i, end);
        else
            *end++ = results[i];
        i += is_state ? ny : 1;
    }
    return ebb_nest_close(in, outputs, (size_t)(end - outputs));
}

static const layout reads_state = {.before = 1}, gives_state = {.before = 1, .first_results = 1};

/* For each real unknown: its place in the complex state as one vector, and whether it is imaginary.
 */
static ebb_val places_of_parts(ebb_graph *g, const ebb_ode_plan *plan, ebb_val *is_imaginary) {
    ebb_val *places = ebb_ode_list(g, plan, 2 * plan->ny),
            *flags = ebb_ode_list(g, plan, 2 * plan->ny);
    size_t count = 0;
    int64_t start = 0;
    for (size_t i = 0; i < plan->ny; i++) {
        int64_t size = ebb_size(g, plan->y0[i]);
        for (int part = 0; part <= has_two_parts(g, plan, i); part++, count++) {
            ebb_val own = ebb_iota(g, EBB_I64, size);
            places[count] = ebb_add(g, own, ebb_int(g, start));
            flags[count] = ebb_full(g, ebb_type_make(EBB_BOOL, 1, &size), part);
        }
        start += size;
    }
    *is_imaginary = ebb_concatenate(g, flags, count, 0);
    return ebb_concatenate(g, places, count, 0);
}

static ebb_val real_mass(ebb_graph *g, const ebb_ode_plan *plan, ebb_val mass) {
    ebb_val is_imaginary, columns = places_of_parts(g, plan, &is_imaginary);
    int64_t size = 0;
    for (size_t i = 0; i < plan->ny; i++)
        size += ebb_size(g, plan->y0[i]);
    int rank = ebb_rank(g, mass);
    if (rank == 0 || rank > 2 || ebb_dim(g, mass, 0) != size || ebb_dim(g, mass, -1) != size)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "a mass of shape %s does not fit the state",
                              ebb_shape_text(ebb_type_of(g, mass)).text);
    if (rank == 1 && !ebb_is_complex(ebb_dtype_of(g, mass)))
        return ebb_gather(g, mass, &columns, 1);
    mass = rank == 1 ? ebb_diag_embed(g, mass, 0) : mass;
    ebb_val entries = ebb_gather(g, mass, (ebb_val[]){ebb_expand_dims(g, columns, 1), columns}, 2);
    ebb_val row_is_imaginary = ebb_expand_dims(g, is_imaginary, 1), imag = ebb_imag(g, entries);
    ebb_val across = ebb_where(g, row_is_imaginary, imag, ebb_neg(g, imag));
    ebb_val is_same_part = ebb_eq(g, row_is_imaginary, is_imaginary);
    return ebb_where(g, is_same_part, ebb_real(g, entries), across);
}

static ebb_ode_problem real_problem(ebb_graph *g, const ebb_ode_plan *plan) {
    ebb_ode_problem p = *plan->problem;
    ebb_val *y0 = ebb_ode_list(g, plan, 2 * plan->ny);
    p.ny = (size_t)(split(g, plan, plan->y0, y0) - y0);
    p.y0 = y0;
    p.field = on_parts(g, plan, p.field, gives_state);
    p.nonstiff = on_parts(g, plan, p.nonstiff, gives_state);
    p.product = on_parts(g, plan, p.product, gives_state);
    p.nonstiff_product = on_parts(g, plan, p.nonstiff_product, gives_state);
    if (!ebb_is_none(p.mass))
        p.mass = real_mass(g, plan, p.mass);
    return p;
}

static const ebb_ode_options *real_options(ebb_graph *g, const ebb_ode_plan *plan,
                                           const ebb_ode_options *given) {
    ebb_ode_options *o = copy_of(g, given, 1, sizeof *o);
    if (!o)
        return NULL;
    ebb_ode_save *saves = copy_of(g, o->saves, o->nsaves, sizeof *saves);
    for (size_t i = 0; saves && i < o->nsaves; i++)
        saves[i].fn = on_parts(g, plan, saves[i].fn, reads_state);
    ebb_ode_event *events = copy_of(g, o->events, o->nevents, sizeof *events);
    for (size_t i = 0; events && i < o->nevents; i++) {
        events[i].condition = on_parts(g, plan, events[i].condition, reads_state);
        events[i].reset = on_parts(g, plan, events[i].reset, gives_state);
    }
    ebb_ode_stepper *stepper =
        o->method == EBB_ODE_CUSTOM ? copy_of(g, o->stepper, 1, sizeof *stepper) : NULL;
    if (stepper) {
        stepper->start = on_parts(g, plan, stepper->start, reads_state);
        stepper->step = on_parts(g, plan, stepper->step, (layout){2, 2, EBB_ODE_SAMPLES, 0});
    }
    ebb_ode_chooser *chooser = copy_of(g, o->chooser, 1, sizeof *chooser);
    if (chooser) {
        chooser->start = on_parts(g, plan, chooser->start, (layout){.before = 2});
        chooser->judge = on_parts(g, plan, chooser->judge, (layout){.before = 2, .again = 2});
    }
    ebb_ode_controller *controller =
        o->controller ? ebb_graph_alloc(g, 1, sizeof *controller) : NULL;
    if (controller) {
        size_t size = o->controller->size;
        memcpy(controller, o->controller, size < sizeof *controller ? size : sizeof *controller);
        controller->norm = on_parts(g, plan, controller->norm, (layout){0});
        controller->nmeasured = count_parts(g, plan, controller->nmeasured);
    }
    o->saves = saves;
    o->events = events;
    o->stepper = stepper;
    o->chooser = chooser;
    o->controller = controller;
    o->nfirst = count_parts(g, plan, o->nfirst);
    o->backward = given == plan->options ? real_options(g, plan, o->backward) : NULL;
    return o;
}

const ebb_ode_solution *ebb_ode_solve_in_parts(ebb_graph *g, const ebb_ode_plan *plan,
                                               ebb_ode_solver *solve) {
    ebb_ode_problem problem = real_problem(g, plan);
    const ebb_ode_options *options = real_options(g, plan, plan->options);
    if (ebb_graph_failed(g))
        return NULL;
    ebb_ode_solution *s = copy_of(g, solve(g, &problem, options, plan->final), 1, sizeof *s);
    ebb_ode_saved *saved = s ? copy_of(g, s->saved, options->nsaves, sizeof *saved) : NULL;
    if (!saved)
        return NULL;
    for (size_t i = 0; i < options->nsaves; i++)
        if (!options->saves[i].fn)
            saved[i] = (ebb_ode_saved){saved[i].ts, joined(g, plan, saved[i].ys), plan->ny};
    s->saved = saved;
    s->y = joined(g, plan, s->y);
    s->dense = joined(g, plan, s->dense);
    s->error = joined(g, plan, s->error);
    return ebb_graph_failed(g) ? NULL : s;
}
