#include "linalg/batches.h"

#include <math.h>

#include "base/context.h"
#include "base/threads.h"
#include "base/vectors.h"
#include "linalg/factor_kernels.h"
#include "linalg/matrices.h"

enum {
    LANES = 4,
    LARGEST_ON_LANES = 40, /* Past this side, matrix products are quicker. */
    LARGEST_UNSHARED = 256 /* A larger member shares its own work among the threads. */
};

typedef struct batch batch;

/* Members from `first` on, in f64 whatever their type. Lanes past the last member repeat it. */
typedef struct {
    const batch *all;
    int64_t first;
    ebb_quad *a, *b;
} group;

struct batch {
    ebb_context *ctx;
    const ebb_kernel *kernel;
    void *const *buffers;
    ebb_status (*alone)(const batch *all, int64_t member);
    void (*on_lanes)(const group *x);
    int64_t n, columns, count, ngroups, nshares;
};

static ebb_matrix member_of(const batch *all, size_t which, int64_t member) {
    return ebb_member(all->kernel, all->buffers, which, member);
}

static ebb_matrix in_lane(const group *x, size_t which, int lane) {
    int64_t member = x->first + lane, last = x->all->count - 1;
    return member_of(x->all, which, member < last ? member : last);
}

/* Returns the number of elements in each. */
static int64_t find_lanes(const group *x, size_t which, void **data) {
    ebb_matrix a = {0};
    for (int lane = 0; lane < LANES; lane++)
        data[lane] = (a = in_lane(x, which, lane)).data;
    return a.rows * a.columns;
}

#define QUAD_AT(type, p, i)                                                                        \
    (ebb_quad) {                                                                                   \
        ((type *)(p)[0])[i], ((type *)(p)[1])[i], ((type *)(p)[2])[i], ((type *)(p)[3])[i]         \
    }

EBB_INLINE void load(const group *x, size_t which, ebb_quad *to) {
    void *data[LANES];
    int64_t size = find_lanes(x, which, data);
    bool is_single = x->all->kernel->types[0].dtype == EBB_F32;
    for (int64_t i = 0; is_single && i < size; i++)
        to[i] = QUAD_AT(float, data, i);
    for (int64_t i = 0; !is_single && i < size; i++)
        to[i] = QUAD_AT(double, data, i);
}

EBB_INLINE void store(const group *x, size_t which, const ebb_quad *from) {
    void *data[LANES];
    int64_t size = find_lanes(x, which, data);
    bool is_single = x->all->kernel->types[0].dtype == EBB_F32;
    for (int64_t i = 0; is_single && i < size; i++)
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++)
            ((float *)data[lane])[i] = (float)from[i][lane];
    for (int64_t i = 0; !is_single && i < size; i++)
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++)
            ((double *)data[lane])[i] = from[i][lane];
}

/* *x -= the sum of `count` products of p and q, whose elements are so many steps apart. */
EBB_INLINE void subtract_products(ebb_quad *x, const ebb_quad *p, int64_t p_step, const ebb_quad *q,
                                  int64_t q_step, int64_t count) {
    ebb_quad even = *x, odd = {0};
    for (; count >= 2; count -= 2, p += 2 * p_step, q += 2 * q_step) {
        even -= p[0] * q[0];
        odd += p[p_step] * q[q_step];
    }
    *x = count ? even - odd - *p * *q : even - odd;
}

EBB_WIDE static void cholesky_on_lanes(const group *x) {
    int64_t n = x->all->n;
    ebb_quad *a = x->a;
    load(x, 0, a);
    for (int64_t j = 0; j < n; j++) {
        ebb_quad *row = a + j * n;
        for (int64_t i = j; i < n; i++)
            subtract_products(&a[i * n + j], a + i * n, 1, row, 1, j);
        for (int lane = 0; lane < LANES; lane++)
            row[j][lane] = row[j][lane] > 0 ? sqrt(row[j][lane]) : NAN;
        for (int64_t i = j + 1; i < n; i++) {
            a[i * n + j] /= row[j];
            row[i] = (ebb_quad){0};
        }
    }
    store(x, 1, a);
}

static ebb_status cholesky_alone(const batch *all, int64_t member) {
    return ebb_kernel_cholesky(all->ctx, member_of(all, 1, member), member_of(all, 0, member), 0,
                               &(int64_t){0});
}

/* Brings the largest of column j, from the diagonal down, onto the diagonal. */
EBB_INLINE int32_t pivot_lane(ebb_quad *a, int64_t n, int64_t j, int lane) {
    int64_t best = j;
    double largest = fabs(a[j * n + j][lane]);
    for (int64_t i = j + 1; i < n; i++) {
        double size = fabs(a[i * n + j][lane]);
        best = size > largest ? i : best;
        largest = size > largest ? size : largest;
    }
    for (int64_t k = 0; best != j && k < n; k++) {
        double moved = a[j * n + k][lane];
        a[j * n + k][lane] = a[best * n + k][lane];
        a[best * n + k][lane] = moved;
    }
    return (int32_t)best;
}

static void order_rows(const batch *all, int64_t member) {
    ebb_order_from_pivots(member_of(all, 3, member).data, all->n, member_of(all, 2, member).data,
                          all->columns);
}

