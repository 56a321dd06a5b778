#include "linalg/orthogonal_runs.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/blas.h"
#include "base/context.h"
#include "base/threads.h"
#include "linalg/matrices.h"
#include "linalg/orthogonal_kernels.h"

/* One matrix of a node, in f64 whatever its type, and scaled so that no square overflows. */
typedef struct {
    ebb_context *ctx;
    const ebb_kernel *kernel;
    void *const *buffers;
    int64_t index, m, n;
    double *columns, *tall, *square, *values, *work; /* m n, m n, n n, n and 3 n long. */
    ebb_status status; /* Of loading and storing, which do nothing once it is set. */
    double scale;      /* NaN if the matrix is not finite. */
} member;

static bool wants_vectors(const member *x) {
    return x->kernel->nout > 1;
}

static bool goes_on(member *x) {
    return !x->status && !(x->status = ebb_poll(x->ctx));
}

enum { BAND = 16 }; /* Rows that are transposed together, so that both sides stay in the cache. */

static int64_t band_end(int64_t first, int64_t count) {
    return count - first < BAND ? count : first + BAND;
}

static inline double element_at(ebb_matrix a, int64_t at) {
    return a.dtype == EBB_F32 ? ((float *)a.data)[at] : ((double *)a.data)[at];
}

static ebb_status load(member *x, bool symmetric) {
    ebb_matrix a = ebb_member(x->kernel, x->buffers, 0, x->index);
    int64_t m = x->m, n = x->n;
    uint64_t largest = 0; /* As bits, among which infinity and NaN come last. */
    for (int64_t i = 0; i < m && goes_on(x); i++) {
        for (int64_t j = 0, end = symmetric ? i + 1 : n; j < end; j++) {
            uint64_t bits = 0;
            memcpy(&bits, &(double){fabs(element_at(a, i * n + j))}, sizeof bits);
            largest = bits > largest ? bits : largest;
        }
    }
    memcpy(&x->scale, &largest, sizeof x->scale);
    x->scale = !isfinite(x->scale) ? NAN
               : largest == 0      ? 1
                                   : ldexp(1, ilogb(fmax(x->scale, DBL_MIN)));
    double factor = 1 / x->scale, *columns = x->columns;
    for (int64_t first = 0; first < m && goes_on(x); first += BAND)
        for (int64_t j = 0, end = band_end(first, m); j < n; j++)
            for (int64_t i = first; i < end; i++)
                columns[j * m + i] =
                    isnan(factor)
                        ? 0
                        : factor * element_at(a, symmetric && j > i ? j * n + i : i * n + j);
    return x->status;
}

typedef enum { AS_IS = 0, FLIPPED = 1, SCALED = 2 } store_flags;

static void store(member *x, size_t result, const double *from, unsigned flags) {
    if (result >= x->kernel->nout)
        return;
    ebb_matrix to = ebb_member(x->kernel, x->buffers, 1 + result, x->index);
    double factor = flags & SCALED || isnan(x->scale) ? x->scale : 1;
    int64_t down = flags & FLIPPED ? 1 : to.columns, across = flags & FLIPPED ? to.rows : 1;
    for (int64_t i = 0; i < to.rows && goes_on(x); i++) {
        for (int64_t j = 0; to.dtype == EBB_F32 && j < to.columns; j++)
            ((float *)to.data)[i * to.columns + j] = (float)(factor * from[i * down + j * across]);
        for (int64_t j = 0; to.dtype != EBB_F32 && j < to.columns; j++)
            ((double *)to.data)[i * to.columns + j] = factor * from[i * down + j * across];
    }
}

typedef struct {
    member first;
    ebb_status (*factor)(member *x);
    int64_t count, nshares;
} batch;

static ebb_status run_share(void *payload, int64_t share, int worker) {
    (void)worker;
    enum { ON_THE_STACK = 512 };
    const batch *all = payload;
    member x = all->first;
    size_t count = (size_t)((2 * x.m + x.n + 4) * x.n);
    double few[ON_THE_STACK];
    x.columns =
        count <= ON_THE_STACK ? few : ebb_alloc(x.ctx, EBB_MEM_SCRATCH, count * sizeof *few);
    if (!x.columns)
        return EBB_ERR_NOMEM;
    x.tall = x.columns + x.m * x.n;
    x.square = x.tall + x.m * x.n;
    x.values = x.square + x.n * x.n;
    x.work = x.values + x.n;
    ebb_status status = ebb_touch_polling(x.ctx, x.columns, count * sizeof *few);
    int64_t end = (share + 1) * all->count / all->nshares;
    for (x.index = share * all->count / all->nshares; x.index < end && !status; x.index++)
        status = all->factor(&x);
    if (x.columns != few)
        ebb_free(x.columns);
    return status;
}

static ebb_status run_members(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers,
                              ebb_status (*factor)(member *x)) {
    ebb_matrix a = ebb_member(kernel, buffers, 0, 0);
    batch all = {{.ctx = ctx, .kernel = kernel, .buffers = buffers, .m = a.rows, .n = a.columns},
                 factor,
                 ebb_member_count(kernel),
                 0};
    double work = 8.0 * (double)(a.rows * a.columns) * (double)(a.columns + 8);
    all.nshares = ebb_count_shares(ctx, all.count, work);
    return ebb_parallel_for(ctx, all.nshares, (int)all.nshares, run_share, &all);
}

/* The table if this matrix should go to LAPACK, whose sizes may be 32-bit; otherwise an empty one.
 */
