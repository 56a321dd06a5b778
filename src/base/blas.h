/* The table of BLAS and LAPACK routines: a context service, filled on first need. */
#ifndef EBB_BASE_BLAS_H
#define EBB_BASE_BLAS_H

#include "ebbtide/context.h"

/* Fortran's conventions: everything by address, column-major, 32-bit integers. The single and
 * double forms of a routine differ only in what the `void *` point to. */
typedef void ebb_blas_gemm(const char *transa, const char *transb, const int *m, const int *n,
                           const int *k, const void *alpha, const void *a, const int *lda,
                           const void *b, const int *ldb, const void *beta, void *c,
                           const int *ldc);
typedef void ebb_blas_syevd(const char *jobz, const char *uplo, const int *n, double *a,
                            const int *lda, double *w, double *work, const int *lwork, int *iwork,
                            const int *liwork, int *info);
typedef void ebb_blas_gesdd(const char *jobz, const int *m, const int *n, double *a, const int *lda,
                            double *s, double *u, const int *ldu, double *vt, const int *ldvt,
                            double *work, const int *lwork, int *iwork, int *info);

/* Any slot may be NULL; then the library's own kernel does the work. */
typedef struct {
    ebb_blas_gemm *sgemm, *dgemm;
    ebb_blas_syevd *dsyevd;
    ebb_blas_gesdd *dgesdd;
    int (*get_threads)(void);
    void (*set_threads)(int count);
} ebb_blas;

/* The address of a routine, such as "dgemm", or NULL. */
typedef void *ebb_blas_resolver(const char *name);

/* Where routines come from, in place of the system's OpenBLAS. Call it before they are needed. */
ebb_status ebb_blas_set_resolver(ebb_context *ctx, ebb_blas_resolver *resolve);

/* NULL if memory runs out. The first call may be slow, and calls the resolver on this thread. */
const ebb_blas *ebb_blas_table(ebb_context *ctx);

/* Routines run between these two on one thread, since a threaded BLAS gives other bits. The host's
 * setting comes back when the last caller leaves. */
void ebb_blas_enter(const ebb_blas *blas);
void ebb_blas_leave(const ebb_blas *blas);

#endif
