/* Index arithmetic, loads and stores, for every way that an array can lie. */
#include "compile/lower/access.h"

reading ebb_begin_reading(lowering *lw) {
    reading outer = lw->reads;
    lw->reads = (reading){.epoch = ebb_lir_epoch(lw->b), .lanes = 1, .count = 1};
    return outer;
}

void ebb_end_reading(lowering *lw, reading outer) {
    for (buffer *spill = lw->reads.spills; spill; spill = spill->next_spill)
        ebb_drop_reader((place){.buffer = spill});
    lw->reads = outer;
}

static lir_ref scaled(lowering *lw, lir_ref x, int64_t factor) {
    return ebb_lir_binary(lw->b, LIR_MUL, x, ebb_index_constant(lw, factor));
}

/* Either may be none. */
static lir_ref sum_of(lowering *lw, lir_ref x, lir_ref y) {
    return x && y ? ebb_lir_binary(lw->b, LIR_ADD, x, y) : x | y;
}

coord ebb_coord_add(lowering *lw, coord a, coord b, int64_t times) {
    if (b.base && times)
        a.base = sum_of(lw, a.base, times == 1 ? b.base : scaled(lw, b.base, times));
    a.offset += b.offset * times;
    a.step += b.step * times;
    a.down += b.down * times;
    return a;
}

/* Lanes that are not real repeat the last that is, and so stay in range. */
static lir_ref lane_steps(lowering *lw, int64_t step) {
    lir_ref lane = ebb_lir_lane_ids(lw->b, EBB_I64, lw->reads.lanes);
    if (lw->reads.count < lw->reads.lanes)
        lane = ebb_lir_binary(lw->b, LIR_MIN, lane, ebb_index_constant(lw, lw->reads.count - 1));
    return scaled(lw, lane, step);
}

lir_ref ebb_coord_value(lowering *lw, coord at) {
    lir_ref first = sum_of(lw, at.base, ebb_index_constant(lw, at.offset));
    return at.step ? sum_of(lw, first, lane_steps(lw, at.step)) : first;
}

coord ebb_coord_of(lowering *lw, lir_ref index) {
    coord at = {0};
    if (!ebb_lir_known_int(lw->b, index, &at.offset))
        at.base = ebb_lir_convert(lw->b, EBB_I64, index);
    return at;
}

coord ebb_clamped(lowering *lw, lir_ref index, int64_t lowest, int64_t highest) {
    lir_builder *b = lw->b;
    if (lowest >= highest)
        return ebb_fixed(lowest);
    if (highest > INT32_MAX || ebb_lir_type(b, index) == EBB_BOOL)
        index = ebb_lir_convert(b, EBB_I64, index);
    ebb_dtype dtype = ebb_lir_type(b, index);
    index = ebb_lir_binary(b, LIR_MAX, index, ebb_lir_int(b, dtype, lowest));
    return ebb_coord_of(lw, ebb_lir_binary(b, LIR_MIN, index, ebb_lir_int(b, dtype, highest)));
}

static bool varies(const lowering *lw, lir_ref x) {
    return ebb_lir_lanes(lw->b, x) > 1;
}

static int64_t stored_bytes(ebb_dtype dtype, int narrow_bytes) {
    return narrow_bytes ? narrow_bytes : (int64_t)ebb_dtype_bytes(dtype);
}

place ebb_advance(lowering *lw, place at, coord offset) {
    if (varies(lw, offset.base)) {
        at.lane_offsets = sum_of(lw, at.lane_offsets, offset.base);
        offset.base = 0;
    }
    int64_t stride = stored_bytes(at.dtype, at.narrow_bytes) * (at.interleaved ? lw->members : 1);
    coord address = ebb_coord_add(lw, (coord){.base = at.base}, offset, stride);
    at.base = ebb_coord_value(lw, address);
    return at;
}

/* The address of the first lane, or of every lane if they are not evenly spaced. */
static lir_address address_of(lowering *lw, place in, coord at) {
    int64_t bytes = stored_bytes(in.dtype, in.narrow_bytes),
            spacing = in.interleaved ? lw->members : 1;
    lir_address address = {.base = in.base,
                           .index = at.base,
                           .offset = at.offset * spacing * bytes,
                           .narrow_bytes = in.narrow_bytes};
    if (in.lane_offsets && at.base && !varies(lw, at.base)) {
        address.base = sum_of(lw, in.base, scaled(lw, at.base, spacing * bytes));
        address.index = 0;
    }
    address.index = sum_of(lw, address.index, in.lane_offsets);
    if (in.interleaved && address.index)
        address.index = scaled(lw, address.index, spacing);
    if (varies(lw, address.index) && in.interleaved)
        address.index = sum_of(lw, address.index, ebb_lir_lane_ids(lw->b, EBB_I64, lw->members));
    if (varies(lw, address.index) && at.step)
        address.index = sum_of(lw, address.index, lane_steps(lw, at.step));
    return address;
}

static lir_address further(lir_address address, ebb_dtype dtype, int64_t elements) {
    address.offset += elements * stored_bytes(dtype, address.narrow_bytes);
    return address;
}

static bool is_whole(lir_address at, int64_t step, int count, int lanes) {
    return count == lanes && step == 1 && (!at.narrow_bytes || lanes > 2);
}

static bool is_spread(ebb_dtype dtype, int count, int lanes) {
    return count == lanes && (dtype == EBB_BOOL || lanes >= FEWEST_GATHERED);
}

