/* Roots, least squares and minima. */
#define EBB_PY_MODULE "nonlinear"
#include "options.h"

#include "ebbtide/nonlinear.h"
#include "sparse/system.h"

#define EBB_PY_STRUCT ebb_nonlinear_problem
EBB_PY_LAYOUT(problem_fields, FIELD(goal), FIELD(method), FIELD(f), FIELD(y0), FIELD(rtol),
              FIELD(atol), FIELD(norm), FIELD(lower), FIELD(upper), FIELD(widen), FIELD(kappa),
              FIELD(linear_solver), FIELD(reverse), FIELD(constant), FIELD(quietly),
              FIELD(max_steps), FIELD(unrolled), FIELD(answer_solver), FIELD(cutoff),
              FIELD(answer_cutoff), FIELD(report));
#undef EBB_PY_STRUCT

/* Gives the answer, the result and the count of steps. */
EBB_PY_OP_MANY(solve, "problem:o") {
    ebb_nonlinear_problem problem = {.size = sizeof problem};
    ebb_val *out = ebb_py_results(call, 3);
    if (!out || !ebb_py_read_fields(call, &problem_fields, a[0].object, &problem))
        return;
    ebb_nonlinear_solution solution = ebb_nonlinear_solve(g, &problem);
    out[0] = solution.y;
    out[1] = solution.result;
    out[2] = solution.steps;
}

EBB_PY_OP(solve_dense, "matrix:v vector:v solver:i cutoff:d",
          ebb_solve_dense(g, (ebb_linear_solver)a[2].integer, a[3].real, a[0].val, a[1].val))
