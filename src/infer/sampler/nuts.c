/* The No-U-Turn sampler (Hoffman and Gelman, 2014), with multinomial sampling and the generalised
 * criterion (Betancourt, 2017). Subtrees merge like the digits of a binary counter, and share
 * their points rather than copying them. A trajectory stops for each gradient, so that one program
 * can serve several chains. */
#include "infer/sampler/leapfrog.h"

#define MAX_LOG_WEIGHT 500.0

typedef struct {
    phase_point *first, *last, *sample; /* `last` is the end that was reached later. */
    const double *momentum_sum;
    double weight;
} subtree;

struct trajectory {
    walker *walker;
    phase_point *free_points[MAX_POINTS + 1];
    int64_t nfree, nused;                /* The latter of the worker's points. */
    subtree whole, open[MAX_TREE_DEPTH]; /* open[k] has 2^k points. */
    double start_energy, accept_sum, worst_error;
    double reference_energy; /* Of a point with weight 1. */
    int64_t leaves;
    bool diverged;

    /* The half that is growing will have 2^depth points, and has `index` before its newest. */
    int64_t depth, max_depth, index;
    phase_point *newest;
    double step;
    uint64_t reversals; /* A bit for each depth. */
};

static phase_point *new_point(trajectory *t) {
    bool reuses = t->nfree;
    phase_point *choices[] = {&t->walker->worker->points[t->nused],
                              t->free_points[t->nfree - reuses]};
    phase_point *point = choices[reuses];
    t->nfree -= reuses;
    t->nused += !reuses;
    point->users = 3;
    return point;
}

/* With no branch, as which points go is a matter of chance. */
static inline void drop(trajectory *t, phase_point *point) {
    t->free_points[t->nfree] = point;
    t->nfree += !--point->users;
}

/* By pointer, as gcc 14 for AArch64 crashes on a pair passed by value. */
static inline bool either_reverses(const pair *x, const pair *y) {
    double first = (*x)[0] + (*x)[1], second = (*y)[0] + (*y)[1];
    return (first < second ? first : second) <= 0;
}

static inline bool points_turn(const pair *a, const pair *b, pair *out, int64_t npairs) {
    pair along_a = {0, 0}, along_b = {0, 0};
    for (int64_t i = 0; i < npairs; i++) {
        pair sum = a[i] + b[i];
        along_a += sum * a[i];
        along_b += sum * b[i];
        out[i] = sum;
    }
    return either_reverses(&along_a, &along_b);
}

/* Sums the momenta of a and then b into `out`, which may be where either sum is. Returns whether
 * they turn: as a whole, or either with the nearest point of the other, which catches a turn that
 * falls between them. */
static inline bool joined_turn(const subtree *a, const subtree *b, pair *out, int64_t npairs) {
    const pair *a_sum = (const pair *)a->momentum_sum, *b_sum = (const pair *)b->momentum_sum;
    if (a->first == a->last)
        return points_turn(a_sum, b_sum, out, npairs);
    const pair *a_first = (const pair *)a->first->momentum;
    const pair *a_last = (const pair *)a->last->momentum;
    const pair *b_first = (const pair *)b->first->momentum;
    const pair *b_last = (const pair *)b->last->momentum;
    pair whole_start = {0, 0}, whole_end = {0, 0}, a_start = {0, 0}, a_end = {0, 0};
    pair b_start = {0, 0}, b_end = {0, 0};
    for (int64_t i = 0; i < npairs; i++) {
        pair sum = a_sum[i] + b_sum[i];
        pair a_extended = a_sum[i] + b_first[i], b_extended = b_sum[i] + a_last[i];
        whole_start += sum * a_first[i];
        whole_end += sum * b_last[i];
        a_start += a_extended * a_first[i];
        a_end += a_extended * b_first[i];
        b_start += b_extended * a_last[i];
        b_end += b_extended * b_last[i];
        out[i] = sum;
    }
    int turns = either_reverses(&whole_start, &whole_end);
    return turns + either_reverses(&a_start, &a_end) + either_reverses(&b_start, &b_end);
}

/* b becomes a followed by b, and takes its own sample with odds of its weight against `against`.
 * Returns whether the result turns. */
EBB_INLINE bool merge(trajectory *t, const subtree *a, subtree *b, double against, double *sum) {
    bool turns = joined_turn(a, b, (pair *)sum, t->walker->run->npairs);
    bool keeps = draw_uniform(&t->walker->chain->state->random) * against < b->weight;
    phase_point *samples[] = {a->sample, b->sample};
    drop(t, samples[!keeps]);
    drop(t, a->last);
    drop(t, b->first);
    *b = (subtree){a->first, b->last, samples[keeps], sum, a->weight + b->weight};
    return turns;
}

