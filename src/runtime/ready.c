#include "runtime/ready.h"

#include <string.h>

#include "base/context.h"
#include "base/profile.h"
#include "compile/thresholds.h"
#include "graph/literal.h"
#include "rewrite/cost.h"
#include "runtime/key.h"

enum {
    NSLOTS = 256,
    WAYS = 4, /* The slots that one key may take. */
    MOST_BYTES = 2 << 20,
    MOST_PROGRAM_BYTES = MOST_BYTES / 16,
    MOST_KEY_WORDS = 2048,
    MOST_LIFTING_NODES = 32 /* The literals of a longer body are mostly a formula's constants. */
};

typedef struct {
    ebb_program *program; /* NULL if the slot is empty. */
    uint64_t *key;
    size_t key_words, bytes;
    uint64_t hash, serial, last_use;
    double work, work_done; /* Of one run; and of all on the interpreter. */
    bool is_final;
} entry;

typedef struct {
    entry slots[NSLOTS]; /* All are guarded by ebb_lock. */
    size_t bytes, next_victim;
    uint64_t clock;
} ready_table;

typedef struct {
    uint64_t words[MOST_KEY_WORDS];
    size_t count; /* More than fit, if the body is not one to keep. */
    uint64_t hash;
    uint32_t lifted[EBB_MOST_LIFTED], nlifted;
} spelling;

static void free_entry(entry gone) {
    ebb_program_release(gone.program);
    ebb_free(gone.key);
}

static entry vacate(ready_table *table, entry *slot) {
    entry gone = *slot;
    table->bytes -= gone.bytes;
    *slot = (entry){0};
    return gone;
}

static void drop_programs(ebb_context *ctx) {
    ready_table *table = ctx->services[EBB_SERVICE_READY].state;
    for (size_t i = 0; table && i < NSLOTS && ebb_lock_unless_held(); i++) {
        entry gone = vacate(table, &table->slots[i]);
        i = table->bytes ? i : NSLOTS;
        ebb_unlock();
        free_entry(gone);
    }
}

static void *create_table(ebb_context *ctx) {
    ctx->ledger.drop_spare_programs = drop_programs;
    return ebb_calloc(ctx, EBB_MEM_CONTEXT, 1, sizeof(ready_table));
}

static bool holds_payload(const ebb_body *body) {
    for (const ebb_node *node = body->nodes; node < body->nodes + body->nnodes; node++) {
        if (ebb_node_needs_payload(node))
            return true;
        for (uint32_t i = 0; i < node->nbodies; i++)
            if (holds_payload(node->bodies[i]))
                return true;
    }
    return false;
}

/* Powers, whole divisions and expanding primitives choose their method by their literals. */
static bool may_lift_literals(const ebb_body *body) {
    bool may = body->nnodes <= MOST_LIFTING_NODES && !body->has_split_types;
    for (const ebb_node *node = body->nodes; may && node < body->nodes + body->nnodes; node++) {
        ebb_opcode op = node->prim->op;
        may = !node->nbodies && op != EBB_OP_OTHER && op != EBB_OP_POW &&
              (ebb_is_float(node->type.dtype) || (op != EBB_OP_DIV && op != EBB_OP_REM));
    }
    return may;
}

static void spell(const ebb_body *body, spelling *s) {
    bool literals = may_lift_literals(body);
    s->nlifted = 0;
    for (uint32_t i = body->ninputs; i < body->nnodes && s->nlifted < EBB_MOST_LIFTED; i++) {
        const ebb_node *node = &body->nodes[i];
        if (node->prim->op == EBB_OP_TABLE ||
            (literals && node->prim->op == EBB_OP_LITERAL &&
             ebb_is_kind(node->type.dtype, EBB_REALS | EBB_BOOLEANS)))
            s->lifted[s->nlifted++] = i;
    }
    ebb_compile_options options = ebb_current_options(body->ctx);
    s->words[0] = (uint64_t)options.backend << 2 | options.float_checks;
    s->count =
        body->nnodes > MOST_KEY_WORDS / 2 || holds_payload(body)
            ? SIZE_MAX
            : 1 + ebb_spell_key(body, s->lifted, s->nlifted, s->words + 1, MOST_KEY_WORDS - 1);
    s->hash = 0;
    for (size_t i = 0; s->count <= MOST_KEY_WORDS && i < s->count; i++)
        s->hash = (s->hash << 7 | s->hash >> 57) + s->words[i] * 0x9e3779b97f4a7c15;
    s->hash ^= s->hash >> 29 ^ s->hash >> 47;
}

static void read_lifted(const ebb_body *body, const spelling *s, ebb_lifted *out) {
    out->count = s->nlifted;
    for (uint32_t i = 0; i < s->nlifted; i++) {
        const ebb_node *node = &body->nodes[s->lifted[i]];
        out->buffers[i] = node->params;
        if (node->prim->op == EBB_OP_TABLE)
            continue;
        ebb_number number = {.integer = node->params[0]};
        ebb_number_store(node->type.dtype, &out->scalars[i], 0,
                         ebb_number_fit(node->type.dtype, number));
        out->buffers[i] = &out->scalars[i];
    }
}

static ebb_status with_lifted_inputs(const ebb_body *body, const spelling *s, ebb_closure **out) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(body->ctx, "lift", &g);
    if (status)
        return status;
    ebb_graph_set_x64(g, body->x64);
    ebb_val *values = ebb_graph_alloc(g, (size_t)body->nnodes + body->noutputs, sizeof *values);
    for (uint32_t index = 0, next = 0; index < body->nnodes && !ebb_graph_failed(g); index++) {
        bool is_lifted = next < s->nlifted && s->lifted[next] == index;
        next += is_lifted;
        if (index < body->ninputs || is_lifted)
            values[index] = ebb_input(g, body->nodes[index].type);
        else if (body->nodes[index].prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, index, values);
    }
    ebb_val *outputs = values ? values + body->nnodes : NULL;
    for (uint32_t i = 0; outputs && i < body->noutputs; i++)
        outputs[i] = values[body->outputs[i]];
    return ebb_graph_close(g, outputs, outputs ? body->noutputs : 0, out);
}

