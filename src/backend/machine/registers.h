/* Which value is in which register, while code is emitted in one forward pass.
 *
 * A value that is in no register is in its frame slot, or is a constant. When registers run out,
 * the value whose next use is furthest leaves. Nothing here changes the flags. */
#ifndef EBB_BACKEND_MACHINE_REGISTERS_H
#define EBB_BACKEND_MACHINE_REGISTERS_H

#include "backend/machine/target.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `reg` is declared here. */
#define FOR_EACH_REGISTER(reg, set)                                                                \
    for (register_set rest_ = (set), reg; rest_ && (reg = lowest_register(rest_), true);           \
         rest_ &= rest_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    register_set used;
    register_set dirty; /* Newer than the value's slot. */
    mir_ref value[NO_REGISTER];
} register_file;

struct allocator {
    const mir_target *target;
    mir_node *nodes;
    mir_object *object;
    mir_code *code;
    mir_ref here;
    register_file now;
    register_set locked; /* Read by the instruction at hand. */
    register_set homes;  /* Spoken for when the innermost loop goes round. */
    mir_ref loop_end;
    size_t frame_bytes, next_small_slot;
    mir_ref free_slots[2]; /* Dead values that had 8 bytes, and a vector's. */
    size_t polls;          /* A chain of jumps, for the target. */
    register_set polled;   /* In use at any of them. */
    uint8_t sizes;         /* The function's. */
};

static inline register_set lowest_register(register_set set) {
    return (register_set)__builtin_ctzll(set);
}

static inline void place(register_file *file, int reg, mir_ref ref, bool dirty) {
    file->value[reg] = ref;
    file->used |= BIT(reg);
    file->dirty |= (register_set)dirty << reg;
}

static inline void occupy(allocator *a, int reg, mir_ref ref, bool dirty) {
    place(&a->now, reg, ref, dirty);
    a->nodes[ref].reg = (uint8_t)reg;
}

/* Forgets the value's register, if it has one, without saving it. */
static inline void vacate(allocator *a, mir_node *value) {
    register_set kept = ~BIT(value->reg);
    a->now.used &= kept;
    a->now.dirty &= kept;
    value->reg = NO_REGISTER;
}

void ebb_mir_evict(allocator *a, int reg);
int ebb_mir_evict_furthest(allocator *a, register_set candidates);

static inline register_set preferring(register_set set, register_set wanted) {
    return set & wanted ? set & wanted : set;
}

/* A free register for the value, not a locked one; another value may have to leave. */
static inline int take_register(allocator *a, const mir_node *value) {
    register_set allowed = a->target->registers[value->kind] & ~a->locked;
    register_set available = allowed & ~a->now.used;
    if (!available)
        return ebb_mir_evict_furthest(a, allowed);
    if (a->homes) {
        int home = value->home;
        if (value->hinted && home == NO_REGISTER)
            home = a->nodes[value->hint].home;
        available = preferring(available, BIT(home));
        available = preferring(available, ~a->homes);
    }
    return (int)lowest_register(preferring(available, ~a->target->callee_saved));
}

/* Its offset in the frame, or a negative one from the code. The place is made on first need. */
int32_t ebb_mir_offset_of(allocator *a, mir_node *value);
void ebb_mir_release_slot(allocator *a, mir_ref ref);

/* Copies the value from wherever it is, and records nothing. */
void ebb_mir_copy_to(allocator *a, int reg, mir_node *value);

/* Emits the stores, moves and loads that lead to `target`, but leaves the present state as it is.
 * Values that end before `needed_at` are not saved. */
void ebb_mir_transfer(allocator *a, const register_file *target, mir_ref needed_at);
void ebb_mir_adopt(allocator *a, const register_file *state);

/* What should be in registers at the head of the loop that starts here. */
void ebb_mir_plan_loop(allocator *a, register_file *head);

#endif
