/* The order of a body's work. It runs in stages: first a stage's serial nodes, in program order,
 * then one fused loop for each shape. Scalar code has one stage, and so keeps its order, but for
 * its bundles. */
#include "compile/lower/plan.h"

#include <stdlib.h>

#include "base/types.h"
#include "rewrite/borders.h"

static uint32_t later(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

static bool reads_at_own_index(const ebb_node *node, const node_plan *plan) {
    return plan->role != ROLE_SERIAL &&
           (ebb_op_is_elementwise(node->prim->op) || ebb_is_loop_reduction(node, plan));
}

static void measure_element(const ebb_body *body, node_plan *plans, uint32_t index) {
    const ebb_node *node = &body->nodes[index];
    node_plan *plan = &plans[index];
    float copies = plan->short_fold ? (float)plans[node->in[0]].size / (float)plan->size : 1;
    plan->flat = ebb_passes_flat(body, plans, index);
    plan->work = (float)ebb_op_weight(node->prim->op);
    for (uint32_t i = 0; i < node->nin; i++) {
        const node_plan *operand = &plans[node->in[i]];
        if (operand->role == ROLE_DEFERRED)
            plan->work += copies * operand->work / (float)operand->nreaders;
        else if (operand->size > 1)
            plan->work += copies * LOAD_WORK;
        if (operand->size > 1 && operand->widest > plan->widest)
            plan->widest = operand->widest;
        if (operand->role == ROLE_DEFERRED && operand->margin > plan->margin)
            plan->margin = operand->margin;
    }
    ebb_follow_axes(body, plans, index);
    if (node->prim->op == EBB_OP_CONCAT && node->params[0] == node->type.rank - 1)
        plan->margin += (uint8_t)ebb_border_of(body, node);
}

typedef struct {
    uint32_t effects, large_fused, large_serial; /* The earliest stage for the next of each. */
} stage_floors;

static uint32_t keep_order(const ebb_body *body, const body_plan *plan, uint32_t index,
                           uint32_t stage, stage_floors *floors) {
    const ebb_node *node = &body->nodes[index];
    bool fused = plan->nodes[index].role == ROLE_FUSED, effect = ebb_node_has_effect(node);
    int64_t size =
        fused ? ebb_type_size(ebb_loop_type(body, plan, index)) : plan->nodes[index].size;
    for (uint32_t i = 1; i <= node->nresults; i++)
        size += plan->nodes[index + i].size;
    if (effect)
        stage = later(stage, floors->effects);
    if (size >= ORDERED_SIZE) {
        stage = later(stage, fused ? floors->large_fused : floors->large_serial);
        floors->large_fused = stage;
        floors->large_serial = later(floors->large_serial, stage + fused);
    }
    if (effect)
        floors->effects = stage;
    return stage;
}

typedef struct {
    const ebb_body *body;
    const body_plan *plan;
    stage_floors floors;
    uint32_t last;
    uint32_t npostponed, postponed[MOST_POSTPONED]; /* In program order. */
} staging;

static bool may_overwrite(const ebb_node *node, const node_plan *plan) {
    return plan->role == ROLE_SERIAL && (!plan->small || node->nbodies);
}

/* As early as operands allow. */
static void assign_stage(staging *s, uint32_t index) {
    const ebb_node *node = &s->body->nodes[index];
    node_plan *plans = s->plan->nodes, *plan = &plans[index];
    bool fused = plan->role == ROLE_FUSED, own_index = reads_at_own_index(node, plan);
    bool overwrites = may_overwrite(node, plan);
    uint32_t stage = 0, apart = 0;
    for (uint32_t i = 0; i < node->nin; i++) {
        const node_plan *operand = &plans[node->in[i]];
        stage = later(stage, own_index ? operand->ready_fused : operand->ready_apart);
        apart = later(apart, operand->ready_apart);
        if (overwrites && operand->overwritten)
            stage = later(stage, operand->reads_done);
    }
    plan->postponed = false;
    plan->flat = true;
    plan->first_read_stage = UINT32_MAX;
    if (fused || plan->role == ROLE_DEFERRED)
        measure_element(s->body, plans, index);
    if (plan->role == ROLE_DEFERRED) {
        plan->ready_fused = stage;
        plan->ready_apart = apart;
        return;
    }
    if (plan->role != ROLE_GIVEN)
        stage = keep_order(s->body, s->plan, index, stage, &s->floors);
    plan->stage = stage;
    plan->ready_apart = stage + fused;
    plan->ready_fused = ebb_is_loop_reduction(node, plan) ? plan->ready_apart : stage;
    /* Within one stage, a write that has waited for this read would still come first. */
    uint32_t done = plan->takes_piece && s->npostponed ? stage + 1 : plan->ready_apart;
    for (uint32_t i = 0; i < node->nin; i++) {
        node_plan *operand = &plans[node->in[i]];
        if (!operand->small)
            operand->reads_done = later(operand->reads_done, done);
    }
    if (plan->takes_piece)
        plans[node->in[0]].pieces_unread--;
    s->last = later(s->last, stage);
}

/* A write lets later reads of its array's old elements go first, or it would need a copy. */
static bool should_wait(const staging *s, uint32_t index, bool follows_postponed) {
    const ebb_node *node = &s->body->nodes[index];
    const node_plan *plans = s->plan->nodes;
    bool writes = may_overwrite(node, &plans[index]) && node->prim->op != EBB_OP_SWITCH;
    for (uint32_t i = 0; (writes || follows_postponed) && i < node->nin; i++)
        if (plans[node->in[i]].postponed || (writes && plans[node->in[i]].pieces_unread))
            return true;
    return follows_postponed && ebb_node_has_effect(node);
}

/* Stages the nodes that need wait no longer, and with `gives_up` the first of them anyway. */
static void resume_postponed(staging *s, bool gives_up) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < s->npostponed; i++) {
        if ((i || !gives_up) && should_wait(s, s->postponed[i], kept))
            s->postponed[kept++] = s->postponed[i];
        else
            assign_stage(s, s->postponed[i]);
    }
    s->npostponed = kept;
}

