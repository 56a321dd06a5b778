/* Setting the calling thread's error. */
#ifndef EBB_BASE_ERROR_H
#define EBB_BASE_ERROR_H

#include <stdarg.h>

#include "ebbtide/context.h"

enum { EBB_MESSAGE_BYTES = 1024 };

/* Both return `status`. The arguments may include ebb_last_error(). Neither allocates. */
ebb_status ebb_fail(ebb_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
ebb_status ebb_vfail(ebb_status status, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

#endif
