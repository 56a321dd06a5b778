/* Running a tiny body without compiling it, which would take several times as long as the work. */
#ifndef EBB_RUNTIME_DIRECT_H
#define EBB_RUNTIME_DIRECT_H

#include "graph/body.h"

/* Whether it has few elements, and only operations that it can do as accurately as a program. */
bool ebb_suits_direct_run(const ebb_body *body);

/* `buffers` holds the inputs and then the outputs. False, with nothing written, if a program must
 * do it after all. */
bool ebb_run_directly(const ebb_body *body, const void *const *buffers);

#endif
