/* A body's structure as plain words. A program keeps this instead of the body, and so holds
 * nothing of the function that it came from. */
#ifndef EBB_RUNTIME_KEY_H
#define EBB_RUNTIME_KEY_H

#include "graph/body.h"

typedef struct {
    uint64_t *words; /* Free with ebb_free. */
    size_t count;
} ebb_key;

/* Writes the words that fit, and counts them all. The values of the `lifted` nodes, which are
 * listed in order, are left out. */
size_t ebb_spell_key(const ebb_body *body, const uint32_t *lifted, size_t nlifted, uint64_t *words,
                     size_t capacity);

ebb_status ebb_key_of(const ebb_body *body, ebb_key *out);
bool ebb_key_matches(ebb_key key, const ebb_body *body);

/* Whether two closures have the same structure, and hold arrays with the same bits. */
ebb_status ebb_same_closure(const ebb_closure *a, const ebb_closure *b, bool *same);
bool ebb_same_elements(const ebb_array *a, const ebb_array *b); /* False for NULL. */

#endif
