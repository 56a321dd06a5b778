#include "base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[EBB_MESSAGE_BYTES];

const char *ebb_status_text(ebb_status status) {
    switch (status) {
#define STATUS_CASE(name, text)                                                                    \
    case name: return text;
        EBB_STATUSES(STATUS_CASE)
#undef STATUS_CASE
    }
    return "unknown status";
}

const char *ebb_last_error(void) {
    return last_message;
}

ebb_status ebb_vfail(ebb_status status, const char *format, va_list arguments) {
    char message[EBB_MESSAGE_BYTES];
    if (vsnprintf(message, sizeof message, format, arguments) < 0)
        message[0] = '\0';
    memcpy(last_message, message, strlen(message) + 1);
    return status;
}

ebb_status ebb_fail(ebb_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ebb_vfail(status, format, arguments);
    va_end(arguments);
    return status;
}
