/* From the builder's blocks to finished functions. */
#include "base/types.h"
#include "compile/lir_draft.h"

static bool is_root(lir_op op) {
    return (op == LIR_STORE) | (op == LIR_SCATTER) | (op >= LIR_LOOP);
}

static bool names_epoch(lir_op op) {
    return (op == LIR_LOAD) | (op == LIR_GATHER);
}

/* A variable turns out to be read. Its SETs are live then, and so is what they need. Entries after
 * `passed` have had their turn in the sweep, and are followed here. */
static void revive_sets(lir_entry *entries, lir_ref var, lir_ref passed, lir_ref *pending) {
    size_t npending = 0;
    for (pending[npending++] = var; npending;) {
        lir_entry *entry = &entries[pending[--npending]];
        for (lir_ref set = entry->ins.op == LIR_VAR ? entry->link : 0; set;
             set = entries[set].link) {
            entries[set].uses = 1;
            if (set > passed)
                pending[npending++] = set;
        }
        const lir_ref operands[] = {entry->ins.a, entry->ins.b, entry->ins.c};
        for (int i = 0; i < 3; i++) {
            lir_entry *operand = &entries[operands[i]];
            if (operand->uses++ == 0 && (operands[i] > passed || operand->ins.op == LIR_VAR))
                pending[npending++] = operands[i];
        }
    }
}

/* Counts uses from the effects backwards. Operands come first, so one sweep does it, with few
 * branches to guess. Operands that are none count in places that take turns, so as not to wait. */
static void count_uses(lir_builder *b, lir_ref *pending) {
    lir_entry *entries = b->entries;
    enum { NUNWANTED = 8 };
    uint32_t unwanted[NUNWANTED] = {0};
    entries[0].uses = 1;
    for (lir_ref ref = (lir_ref)b->nentries; --ref;) {
        lir_entry *entry = &entries[ref];
        lir_op op = entry->ins.op;
        entry->ins.c = names_epoch(op) ? 0 : entry->ins.c;
        entry->uses |= is_root(op);
        uint32_t is_live = entry->uses != 0;
        bool revives = (op == LIR_GET) & is_live & !entries[entry->ins.a].uses;
        uint32_t *none = &unwanted[ref % NUNWANTED];
        *(entry->ins.a ? &entries[entry->ins.a].uses : none) += is_live;
        *(entry->ins.b ? &entries[entry->ins.b].uses : none) += is_live;
        *(entry->ins.c ? &entries[entry->ins.c].uses : none) += is_live;
        if (revives)
            revive_sets(entries, entry->ins.a, ref, pending);
    }
}

static bool is_fusable(const lir_builder *b, const lir_entry *sum, lir_ref product) {
    const lir_entry *entry = &b->entries[product];
    return entry->ins.op == LIR_MUL && entry->ins.aux != LIR_ROUNDED && entry->uses == 1 &&
           entry->block == sum->block;
}

static bool is_product(const lir_builder *b, lir_ref ref) {
    const lir_ins *ins = &b->entries[ref].ins;
    return ins->op == LIR_NEG || ins->op == LIR_SPLAT ? is_product(b, ins->a) : ins->op == LIR_MUL;
}

/* Two products are both rounded. Otherwise equal ones would not cancel, and c * c - a * a could
 * be negative where c is a. */
static void fuse_product(lir_builder *b, lir_entry *sum) {
    lir_ins *ins = &sum->ins;
    bool left = is_fusable(b, sum, ins->a), right = is_fusable(b, sum, ins->b);
    if ((!left && !right) || (is_product(b, ins->a) && is_product(b, ins->b)))
        return;
    lir_entry *product = &b->entries[right ? ins->b : ins->a];
    if (ins->op == LIR_SUB)
        ins->aux = right ? LIR_NEGATE_PRODUCT : LIR_NEGATE_ADDEND;
    ins->op = LIR_FMA;
    ins->c = right ? ins->a : ins->b;
    ins->a = product->ins.a;
    ins->b = product->ins.b;
    product->uses = 0;
}

static void fuse_products(lir_builder *b, lir_ref *sums) {
    size_t count = 0;
    for (lir_ref ref = 1; ref < b->nentries; ref++) {
        const lir_entry *entry = &b->entries[ref];
        lir_op left = b->entries[entry->ins.a].ins.op, right = b->entries[entry->ins.b].ins.op;
        sums[count] = ref;
        count += (entry->uses != 0) & ((entry->ins.op == LIR_ADD) | (entry->ins.op == LIR_SUB)) &
                 ((left == LIR_MUL) | (right == LIR_MUL));
    }
    for (size_t i = 0; i < count; i++)
        if (ebb_is_float(b->entries[sums[i]].ins.type))
            fuse_product(b, &b->entries[sums[i]]);
}

/* Lists a constant when it is first met. Its `link` is 0 until then. */
static inline uint32_t list_constant(lir_entry *entries, lir_ref x, lir_ref *constants,
                                     uint32_t count) {
    if (entries[x].ins.op != LIR_CONST || entries[x].link)
        return count;
    constants[entries[x].link = count] = x;
    return count + 1;
}

/* Gives each instruction its place in `link`. That of a constant is 0 again afterwards. */
static bool copy_function(lir_builder *b, const lir_block *top, lir_ref *order, ebb_arena *arena,
                          lir_function *out) {
    lir_entry *entries = b->entries;
    uint32_t nlive = 0, length = 1;
    for (lir_ref ref = top->first; ref; ref = entries[ref].next) {
        order[nlive] = ref;
        nlive += entries[ref].uses != 0;
    }
    lir_ref *constants = order + nlive;
    for (uint32_t i = 0; i < nlive; i++) {
        const lir_ins *ins = &entries[order[i]].ins;
        length = list_constant(entries, ins->a, constants, length);
        length = list_constant(entries, ins->b, constants, length);
        length = list_constant(entries, ins->c, constants, length);
    }
    lir_ins *code = ebb_arena_alloc(arena, (length + nlive) * sizeof *code);
    if (!code)
        return false;
    code[0] = entries[0].ins;
    for (uint32_t i = 0; i < nlive; i++) {
        lir_entry *entry = &entries[order[i]];
        lir_ins *ins = &code[entry->link = length + i];
        *ins = entry->ins;
        ins->a = entries[entry->ins.a].link;
        ins->b = entries[entry->ins.b].link;
        ins->c = entries[entry->ins.c].link;
        ins->aux = entry->ins.op == LIR_MUL ? 0 : entry->ins.aux;
    }
    for (uint32_t i = 1; i < length; i++) {
        code[i] = entries[constants[i]].ins;
        entries[constants[i]].link = 0;
    }
    *out = (lir_function){code, length + nlive};
    return true;
}

ebb_status ebb_lir_finish(lir_builder *b, ebb_arena *arena, lir_function **functions,
                          size_t *nfunctions) {
    *nfunctions = 0;
    if (b->status)
        return b->status;
    *functions = ebb_arena_calloc(arena, b->nregions + 1, sizeof **functions);
    lir_ref *work = ebb_alloc(b->ctx, EBB_MEM_SCRATCH, (b->nentries + 1) * sizeof *work);
    bool sound = *functions && work;
    if (sound) {
        count_uses(b, work);
        fuse_products(b, work);
    }
    for (size_t id = LIR_MAIN_BLOCK; sound && id < b->nblocks; id++)
        if (b->blocks[id].closer == LIR_NOP)
            sound = copy_function(b, &b->blocks[id], work, arena, &(*functions)[(*nfunctions)++]);
    ebb_free(work);
    return sound ? EBB_OK : EBB_ERR_NOMEM;
}
