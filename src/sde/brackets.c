/* A pattern cannot show that the columns of a noise fail to commute, so their bracket is computed.
 */
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"
#include "optim/state_arrays.h"
#include "sde/step.h"

/* A bracket that is this share of its two terms is more than their rounding. */
static const double LARGEST_BRACKET = 1e-3;

/* A vector with no pattern in it. */
static ebb_val generic_like(ebb_graph *g, ebb_val w, double frequency) {
    ebb_val places = ebb_shift(g, ebb_iota(g, EBB_F64, ebb_size(g, w)), 1);
    return ebb_convert(g, ebb_sin(g, ebb_scale(g, ebb_square(g, places), frequency)),
                       ebb_dtype_of(g, w));
}

static ebb_val length_of(ebb_graph *g, ebb_val x) {
    return ebb_sum(g, ebb_abs(g, x));
}

/* Whether the noise along two directions fails to commute at *y, which then moves along both. */
static ebb_val has_bracket(ebb_graph *g, const ebb_closure *noise, ebb_val *y,
                           const ebb_val *directions, ebb_val t) {
    ebb_val moves[2], turns[2], value = EBB_NONE;
    for (int i = 0; i < 2; i++)
        ebb_apply(g, noise, (ebb_val[]){*y, directions[i], t}, &moves[i]);
    for (int i = 0; i < 2; i++) {
        ebb_jvp(g, noise, (ebb_val[]){*y, directions[i], t},
                (ebb_val[]){moves[1 - i], EBB_NONE, EBB_NONE}, &value, &turns[i]);
        turns[i] = ebb_tan_or_zeros(g, turns[i], ebb_type_of(g, *y));
    }
    ebb_val both = ebb_add(g, moves[0], moves[1]), terms = length_of(g, turns[0]);
    terms = ebb_scale(g, ebb_add(g, terms, length_of(g, turns[1])), LARGEST_BRACKET);
    *y = ebb_add(g, *y, ebb_scale(g, both, 0.05));
    /* Terms that are only rounding themselves show nothing. */
    ebb_val rounding =
        ebb_scale(g, length_of(g, both), 1000 * ebb_epsilon_of(ebb_dtype_of(g, both)));
    return ebb_gt(g, length_of(g, ebb_sub(g, turns[0], turns[1])), ebb_add(g, terms, rounding));
}

ebb_val ebb_fails_to_commute(ebb_graph *outer, const ebb_closure *product, ebb_val y,
                             const ebb_val times[2]) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val w = ebb_zeros(g, ebb_closure_input_type(product, 1));
    ebb_val directions[2] = {generic_like(g, w, 1.1), EBB_NONE};
    directions[1] = generic_like(g, w, 2.7);
    ebb_val fails = has_bracket(g, product, &y, directions, times[0]);
    fails = ebb_or(g, fails, has_bracket(g, product, &y, directions, times[1]));
    ebb_close_frozen(outer, g, &fails, 1, &fails);
    return fails;
}
