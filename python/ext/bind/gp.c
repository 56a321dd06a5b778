/* The numerics of Gaussian processes. */
#define EBB_PY_MODULE "gp"
#include "operators.h"

#include <limits.h>

#include "gp/normal.h"
#include "runtime/key.h"

/* From the arguments (mean, covariance) at `a`. */
static ebb_gp_normal normal_at(ebb_py_operator_call *c, const ebb_py_arg *a) {
    ebb_val mean = ebb_py_operand(c, a[0].object);
    return (ebb_gp_normal){mean, ebb_py_operator(c, a[1].object)};
}

#define SPARSE "mean:o covariance:o q_mean:o q_covariance:o nugget:d"

static ebb_gp_sparse sparse_at(ebb_py_operator_call *c, const ebb_py_arg *a) {
    ebb_gp_normal joint = normal_at(c, a);
    return (ebb_gp_sparse){joint, normal_at(c, a + 2), a[4].real};
}

EBB_PY_OP(kernel, "family:i x1:v x2:v diag:b lengthscale:v? shape:v?",
          ebb_gp_covariance(g, a[1].val, a[2].val, a[3].flag,
                            &(ebb_gp_kernel){(ebb_gp_family)a[0].integer, a[4].val, a[5].val}))

EBB_PY_OP(distance, "x1:v x2:v diag:b squared:b",
          (a[3].flag ? ebb_gp_squared_distance : ebb_gp_distance)(g, a[0].val, a[1].val, a[2].flag))

EBB_PY_OP(expected_gaussian, "y:v mean:v variance:v noise:v",
          ebb_gp_expected_gaussian(g, a[0].val, a[1].val, a[2].val, a[3].val))

EBB_PY_OP(piecewise_polynomial, "q:i x1:v x2:v diag:b lengthscale:v",
          ebb_gp_piecewise_polynomial(g, (int)a[0].integer, a[1].val, a[2].val, a[3].flag,
                                      a[4].val))

EBB_PY_OP(symmetrised_divergence, "x1:v x2:v diag:b lengthscale:v",
          ebb_gp_symmetrised_divergence(g, a[0].val, a[1].val, a[2].flag, a[3].val))

EBB_PY_OP(spectral_mixture, "x1:v x2:v diag:b weights:v means:v scales:v",
          ebb_gp_spectral_mixture(g, a[0].val, a[1].val, a[2].flag, a[3].val, a[4].val, a[5].val))

EBB_PY_OP(expected_robust, "y:v mean:v variance:v noise:v gamma:d",
          ebb_gp_expected_robust(g, a[0].val, a[1].val, a[2].val, a[3].val, a[4].real))

EBB_PY_OP(expected_probit, "y:v mean:v variance:v",
          ebb_gp_expected_probit(g, a[0].val, a[1].val, a[2].val))

EBB_PY_OP_MANY(quadrature, "mean:v variance:v count:i") {
    ebb_val *results = ebb_py_results(call, 2);
    int count = a[2].integer > INT_MIN && a[2].integer < INT_MAX ? (int)a[2].integer : INT_MAX;
    if (results)
        results[0] = ebb_gp_quadrature(g, a[0].val, a[1].val, count, &results[1]);
}

EBB_PY_OPERATOR_OP(log_density, "mean:o covariance:o y:o") {
    ebb_gp_normal normal = normal_at(c, a);
    ebb_val y = ebb_py_operand(c, a[2].object);
    return (ebb_gp_normal){.mean = ebb_gp_log_density(g, normal, y, &c->jitter)};
}

EBB_PY_OPERATOR_OP(variance, "mean:o covariance:o") {
    return (ebb_gp_normal){.mean = ebb_gp_variance(g, normal_at(c, a))};
}

EBB_PY_OPERATOR_OP(condition, "mean:o covariance:o noise:o y:o") {
    ebb_gp_normal joint = normal_at(c, a);
    const ebb_linop *noise = ebb_py_operator(c, a[2].object);
    return ebb_gp_condition(g, joint, noise, ebb_py_operand(c, a[3].object), &c->jitter);
}

EBB_PY_OPERATOR_OP(operator, "family:i x1:o x2:o lengthscale:o") {
    ebb_val x1 = ebb_py_operand(c, a[1].object), x2 = ebb_py_operand(c, a[2].object);
    ebb_gp_kernel kernel = {(ebb_gp_family)a[0].integer, ebb_py_operand(c, a[3].object), EBB_NONE};
    return (ebb_gp_normal){.covariance = ebb_gp_operator(g, kernel, x1, x2)};
}

EBB_PY_OPERATOR_OP(interpolation, "x:o origin:o step:o sizes:I") {
    ebb_val x = ebb_py_operand(c, a[0].object), origin = ebb_py_operand(c, a[1].object);
    ebb_val step = ebb_py_operand(c, a[2].object);
    if (ebb_dim(g, x, -1) != (int64_t)a[3].n)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "the points and the grid differ in dimension");
    return (ebb_gp_normal){.covariance = ebb_gp_interpolation(g, x, origin, step, a[3].ints)};
}

/* A fit goes to Python and back as a normal does. */
static ebb_gp_normal give_fit(ebb_gp_fit fit) {
    return (ebb_gp_normal){fit.weights, fit.spread};
}