static ebb_status lapack_for(const member *x, int64_t from, const ebb_blas **out) {
    static const ebb_blas none;
    *out = &none;
    return x->n >= from && x->m * x->n < (1 << 27) ? ebb_blas_table(x->ctx, out) : EBB_OK;
}

/* Room for `reals` doubles followed by `integers` integers. */
static double *lapack_work(const member *x, int64_t reals, int64_t integers) {
    return ebb_alloc(x->ctx, EBB_MEM_SCRATCH,
                     reals * sizeof(double) + integers * sizeof(ebb_blas_int));
}

static ebb_status eigh_by_lapack(member *x, const ebb_blas *blas) {
    ebb_blas_int n = x->n, reals = 1 + 70 * n + 2 * n * n, integers = 3 + 5 * n, info = 0;
    double *work = lapack_work(x, reals, integers);
    if (!work)
        return EBB_ERR_NOMEM;
    memcpy(x->square, x->columns, (size_t)(n * n) * sizeof(double));
    ebb_blas_enter(blas);
    blas->dsyevd(wants_vectors(x) ? "V" : "N", "L", &n, x->square, &n, x->values, work, &reals,
                 (ebb_blas_int *)(work + reals), &integers, &info);
    ebb_blas_leave(blas);
    ebb_free(work);
    x->scale = info ? NAN : x->scale;
    return EBB_OK;
}

static ebb_status eigh_member(member *x) {
    const ebb_blas *blas = NULL;
    ebb_status status = lapack_for(x, EBB_LAPACK_FROM, &blas);
    if (status || (status = load(x, true)))
        return status;
    status = blas->dsyevd ? eigh_by_lapack(x, blas)
                          : ebb_kernel_eigh(x->ctx, x->n, x->columns, x->values,
                                            wants_vectors(x) ? x->square : NULL, x->work);
    if (status)
        return status;
    store(x, 0, x->values, SCALED);
    store(x, 1, x->square, FLIPPED);
    return x->status;
}

static ebb_status qr_member(member *x) {
    ebb_status status = load(x, false);
    if (!status)
        status = ebb_kernel_qr(x->ctx, x->m, x->n, x->columns, x->tall, x->square, x->work);
    if (status)
        return status;
    store(x, 0, x->tall, FLIPPED);
    store(x, 1, x->square, SCALED);
    return x->status;
}

static ebb_status svd_by_lapack(member *x, const ebb_blas *blas) {
    ebb_blas_int m = x->m, n = x->n, reals = 4 * n * n + 135 * n + m, info = 0;
    double *work = lapack_work(x, reals, 8 * n);
    if (!work)
        return EBB_ERR_NOMEM;
    ebb_blas_enter(blas);
    blas->dgesdd(wants_vectors(x) ? "S" : "N", &m, &n, x->columns, &m, x->values, x->tall, &m,
                 x->square, &n, work, &reals, (ebb_blas_int *)(work + reals), &info);
    ebb_blas_leave(blas);
    ebb_free(work);
    x->scale = info ? NAN : x->scale;
    return EBB_OK;
}

/* Leaves the left vectors as the rows of *left, and the right ones as those of x->square, or as its
 * columns if LAPACK made them. */
static ebb_status decompose(member *x, const ebb_blas *blas, const double **left) {
    *left = blas->dgesdd ? x->tall : x->columns;
    return blas->dgesdd ? svd_by_lapack(x, blas)
                        : ebb_kernel_svd(x->ctx, x->m, x->n, x->columns, x->values,
                                         wants_vectors(x) ? x->square : NULL);
}

/* A tall matrix is q r, and only the small r is decomposed. */
static ebb_status decompose_tall(member *x, const ebb_blas *blas, const double **left) {
    int64_t m = x->m, n = x->n;
    double *small = ebb_alloc(x->ctx, EBB_MEM_SCRATCH, (size_t)(2 * n * n) * sizeof *small);
    if (!small)
        return EBB_ERR_NOMEM;
    member r = *x;
    r.m = n;
    r.columns = small;
    r.tall = small + n * n;
    ebb_status status = ebb_kernel_qr(x->ctx, m, n, x->columns, wants_vectors(x) ? x->tall : NULL,
                                      x->square, x->work);
    for (int64_t i = 0; i < n * n && !status; i++)
        small[i] = x->square[i % n * n + i / n];
    if (!status && !(status = decompose(&r, blas, left)) && wants_vectors(x))
        status = ebb_gemm(x->ctx, ebb_matrix_of(x->columns, EBB_F64, n, m),
                          ebb_matrix_of((double *)*left, EBB_F64, n, n),
                          ebb_matrix_of(x->tall, EBB_F64, n, m), 0);
    *left = x->columns;
    x->scale = r.scale;
    ebb_free(small);
    return status;
}

static ebb_status svd_member(member *x) {
    const ebb_blas *blas = NULL;
    const double *left = NULL;
    ebb_status status = lapack_for(x, EBB_SVD_LAPACK_FROM, &blas);
    if (status || (status = load(x, false)))
        return status;
    bool is_tall = x->n > 3 && x->m >= 2 * x->n;
    if ((status = (is_tall ? decompose_tall : decompose)(x, blas, &left)))
        return status;
    store(x, 0, x->values, SCALED);
    store(x, 1, left, FLIPPED);
    store(x, 2, x->square, blas->dgesdd ? FLIPPED : AS_IS);
    return x->status;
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
