#include <math.h>

#include "ebbtide/function.h"
#include "ebbtide/ops.h"
#include "ebbtide/optim.h"
#include "support/testing.h"

static const double gradients[] = {0.5, -2, 0.25};

static double value_of(ebb_graph *g, ebb_val x) {
    ebb_array *array = NULL;
    assert_ok(ebb_evaluate(g, x, &array));
    double value = element(array, 0);
    ebb_array_release(array);
    return value;
}

/* The published formulas, with b1 = 0.9, b2 = 0.999 and eps = 1e-8. */
static double plain_direction(ebb_update_rule rule, bool nesterov, int t, double g, double *m,
                              double *v) {
    switch (rule) {
    case EBB_RULE_SGD: return g;
    case EBB_RULE_MOMENTUM: *m = 0.9 * *m + g; return nesterov ? g + 0.9 * *m : *m;
    case EBB_RULE_ADAGRAD: *v += g * g; return g / (sqrt(*v) + 1e-8);
    case EBB_RULE_RMSPROP: *v = 0.999 * *v + 0.001 * g * g; return g / (sqrt(*v) + 1e-8);
    default: break;
    }
    *m = 0.9 * *m + 0.1 * g;
    *v = 0.999 * *v + 0.001 * pow(rule == EBB_RULE_ADAM ? g : g - *m, 2);
    double mean = nesterov ? 0.9 * *m / (1 - pow(0.9, t + 1)) + 0.1 * g / (1 - pow(0.9, t))
                           : *m / (1 - pow(0.9, t));
    return mean / (sqrt(*v / (1 - pow(0.999, t))) + 1e-8);
}

static void rules_follow_their_formulas(void **state) {
    for (int kind = 0; kind < 2 * (EBB_RULE_RMSPROP + 1); kind++) {
        ebb_graph *g = NULL;
        assert_ok(ebb_graph_open(*state, "test", &g));
        ebb_optimizer optimizer = {
            .size = sizeof optimizer, .rule = kind / 2, .nesterov = kind % 2};
        optimizer.learning_rate = ebb_float(g, 0.1);
        optimizer.weight_decay = ebb_float(g, 0.01);
        ebb_val x = ebb_float(g, 1), slots[2] = {ebb_float(g, 0), ebb_float(g, 0)};
        double wanted = 1, m = 0, v = 0;
        for (int t = 0; t < (int)COUNT(gradients); t++) {
            x = ebb_optimizer_step(g, &optimizer, ebb_int(g, t), x, ebb_float(g, gradients[t]),
                                   slots);
            wanted -= 0.1 * (plain_direction(optimizer.rule, optimizer.nesterov, t + 1,
                                             gradients[t], &m, &v) +
                             0.01 * wanted);
        }
        assert_close(value_of(g, x), wanted, 1e-12);
        ebb_graph_abandon(g);
    }
}

static void clipping_and_schedules_have_their_values(void **state) {
    ebb_graph *g = NULL;
    assert_ok(ebb_graph_open(*state, "test", &g));
    ebb_val one = ebb_float(g, 1), two = ebb_float(g, 2), ten = ebb_int(g, 10),
            five = ebb_int(g, 5);
    ebb_val parts[2] = {ebb_float(g, 3), ebb_float(g, -4)};
    ebb_clip_by_global_norm(g, two, parts, 2);
    assert_close(value_of(g, parts[0]), 1.2, 1e-15);
    ebb_clip_by_value(g, one, parts, 2);
    assert_close(value_of(g, parts[1]), -1, 0);
    assert_close(value_of(g, ebb_polynomial_schedule(g, five, two, one, ten, two)), 1.25, 1e-15);
    assert_close(value_of(g, ebb_polynomial_schedule(g, ten, two, one, five, two)), 1, 0);
    assert_close(value_of(g, ebb_cosine_schedule(g, five, two, one, ten, one)), 1.5, 1e-15);
    assert_close(value_of(g, ebb_exponential_schedule(g, five, one, two, ten, false)), sqrt(2),
                 1e-15);
    assert_close(value_of(g, ebb_exponential_schedule(g, five, one, two, ten, true)), 1, 0);
    ebb_val boundaries = ebb_scale(g, ebb_iota(g, EBB_F64, 3), 5);
    assert_close(
        value_of(g, ebb_piecewise_schedule(g, five, two, boundaries, ebb_shift(g, boundaries, 2))),
        28, 0);
    ebb_graph_abandon(g);
}

static void a_gradient_of_another_shape_is_refused(void **state) {
    ebb_graph *g = NULL;
    assert_ok(ebb_graph_open(*state, "test", &g));
    ebb_val zero = ebb_float(g, 0), slots[2] = {zero, zero};
    ebb_optimizer adam = {.size = sizeof adam, .rule = EBB_RULE_ADAM};
    ebb_optimizer_step(g, &adam, zero, zero, ebb_iota(g, EBB_F64, 3), slots);
    assert_fails(ebb_graph_status(g), EBB_ERR_SHAPE, "(3,)");
    ebb_graph_abandon(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(rules_follow_their_formulas),
        context_test(clipping_and_schedules_have_their_values),
        context_test(a_gradient_of_another_shape_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
