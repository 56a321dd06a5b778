/* SUNDIALS 6 and GSL with C callbacks. A solver is made once and reset for each solve. */
#include <arkode/arkode_erkstep.h>
#include <cvode/cvode.h>
#include <gsl/gsl_errno.h>
#include <gsl/gsl_odeiv2.h>
#include <nvector/nvector_serial.h>
#include <stdlib.h>
#include <string.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunmatrix/sunmatrix_dense.h>

#include "problems.h"

enum { ARKODE_5, ARKODE_8, GSL_RKCK, GSL_RK8PD, CVODE_BDF };
enum { MAX_STEPS = 10000000 };

static void (*const all_rates[])(const double *, double *) = {lorenz, lotka_volterra, pleiades,
                                                              robertson, hires};

typedef struct {
    void (*rates)(const double *, double *);
    int method, size;
    SUNContext context;
    N_Vector y;
    SUNMatrix matrix;
    SUNLinearSolver linear;
    void *memory;
    gsl_odeiv2_system system;
    gsl_odeiv2_driver *driver;
} solver;

static int for_sundials(double t, N_Vector y, N_Vector dy, void *data) {
    (void)t;
    ((solver *)data)->rates(NV_DATA_S(y), NV_DATA_S(dy));
    return 0;
}

static int for_gsl(double t, const double *y, double *dy, void *data) {
    (void)t;
    ((solver *)data)->rates(y, dy);
    return GSL_SUCCESS;
}

/* Both Jacobians are written by columns. */
static void robertson_jacobian(const double *y, double *columns) {
    const double entries[3][3] = {{-0.04, 0.04, 0},
                                  {1e4 * y[2], -1e4 * y[2] - 6e7 * y[1], 6e7 * y[1]},
                                  {1e4 * y[1], -1e4 * y[1], 0}};
    memcpy(columns, entries, sizeof entries);
}

static void hires_jacobian(const double *y, double *columns) {
    double by_5 = 280 * y[7], by_7 = 280 * y[5];
    const double entries[8][8] = {{-1.71, 1.71},
                                  {0.43, -8.75, 0, 8.32},
                                  {8.32, 0, -10.03, 1.71},
                                  {0, 0, 0.43, -1.12, 0, 0.69},
                                  {0, 0, 0.035, 0, -1.745, 1.71},
                                  {0, 0, 0, 0, 0.43, -by_5 - 0.43, by_5, -by_5},
                                  {0, 0, 0, 0, 0.43, 0.69, -1.81, 1.81},
                                  {0, 0, 0, 0, 0, -by_7, by_7, -by_7}};
    memcpy(columns, entries, sizeof entries);
}

static int jacobian(double t, N_Vector y, N_Vector dy, SUNMatrix matrix, void *data, N_Vector work1,
                    N_Vector work2, N_Vector work3) {
    (void)t, (void)dy, (void)work1, (void)work2, (void)work3;
    (((solver *)data)->rates == hires ? hires_jacobian : robertson_jacobian)(NV_DATA_S(y),
                                                                             SM_DATA_D(matrix));
    return 0;
}

solver *solver_new(int problem, int method, int size, double rtol, double atol) {
    solver *s = calloc(1, sizeof *s);
    *s = (solver){.rates = all_rates[problem], .method = method, .size = size};
    SUNContext_Create(NULL, &s->context);
    s->y = N_VNew_Serial(size, s->context);
    N_VConst(1, s->y);
    if (method == CVODE_BDF) {
        s->memory = CVodeCreate(CV_BDF, s->context);
        s->matrix = SUNDenseMatrix(size, size, s->context);
        s->linear = SUNLinSol_Dense(s->y, s->matrix, s->context);
        CVodeInit(s->memory, for_sundials, 0, s->y);
        CVodeSetUserData(s->memory, s);
        CVodeSStolerances(s->memory, rtol, atol);
        CVodeSetLinearSolver(s->memory, s->linear, s->matrix);
        CVodeSetJacFn(s->memory, jacobian);
        CVodeSetMaxNumSteps(s->memory, MAX_STEPS);
    } else if (method <= ARKODE_8) {
        s->memory = ERKStepCreate(for_sundials, 0, s->y, s->context);
        ERKStepSetUserData(s->memory, s);
        ERKStepSetOrder(s->memory, method == ARKODE_5 ? 5 : 8);
        ERKStepSStolerances(s->memory, rtol, atol);
        ERKStepSetMaxNumSteps(s->memory, MAX_STEPS);
    } else {
        s->system = (gsl_odeiv2_system){for_gsl, NULL, (size_t)size, s};
        s->driver = gsl_odeiv2_driver_alloc_y_new(
            &s->system, method == GSL_RKCK ? gsl_odeiv2_step_rkck : gsl_odeiv2_step_rk8pd, 1e-3,
            atol, rtol);
    }
    return s;
}

int solver_run(solver *s, const double *start, double end_time, double *end) {
    double t = 0, *y = NV_DATA_S(s->y);
    int status = 0;
    memcpy(y, start, (size_t)s->size * sizeof *y);
    if (s->method == CVODE_BDF) {
        CVodeReInit(s->memory, 0, s->y);
        status = CVode(s->memory, end_time, s->y, &t, CV_NORMAL);
    } else if (s->memory) {
        ERKStepReInit(s->memory, for_sundials, 0, s->y);
        ERKStepSetStopTime(s->memory, end_time);
        status = ERKStepEvolve(s->memory, end_time, s->y, &t, ARK_NORMAL);
    } else {
        gsl_odeiv2_driver_reset_hstart(s->driver, 1e-3);
        status = -abs(gsl_odeiv2_driver_apply(s->driver, &t, end_time, y));
    }
    memcpy(end, y, (size_t)s->size * sizeof *y);
    return status < 0;
}

void solver_free(solver *s) {
    if (s->method == CVODE_BDF) {
        CVodeFree(&s->memory);
        SUNLinSolFree(s->linear);
        SUNMatDestroy(s->matrix);
    } else if (s->memory) {
        ERKStepFree(&s->memory);
    } else {
        gsl_odeiv2_driver_free(s->driver);
    }
    N_VDestroy(s->y);
    SUNContext_Free(&s->context);
    free(s);
}
