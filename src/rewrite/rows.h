/* Work on large arrays whose rows are independent, done a block of rows at a time. */
#ifndef EBB_REWRITE_ROWS_H
#define EBB_REWRITE_ROWS_H

#include "graph/body.h"

/* A quick test that the body might gain. */
bool ebb_has_many_rows(const ebb_body *body);

/* Copies a body into `g`, with one such stretch of work as a map over blocks. EBB_ERR_LIMIT in `g`
 * means that none would gain. */
void ebb_inline_by_rows(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                        ebb_val *outputs);

#endif
