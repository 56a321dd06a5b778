#include "base/types.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [EBB_BOOL] = {"bool", 1},   [EBB_I32] = {"int32", 4},   [EBB_I64] = {"int64", 8},
    [EBB_U32] = {"uint32", 4},  [EBB_F32] = {"float32", 4}, [EBB_F64] = {"float64", 8},
    [EBB_STACK] = {"stack", 8},
};

static bool is_known(ebb_dtype dtype) {
    return (unsigned)dtype <= EBB_STACK;
}

size_t ebb_dtype_bytes(ebb_dtype dtype) {
    return is_known(dtype) ? dtypes[dtype].bytes : 0;
}

const char *ebb_dtype_name(ebb_dtype dtype) {
    return is_known(dtype) ? dtypes[dtype].name : "unknown";
}

ebb_type ebb_type_make(ebb_dtype dtype, int rank, const int64_t *shape) {
    /* An impossible rank stays impossible, for ebb_type_validate to refuse. */
    bool fits = rank >= 0 && rank <= UINT8_MAX;
    return (ebb_type){.dtype = dtype, .rank = fits ? (uint8_t)rank : UINT8_MAX, .shape = shape};
}

int64_t ebb_type_size(ebb_type type) {
    uint64_t size = 1;
    for (int axis = 0; axis < type.rank; axis++)
        size *= (uint64_t)type.shape[axis];
    return (int64_t)size;
}

size_t ebb_type_bytes(ebb_type type) {
    return (size_t)ebb_type_size(type) * ebb_dtype_bytes(type.dtype);
}

bool ebb_same_shape(ebb_type a, ebb_type b) {
    if (a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.shape[axis] != b.shape[axis])
            return false;
    return true;
}

bool ebb_same_type(ebb_type a, ebb_type b) {
    return a.dtype == b.dtype && ebb_same_shape(a, b);
}

ebb_status ebb_type_validate(ebb_type type) {
    if (!is_known(type.dtype))
        return ebb_fail(EBB_ERR_TYPE, "unknown element type %d", (int)type.dtype);
    if (type.rank > EBB_MAX_RANK)
        return ebb_fail(EBB_ERR_LIMIT, "an array may have at most %d axes", EBB_MAX_RANK);
    int64_t size = 1;
    for (int axis = 0; axis < type.rank; axis++) {
        int64_t length = type.shape[axis];
        if (length < 0)
            return ebb_fail(EBB_ERR_SHAPE, "shape %s has a negative size",
                            ebb_shape_text(type).text);
        /* Empty axes are skipped, so that no product of the others can overflow later. */
        if (length && (__builtin_mul_overflow(size, length, &size) || size > EBB_MAX_ELEMENTS))
            return ebb_fail(EBB_ERR_LIMIT, "shape %s has more than the limit of 2^48 elements",
                            ebb_shape_text(type).text);
    }
    return EBB_OK;
}

static ebb_text joined(const char *prefix, const char *open, ebb_type type, const char *separator,
                       const char *close) {
    enum { ROOM_FOR_ONE_MORE = 32 };
    ebb_text out;
    int used = snprintf(out.text, sizeof out.text, "%s%s", prefix, open);
    for (int axis = 0; axis < type.rank; axis++) {
        size_t room = sizeof out.text - (size_t)used;
        if (room < ROOM_FOR_ONE_MORE) {
            used += snprintf(out.text + used, room, "...");
            break;
        }
        used +=
            snprintf(out.text + used, room, "%s%" PRId64, axis ? separator : "", type.shape[axis]);
    }
    memcpy(out.text + used, close, strlen(close) + 1);
    return out;
}

ebb_text ebb_type_text(ebb_type type) {
    return joined(ebb_dtype_name(type.dtype), "[", type, ",", "]");
}

ebb_text ebb_shape_text(ebb_type type) {
    return joined("", "(", type, ", ", type.rank == 1 ? ",)" : ")");
}
