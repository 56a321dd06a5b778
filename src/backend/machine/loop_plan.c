/* Choosing the values that stay in registers while a loop goes round: its variables first, then
 * the invariants that it reads most, and then, if there is still room, values that it ignores. */
#include "backend/machine/registers.h"

enum {
    MAX_CANDIDATES = 96,
    MAX_SURVEYED = 600, /* In a longer loop, a few loads more or less do not show. */
    MIN_VARIABLES = 6,  /* These have registers however crowded the loop is. */
    CONDITIONAL_WEIGHT = 1,
    MEMORY_OPERAND_WEIGHT = 4,
    REGISTER_OPERAND_WEIGHT = 12
};

typedef struct {
    mir_ref value;
    uint32_t weight;
} candidate;

typedef struct {
    candidate candidates[MAX_CANDIDATES]; /* In order of first use. */
    int count;
    bool complete, calls;
} survey;

static void count_use(survey *s, mir_node *nodes, mir_ref ref, uint32_t weight) {
    mir_node *value = &nodes[ref];
    if (!value->tally) {
        if (s->count == MAX_CANDIDATES) {
            s->complete = false;
            return;
        }
        s->candidates[s->count++] = (candidate){.value = ref};
        value->tally = (uint8_t)s->count;
    }
    s->candidates[value->tally - 1].weight += weight;
}

static uint32_t use_weight(const mir_target *target, const mir_node *user, int k,
                           bool conditional) {
    if (conditional)
        return CONDITIONAL_WEIGHT;
    bool address = user->scale && k >= IN_RIGHT;
    bool from_memory =
        target->memory_operands && !address && (k == IN_RIGHT || user->kind != GENERAL);
    return from_memory ? MEMORY_OPERAND_WEIGHT : REGISTER_OPERAND_WEIGHT;
}

/* Inner loops plan for themselves, and an IF restores whatever its calls destroy. */
static void survey_loop(survey *s, const allocator *a) {
    mir_node *nodes = a->nodes;
    mir_ref start = a->here, end = (mir_ref)nodes[start].imm, here = start + 1;
    int open_ifs = 0;
    s->count = 0;
    s->complete = true;
    s->calls = false;
    for (int seen = 0; here < end && seen < MAX_SURVEYED; here++, seen++) {
        const mir_node *node = &nodes[here];
        if (node->op == MIR_NOP)
            continue;
        if (node->op == MIR_LOOP) {
            here = (mir_ref)node->imm;
            s->complete = false;
        }
        open_ifs += (node->op == MIR_IF) - (node->op == MIR_END_IF);
        s->calls |= node->op == MIR_CALL && !open_ifs;
        unsigned from_outside = 0;
#pragma GCC unroll 4
        for (int k = 0; k < MIR_OPERANDS; k++) {
            mir_ref ref = node->in[k];
            from_outside |= ((unsigned)(ref - 1 < start - 1) | mir_is_constant(&nodes[ref])) << k;
        }
        for (; from_outside; from_outside &= from_outside - 1) {
            int k = __builtin_ctz(from_outside);
            count_use(s, nodes, node->in[k], use_weight(a->target, node, k, open_ifs));
        }
    }
    s->complete &= here >= end;
}

typedef struct {
    mir_ref values[NO_REGISTER];
    int count;
} choice;

/* Of equal weights, the first. */
static mir_ref take_heaviest(candidate *invariants, int count) {
    uint64_t best = 0;
    for (int i = 0; i < count; i++) {
        uint64_t ranked =
            (uint64_t)invariants[i].weight * (MAX_CANDIDATES + 1) + (unsigned)(MAX_CANDIDATES - i);
        best = ranked > best ? ranked : best;
    }
    candidate *heaviest = &invariants[MAX_CANDIDATES - best % (MAX_CANDIDATES + 1)];
    heaviest->weight = 0;
    return heaviest->value;
}

/* Returns whether everything that the loop uses has a register. */
static bool choose(const allocator *a, const survey *s, int kind, int room, int max_variables,
                   choice *chosen) {
    candidate invariants[MAX_CANDIDATES];
    int wanted = 0, ninvariants = 0;
    for (int i = 0; i < s->count; i++) {
        const mir_node *value = &a->nodes[s->candidates[i].value];
        if (value->kind != kind)
            continue;
        wanted++;
        if (value->op != MIR_VARIABLE)
            invariants[ninvariants++] = s->candidates[i];
        else if (chosen->count < max_variables)
            chosen->values[chosen->count++] = s->candidates[i].value;
    }
    bool fits = s->complete && wanted <= room;
    if (!fits && !s->calls)
        room--; /* For loading the others. */
    bool takes_all = chosen->count + ninvariants <= room;
    for (int i = 0; i < ninvariants && chosen->count < room; i++)
        chosen->values[chosen->count++] =
            takes_all ? invariants[i].value : take_heaviest(invariants, ninvariants);
    for (int variables = 1; variables >= 0 && fits; variables--)
        FOR_EACH_REGISTER(reg, a->now.used & a->target->registers[kind]) {
            const mir_node *value = &a->nodes[a->now.value[reg]];
            if (chosen->count < room && !value->tally && (value->op == MIR_VARIABLE) == variables)
                chosen->values[chosen->count++] = a->now.value[reg];
        }
    return fits;
}

/* Where an invariant may be evicted, it is saved once beforehand rather than in each round. */
static bool starts_dirty(const allocator *a, const mir_node *value, bool fits) {
    if (value->op == MIR_VARIABLE && value->tally)
        return true;
    return fits && value->reg != NO_REGISTER && a->now.dirty & BIT(value->reg);
}

static void plan_class(const allocator *a, survey *s, int kind, register_file *head) {
    register_set allowed = a->target->registers[kind];
    int room = __builtin_popcountll(allowed) - (int)a->nodes[a->here].pressure[kind] - 1;
    int max_variables = room > MIN_VARIABLES ? room : MIN_VARIABLES;
    if (s->calls && allowed & a->target->callee_saved) {
        allowed &= a->target->callee_saved;
        room = max_variables = __builtin_popcountll(allowed);
    } else if (s->calls) {
        room = 0;
    }
    choice chosen = {.count = 0};
    bool fits = choose(a, s, kind, room, max_variables, &chosen);
    for (int staying = 1; staying >= 0; staying--)
        for (int i = 0; i < chosen.count; i++) {
            const mir_node *value = &a->nodes[chosen.values[i]];
            if (staying != (value->reg != NO_REGISTER && allowed & BIT(value->reg)))
                continue;
            int reg = staying ? value->reg : 63 - __builtin_clzll(allowed & ~head->used);
            place(head, reg, chosen.values[i], starts_dirty(a, value, fits));
        }
}

void ebb_mir_plan_loop(allocator *a, register_file *head) {
    survey s;
    survey_loop(&s, a);
    head->used = head->dirty = 0;
    for (int kind = 0; kind < REGISTER_CLASSES && a->target->registers[kind]; kind++)
        plan_class(a, &s, kind, head);
    for (int i = 0; i < s.count; i++)
        a->nodes[s.candidates[i].value].tally = 0;
}
