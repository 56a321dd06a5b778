/* Differential equations. A solver writes its loop around the field into the caller's graph, so
 * the two fuse, and a solve can be differentiated and batched like any other operations.
 *
 * Zero each struct, set its `size` to its sizeof, and fill in what you need. A value left as "no
 * value" takes the default that its comment gives. Everything is borrowed for the call. */
#ifndef EBBTIDE_DIFFEQ_H
#define EBBTIDE_DIFFEQ_H

#include "ebbtide/linalg.h"

EBB_BEGIN_DECLS

/* dy = field(t, y) dt + product(t, y, dx). The state is a list of float arrays, and takes the
 * types of the closures' inputs. They see time as a scalar of the type that they ask for; the
 * solver itself keeps it in f64. t1 may be before t0, or infinite. */
typedef struct ebb_ode_problem {
    size_t size;
    const ebb_closure *field; /* (t, y...) -> (dy/dt...). May be NULL if there is a product. */
    const ebb_val *y0;
    size_t ny;
    ebb_val t0, t1;
    const ebb_closure *control; /* (start, end) -> (dx...), such as a Brownian increment. */
    const ebb_closure *product; /* (t, y..., dx...) -> (dy...), linear in dx. */
    bool stochastic;            /* The control is as rough as Brownian motion. */
    /* For the methods that need it: (start, end) -> (dx..., the space-time Levy area of each...) */
    const ebb_closure *control_with_area;
    /* Like the field, and added to it. The KENCARP methods and SIL3 take this part explicitly. */
    const ebb_closure *nonstiff;
    /* For RODAS5P and BDF: M dy = field dt, for all of y as one vector. A square matrix, or its
     * diagonal. If it is singular, the equations must have index 1, and y0 is moved to meet them.
     */
    ebb_val mass;
    /* Optional: (t) -> (x...), whose differences are the control. A step then reads it once. */
    const ebb_closure *path;
    /* With `nonstiff`: the share of the product that is taken explicitly too. NULL: none. */
    const ebb_closure *nonstiff_product;
} ebb_ode_problem;

/* New methods go at the end: the numbers are part of the interface. */
typedef enum ebb_ode_method {
    EBB_ODE_TSIT5, /* From here to DOPRI8: explicit Runge-Kutta. */
    EBB_ODE_EULER, /* Ito, for an SDE. */
    EBB_ODE_HEUN,  /* Stratonovich, like the next two. */
    EBB_ODE_MIDPOINT,
    EBB_ODE_RALSTON,
    EBB_ODE_BOSH3,
    EBB_ODE_DOPRI5,
    EBB_ODE_DOPRI8,
    EBB_ODE_IMPLICIT_EULER, /* From here to RODAS5P: for stiff problems. The last takes no control.
                             */
    EBB_ODE_KVAERNO3,
    EBB_ODE_KVAERNO4,
    EBB_ODE_KVAERNO5,
    EBB_ODE_RODAS5P,
    EBB_ODE_SEMI_IMPLICIT_EULER, /* Symplectic; see `nfirst`. */
    EBB_ODE_REVERSIBLE_HEUN,     /* Stratonovich, like the next two. */
    EBB_ODE_EULER_HEUN,
    EBB_ODE_STRATONOVICH_MILSTEIN, /* Both Milstein methods need noise that commutes. */
    EBB_ODE_ITO_MILSTEIN,
    EBB_ODE_CUSTOM,  /* See `stepper`. */
    EBB_ODE_TABLEAU, /* See `tableau`. */
    EBB_ODE_LEAPFROG_MIDPOINT,
    EBB_ODE_KENCARP3, /* With the next two: implicit-explicit; see `nonstiff`. */
    EBB_ODE_KENCARP4,
    EBB_ODE_KENCARP5,
    EBB_ODE_SEA,  /* To SLOW_RK: Stratonovich, with Levy areas. The first three need noise that */
    EBB_ODE_SRA1, /* does not depend on y. */
    EBB_ODE_SHARK,
    EBB_ODE_GENERAL_SHARK,
    EBB_ODE_SPARK,
    EBB_ODE_SLOW_RK, /* For noise that commutes. */
    EBB_ODE_BDF,     /* Stiff, of orders 1 to 5. It needs a controller. */
    EBB_ODE_SIL3     /* Implicit-explicit, like KENCARP3. */
} ebb_ode_method;

/* A Runge-Kutta method of the caller's own, with Hermite's polynomial for its interpolant. */
typedef struct ebb_ode_tableau {
    size_t size;
    int stages;         /* From 2 to 14; or with a diagonal, from 1 to 12. */
    const double *a;    /* The rows below the diagonal, one after another. Whole rows sum to c. */
    const double *b;    /* The weights of the result. */
    const double *e;    /* The weights of its error. NULL if there is no estimate. */
    double error_order; /* With `e`: the power of the step size that the estimate goes as. */
    const double *diagonal; /* NULL if the method is explicit. */
    /* Beside a diagonal: an explicit tableau of as many stages, for the problem's nonstiff part. */
    const struct ebb_ode_tableau *nonstiff;
} ebb_ode_tableau;