/* Crout's order, in which each element is finished by one sum. */
EBB_WIDE static void lu_on_lanes(const group *x) {
    int64_t n = x->all->n;
    ebb_quad *a = x->a;
    void *pivots[LANES];
    find_lanes(x, 2, pivots);
    load(x, 0, a);
    for (int64_t j = 0; j < n; j++) {
        ebb_quad divisor = {0};
        for (int64_t i = j; i < n; i++)
            subtract_products(&a[i * n + j], a + i * n, 1, a + j, n, j);
        for (int lane = 0; lane < LANES; lane++) {
            ((int32_t *)pivots[lane])[j] = pivot_lane(a, n, j, lane);
            divisor[lane] = a[j * n + j][lane] == 0 ? 1 : a[j * n + j][lane];
        }
        for (int64_t i = j + 1; i < n; i++) {
            a[i * n + j] /= divisor;
            subtract_products(&a[j * n + i], a + j * n, 1, a + i, n, j);
        }
    }
    store(x, 1, a);
    for (int64_t member = x->first; member < x->first + LANES && member < x->all->count; member++)
        order_rows(x->all, member);
}

/* Operand 0 as it starts its result, which is then changed in place. */
static ebb_status copy_member(const batch *all, size_t result, int64_t member) {
    ebb_matrix to = member_of(all, result, member);
    return ebb_copy_polling(all->ctx, to.data, member_of(all, 0, member).data,
                            (size_t)(to.rows * to.columns) * ebb_dtype_bytes(to.dtype));
}

static ebb_status lu_alone(const batch *all, int64_t member) {
    ebb_status status = copy_member(all, 1, member);
    if (status || (status = ebb_kernel_lu(all->ctx, member_of(all, 1, member),
                                          member_of(all, 2, member).data)))
        return status;
    order_rows(all, member);
    return EBB_OK;
}

EBB_WIDE static void solve_on_lanes(const group *x) {
    unsigned flags = (unsigned)x->all->kernel->params[0];
    int64_t n = x->all->n, columns = x->all->columns;
    int64_t down = flags & EBB_TRANSPOSED ? 1 : n, across = flags & EBB_TRANSPOSED ? n : 1;
    bool upper = ebb_starts_at_bottom(flags);
    load(x, 0, x->b);
    load(x, 1, x->a);
    for (int64_t step = 0; step < n; step++) {
        int64_t i = upper ? n - 1 - step : step, solved = upper ? i + 1 : 0;
        const ebb_quad *row = x->a + i * down;
        for (int64_t k = 0; k < columns; k++) {
            ebb_quad *unknown = &x->b[i * columns + k];
            subtract_products(unknown, row + solved * across, across, x->b + solved * columns + k,
                              columns, step);
            if (!(flags & EBB_UNIT_DIAGONAL))
                *unknown /= row[i * across];
        }
    }
    store(x, 2, x->b);
}

static ebb_status solve_alone(const batch *all, int64_t member) {
    unsigned flags = (unsigned)all->kernel->params[0];
    ebb_matrix a = member_of(all, 1, member);
    ebb_status status = copy_member(all, 2, member);
    return status
               ? status
               : ebb_kernel_solve_triangular(all->ctx,
                                             flags & EBB_TRANSPOSED ? ebb_matrix_flip(a) : a,
                                             member_of(all, 2, member), ebb_starts_at_bottom(flags),
                                             flags & EBB_UNIT_DIAGONAL);
}

static ebb_status run_share(void *payload, int64_t share, int worker) {
    (void)worker;
    const batch *all = payload;
    int64_t first = share * all->ngroups / all->nshares;
    int64_t end = (share + 1) * all->ngroups / all->nshares;
    ebb_status status = EBB_OK;
    if (!all->on_lanes) {
        for (int64_t member = first; member < end && !status; member++)
            status = all->alone(all, member);
        return status;
    }
    size_t count = (size_t)(all->n * (all->n + all->columns)) + 1;
    char *block = ebb_alloc(all->ctx, EBB_MEM_SCRATCH, count * sizeof(ebb_quad));
    if (!block)
        return EBB_ERR_NOMEM;
    group x = {.all = all, .a = (ebb_quad *)(block + -(uintptr_t)block % sizeof(ebb_quad))};
    x.b = x.a + all->n * all->n;
    for (x.first = first * LANES; x.first < end * LANES && !(status = ebb_poll(all->ctx));
         x.first += LANES)
        all->on_lanes(&x);
    ebb_free(block);
    return status;
}

static ebb_status run_batch(batch all) {
    ebb_type type = all.kernel->types[0];
    all.n = type.shape[type.rank - 2];
    all.columns = type.shape[type.rank - 1];
    all.count = ebb_member_count(all.kernel);
    if (all.count < LANES || all.n > LARGEST_ON_LANES || all.columns > LARGEST_ON_LANES)
        all.on_lanes = NULL;
    all.ngroups = all.on_lanes ? (all.count + LANES - 1) / LANES : all.count;
    double work = (double)ebb_type_size(type) * (double)(all.n + 16) / 4;
    all.nshares = all.count < 2 || all.n > LARGEST_UNSHARED
                      ? 1
                      : ebb_count_shares(all.ctx, all.ngroups, work / (double)all.ngroups);
    return all.nshares == 1
               ? run_share(&all, 0, 0)
               : ebb_parallel_for(all.ctx, all.nshares, (int)all.nshares, run_share, &all);
}

ebb_status ebb_cholesky_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return run_batch((batch){ctx, kernel, buffers, cholesky_alone, .on_lanes = cholesky_on_lanes});
}

ebb_status ebb_lu_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    bool is_square = ebb_same_shape(kernel->types[2], kernel->types[3]);
    return run_batch(
        (batch){ctx, kernel, buffers, lu_alone, .on_lanes = is_square ? lu_on_lanes : NULL});
}

ebb_status ebb_triangular_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return run_batch((batch){ctx, kernel, buffers, solve_alone, .on_lanes = solve_on_lanes});
}
