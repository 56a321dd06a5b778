/* Any text is either refused as a size, or gives one that survives being written and read again. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/tracking.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    size_t bytes = 0, again = 0;
    if (text && !ebb_parse_bytes(text, &bytes) && bytes >= 1024 && bytes < (size_t)1 << 61) {
        bool read = !ebb_parse_bytes(ebb_bytes_text(bytes).text, &again);
        if (!read || fabs((double)again / (double)bytes - 1) > 0.05)
            abort();
    }
    free(text);
    return 0;
}