#define EBB_ODE_SAMPLES 5

/* A method of the caller's own, with a state of any arrays. The problem's field then serves only
 * to give the types, and to choose the first step. */
typedef struct ebb_ode_stepper {
    size_t size;
    const ebb_closure *start; /* (t, y...) -> (state...), at t0 and after each jump or reset. */
    /* (t, t_end, y..., state...) -> (y1..., error..., state1..., whether it failed), followed by
     * the solution at each of EBB_ODE_SAMPLES evenly spaced times inside the step. */
    const ebb_closure *step;
    double error_order; /* 0 if `error` means nothing. */
} ebb_ode_stepper;

/* Adaptive steps, by a PID controller. It is never differentiated. */
typedef struct ebb_ode_controller {
    size_t size;
    ebb_val rtol, atol;             /* Both required. They broadcast against each array of y. */
    const ebb_closure *norm;        /* (scaled errors...) -> scalar. NULL: root mean square. */
    ebb_val pcoeff, icoeff, dcoeff; /* 0, 1, 0 */
    ebb_val safety;                 /* 0.9 */
    ebb_val factor_min, factor_max; /* 0.2 and 10: how far one step may differ from the last. */
    ebb_val error_order;            /* The method's own. */
    ebb_val dt_min, dt_max;         /* No limits. */
    bool stop_at_dt_min;            /* Fail there, instead of accepting such steps. */
    ebb_val step_ts;                /* A vector of times on which steps end. */
    ebb_val jump_ts;                /* Likewise, and the field may be discontinuous at them. */
    size_t nmeasured; /* Only so many arrays of y count in the default norm. 0: all. */
    /* Gustafsson's control, which sees a rising error coming and has far fewer steps rejected. It
     * has no place for the three coefficients, and its safety is 0.8. */
    bool predictive;
} ebb_ode_controller;

/* A controller of the caller's own, with a state of any arrays. Its times always rise: they are
 * negated if t1 is before t0. */
typedef struct ebb_ode_chooser {
    size_t size;
    const ebb_closure *start; /* (t0, t1, y...) -> (the first step's end, state...) */
    /* (t, t_end, y..., y1..., error..., state...) -> (whether to keep the step, the next one's
     * start and end, whether it passed a jump, an ebb_ode_result, state...) */
    const ebb_closure *judge;
    /* Optional: the tolerances that it judges by. They serve implicit stages, and say how large an
     * error in a derivative is, which `judge` is shown in place of a smaller one in y. */
    ebb_val rtol, atol;
} ebb_ode_chooser;

/* What to keep of the path. Rows come in order of time, and those left over are infinite. */
typedef struct ebb_ode_save {
    size_t size;
    bool t0, t1;           /* The first state, and the last one reached. */
    ebb_val ts;            /* A vector running from t0 towards t1, met by interpolation. */
    int64_t every;         /* If not 0, the end of every so many accepted steps. */
    const ebb_closure *fn; /* (t, y...) -> what to keep. NULL: y. */
} ebb_ode_save;

/* A boolean condition fires when it is true after a step, and a float when its sign changes on the
 * step's interpolant. A float that turns NaN is a failure. Of several, the earliest fires first,
 * and at equal times the first listed. */
typedef struct ebb_ode_event {
    size_t size;
    const ebb_closure *condition; /* (t, y...) -> scalar */
    int direction;                /* 1: only rising. -1: only falling. 0: either. */
    bool locate;                  /* Cut the step where a float crosses zero, differentiably. */
    const ebb_closure *reset;     /* (t, y...) -> (y...) to carry on from. NULL: stop. */
} ebb_ode_event;

typedef enum ebb_ode_adjoint {
    EBB_ADJOINT_DIRECT,    /* Through the accepted steps, in either mode and to any order. */
    EBB_ADJOINT_BACKSOLVE, /* Reverse mode, by solving the adjoint equation backwards. */
    EBB_ADJOINT_IMPLICIT   /* The last state is taken to be a root of the field. */
} ebb_ode_adjoint;

/* How often the iteration for an implicit stage takes a new Jacobian. */
typedef enum ebb_ode_iteration {
    EBB_ITERATION_VERY_CHORD, /* At most once a step. */
    EBB_ITERATION_CHORD,      /* Once a stage. */
    EBB_ITERATION_NEWTON      /* Every time. */
} ebb_ode_iteration;

