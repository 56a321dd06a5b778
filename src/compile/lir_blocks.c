/* Where instructions go: blocks, lifting, merging and task regions. */
#include "base/context.h"
#include "compile/lir_draft.h"

/* The room for entries is always a multiple of their first number. */
enum { FIRST_ENTRIES = 256, FIRST_TABLE_SIZE = 256 };

static bool reserve(lir_builder *b, void *items, size_t *capacity, size_t needed, size_t bytes) {
    if (needed > *capacity && !ebb_reserve(b->ctx, EBB_MEM_SCRATCH, items, capacity, needed, bytes))
        b->status = EBB_ERR_NOMEM;
    return !b->status;
}

static void open_block(lir_builder *b, lir_op closer) {
    if (!reserve(b, &b->blocks, &b->block_capacity, b->nblocks + 1, sizeof *b->blocks))
        return;
    uint32_t id = (uint32_t)b->nblocks++;
    const lir_block *parent = id ? &b->blocks[b->current] : NULL;
    b->blocks[id] = (lir_block){.parent = b->current,
                                .floor = parent && closer == LIR_END_LOOP ? parent->floor : id,
                                .closer = (uint8_t)closer,
                                .open = true};
    b->current = id;
}

lir_builder *ebb_lir_new(ebb_context *ctx) {
    lir_builder *b = ebb_calloc(ctx, EBB_MEM_SCRATCH, 1, sizeof *b);
    if (!b)
        return NULL;
    b->ctx = ctx;
    b->table = ebb_calloc(ctx, EBB_MEM_SCRATCH, FIRST_TABLE_SIZE, sizeof *b->table);
    b->table_size = FIRST_TABLE_SIZE;
    open_block(b, LIR_NOP);
    open_block(b, LIR_NOP);
    if (!b->table ||
        !reserve(b, &b->entries, &b->entry_capacity, FIRST_ENTRIES, sizeof(lir_entry))) {
        ebb_lir_free(b);
        return NULL;
    }
    b->entries[b->nentries++] = (lir_entry){.ins = {.type = EBB_I64, .lanes = 1}};
    return b;
}

void ebb_lir_free(lir_builder *b) {
    if (!b)
        return;
    ebb_free(b->entries);
    ebb_free(b->blocks);
    ebb_free(b->table);
    ebb_free(b->captures);
    ebb_free(b);
}

void ebb_lir_expect(lir_builder *b, size_t count) {
    reserve(b, &b->entries, &b->entry_capacity, ebb_round_up(count + count / 4, FIRST_ENTRIES),
            sizeof *b->entries);
}

ebb_status ebb_lir_status(const lir_builder *b) {
    return b->status;
}

static void link_into(lir_builder *b, uint32_t id, lir_ref first, lir_ref last) {
    lir_block *block = &b->blocks[id];
    if (block->last)
        b->entries[block->last].next = first;
    else
        block->first = first;
    block->last = last;
}

static bool make_room(lir_builder *b) {
    if (!b->status)
        b->status = ebb_poll(b->ctx);
    return reserve(b, &b->entries, &b->entry_capacity, b->nentries + 1, sizeof *b->entries);
}

/* Afterwards one instruction can be placed, and entries do not move. */
static inline bool has_room(lir_builder *b) {
    return (b->nentries % FIRST_ENTRIES && !b->status) || make_room(b);
}

static inline lir_ref place(lir_builder *b, uint32_t block, uint32_t kind, lir_ref x, lir_ref y,
                            lir_ref z, int64_t imm) {
    lir_ref ref = (lir_ref)b->nentries++;
    b->entries[ref] =
        (lir_entry){.ins = {(uint8_t)kind, (uint8_t)(kind >> 8), (uint8_t)(kind >> 16),
                            (uint8_t)(kind >> 24), x, y, z, imm},
                    .block = block};
    link_into(b, block, ref, ref);
    return ref;
}

static lir_ref append(lir_builder *b, uint32_t block, lir_ins ins) {
    return has_room(b) ? place(b, block, ebb_lir_kind(ins), ins.a, ins.b, ins.c, ins.imm) : 0;
}

/* Blocks are numbered as they open, so those of the open region are the highest. */
bool ebb_lir_is_outside_region(const lir_builder *b, lir_ref x) {
    uint32_t block = b->entries[x].block;
    return block != LIR_CONSTANT_BLOCK && block < b->region;
}

bool ebb_lir_is_in_scope(const lir_builder *b, lir_ref x) {
    return b->blocks[b->entries[x].block].open;
}

static lir_ref import(lir_builder *b, lir_ref x) {
    if (!ebb_lir_is_outside_region(b, x) || b->entries[x].ins.op == LIR_NOP)
        return x;
    lir_ref copy = b->entries[x].link;
    if (copy && b->entries[copy].block == b->region)
        return copy;
    if (!reserve(b, &b->captures, &b->capture_capacity, b->ncaptures + 1, sizeof *b->captures))
        return 0;
    copy = append(b, b->region,
                  (lir_ins){.op = LIR_LOAD,
                            .type = b->entries[x].ins.type,
                            .lanes = 1,
                            .a = b->region_slots,
                            .imm = 8 * (int64_t)b->ncaptures});
    b->captures[b->ncaptures++] = x;
    b->entries[x].link = copy;
    return copy;
}

static inline bool is_slot_for(const lir_builder *b, lir_ref held, uint32_t kind, lir_ref x,
                               lir_ref y, lir_ref z, int64_t imm) {
    const lir_ins *ins = &b->entries[held].ins;
    return !held || !((ebb_lir_kind(*ins) ^ kind) | (ins->a ^ x) | (ins->b ^ y) | (ins->c ^ z) |
                      (uint64_t)(ins->imm ^ imm));
}

