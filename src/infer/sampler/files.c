#include "infer/sampler/files.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

enum { NPY_PREAMBLE = 10, NPY_ALIGNMENT = 64, NPY_MAX_HEADER = 1024 };

uint64_t ebb_checksum(uint64_t sum, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        sum = (sum ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return sum;
}

bool ebb_checksum_file(FILE *file, uint64_t bytes, uint64_t *sum) {
    char block[4096];
    for (size_t count; (count = bytes < sizeof block ? (size_t)bytes : sizeof block);
         bytes -= count) {
        if (fread(block, 1, count, file) != count)
            return false;
        *sum = ebb_checksum(*sum, block, count);
    }
    return true;
}

ebb_status ebb_file_error(const char *doing, const char *path) {
    return ebb_fail(EBB_ERR_IO, "could not %s '%s': %s", doing, path, strerror(errno));
}

/* NumPy's format 1.0. The count of draws has a fixed width, so that it can be rewritten in place.
 */
static size_t npy_header(const ebb_mcmc *run, const column *c, int64_t ndraws, char *text) {
    static const char *const codes[] = {"b1", "i4", "i8", "u4", "f4", "f8"};
    char order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';
    size_t length = NPY_PREAMBLE;
    length += (size_t)sprintf(
        text + length, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%16lld, %lld", order,
        codes[c->type.dtype], (long long)ndraws, (long long)run->options.num_chains);
    for (int axis = 0; axis < c->type.rank; axis++)
        length += (size_t)sprintf(text + length, ", %lld", (long long)c->type.shape[axis]);
    length += (size_t)sprintf(text + length, ")}");
    size_t total = ebb_round_up(length + 1, NPY_ALIGNMENT), stated = total - NPY_PREAMBLE;
    memset(text + length, ' ', total - length);
    text[total - 1] = '\n';
    const uint8_t preamble[] = {0x93, 'N', 'U', 'M',          'P',
                                'Y',  1,   0,   stated & 255, (uint8_t)(stated >> 8)};
    memcpy(text, preamble, sizeof preamble);
    return total;
}

static size_t draw_bytes(const ebb_mcmc *run, const column *c) {
    return c->bytes * (size_t)run->options.num_chains;
}

static ebb_status close_written(FILE *file, bool written, const char *path) {
    ebb_status status = file && written ? EBB_OK : ebb_file_error("write", path);
    if (file && fclose(file) != 0 && !status)
        status = ebb_file_error("write", path);
    return status;
}

ebb_status ebb_npy_create(const ebb_mcmc *run, const column *c) {
    char header[NPY_MAX_HEADER];
    size_t length = npy_header(run, c, 0, header);
    FILE *file = fopen(c->shown.path, "wbx");
    return close_written(file, file && fwrite(header, 1, length, file) == length, c->shown.path);
}

/* The header goes last, so that it never counts draws that are not there. */
ebb_status ebb_npy_append(const ebb_mcmc *run, column *c, int64_t ndraws) {
    char header[NPY_MAX_HEADER];
    size_t length = npy_header(run, c, run->streamed + ndraws, header);
    size_t bytes = (size_t)ndraws * draw_bytes(run, c);
    off_t end = (off_t)length + (off_t)run->streamed * (off_t)draw_bytes(run, c);
    const void *data = ebb_array_data(c->rows);
    c->checksum = ebb_checksum(c->checksum, data, bytes);
    FILE *file = fopen(c->shown.path, "r+b");
    bool written = file && fseeko(file, end, SEEK_SET) == 0 &&
                   fwrite(data, 1, bytes, file) == bytes && fseeko(file, 0, SEEK_SET) == 0 &&
                   fwrite(header, 1, length, file) == length;
    return close_written(file, written, c->shown.path);
}

ebb_status ebb_npy_sync(const column *c) {
    FILE *file = fopen(c->shown.path, "r+b");
    return close_written(file, file && fsync(fileno(file)) == 0, c->shown.path);
}

ebb_status ebb_npy_verify(const ebb_mcmc *run, const column *c, int64_t ndraws, uint64_t checksum) {
    char header[NPY_MAX_HEADER];
    FILE *file = fopen(c->shown.path, "rb");
    if (!file)
        return ebb_file_error("read", c->shown.path);
    uint64_t sum = EMPTY_CHECKSUM;
    bool whole = fseeko(file, (off_t)npy_header(run, c, ndraws, header), SEEK_SET) == 0 &&
                 ebb_checksum_file(file, (uint64_t)ndraws * draw_bytes(run, c), &sum);
    fclose(file);
    if (!whole || sum != checksum)
        return ebb_fail(EBB_ERR_IO, "'%s' does not hold the %lld draws that the checkpoint follows",
                        c->shown.path, (long long)ndraws);
    return EBB_OK;
}
