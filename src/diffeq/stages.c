#include "diffeq/stages.h"

ebb_val ebb_weighted_sum(ebb_graph *g, const double *weights, int count, const ebb_val *k,
                         size_t stride) {
    ebb_val sum = EBB_NONE;
    for (int j = 0; j < count; j++) {
        if (weights[j] == 0)
            continue;
        ebb_val term = weights[j] == 1 ? k[j * stride] : ebb_scale(g, k[j * stride], weights[j]);
        sum = ebb_is_none(sum) ? term : ebb_add(g, sum, term);
    }
    return ebb_is_none(sum) ? ebb_zeros(g, ebb_type_of(g, k[0])) : sum;
}

ebb_val ebb_stage_number(ebb_graph *g, const ebb_stage *stage, const ebb_stage_row row) {
    if (ebb_is_none(stage->index))
        return ebb_f64(g, row[stage->number]);
    int64_t count = stage->count;
    return ebb_row_at(g, ebb_table(g, ebb_type_make(EBB_F64, 1, &count), row), stage->index);
}

ebb_val ebb_stage_time(ebb_graph *g, const ebb_stage *stage, const ebb_stage_row c,
                       const ebb_ode_step *step) {
    if (ebb_is_none(stage->index) && c[stage->number] == 1)
        return step->t_end;
    return ebb_add(g, step->t, ebb_mul(g, ebb_stage_number(g, stage, c), step->h));
}

/* In a loop, rows that are still to come hold zeros, and so do their weights. */
ebb_val ebb_stage_sum(ebb_graph *g, const ebb_stage *stage, const ebb_stage_row *matrix,
                      size_t array) {
    if (ebb_is_none(stage->index))
        return ebb_weighted_sum(g, matrix[stage->number], stage->number, stage->k + array,
                                stage->narrays);
    ebb_val sum = EBB_NONE;
    for (int j = 0; j < stage->count - 1; j++) {
        ebb_stage_row column = {0};
        for (int i = 0; i < stage->count; i++)
            column[i] = matrix[i][j];
        ebb_val weight = ebb_stage_number(g, stage, column);
        ebb_val term = ebb_times_scalar(g, ebb_at(g, stage->k[array], j), weight);
        sum = j ? ebb_add(g, sum, term) : term;
    }
    return sum;
}

static void loop_stages(ebb_graph *g, const ebb_ode_plan *plan, const ebb_stage_rule *rule,
                        ebb_val *k) {
    int count = plan->tableau->stages;
    size_t n = rule->narrays, ncarry = 1 + n + rule->npassed;
    ebb_val *carry = ebb_ode_list(g, plan, 3 * ncarry), *now = carry + ncarry, *row = now + ncarry;
    carry[0] = ebb_i64(g, 1);
    for (size_t i = 0; i < n; i++) {
        ebb_val zeros = ebb_filled_rows(g, count, ebb_type_of(g, k[i]), 0);
        carry[1 + i] = ebb_with_row(g, zeros, ebb_i64(g, 0), k[i]);
    }
    ebb_copy_values(carry + 1 + n, rule->passed, rule->npassed);

    ebb_graph *inner = ebb_nest(g);
    ebb_inputs_like(inner, carry, ncarry, now);
    ebb_stage stage = {.count = count, .narrays = n, .index = now[0], .k = now + 1};
    rule->build(inner, &stage, row, now + 1 + n, rule->data);
    for (size_t i = 0; i < n; i++)
        now[1 + i] = ebb_with_row(inner, now[1 + i], now[0], row[i]);
    now[0] = ebb_add(inner, now[0], ebb_i64(inner, 1));
    ebb_scan(g, ebb_nest_close(inner, now, ncarry), carry, ncarry, count - 1, false, now);

    for (int j = 1; j < count; j++)
        for (size_t i = 0; i < n; i++)
            k[j * n + i] = ebb_at(g, now[1 + i], j);
    ebb_copy_values(rule->passed, now + 1 + n, rule->npassed);
}

void ebb_run_stages(ebb_graph *g, const ebb_ode_plan *plan, const ebb_stage_rule *rule,
                    ebb_val *k) {
    if (plan->looped && plan->tableau->stages > 2) {
        loop_stages(g, plan, rule, k);
        return;
    }
    ebb_stage stage = {.count = plan->tableau->stages, .narrays = rule->narrays, .k = k};
    for (stage.number = 1; stage.number < stage.count; stage.number++)
        rule->build(g, &stage, k + stage.number * rule->narrays, rule->passed, rule->data);
}
