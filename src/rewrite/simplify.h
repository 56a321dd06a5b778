/* From any body to one that lowering accepts. */
#ifndef EBB_REWRITE_SIMPLIFY_H
#define EBB_REWRITE_SIMPLIFY_H

#include "graph/body.h"

/* Expands primitives, chooses how products run, and tidies loops.
 * Gives: *out, one reference, with the same inputs and outputs. It may be `body` itself. */
ebb_status ebb_simplify(ebb_body *body, unsigned float_checks, ebb_body **out);

#endif
