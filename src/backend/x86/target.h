/* How x86-64 uses machine IR and its registers. */
#ifndef EBB_BACKEND_X86_TARGET_H
#define EBB_BACKEND_X86_TARGET_H

#include "backend/machine/target.h"
#include "backend/x86/encode.h"

/* Flags stand in IN_VVVV. Without memory, IN_INDEX is a mask. */
enum { IN_REG = IN_TARGET, IN_VVVV = IN_LEFT, IN_RM = IN_RIGHT };

#define GENERAL_REGISTERS (0xFFFFu & ~(BIT(RSP) | BIT(RBP))) /* RBP points into the frame... */
enum { FRAME_BIAS = 128 }; /* ...this far, so that more offsets fit a byte. */

x86_rm ebb_x86_memory_of(allocator *a, mir_node *value);
void ebb_x86_emit(allocator *a);

#endif
