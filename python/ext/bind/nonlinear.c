/* Roots, least squares and minima. */
#define EBB_PY_MODULE "nonlinear"
#include "binding.h"

#include "ebbtide/nonlinear.h"

/* Gives the answer, the result and the count of steps. */
EBB_PY_OP_MANY(solve, "goal:i method:i f:f y0:v rtol:v atol:v norm:i lower:v? upper:v? widen:b "
                      "singular:b reverse:b constant:b quietly:b max_steps:i") {
    ebb_nonlinear_problem problem = {.size = sizeof problem,
                                     .goal = (ebb_nonlinear_goal)a[0].integer,
                                     .method = (ebb_nonlinear_method)a[1].integer,
                                     .f = a[2].f,
                                     .y0 = a[3].val,
                                     .rtol = a[4].val,
                                     .atol = a[5].val,
                                     .norm = (ebb_nonlinear_norm)a[6].integer,
                                     .lower = a[7].val,
                                     .upper = a[8].val,
                                     .widen = a[9].flag,
                                     .singular = a[10].flag,
                                     .reverse = a[11].flag,
                                     .constant = a[12].flag,
                                     .quietly = a[13].flag,
                                     .max_steps = a[14].integer};
    ebb_val *out = ebb_py_results(call, 3);
    if (!out)
        return;
    ebb_nonlinear_solution solution = ebb_nonlinear_solve(g, &problem);
    out[0] = solution.y;
    out[1] = solution.result;
    out[2] = solution.steps;
}
