#include "linalg/orthogonal_runs.h"

#include <math.h>
#include <string.h>

#include "base/blas.h"
#include "base/context.h"
#include "linalg/matrices.h"
#include "linalg/orthogonal_kernels.h"

/* One matrix of a node, in f64 whatever its type, and scaled so that no square overflows. */
typedef struct {
    ebb_context *ctx;
    const ebb_kernel *kernel;
    void *const *buffers;
    int64_t index, m, n;
    double *columns, *tall, *square, *values, *work; /* m n, m n, n n, n and 3 n long. */
    double scale;                                    /* NaN if the matrix is not finite. */
} member;

static void load(member *x, bool symmetric) {
    ebb_matrix a = ebb_member(x->kernel, x->buffers, 0, x->index);
    double largest = 0;
    for (int64_t i = 0; i < x->m; i++) {
        for (int64_t j = 0; j < x->n; j++) {
            int64_t at = symmetric && j > i ? j * x->n + i : i * x->n + j;
            double value = a.dtype == EBB_F32 ? ((float *)a.data)[at] : ((double *)a.data)[at];
            x->columns[j * x->m + i] = value;
            largest = isnan(value) || fabs(value) > largest ? fabs(value) : largest;
        }
    }
    x->scale = !isfinite(largest) ? NAN : largest == 0 ? 1 : ldexp(1, ilogb(largest));
    for (int64_t i = 0; i < x->m * x->n; i++)
        x->columns[i] = isnan(x->scale) ? 0 : x->columns[i] / x->scale;
}

typedef enum { AS_IS = 0, FLIPPED = 1, SCALED = 2 } store_flags;

static void store(const member *x, size_t result, const double *from, unsigned flags) {
    ebb_matrix to = ebb_member(x->kernel, x->buffers, 1 + result, x->index);
    double factor = flags & SCALED || isnan(x->scale) ? x->scale : 1;
    for (int64_t i = 0; i < to.rows; i++) {
        for (int64_t j = 0; j < to.columns; j++) {
            int64_t at = i * to.columns + j;
            double value = factor * from[flags & FLIPPED ? j * to.rows + i : at];
            if (to.dtype == EBB_F32)
                ((float *)to.data)[at] = (float)value;
            else
                ((double *)to.data)[at] = value;
        }
    }
}

static ebb_status run_members(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers,
                              ebb_status (*factor)(member *x)) {
    enum { ON_THE_STACK = 512 };
    ebb_matrix first = ebb_member(kernel, buffers, 0, 0);
    member x = {.ctx = ctx, .kernel = kernel, .buffers = buffers};
    x.m = first.rows;
    x.n = first.columns;
    size_t count = (size_t)((2 * x.m + x.n + 4) * x.n);
    double few[ON_THE_STACK];
    x.columns = count <= ON_THE_STACK ? few : ebb_alloc(ctx, EBB_MEM_SCRATCH, count * sizeof *few);
    if (!x.columns)
        return EBB_ERR_NOMEM;
    x.tall = x.columns + x.m * x.n;
    x.square = x.tall + x.m * x.n;
    x.values = x.square + x.n * x.n;
    x.work = x.values + x.n;
    ebb_status status = EBB_OK;
    for (; x.index < ebb_member_count(kernel) && !status && !(status = ebb_poll(ctx)); x.index++)
        status = factor(&x);
    if (x.columns != few)
        ebb_free(x.columns);
    return status;
}

/* The table if this matrix should go to LAPACK, whose sizes are 32-bit; otherwise an empty one. */
static const ebb_blas *lapack_for(const member *x) {
    static const ebb_blas none;
    return x->n >= EBB_LAPACK_FROM && x->m * x->n < (1 << 27) ? ebb_blas_table(x->ctx) : &none;
}

/* Room for `reals` doubles followed by `integers` ints. */
static double *lapack_work(const member *x, int reals, int integers) {
    return ebb_alloc(x->ctx, EBB_MEM_SCRATCH, reals * sizeof(double) + integers * sizeof(int));
}

static ebb_status eigh_by_lapack(member *x, const ebb_blas *blas) {
    int n = (int)x->n, reals = 1 + 70 * n + 2 * n * n, integers = 3 + 5 * n, info = 0;
    double *work = lapack_work(x, reals, integers);
    if (!work)
        return EBB_ERR_NOMEM;
    memcpy(x->square, x->columns, (size_t)(n * n) * sizeof(double));
    ebb_blas_enter(blas);
    blas->dsyevd("V", "L", &n, x->square, &n, x->values, work, &reals, (int *)(work + reals),
                 &integers, &info);
    ebb_blas_leave(blas);
    ebb_free(work);
    x->scale = info ? NAN : x->scale;
    return EBB_OK;
}

static ebb_status eigh_member(member *x) {
    const ebb_blas *blas = lapack_for(x);
    if (!blas)
        return EBB_ERR_NOMEM;
    load(x, true);
    ebb_status status =
        blas->dsyevd ? eigh_by_lapack(x, blas)
                     : ebb_kernel_eigh(x->ctx, x->n, x->columns, x->values, x->square, x->work);
    if (status)
        return status;
    store(x, 0, x->values, SCALED);
    store(x, 1, x->square, FLIPPED);
    return EBB_OK;
}

static ebb_status qr_member(member *x) {
    load(x, false);
    ebb_status status = ebb_kernel_qr(x->ctx, x->m, x->n, x->columns, x->tall, x->square, x->work);
    if (status)
        return status;
    store(x, 0, x->tall, FLIPPED);
    store(x, 1, x->square, SCALED);
    return EBB_OK;
}

static ebb_status svd_by_lapack(member *x, const ebb_blas *blas) {
    int m = (int)x->m, n = (int)x->n, reals = 4 * n * n + 135 * n + m, info = 0;
    double *work = lapack_work(x, reals, 8 * n);
    if (!work)
        return EBB_ERR_NOMEM;
    ebb_blas_enter(blas);
    blas->dgesdd("S", &m, &n, x->columns, &m, x->values, x->tall, &m, x->square, &n, work, &reals,
                 (int *)(work + reals), &info);
    ebb_blas_leave(blas);
    ebb_free(work);
    x->scale = info ? NAN : x->scale;
    return EBB_OK;
}

static ebb_status svd_member(member *x) {
    const ebb_blas *blas = lapack_for(x);
    if (!blas)
        return EBB_ERR_NOMEM;
    load(x, false);
    ebb_status status = blas->dgesdd
                            ? svd_by_lapack(x, blas)
                            : ebb_kernel_svd(x->ctx, x->m, x->n, x->columns, x->values, x->square);
    if (status)
        return status;
    store(x, 0, x->values, SCALED);
    store(x, 1, blas->dgesdd ? x->tall : x->columns, FLIPPED);
    store(x, 2, x->square, blas->dgesdd ? FLIPPED : AS_IS);
    return EBB_OK;
}

ebb_status ebb_eigh_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return run_members(ctx, kernel, buffers, eigh_member);
}

ebb_status ebb_qr_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return run_members(ctx, kernel, buffers, qr_member);
}

ebb_status ebb_svd_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    return run_members(ctx, kernel, buffers, svd_member);
}