/* The back ends take such indices as offsets, and compute none. */
static lir_address spread(lowering *lw, ebb_dtype dtype, lir_address first, int64_t step,
                          int lanes) {
    if (first.index)
        first.base =
            sum_of(lw, first.base, scaled(lw, first.index, (int64_t)ebb_dtype_bytes(dtype)));
    first.index = scaled(lw, ebb_lir_lane_ids(lw->b, EBB_I64, lanes), step);
    return first;
}

/* Sizes are static, so a partial or strided vector is made of whole smaller ones: that is faster
 * than masked access, and touches nothing past the end. */
static lir_ref load_lanes(lowering *lw, ebb_dtype dtype, lir_address from, int64_t step, int count,
                          int lanes, lir_ref epoch) {
    lir_builder *b = lw->b;
    if (count == 1)
        return ebb_lir_splat(b, ebb_lir_load(b, dtype, 1, from, epoch), lanes);
    if (is_whole(from, step, count, lanes))
        return ebb_lir_load(b, dtype, lanes, from, epoch);
    if (!from.narrow_bytes && is_spread(dtype, count, lanes))
        return ebb_lir_load(b, dtype, lanes, spread(lw, dtype, from, step, lanes), epoch);
    int half = lanes / 2;
    lir_ref first = load_lanes(lw, dtype, from, step, count < half ? count : half, half, epoch);
    lir_address rest = further(from, dtype, half * step);
    lir_ref second =
        count > half ? load_lanes(lw, dtype, rest, step, count - half, half, epoch) : first;
    return ebb_lir_join(b, first, second);
}

static void store_lanes(lowering *lw, lir_address to, int64_t step, int count, lir_ref x) {
    lir_builder *b = lw->b;
    int lanes = ebb_lir_lanes(b, x), half = lanes / 2;
    if (lanes == 1 || is_whole(to, step, count, lanes)) {
        ebb_lir_store(b, to, x);
        return;
    }
    if (!to.narrow_bytes && is_spread(ebb_lir_type(b, x), count, lanes)) {
        ebb_lir_store(b, spread(lw, ebb_lir_type(b, x), to, step, lanes), x);
        return;
    }
    store_lanes(lw, to, step, count < half ? count : half, ebb_lir_half(b, x, 0));
    if (count > half)
        store_lanes(lw, further(to, ebb_lir_type(b, x), half * step), step, count - half,
                    ebb_lir_half(b, x, 1));
}

static lir_address of_lane(lowering *lw, lir_address all, int lane) {
    all.index = ebb_lir_lane(lw->b, all.index, lane);
    return all;
}

/* Back ends do not gather or scatter narrow elements. */
static lir_ref gather_narrow(lowering *lw, lir_address from, int lanes, lir_ref epoch) {
    lir_ref scalars[LIR_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++)
        scalars[lane] = ebb_lir_load(lw->b, EBB_U32, 1, of_lane(lw, from, lane), epoch);
    return ebb_lir_pack(lw->b, scalars, lanes, lanes);
}

static void scatter_narrow(lowering *lw, lir_address to, lir_ref x) {
    for (int lane = 0; lane < ebb_lir_lanes(lw->b, to.index); lane++)
        ebb_lir_store(lw->b, of_lane(lw, to, lane), ebb_lir_lane(lw->b, x, lane));
}

lir_ref ebb_load(lowering *lw, place from, coord at, lir_ref epoch) {
    lir_address address = address_of(lw, from, at);
    int lanes = from.interleaved ? lw->members : ebb_lir_lanes(lw->b, address.index);
    if (lanes > 1 && from.narrow_bytes)
        return gather_narrow(lw, address, lanes, epoch);
    if (lanes > 1 || !at.step)
        return ebb_lir_load(lw->b, from.dtype, lanes, address, epoch);
    return load_lanes(lw, from.dtype, address, at.step, lw->reads.count, lw->reads.lanes, epoch);
}

void ebb_store(lowering *lw, place to, coord at, lir_ref x) {
    if (lw->mask && to.buffer && to.buffer->mask_depth < lw->mask_depth)
        x = ebb_lir_select(lw->b, lw->mask, x, ebb_load(lw, to, at, 0));
    lir_address address = address_of(lw, to, at);
    if (to.narrow_bytes && varies(lw, address.index))
        scatter_narrow(lw, address, x);
    else if (at.step)
        store_lanes(lw, address, at.step, lw->reads.count,
                    ebb_lir_splat(lw->b, x, lw->reads.lanes));
    else
        ebb_lir_store(lw->b, address, to.interleaved ? ebb_lir_splat(lw->b, x, lw->members) : x);
}

lir_ref *ebb_load_scalars(lowering *lw, place from, int64_t count) {
    lir_ref *scalars = ebb_lowering_alloc(lw, (size_t)count, sizeof *scalars);
    for (int64_t i = 0; i < count; i++)
        scalars[i] = ebb_load(lw, from, ebb_fixed(i), 0);
    return scalars;
}

void ebb_store_scalars(lowering *lw, place to, const lir_ref *scalars, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ebb_store(lw, to, ebb_fixed(i), scalars[i]);
}

void ebb_store_packed(lowering *lw, place to, const lir_ref *scalars, int64_t count) {
    if (lw->members > 1 || !ebb_is_float(to.dtype)) {
        ebb_store_scalars(lw, to, scalars, count);
        return;
    }
    int lanes = ebb_vector_bytes() / (int)ebb_dtype_bytes(to.dtype);
    for (int64_t done = 0; done < count; done += lanes) {
        while (lanes > count - done)
            lanes /= 2;
        ebb_lir_store(lw->b, address_of(lw, to, ebb_fixed(done)),
                      ebb_lir_pack(lw->b, scalars + done, lanes, lanes));
    }
}
