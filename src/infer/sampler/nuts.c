/* The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial sampling and the generalised
 * criterion (Betancourt, 2017). Subtrees merge like the digits of a binary counter, and share
 * their points rather than copying them. A trajectory stops for each gradient, so that one program
 * can serve several chains. */
#include "infer/sampler/leapfrog.h"

#define MAX_LOG_WEIGHT 500.0

typedef struct {
    phase_point *first, *last, *sample; /* `last` is the end that was reached later. */
    const pair *momentum_sum;
    double weight;
    point_set held; /* By this subtree, or by those under it. */
} subtree;

struct trajectory {
    int64_t leaves, most_leaves;
    phase_point *newest;
    double step, newest_weight;
    uint64_t reversals; /* A bit for each doubling. */
    double start_energy, accept_sum, worst_error;
    double reference_energy; /* Of a point with weight 1. */
    bool diverged;
    subtree *top, stack[MAX_TREE_DEPTH + 1]; /* The whole, and then the parts of its next half. */
};

size_t ebb_trajectory_bytes(void) {
    return sizeof(trajectory);
}

/* By pointer, as gcc 14 for AArch64 crashes on a pair passed by value. */
EBB_INLINE double least_total(const pair *x, const pair *y) {
    double first = (*x)[0] + (*x)[1], second = (*y)[0] + (*y)[1];
    return first < second ? first : second;
}

EBB_INLINE bool points_turn(const pair *a, const pair *b, pair *out, int64_t npairs) {
    pair along_a = {0, 0}, along_b = {0, 0};
    FOR_PAIRS(i, npairs) {
        pair sum = a[i] + b[i];
        along_a += sum * a[i];
        along_b += sum * b[i];
        out[i] = sum;
    }
    return least_total(&along_a, &along_b) <= 0;
}

/* `sum` is that of b's momenta, and a's are added to it. Returns whether they turn: as a whole, or
 * either with the nearest point of the other, which catches a turn that falls between them. */
EBB_INLINE bool joined_turn(const subtree *a, const subtree *b, pair *sum, int64_t npairs) {
    const pair *a_first = (const pair *)a->first->momentum, *a_sum = a->momentum_sum;
    const pair *a_last = (const pair *)a->last->momentum;
    const pair *b_first = (const pair *)b->first->momentum;
    const pair *b_last = (const pair *)b->last->momentum;
    pair whole_start = {0, 0}, whole_end = {0, 0}, a_start = {0, 0}, a_end = {0, 0};
    pair b_start = {0, 0}, b_end = {0, 0};
    FOR_PAIRS(i, npairs) {
        pair whole = a_sum[i] + sum[i];
        pair a_extended = a_sum[i] + b_first[i], b_extended = sum[i] + a_last[i];
        whole_start += whole * a_first[i];
        whole_end += whole * b_last[i];
        a_start += a_extended * a_first[i];
        a_end += a_extended * b_first[i];
        b_start += b_extended * a_last[i];
        b_end += b_extended * b_last[i];
        sum[i] = whole;
    }
    pair parts = {least_total(&a_start, &a_end), least_total(&b_start, &b_end)};
    double least = parts[0] < parts[1] ? parts[0] : parts[1];
    return (least <= 0) | (least_total(&whole_start, &whole_end) <= 0);
}

/* b becomes a followed by b. Against the whole, the new half's sample is favoured, which carries
 * the chain further. There is no branch, as the outcome is a matter of chance. */
EBB_INLINE void join(const walker *w, const subtree *a, subtree *b, bool is_whole) {
    double total = a->weight + b->weight, against[] = {total, a->weight};
    phase_point *samples[] = {a->sample, b->sample};
    b->sample = samples[draw_uniform(&w->chain->state->random) * against[is_whole] < b->weight];
    b->first = a->first;
    b->weight = total;
}

/* Far from the typical set, the energy can fall by more than a double's exponent can hold. */
static void rescale_weights(trajectory *t, double energy) {
    double factor = exp(energy - t->reference_energy);
    for (subtree *open = t->stack; open <= t->top; open++)
        open->weight *= factor;
    t->reference_energy = energy;
}

/* The newest point's weight, unless it has diverged. */
EBB_INLINE double weigh(const walker *w, trajectory *t) {
    double energy = t->newest->energy, error = energy - t->start_energy;
    t->worst_error = t->worst_error > fabs(error) ? t->worst_error : fabs(error);
    if (!(error <= MAX_ENERGY_ERROR)) {
        w->chain->state->num_failures += !isfinite(energy);
        t->diverged = true;
        return 0;
    }
    if (t->reference_energy - energy > MAX_LOG_WEIGHT)
        rescale_weights(t, energy);
    double weight = exp(t->reference_energy - energy);
    double ratio = t->reference_energy == t->start_energy ? weight : exp(-error);
    t->accept_sum += ratio < 1 ? ratio : 1;
    return weight;
}