static entry *first_way(ready_table *table, const spelling *s) {
    return &table->slots[s->hash % (NSLOTS / WAYS) * WAYS];
}

static entry *find(ready_table *table, const spelling *s) {
    for (entry *slot = first_way(table, s), *end = slot + WAYS; slot < end; slot++)
        if (slot->hash == s->hash && slot->key_words == s->count &&
            memcmp(slot->key, s->words, s->count * sizeof *s->words) == 0)
            return slot;
    return NULL;
}

static void insert(ready_table *table, const spelling *s, entry newest) {
    ebb_lock();
    entry *slot = find(table, s);
    if (!slot) {
        slot = first_way(table, s);
        for (entry *other = slot + 1, *end = slot + WAYS; other < end; other++)
            slot = other->last_use < slot->last_use ? other : slot;
    }
    entry gone = vacate(table, slot);
    *slot = newest;
    slot->serial = slot->last_use = ++table->clock;
    table->bytes += newest.bytes;
    for (;;) {
        bool fits = table->bytes <= MOST_BYTES;
        ebb_unlock();
        free_entry(gone);
        if (fits)
            return;
        ebb_lock();
        gone = vacate(table, &table->slots[table->next_victim++ % NSLOTS]);
    }
}

/* Brief work starts on the interpreter, unless it `recurs`. */
static ebb_status compile_and_keep(ready_table *table, ebb_body *body, const spelling *s,
                                   bool recurs, ebb_program **out) {
    ebb_context *ctx = body->ctx;
    ebb_closure *lifted = NULL;
    ebb_status status = s->nlifted ? with_lifted_inputs(body, s, &lifted) : EBB_OK;
    if (status)
        return status;
    bool before = ebb_count_programs_as_spare(true);
    status = ebb_compile(lifted ? lifted->body : body, ebb_current_options(ctx), !recurs, out);
    ebb_count_programs_as_spare(before);
    ebb_closure_release(lifted);
    size_t key_bytes = s->count * sizeof *s->words;
    if (status || (*out)->bytes > MOST_PROGRAM_BYTES || !ebb_spare_fits(ctx, key_bytes))
        return status;
    uint64_t *key = ebb_alloc(ctx, EBB_MEM_SPARE, key_bytes);
    if (!key) {
        ebb_program_release(*out);
        *out = NULL;
        return EBB_ERR_NOMEM;
    }
    ebb_cost cost = ebb_body_cost(body);
    insert(table, s,
           (entry){.program = ebb_program_retain(*out),
                   .key = memcpy(key, s->words, key_bytes),
                   .key_words = s->count,
                   .bytes = key_bytes + (*out)->bytes,
                   .hash = s->hash,
                   .work = cost.has_while ? PARALLEL_WORK : cost.work,
                   .is_final = recurs || ebb_executable_is_native((*out)->executable)});
    return EBB_OK;
}

ebb_status ebb_ready_program(ebb_body *body, ebb_lifted *lifted, ebb_program **out) {
    spelling s;
    *out = NULL;
    lifted->count = 0;
    spell(body, &s);
    if (s.count > MOST_KEY_WORDS || ebb_profiling(body->ctx)) /* A profile has no history. */
        return ebb_compile(body, ebb_current_options(body->ctx), true, out);
    ready_table *table = ebb_service_get(body->ctx, EBB_SERVICE_READY, create_table, ebb_free);
    if (!table)
        return EBB_ERR_NOMEM;
    read_lifted(body, &s, lifted);
    ebb_lock();
    entry *found = find(table, &s);
    if (found) {
        found->last_use = ++table->clock;
        found->work_done += found->work + WORK_OF_A_CALL;
        if (found->is_final || found->work_done <= MOST_INTERPRETED_WORK)
            *out = ebb_program_retain(found->program);
    }
    ebb_unlock();
    return *out ? EBB_OK : compile_and_keep(table, body, &s, found != NULL, out);
}

bool ebb_ticket_for(const ebb_body *body, ebb_ticket *out) {
    ready_table *table = body->ctx->services[EBB_SERVICE_READY].state;
    spelling s;
    spell(body, &s);
    if (!table || s.count > MOST_KEY_WORDS)
        return false;
    ebb_lifted lifted;
    read_lifted(body, &s, &lifted);
    for (uint32_t i = 0; i < s.nlifted; i++) {
        if (lifted.buffers[i] != &lifted.scalars[i])
            return false;
        out->scalars[i] = lifted.scalars[i];
    }
    out->nlifted = s.nlifted;
    ebb_lock();
    const entry *found = find(table, &s);
    bool is_final = found && found->is_final;
    if (is_final) {
        out->serial = found->serial;
        out->slot = (uint32_t)(found - table->slots);
        out->is_brief = found->work < PARALLEL_WORK;
    }
    ebb_unlock();
    return is_final;
}

ebb_program *ebb_redeem(ebb_context *ctx, const ebb_ticket *ticket) {
    ready_table *table = ctx->services[EBB_SERVICE_READY].state;
    entry *slot = &table->slots[ticket->slot];
    ebb_lock();
    ebb_program *program = NULL;
    if (slot->serial == ticket->serial) {
        slot->last_use = ++table->clock;
        program = ebb_program_retain(slot->program);
    }
    ebb_unlock();
    return program;
}
