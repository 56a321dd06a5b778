#include "runtime/key.h"

#include <string.h>

#include "base/memory.h"
#include "base/types.h"

/* One walk counts, writes or compares, so that the three cannot disagree. */
typedef struct {
    uint64_t *words;
    size_t used, count;
    bool compares, differs;
} key_walk;

static inline void put(key_walk *walk, uint64_t word) {
    if (walk->compares)
        walk->differs |= walk->used >= walk->count || walk->words[walk->used] != word;
    else if (walk->used < walk->count)
        walk->words[walk->used] = word;
    walk->used++;
}

static inline void put_indices(key_walk *walk, const uint32_t *indices, uint32_t count) {
    for (uint32_t i = 0; i < count; i += 2)
        put(walk, indices[i] | (uint64_t)(i + 1 < count ? indices[i + 1] : 0) << 32);
}

/* It works on a copy of the walk, which the words that it writes cannot be taken to overlap. */
static key_walk put_body(key_walk own, const ebb_body *body, const uint32_t *lifted,
                         size_t nlifted) {
    key_walk *walk = &own;
    put(walk, body->nnodes | (uint64_t)body->ninputs << 32);
    put(walk, body->noutputs | (uint64_t)body->x64 << 32);
    put_indices(walk, body->outputs, body->noutputs);
    for (const ebb_node *node = body->nodes; node < body->nodes + body->nnodes; node++) {
        bool has_payload = ebb_node_needs_payload(node);
        bool is_lifted = nlifted && node == body->nodes + *lifted;
        if (is_lifted)
            lifted++, nlifted--;
        bool has_extras = !is_lifted && (node->nparams || node->nbodies);
        put(walk, (uintptr_t)node->prim);
        put(walk, (uint64_t)node->nin << 32 | (uint64_t)node->type.rank << 8 |
                      (uint64_t)node->type.dtype << 3 | (uint64_t)node->type.weak << 2 |
                      (uint64_t)has_payload << 1 | has_extras);
        if (has_payload)
            put(walk, (uintptr_t)node->payload);
        if (has_extras)
            put(walk, node->nparams | (uint64_t)node->nbodies << 32);
        put_indices(walk, node->in, node->nin);
        /* An elementwise node has the shape of its operands. */
        int rank = ebb_op_is_elementwise(node->prim->op) ? 0 : node->type.rank;
        for (int axis = 0; axis < rank; axis++)
            put(walk, (uint64_t)node->type.shape[axis]);
        for (uint32_t i = 0; has_extras && i < node->nparams; i++)
            put(walk, (uint64_t)node->params[i]);
        for (uint32_t i = 0; i < node->nbodies; i++)
            own = put_body(own, node->bodies[i], NULL, 0);
    }
    return own;
}

size_t ebb_spell_key(const ebb_body *body, const uint32_t *lifted, size_t nlifted, uint64_t *words,
                     size_t capacity) {
    key_walk walk = {.words = words, .count = capacity};
    return put_body(walk, body, lifted, nlifted).used;
}

ebb_status ebb_key_of(const ebb_body *body, ebb_key *out) {
    size_t count = ebb_spell_key(body, NULL, 0, NULL, 0);
    *out = (ebb_key){ebb_alloc(body->ctx, EBB_MEM_PROGRAMS, count * sizeof(uint64_t)), count};
    if (!out->words)
        return EBB_ERR_NOMEM;
    ebb_spell_key(body, NULL, 0, out->words, count);
    return EBB_OK;
}

bool ebb_key_matches(ebb_key key, const ebb_body *body) {
    key_walk walk = {.words = key.words, .count = key.count, .compares = true};
    walk = put_body(walk, body, NULL, 0);
    return !walk.differs && walk.used == key.count;
}

bool ebb_same_elements(const ebb_array *a, const ebb_array *b) {
    size_t bytes = a ? ebb_type_bytes(ebb_array_type(a)) : 0;
    return a && b && bytes == ebb_type_bytes(ebb_array_type(b)) &&
           (a == b || !bytes || !memcmp(ebb_array_data(a), ebb_array_data(b), bytes));
}

ebb_status ebb_same_closure(const ebb_closure *a, const ebb_closure *b, bool *same) {
    ebb_key key = {0};
    ebb_status status = ebb_key_of(a->body, &key);
    *same = !status && a->ncaptures == b->ncaptures && ebb_key_matches(key, b->body);
    ebb_free(key.words);
    for (size_t i = 0; *same && i < a->ncaptures; i++)
        *same = ebb_same_elements(a->captures[i].array, b->captures[i].array);
    return status;
}