/* Far from the typical set, the energy can fall by more than a double's exponent can hold. */
static void rescale_weights(trajectory *t, int64_t open_levels, double energy) {
    double factor = exp(energy - t->reference_energy);
    t->whole.weight *= factor;
    for (int level = 0; open_levels >> level; level++)
        if (open_levels >> level & 1)
            t->open[level].weight *= factor;
    t->reference_energy = energy;
}

static bool add_leaf(trajectory *t, subtree *out) {
    phase_point *point = t->newest;
    kick(t->walker, point, t->step / 2);
    t->leaves++;
    double error = point->energy - t->start_energy;
    t->worst_error = t->worst_error > fabs(error) ? t->worst_error : fabs(error);
    if (!(error <= MAX_ENERGY_ERROR)) {
        t->walker->chain->state->num_failures += !isfinite(point->energy);
        t->diverged = true;
        return false;
    }
    if (t->reference_energy - point->energy > MAX_LOG_WEIGHT)
        rescale_weights(t, t->index, point->energy);
    double weight = exp(t->reference_energy - point->energy);
    double ratio = t->reference_energy == t->start_energy ? weight : exp(-error);
    t->accept_sum += ratio < 1 ? ratio : 1;
    *out = (subtree){point, point, point, point->momentum, weight};
    return true;
}

/* Turns the whole so that its next half grows from its last point, which it gives. */
static const phase_point *choose_direction(trajectory *t) {
    phase_point *ends[] = {t->whole.first, t->whole.last};
    uint64_t reverses = t->reversals >> t->depth & 1;
    t->whole.first = ends[reverses];
    t->whole.last = ends[!reverses];
    t->step *= 1 - 2 * (double)(int)reverses;
    t->index = 0;
    return t->whole.last;
}

/* Takes in the newest point. Gives the one to go on from, or NULL if the trajectory has ended. */
static const phase_point *grow(trajectory *t) {
    const walker *w = t->walker;
    subtree grown;
    if (!add_leaf(t, &grown))
        return NULL;
    int levels = __builtin_ctzll(~(uint64_t)t->index++);
    double *sum = w->worker->scratch + (levels + 1) * (2 * w->run->npairs);
    for (int level = 0; level < levels; level++)
        if (merge(t, &t->open[level], &grown, t->open[level].weight + grown.weight, sum))
            return NULL;
    if (levels < t->depth) {
        t->open[levels] = grown;
        return grown.last;
    }
    /* The new half is favoured, which carries the chain further. */
    bool turns = merge(t, &t->whole, &grown, t->whole.weight, w->worker->scratch);
    t->whole = grown;
    return turns || ++t->depth == t->max_depth ? NULL : choose_direction(t);
}

EBB_INLINE phase_point *move_on(trajectory *t, const phase_point *from) {
    t->newest = new_point(t);
    drift(t->walker, from, t->step, t->newest);
    return t->newest;
}

size_t ebb_trajectory_bytes(void) {
    return sizeof(trajectory);
}

phase_point *ebb_nuts_begin(walker *w) {
    const ebb_mcmc_options *o = &w->run->options;
    chain_state *state = w->chain->state;
    trajectory *t = w->worker->trajectory;
    t->walker = w;
    t->max_depth = state->step < o->num_warmup ? o->max_warmup_tree_depth : o->max_tree_depth;
    t->nfree = t->nused = t->leaves = t->depth = 0;
    t->accept_sum = t->worst_error = 0;
    t->diverged = false;
    phase_point *start = new_point(t);
    ebb_start_trajectory(w, start);
    t->start_energy = t->reference_energy = start->energy;
    t->whole = (subtree){start, start, start, start->momentum, 1};
    t->step = state->step_size;
    t->reversals = draw_bits(&state->random);
    return move_on(t, choose_direction(t));
}

phase_point *ebb_nuts_resume(walker *w) {
    trajectory *t = w->worker->trajectory;
    const phase_point *from = grow(t);
    if (from)
        return move_on(t, from);
    chain_state *state = w->chain->state;
    ebb_move_chain(w, t->whole.sample);
    w->worst_error = t->worst_error;
    state->num_steps = t->leaves;
    state->diverging = t->diverged;
    state->accept_prob = t->accept_sum / (double)t->leaves;
    if (t->diverged)
        ebb_take_shortcut(w, t->newest);
    return NULL;
}

void ebb_nuts_step(walker *w) {
    for (phase_point *point = ebb_nuts_begin(w); point; point = ebb_nuts_resume(w))
        point->potential = ebb_walker_potential(w, point->position, point->gradient);
}
