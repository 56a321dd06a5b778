/* Solvers, convolution and interpolation, for ebbtide.scipy and ebbtide.lax. */
#define EBB_PY_MODULE "scipy"
#define EBB_PY_KEEPS_HALVES true
#include "binding.h"

#include "linalg/krylov.h"
#include "linalg/tridiagonal.h"
#include "ops/convolution.h"
#include "ops/cosine.h"
#include "ops/grid.h"
#include "optim/bfgs.h"

#define KRYLOV "product:f preconditioner:f b:v guess:v rtol:v atol:v max_steps:v insists:b"
#define KRYLOV_PROBLEM                                                                             \
    &(ebb_krylov_problem) {                                                                        \
        a[0].f, a[1].f, a[2].val, a[3].val, a[4].val, a[5].val, a[6].val, a[7].flag                \
    }

EBB_PY_OP(cg, KRYLOV, ebb_conjugate_gradients(g, KRYLOV_PROBLEM))
EBB_PY_OP(bicgstab, KRYLOV, ebb_bicgstab(g, KRYLOV_PROBLEM))
EBB_PY_OP(gmres, KRYLOV " restart:i", ebb_gmres(g, KRYLOV_PROBLEM, a[8].integer))
EBB_PY_OP(krylov_status, "residual:v b:v rtol:v atol:v",
          ebb_krylov_status(g, a[0].val, a[1].val, a[2].val, a[3].val))
EBB_PY_OP(tridiagonal_solve, "dl:v d:v du:v b:v",
          ebb_solve_tridiagonal(g, a[0].val, a[1].val, a[2].val, a[3].val))

EBB_PY_OP_MANY(bfgs, "objective:f start:v tolerance:v p:d max_steps:v max_trials:v") {
    ebb_bfgs_problem problem = {a[0].f, a[2].val, a[3].real, a[4].val, a[5].val};
    ebb_bfgs_result r = ebb_bfgs(g, &problem, a[1].val);
    ebb_val parts[] = {r.x,           r.status, r.value, r.gradient, r.inverse_hessian,
                       r.evaluations, r.steps};
    size_t count = sizeof parts / sizeof *parts;
    ebb_val *results = ebb_py_results(call, count);
    for (size_t i = 0; results && i < count; i++)
        results[i] = parts[i];
}

EBB_PY_OP_BLOCK(slide, "x:v weights:v strides:I spacings:I channels_last:b") {
    size_t rank = (size_t)ebb_rank(g, a[0].val), sliding = rank > 3 ? rank - 3 : 0;
    if (!ebb_py_expect(call, "strides", a[2].n, sliding) ||
        !ebb_py_expect(call, "dilations", a[3].n, sliding))
        return EBB_NONE;
    return ebb_slide(g, a[0].val, a[1].val, a[2].ints, a[3].ints, a[4].flag);
}

EBB_PY_OP(dct, "x:v inverse:b orthonormal:b", ebb_dct(g, a[0].val, a[1].flag, a[2].flag))

EBB_PY_OP(grid_sample, "values:v coordinates:V linear:b edge:i beyond:v",
          ebb_grid_sample(g, a[0].val, a[1].vals, a[1].n, a[2].flag, (ebb_grid_edge)a[3].integer,
                          a[4].val))

EBB_PY_OP_BLOCK(grid_interpolate, "values:v knots:V coordinates:V linear:b beyond:v?") {
    if (!ebb_py_expect(call, "coordinates", a[2].n, a[1].n))
        return EBB_NONE;
    return ebb_grid_interpolate(g, a[0].val, a[1].vals, a[2].vals, a[1].n, a[3].flag, a[4].val);
}
