/* Amounts of memory as people write them. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/tracking.h"

static const char units[] = "KMGTPE";

ebb_amount ebb_bytes_text(size_t bytes) {
    ebb_amount out;
    int unit = -1;
    double amount = (double)bytes;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    unsigned tenths = (unsigned)(10 * amount + 0.5);
    if (unit < 0)
        (void)snprintf(out.text, sizeof out.text, "%u bytes", (unsigned)bytes);
    else
        (void)snprintf(out.text, sizeof out.text, "%u.%u %ciB", tenths / 10, tenths % 10,
                       units[unit]);
    return out;
}

/* By hand, since strtod follows the locale and reads "nan" and hexadecimal. NULL if no digit. */
static const char *read_decimal(const char *text, double *value) {
    bool any = false;
    for (*value = 0; isdigit((unsigned char)*text); text++, any = true)
        *value = 10 * *value + (*text - '0');
    double place = 1;
    if (*text == '.')
        for (text++; isdigit((unsigned char)*text); text++, any = true)
            *value += (*text - '0') / (place *= 10);
    return any ? text : NULL;
}

ebb_status ebb_parse_bytes(const char *text, size_t *bytes) {
    double amount = 0;
    const char *rest = read_decimal(text + strspn(text, " "), &amount);
    if (rest) {
        rest += strspn(rest, " ");
        const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
        if (unit) {
            amount *= (double)((uint64_t)1 << 10 * (unit - units + 1));
            rest += strncasecmp(rest + 1, "ib", 2) == 0 ? 2 : 1;
        }
        rest += toupper((unsigned char)*rest) == 'B';
        rest += strspn(rest, " ");
    }
    if (!rest || *rest || amount >= 0x1p62 || (amount > 0 && amount < 1))
        return ebb_fail(EBB_ERR_VALUE, "'%s' is not a size; write one such as 4096, 500M or 1.5G",
                        text);
    *bytes = (size_t)amount;
    return EBB_OK;
}