/* Turns the whole at random, as its next half grows from its last point. */
EBB_INLINE void choose_direction(trajectory *t, subtree *whole) {
    phase_point *ends[] = {whole->first, whole->last};
    uint64_t reverses = t->reversals & 1;
    t->reversals >>= 1;
    whole->first = ends[reverses];
    whole->last = ends[!reverses];
    t->step *= 1 - 2 * (double)(int)reverses;
}

/* Puts `grown` at `place` on the stack, and moves on from it to a point that nothing holds. */
EBB_INLINE void push(const walker *w, trajectory *t, subtree *place, const subtree *grown,
                     int64_t npairs) {
    point_set held = grown->first->alone | grown->last->alone | grown->sample->alone;
    if (place > t->stack)
        held |= place[-1].held;
    place->first = grown->first;
    place->last = grown->last;
    place->sample = grown->sample;
    place->momentum_sum = grown->momentum_sum;
    place->weight = grown->weight;
    place->held = held;
    t->top = place;
    uint64_t free = ~(uint64_t)held;
    int unused = free ? __builtin_ctzll(free) : 64 + __builtin_ctzll(~(uint64_t)(held >> 64));
    t->newest = &w->worker->points[unused];
    drift(w, grown->last, t->step, t->newest, npairs);
}

EBB_INLINE void arrive(const walker *w, trajectory *t, int64_t npairs) {
    kick(w, t->newest, t->step / 2, npairs);
    t->newest_weight = weigh(w, t);
}

/* Takes in the newest point. Returns whether the trajectory goes on. */
EBB_INLINE bool grow(const walker *w, trajectory *t, int64_t npairs) {
    phase_point *point = t->newest;
    int merges = __builtin_ctzll(~(uint64_t)++t->leaves);
    subtree grown = {point, point, point, (const pair *)point->momentum, t->newest_weight, 0};
    if (t->diverged)
        return false;
    subtree *place = t->top + 1;
    if (merges) {
        pair *sum = (pair *)w->worker->scratch + (merges - 1) * npairs;
        place--;
        bool turns = points_turn(place->momentum_sum, grown.momentum_sum, sum, npairs);
        join(w, place, &grown, place == t->stack);
        while (--merges && !turns) {
            place--;
            turns = joined_turn(place, &grown, sum, npairs);
            join(w, place, &grown, place == t->stack);
        }
        grown.momentum_sum = sum;
        if (place == t->stack) {
            place->sample = grown.sample;
            choose_direction(t, &grown);
        }
        if (turns || t->leaves == t->most_leaves)
            return false;
    }
    push(w, t, place, &grown, npairs);
    return true;
}

phase_point *ebb_nuts_begin(walker *w) {
    const ebb_mcmc_options *o = &w->run->options;
    chain_state *state = w->chain->state;
    trajectory *t = w->worker->trajectory;
    int64_t depth = state->step < o->num_warmup ? o->max_warmup_tree_depth : o->max_tree_depth;
    t->leaves = 0;
    t->most_leaves = ((int64_t)1 << depth) - 1;
    t->accept_sum = t->worst_error = 0;
    t->diverged = false;
    phase_point *start = w->worker->points;
    ebb_start_trajectory(w, start);
    t->start_energy = t->reference_energy = start->energy;
    t->step = state->step_size;
    t->reversals = draw_bits(&state->random);
    subtree whole = {start, start, start, (const pair *)start->momentum, 1, 0};
    choose_direction(t, &whole);
    push(w, t, t->stack, &whole, w->run->npairs);
    return t->newest;
}

static void end_trajectory(walker *w, const trajectory *t) {
    chain_state *state = w->chain->state;
    ebb_move_chain(w, t->stack->sample);
    w->worst_error = t->worst_error;
    state->num_steps = t->leaves;
    state->diverging = t->diverged;
    state->accept_prob = t->accept_sum / (double)t->leaves;
    if (t->diverged)
        ebb_take_shortcut(w, t->newest);
}

void ebb_nuts_arrive(walker *w) {
    WITH_PAIRS(w->run, arrive(w, w->worker->trajectory, npairs));
}

phase_point *ebb_nuts_resume(walker *w) {
    trajectory *t = w->worker->trajectory;
    bool goes_on;
    WITH_PAIRS(w->run, goes_on = grow(w, t, npairs));
    if (goes_on)
        return t->newest;
    end_trajectory(w, t);
    return NULL;
}

EBB_INLINE void grow_alone(walker *w, trajectory *t, int64_t npairs) {
    do {
        t->newest->potential = ebb_walker_potential(w, t->newest->position, t->newest->gradient);
        arrive(w, t, npairs);
    } while (grow(w, t, npairs));
}

void ebb_nuts_step(walker *w) {
    ebb_nuts_begin(w);
    WITH_PAIRS(w->run, grow_alone(w, w->worker->trajectory, npairs));
    end_trajectory(w, w->worker->trajectory);
}