typedef struct ebb_ode_options {
    size_t size;
    ebb_ode_method method;
    const ebb_ode_stepper *stepper; /* For EBB_ODE_CUSTOM. */
    const ebb_ode_tableau *tableau; /* For EBB_ODE_TABLEAU. */
    bool halved; /* Take each step in two halves, and their distance from one step as the error. */

    /* Steps are adaptive if there is a controller, starting from dt0 if that is given. Otherwise
     * they end at the times `step_to`, which run from t0 to t1; or else at t0 + i dt0. */
    const ebb_ode_controller *controller;
    ebb_val dt0, step_to;
    int64_t max_steps; /* Rejected ones included. 0 is 4096, and a negative number no limit. */
    int direction;     /* 1 or -1 if the sign of t1 - t0 is known, which saves a little work. */

    const ebb_ode_save *saves;
    size_t nsaves;
    bool dense;      /* Keep each step's polynomial, for ebb_dense_evaluate. */
    bool keep_error; /* Keep the last step's error estimate, if the method has one. */
    const ebb_ode_event *events;
    size_t nevents;
    const ebb_closure *progress; /* (f64 fraction done) -> (), at most once for each percent. */

    /* A failed solve stops the program with EBB_ERR_RUNTIME, unless it is to report `quietly`,
     * through its result. Messages begin with `origin`, if that is not NULL. */
    bool quietly;
    const char *origin;

    ebb_val newton_rtol, newton_atol; /* For implicit stages. The controller's. */
    int newton_iterations;            /* 0 is 10. */
    size_t nfirst; /* SEMI_IMPLICIT_EULER moves this many arrays of y, and then the others. */

    /* From an earlier solution with the same method and controller, to go on from it. */
    const ebb_val *solver_state, *controller_state;
    size_t nsolver_state, ncontroller_state;

    ebb_ode_adjoint adjoint;
    size_t tape_bytes; /* Past this, direct reverse mode recomputes from checkpoints. 0: 32 MiB. */
    /* The method, steps and limit of BACKSOLVE's backward solves. NULL: these. */
    const struct ebb_ode_options *backward;
    ebb_ode_iteration iteration;
    double newton_kappa; /* The iteration's error, in tolerances. 0 is 0.01. */
    ebb_linear_solver linear_solver, rest_solver; /* For the stiff methods, and for IMPLICIT. */
    double cutoff, rest_cutoff;
    const ebb_ode_chooser *chooser; /* In place of a controller, dt0 and step_to. */
    ebb_val
        made_jump; /* If true, the field has jumped since `solver_state`, which starts afresh. */
} ebb_ode_options;

typedef enum ebb_ode_result {
    EBB_ODE_SUCCESSFUL,
    EBB_ODE_EVENT_OCCURRED, /* Not a failure; all that follow are. */
    EBB_ODE_MAX_STEPS_REACHED,
    EBB_ODE_DT_MIN_REACHED,
    EBB_ODE_NONFINITE,
    EBB_ODE_NONLINEAR_DIVERGENCE
} ebb_ode_result;

typedef struct ebb_ode_saved {
    ebb_val ts;
    const ebb_val *ys; /* Each with a first axis as long as ts. */
    size_t nys;
} ebb_ode_saved;

typedef struct ebb_ode_solution {
    ebb_val t; /* Where the solve ended, and its state there. */
    const ebb_val *y;
    const ebb_ode_saved *saved; /* One for each save. */
    ebb_val result;             /* An ebb_ode_result. It and the next four are i32. */
    ebb_val steps, accepted, rejected;
    ebb_val event;    /* Which event fired last, or -1. */
    ebb_val dense_ts; /* The arguments of ebb_dense_evaluate, with `accepted`. */
    const ebb_val *dense;
    const ebb_val *error; /* Like y; NULL unless it was kept. */
    const ebb_val *solver_state, *controller_state;
    size_t nsolver_state, ncontroller_state;
} ebb_ode_solution;

/* Gives: the solution, which `g` owns; NULL after an error.
 * Fails: `g`, with EBB_ERR_SHAPE for a closure that does not fit the state, or EBB_ERR_VALUE for
 *        options that do not go together. Bad times and tolerances stop the program with
 *        EBB_ERR_VALUE when it runs. */
EBB_API const ebb_ode_solution *ebb_ode_solve(ebb_graph *g, const ebb_ode_problem *problem,
                                              const ebb_ode_options *options);

/* One array of a dense solution, or its time derivative, at times `t` of any shape; NaN outside
 * the steps taken. Where two steps meet, `left` picks the one that was taken first. */
EBB_API ebb_val ebb_dense_evaluate(ebb_graph *g, ebb_val dense_ts, ebb_val accepted, ebb_val dense,
                                   ebb_val t, bool left, bool derivative);

EBB_END_DECLS
#endif