/* Returns the last stage. */
static uint32_t assign_stages(const ebb_body *body, const body_plan *plan) {
    staging s = {.body = body, .plan = plan};
    for (uint32_t index = 0; index < body->nnodes; index++) {
        if (s.npostponed)
            resume_postponed(&s, s.npostponed == MOST_POSTPONED);
        if ((plan->nodes[index].postponed = should_wait(&s, index, s.npostponed)))
            s.postponed[s.npostponed++] = index;
        else
            assign_stage(&s, index);
    }
    while (s.npostponed)
        resume_postponed(&s, true);
    return s.last;
}

/* Moves elementwise work into the first loop that reads it, and sees what must be stored. */
static void sink_into_readers(const ebb_body *body, node_plan *plans) {
    for (uint32_t index = body->nnodes; index--;) {
        const ebb_node *node = &body->nodes[index];
        node_plan *plan = &plans[index];
        if (plan->role == ROLE_FUSED) {
            bool forwarded = !plan->read_apart && !ebb_is_loop_reduction(node, plan);
            if (forwarded && ebb_op_is_elementwise(node->prim->op) && !ebb_is_made_early(node))
                plan->stage = plan->first_read_stage;
            plan->stored = !forwarded || plan->last_read_stage != plan->stage;
        }
        bool deferred = plan->role == ROLE_DEFERRED;
        uint32_t first = deferred ? plan->first_read_stage : plan->stage;
        uint32_t last = deferred ? plan->last_read_stage : plan->stage;
        for (uint32_t i = 0; i < node->nin; i++) {
            node_plan *operand = &plans[node->in[i]];
            if (first < operand->first_read_stage)
                operand->first_read_stage = first;
            operand->last_read_stage = later(operand->last_read_stage, last);
        }
    }
}

typedef struct {
    ebb_type type;
    uint32_t index;
} fused_entry;

static int compare_shapes(ebb_type a, ebb_type b) {
    if (a.rank != b.rank)
        return a.rank - b.rank;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.shape[axis] != b.shape[axis])
            return a.shape[axis] < b.shape[axis] ? -1 : 1;
    return 0;
}

static int by_shape_then_index(const void *left, const void *right) {
    const fused_entry *a = left, *b = right;
    int order = compare_shapes(a->type, b->type);
    return order ? order : a->index < b->index ? -1 : 1;
}