static inline lir_ref *slot_in_table(const lir_builder *b, uint32_t kind, lir_ref x, lir_ref y,
                                     lir_ref z, int64_t imm) {
    uint64_t bits = (uint64_t)imm ^ (uint64_t)imm >> 32;
    uint64_t hash = ((uint64_t)kind << 32 | x) * 0x9e3779b97f4a7c15 +
                    ((uint64_t)y << 32 | z) * 0xc2b2ae3d27d4eb4f + bits * 0xd6e8feb86659fd93;
    size_t mask = b->table_size - 1, i = (size_t)(hash >> 32 ^ hash >> 52) & mask;
    while (!is_slot_for(b, b->table[i], kind, x, y, z, imm))
        i = (i + 1) & mask;
    return &b->table[i];
}

static void grow_table(lir_builder *b) {
    lir_ref *old = b->table;
    size_t old_size = b->table_size;
    lir_ref *table = ebb_calloc(b->ctx, EBB_MEM_SCRATCH, 4 * old_size, sizeof *table);
    if (!table) {
        b->status = EBB_ERR_NOMEM;
        return;
    }
    b->table = table;
    b->table_size = 4 * old_size;
    b->table_used = 0;
    for (size_t i = 0; i < old_size; i++) {
        if (old[i] && b->blocks[b->entries[old[i]].block].open) {
            lir_ins ins = b->entries[old[i]].ins;
            *slot_in_table(b, ebb_lir_kind(ins), ins.a, ins.b, ins.c, ins.imm) = old[i];
            b->table_used++;
        }
    }
    ebb_free(old);
}

static uint32_t deeper(const lir_builder *b, uint32_t block, lir_ref x) {
    uint32_t other = b->entries[x].block;
    return other > block ? other : block;
}

/* Most instructions are found beside their newest operand, which is recent and so in the cache. */
lir_ref ebb_lir_merged(lir_builder *b, uint32_t kind, lir_ref x, lir_ref y, lir_ref z,
                       int64_t imm) {
    if (b->region) {
        x = import(b, x);
        y = import(b, y);
        z = import(b, z);
    }
    if (4 * b->table_used >= b->table_size)
        grow_table(b);
    if (!has_room(b))
        return 0;
    lir_ref newest = x > y ? x : y, *slot = b->entries[newest].users;
    if (!newest || (!is_slot_for(b, *slot, kind, x, y, z, imm) &&
                    !is_slot_for(b, *++slot, kind, x, y, z, imm))) {
        slot = slot_in_table(b, kind, x, y, z, imm);
        b->table_used += !*slot;
    }
    if (*slot) {
        uint32_t found = b->entries[*slot].block;
        if (found <= b->current && b->blocks[found].open && !ebb_lir_is_outside_region(b, *slot))
            return *slot;
    }
    uint32_t block = (uint8_t)kind == LIR_CONST ? LIR_CONSTANT_BLOCK : b->blocks[b->current].floor;
    block = deeper(b, deeper(b, deeper(b, block, x), y), z);
    return *slot = place(b, block, kind, x, y, z, imm);
}

lir_ref ebb_lir_pinned(lir_builder *b, lir_ins ins) {
    if (b->region) {
        ins.a = import(b, ins.a);
        ins.b = import(b, ins.b);
        ins.c = import(b, ins.c);
    }
    return append(b, b->current, ins);
}

lir_ref ebb_lir_epoch(lir_builder *b) {
    return ebb_lir_pinned(b, (lir_ins){.op = LIR_NOP, .type = EBB_I64, .lanes = 1});
}

uint32_t ebb_lir_rewind(lir_builder *b, lir_ref epoch) {
    uint32_t current = b->current;
    b->current = b->entries[epoch].block;
    return current;
}

void ebb_lir_resume(lir_builder *b, uint32_t block) {
    b->current = block;
}

void ebb_lir_loop(lir_builder *b) {
    open_block(b, LIR_END_LOOP);
    ebb_lir_pinned(b, (lir_ins){.op = LIR_LOOP, .lanes = 1});
}

void ebb_lir_if(lir_builder *b, lir_ref condition) {
    open_block(b, LIR_END_IF);
    ebb_lir_pinned(b, (lir_ins){.op = LIR_IF, .lanes = 1, .a = condition});
}

/* A block joins its parent only now, so whatever was lifted out of it comes before it. */
void ebb_lir_end(lir_builder *b) {
    if (b->status)
        return;
    ebb_lir_pinned(b, (lir_ins){.op = b->blocks[b->current].closer, .lanes = 1});
    lir_block *block = &b->blocks[b->current];
    block->open = false;
    b->current = block->parent;
    link_into(b, b->current, block->first, block->last);
}

size_t ebb_lir_begin_tasks(lir_builder *b, int slots_param) {
    open_block(b, LIR_NOP);
    b->region = b->current;
    b->ncaptures = 0;
    b->region_slots = ebb_lir_param(b, slots_param);
    return ++b->nregions;
}

size_t ebb_lir_end_tasks(lir_builder *b) {
    if (b->status)
        return 0;
    b->blocks[b->region].open = false;
    b->current = b->blocks[b->region].parent;
    b->region = 0;
    return b->ncaptures;
}

void ebb_lir_store_captures(lir_builder *b, lir_address slots) {
    for (size_t i = 0; i < b->ncaptures; i++, slots.offset += 8)
        ebb_lir_store(b, slots, b->captures[i]);
}
