import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import grad, jacfwd, jacrev, jit, jvp, value_and_grad, vjp

X = np.array([0.5, -1.0, 2.0])


def test_argnums_pytrees_and_keywords():
    def f(params, x, label, *, scale):
        assert label == "text"
        return scale * (params["w"] @ x + params["b"][0] ** 2)

    params = {"w": X, "b": (3.0,)}
    value, (d_params, d_x) = value_and_grad(f, (0, -2))(params, 2 * X, "text", scale=2)
    assert value == 2 * (2 * X @ X + 9)
    assert_array_equal(d_params["w"], 4 * X)
    assert d_params["b"] == (12,)
    assert_array_equal(d_x, 2 * X)


def test_auxiliary_data_may_hold_anything():
    slope, aux = grad(lambda x: (x**2, {"double": 2 * x, "note": "kept"}), has_aux=True)(3.0)
    assert slope == 6 and aux == {"double": 6, "note": "kept"}
    assert grad(lambda x: grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0) == 12
    assert grad(lambda x: jvp(lambda y: (y, y**3), (x,), (1.0,), has_aux=True)[2])(2.0) == 12
    assert grad(lambda x: vjp(lambda y: (y, y**3), x, has_aux=True)[2])(2.0) == 12
    assert grad(lambda x: jacfwd(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0) == 12


def test_python_control_flow_on_concrete_arguments():
    def f(x):
        while x < 10:
            x = x * x if x > 1 else x + 2
        return x

    assert grad(f)(2.0) == 32
    assert grad(grad(f))(0.0) == 48
    with pytest.raises(ebbtide.errors.TracerBoolConversionError):
        jit(grad(f))(2.0)


def test_nested_derivatives_keep_their_variables_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * jvp(lambda y: x * y, (2.0,), (1.0,))[1])(3.0) == 6


def test_captured_values_are_read_at_each_call():
    weights = np.ones(3)
    slope = grad(lambda x: jnp.sum(x * weights))
    slope(X)
    weights[:] = 2
    assert_array_equal(slope(X), weights)


@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_jacobian_blocks(jacobian):
    blocks = jacobian(lambda x, s: {"outer": jnp.outer(x, x[:2]), "scaled": s * x}, (0, 1))(X, 2.0)
    eye = np.eye(3)
    assert_allclose(blocks["outer"][0], eye[:, None] * X[:2, None] + X[:, None, None] * eye[:2])
    assert_array_equal(blocks["outer"][1], np.zeros((3, 2)))
    assert_array_equal(blocks["scaled"][0], 2 * eye)
    assert_array_equal(blocks["scaled"][1], X)
    assert jacobian(jnp.sin)(np.zeros((0, 2))).shape == (0, 2, 0, 2)


def test_hessian_of_a_pytree():
    h = ebbtide.hessian(lambda p: p["a"] ** 2 * jnp.sum(p["b"] ** 3))({"a": 2.0, "b": X})
    assert_allclose(h["a"]["a"], 2 * np.sum(X**3))
    assert_allclose(h["a"]["b"], 12 * X**2)
    assert_allclose(h["b"]["b"], np.diag(24 * X))


def test_a_pullback_is_a_pytree():
    _, pullback = jit(lambda x: vjp(jnp.sin, x))(X)
    assert_allclose(jit(lambda f, g: f(g))(pullback, X)[0], X * np.cos(X))
    assert_allclose(ebbtide.vmap(pullback)(np.eye(3))[0], np.diag(np.cos(X)))


def test_linear_transpose():
    transposed = ebbtide.linear_transpose(jnp.cumsum, ebbtide.ShapeDtypeStruct((3,), float))
    assert_allclose(transposed(X)[0], np.cumsum(X[::-1])[::-1])


def test_float32_stays_float32():
    x = X.astype("float32")
    for result in (grad(lambda x: jnp.sum(x**2.5 / 3))(abs(x)), jacfwd(jnp.tanh)(x)):
        assert result.dtype == "float32"


def test_integers_have_empty_tangents():
    d_x, d_n = grad(lambda x, n: x * n, (0, 1), allow_int=True)(2.0, 3)
    assert d_x == 3 and d_n.dtype == ebbtide.float0
    _, (tangent, nothing) = jvp(lambda x, n: (x * n, n), (2.0, 3), (1.0, d_n))
    assert tangent == 3 and nothing.dtype == ebbtide.float0


def test_eval_shape_runs_nothing():
    huge = ebbtide.ShapeDtypeStruct((10**6, 10**6), "float32")
    result = ebbtide.eval_shape(lambda a, *, b: {"y": (a @ a)[0] > b}, huge, b=1)
    assert result == {"y": ebbtide.ShapeDtypeStruct((10**6,), bool)}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: grad(jnp.sin)(X), r"scalar result, not float64\[3\]"),
        (lambda: grad(lambda x: (x, x))(1.0), r"returns PyTreeDef\(\(\*, \*\)\)"),
        (lambda: grad(lambda x: x > 0)(1.0), r"float scalar result, not bool"),
        (lambda: grad(lambda x, p: x, 1)(1.0, {"n": np.arange(2)}), r"1\['n'\] is int64\[2\]"),
        (lambda: grad(jnp.sin, 1)(1.0), "names argument 1"),
        (lambda: grad(jnp.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: jacrev(lambda x: x > 0)(X), r"is bool\[3\]"),
        (lambda: jvp(jnp.sin, (X,), (X[:2],)), r"must be float64\[3\], not float64\[2\]"),
        (lambda: jvp(jnp.sin, X, X), "takes a tuple"),
        (lambda: vjp(jnp.sin, X)[1]((X, X)), "must have the structure"),
    ],
)
def test_errors_show_the_types_and_the_line(call, words):
    with pytest.raises(TypeError, match=words + r".*test_derivatives\.py:\d+"):
        call()
