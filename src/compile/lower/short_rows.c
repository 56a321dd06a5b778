/* Zipping the two halves of n elements doubles each one's place, modulo n - 1. So p zips turn 2^p
 * rows into columns, whatever their length, and as many unzips turn them back. The builder merges
 * the shuffles that columns share. */
#include "compile/lower/short_rows.h"

#include <string.h>

#include "compile/lower/access.h"

static bool is_power_of_two(int64_t n) {
    return !(n & (n - 1));
}

/* Narrower registers take two instructions for each shuffle, and then only powers of two gain. */
bool ebb_shuffles_rows(int64_t length) {
    return length > 1 && length <= LONGEST_SHUFFLED_ROW &&
           (is_power_of_two(length) || ebb_vector_bytes() == 64);
}

/* The lanes of each vector that is shuffled, or 0. An odd number of columns is taken in halves. */
static int shuffled_lanes(const lowering *lw, place in, coord at) {
    int bytes = (int)ebb_dtype_bytes(in.dtype), lanes = lw->reads.lanes >> at.step % 2;
    if (!ebb_shuffles_rows(at.step) || lw->members > 1 || lw->reads.count < lw->reads.lanes ||
        in.dtype == EBB_BOOL || in.narrow_bytes || lanes * bytes < 32 ||
        (at.base && ebb_lir_lanes(lw->b, at.base) > 1))
        return 0;
    return lanes * bytes > ebb_vector_bytes() ? ebb_vector_bytes() / bytes : lanes;
}

/* Multiplies each element's place by `factor`, a power of two, or divides it. */
static void reorder(lir_builder *b, lir_ref *vectors, int count, int factor, bool divides) {
    for (; factor > 1; factor /= 2) {
        lir_ref before[2 * LONGEST_SHUFFLED_ROW];
        memcpy(before, vectors, (size_t)count * sizeof *before);
        for (int i = 0; i < count; i++) {
            int pair = 2 * i % count;
            vectors[i] = divides ? ebb_lir_shuffle(b, 2 * i < count ? LIR_EVENS : LIR_ODDS,
                                                   before[pair], before[pair + 1])
                                 : ebb_lir_shuffle(b, i % 2 ? LIR_ZIP_SECOND : LIR_ZIP_FIRST,
                                                   before[i / 2], before[(i + count) / 2]);
        }
    }
}

/* Multiplying by the number of rows is dividing by their length, which may take fewer passes. */
static void transpose(lir_builder *b, lir_ref *vectors, int length, bool to_rows) {
    int parts = 1 + length % 2, rows = parts * ebb_lir_lanes(b, *vectors);
    bool by_length = is_power_of_two(length) && length <= rows;
    reorder(b, vectors, parts * length, by_length ? length : rows, by_length != to_rows);
}

/* The vector that is number `nth` of those of `lanes` from `first` on. */
static coord nth_vector(coord first, int nth, int lanes) {
    return (coord){.base = first.base, .offset = first.offset + (int64_t)nth * lanes, .step = 1};
}

static int64_t column_of(ebb_type type, const position *at, int64_t length) {
    int64_t column = 0, stride = 1;
    int axis = type.rank - 1;
    for (; axis > 0 && !at->axis[axis].base && !at->axis[axis].step; stride *= type.shape[axis--])
        column += at->axis[axis].offset * stride;
    return stride == length && at->axis[axis].step == 1 ? column : -1;
}

lir_ref ebb_load_column(lowering *lw, place from, ebb_type type, const position *at, coord flat) {
    int lanes = at->is_flat ? 0 : shuffled_lanes(lw, from, flat);
    int64_t column = lanes ? column_of(type, at, flat.step) : -1;
    if (column < 0)
        return 0;
    int length = (int)flat.step, parts = 1 + length % 2, count = lw->reads.lanes / lanes;
    lir_ref pieces[LIR_MAX_LANES] = {0}, vectors[2 * LONGEST_SHUFFLED_ROW] = {0};
    flat.offset -= column;
    lw->reads.lanes = lw->reads.count = lanes;
    for (int piece = 0; piece < count; piece += parts) {
        for (int i = 0; i < parts * length; i++)
            vectors[i] =
                ebb_load(lw, from, nth_vector(flat, piece * length + i, lanes), lw->reads.epoch);
        transpose(lw->b, vectors, length, false);
        memcpy(pieces + piece, vectors + parts * column, (size_t)parts * sizeof *pieces);
    }
    lw->reads.lanes = lw->reads.count = count * lanes;
    for (; count > 1; count /= 2)
        for (int i = 0; i < count; i += 2)
            pieces[i / 2] = ebb_lir_join(lw->b, pieces[i], pieces[i + 1]);
    return pieces[0];
}

static lir_ref piece_of(lir_builder *b, lir_ref x, int piece, int count) {
    for (int half = count / 2; half; half /= 2)
        x = ebb_lir_half(b, x, (piece & half) != 0);
    return x;
}

void ebb_store_columns(lowering *lw, place to, coord at, const lir_ref *columns, int length) {
    int lanes = at.step == length ? shuffled_lanes(lw, to, at) : 0;
    if (!lanes) {
        for (int i = 0; i < length; i++, at.offset++)
            ebb_store(lw, to, at, columns[i]);
        return;
    }
    int parts = 1 + length % 2, count = lw->reads.lanes / lanes;
    lir_ref vectors[2 * LONGEST_SHUFFLED_ROW] = {0};
    lw->reads.lanes = lw->reads.count = lanes;
    for (int piece = 0; piece < count; piece += parts) {
        for (int i = 0; i < parts * length; i++)
            vectors[i] = piece_of(lw->b, ebb_lir_splat(lw->b, columns[i / parts], count * lanes),
                                  piece + i % parts, count);
        transpose(lw->b, vectors, length, true);
        for (int i = 0; i < parts * length; i++)
            ebb_store(lw, to, nth_vector(at, piece * length + i, lanes), vectors[i]);
    }
    lw->reads.lanes = lw->reads.count = count * lanes;
}