/* Makes steps of order[begin .. end), the fused nodes of one stage. */
static bool group_by_shape(ebb_arena *arena, const ebb_body *body, body_plan *plan, uint32_t begin,
                           uint32_t end) {
    uint32_t count = end - begin;
    fused_entry *entries = ebb_arena_alloc(arena, count * sizeof *entries);
    if (!entries)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = plan->order[begin + i];
        entries[i] = (fused_entry){ebb_loop_type(body, plan, index), index};
    }
    qsort(entries, count, sizeof *entries, by_shape_then_index);
    for (uint32_t i = 0; i < count; i++) {
        if (i == 0 || !ebb_same_shape(entries[i - 1].type, entries[i].type))
            plan->step_start[++plan->nsteps] = begin + i;
        plan->order[begin + i] = entries[i].index;
        plan->nodes[entries[i].index].step = plan->nsteps;
    }
    return true;
}

static bool runs(const node_plan *plan) {
    return plan->role == ROLE_SERIAL || plan->role == ROLE_FUSED;
}

static uint32_t phase_of(const node_plan *plan) {
    return 2 * plan->stage + (plan->role == ROLE_FUSED);
}

static bool make_steps(ebb_arena *arena, const ebb_body *body, body_plan *plan, uint32_t nphases,
                       bool bundles) {
    uint32_t *phase_end = ebb_arena_calloc(arena, nphases + 1, sizeof *phase_end);
    if (!phase_end)
        return false;
    for (uint32_t index = 0; index < body->nnodes; index++)
        if (runs(&plan->nodes[index]))
            phase_end[phase_of(&plan->nodes[index]) + 1]++;
    for (uint32_t phase = 1; phase < nphases; phase++)
        phase_end[phase] += phase_end[phase - 1];
    for (uint32_t index = 0; index < body->nnodes; index++)
        if (runs(&plan->nodes[index]))
            plan->order[phase_end[phase_of(&plan->nodes[index])]++] = index;
    if (bundles && !ebb_bundle_scalars(arena, body, plan, phase_end[nphases - 1]))
        return false;
    uint32_t at = 0;
    for (uint32_t phase = 0; phase < nphases; at = phase_end[phase++]) {
        if (phase % 2 && at < phase_end[phase] &&
            !group_by_shape(arena, body, plan, at, phase_end[phase]))
            return false;
        for (; phase % 2 == 0 && at < phase_end[phase]; at++) {
            if (!plan->nodes[plan->order[at]].joins_step)
                plan->step_start[++plan->nsteps] = at;
            plan->nodes[plan->order[at]].step = plan->nsteps;
        }
    }
    plan->step_start[plan->nsteps + 1] = at;
    return true;
}

static void note_read(node_plan *plan, uint32_t step) {
    if (step > plan->last_step)
        plan->reads_in_last_step = 0;
    plan->last_step = later(plan->last_step, step);
    plan->reads_in_last_step += step == plan->last_step;
}

static void find_last_uses(const ebb_body *body, body_plan *all) {
    node_plan *plans = all->nodes;
    for (uint32_t i = 0; i < body->noutputs; i++)
        note_read(&plans[body->outputs[i]], all->nsteps + 1);
    for (uint32_t index = body->nnodes; index--;) {
        const ebb_node *node = &body->nodes[index];
        node_plan *plan = &plans[index];
        if (node->prim->op == EBB_OP_RESULT)
            plan->step = plans[node->in[0]].step;
        for (uint32_t i = 0; i < node->nin; i++)
            note_read(&plans[node->in[i]],
                      plan->role == ROLE_DEFERRED ? plan->last_step : plan->step);
        if (plan->small || plan->role == ROLE_DEFERRED)
            continue;
        uint32_t dies = later(plan->last_step, plan->step);
        plan->next_dying = all->first_dying[dies];
        all->first_dying[dies] = index + 1;
    }
}

bool ebb_plan_body(ebb_arena *arena, const ebb_body *body, plan_options options, body_plan *plan) {
    size_t room = (size_t)body->nnodes + 2;
    *plan = (body_plan){.nodes = ebb_arena_calloc(arena, body->nnodes, sizeof *plan->nodes),
                        .order = ebb_arena_calloc(arena, 3 * room, sizeof *plan->order)};
    if (!plan->nodes || !plan->order)
        return false;
    plan->step_start = plan->order + room;
    plan->first_dying = plan->step_start + room;
    /* Small arrays need no stages, and nothing is freed when they die. */
    if (!ebb_choose_roles(body, plan->nodes, options.vectorises))
        return make_steps(arena, body, plan, 2, options.bundles);
    uint32_t last_stage = assign_stages(body, plan);
    sink_into_readers(body, plan->nodes);
    if (!make_steps(arena, body, plan, 2 * last_stage + 2, options.bundles))
        return false;
    find_last_uses(body, plan);
    return true;
}