static ebb_gp_fit fit_at(ebb_py_operator_call *c, const ebb_py_arg *a) {
    ebb_gp_normal parts = normal_at(c, a);
    return (ebb_gp_fit){parts.mean, parts.covariance};
}

EBB_PY_OPERATOR_OP(fit, "mean:o covariance:o y:o to_keep:b") {
    ebb_gp_normal observed = normal_at(c, a);
    ebb_val y = ebb_py_operand(c, a[2].object);
    return give_fit((a[3].flag ? ebb_gp_fit_to_keep : ebb_gp_fit_data)(g, observed, y, &c->jitter));
}

EBB_PY_OPERATOR_OP(sparse_fit, SPARSE) {
    return give_fit(ebb_gp_sparse_fit(g, sparse_at(c, a), &c->jitter));
}

EBB_PY_OPERATOR_OP(predict, "weights:o spread:o mean:o covariance:o seen:i") {
    ebb_gp_fit fit = fit_at(c, a);
    return ebb_gp_predict(g, fit, normal_at(c, a + 2), a[4].integer);
}

/* As an operator, whose array goes back as itself and not as a copy. */
EBB_PY_OPERATOR_OP(fit_factor, "weights:o spread:o") {
    ebb_val lower = ebb_gp_fit_factor(g, fit_at(c, a));
    return (ebb_gp_normal){.covariance = ebb_is_none(lower) ? NULL : ebb_linop_dense(g, lower)};
}

EBB_PY_OPERATOR_OP(extend_factor, "lower:o covariance:o") {
    ebb_val lower = ebb_linop_to_dense(g, ebb_py_operator(c, a[0].object));
    lower = ebb_gp_extend_factor(g, lower, ebb_py_operator(c, a[1].object), &c->jitter);
    return (ebb_gp_normal){.covariance = ebb_linop_of_factor(g, lower)};
}

EBB_PY_FUNCTION(same_arrays, "first:A second:A -> bool") {
    bool same = a[0].n == a[1].n;
    for (size_t i = 0; same && i < a[0].n; i++)
        same = ebb_same_elements(a[0].arrays[i], a[1].arrays[i]);
    return PyBool_FromLong(same);
}

EBB_PY_FUNCTION(same_closure, "first:f second:f -> bool") {
    bool same = false;
    return ebb_same_closure(a[0].f, a[1].f, &same) ? PyErr_NoMemory() : PyBool_FromLong(same);
}

EBB_PY_OPERATOR_OP(kl, "q_mean:o q_covariance:o p_mean:o p_covariance:o") {
    ebb_gp_normal q = normal_at(c, a);
    return (ebb_gp_normal){.mean = ebb_gp_kl(g, q, normal_at(c, a + 2), &c->jitter)};
}

EBB_PY_OPERATOR_OP(from_natural, "vector:o matrix:o") {
    ebb_val vector = ebb_py_operand(c, a[0].object);
    return ebb_gp_from_natural(g, vector, ebb_py_operand(c, a[1].object), &c->jitter);
}

EBB_PY_OPERATOR_OP(sparse_predict, SPARSE) {
    return ebb_gp_sparse_predict(g, sparse_at(c, a), &c->jitter);
}

EBB_PY_OPERATOR_OP(sparse_gaussian_sum, SPARSE " y:o noise:o") {
    ebb_gp_sparse sparse = sparse_at(c, a);
    ebb_val y = ebb_py_operand(c, a[5].object), noise = ebb_py_operand(c, a[6].object);
    return (ebb_gp_normal){.mean = ebb_gp_sparse_gaussian_sum(g, sparse, y, noise, &c->jitter)};
}

typedef struct {
    PyObject *function;
    size_t ndata;
} python_term;

static ebb_val call_term(ebb_graph *g, ebb_val mean, ebb_val variance, const ebb_val *data,
                         void *payload) {
    const python_term *term = payload;
    ebb_val *args = ebb_graph_alloc(g, 2 + term->ndata, sizeof *args), sum;
    for (size_t i = 0; args && i < 2 + term->ndata; i++)
        args[i] = i == 0 ? mean : i == 1 ? variance : data[i - 2];
    ebb_py_call_in(g, term->function, args, 2 + term->ndata, &sum, 1);
    return sum;
}

EBB_PY_OPERATOR_OP(sparse_sum, SPARSE " term:o data:o") {
    ebb_gp_sparse sparse = sparse_at(c, a);
    if (!PyTuple_Check(a[6].object))
        return (ebb_gp_normal){.mean = ebb_graph_fail(g, EBB_ERR_TYPE, "data must be a tuple")};
    python_term term = {a[5].object, (size_t)PyTuple_Size(a[6].object)};
    ebb_val *data = ebb_graph_alloc(g, term.ndata, sizeof *data);
    for (size_t i = 0; data && i < term.ndata; i++)
        data[i] = ebb_py_operand(c, PyTuple_GetItem(a[6].object, (Py_ssize_t)i));
    size_t ndata = data ? term.ndata : 0;
    return (ebb_gp_normal){
        .mean = ebb_gp_sparse_sum(g, sparse, call_term, &term, data, ndata, &c->jitter)};
}
