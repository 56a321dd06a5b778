"""The methods of ufuncs, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide.numpy as jnp
from ebbtide import grad, jit

X = np.random.default_rng(0).integers(0, 5, (5, 3, 2))
NAMES = """add subtract multiply maximum minimum logaddexp logaddexp2 logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor"""
CALLS = {
    "reduce": lambda f, x: f.reduce(x),
    "reduce with initial": lambda f, x: f.reduce(x, 1, keepdims=True, initial=1, where=X > 1),
    "accumulate": lambda f, x: f.accumulate(x, 1),
    "reduceat": lambda f, x: f.reduceat(x, np.array([0, 3, 1, 1, 4])),
    "outer": lambda f, x: f.outer(x[0], x[1, 0]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("name", NAMES.split())
def test_methods(name, call):
    x = X / 2 if "exp" in name else X
    assert_allclose(jit(lambda x: call(getattr(jnp, name), x))(x), call(getattr(np, name), x))


@pytest.mark.parametrize("name", ["add", "subtract", "maximum", "bitwise_xor", "negative"])
def test_at(name):
    index, wanted = (np.array([0, 2, 0]), 1), X.copy()
    values = () if name == "negative" else (np.array([[3], [1], [6]]),)
    getattr(np, name).at(wanted, index, *values)
    assert_allclose(getattr(jnp, name).at(X, index, *values, inplace=False), wanted)
    with pytest.raises(ValueError, match="immutable"):
        getattr(jnp, name).at(X, index, *values)


def test_a_function_of_scalars_becomes_a_ufunc():
    length = jnp.frompyfunc(lambda a, b: jnp.linalg.norm(jnp.stack([a, b])), 2, 1, identity=0)
    assert isinstance(length, jnp.ufunc)
    assert_allclose(length(X, X[0]), np.hypot(X, X[0]))
    assert_allclose(length.reduce(X, (0, 2)), np.hypot.reduce(X, (0, 2)))
    assert_allclose(length.reduce(np.zeros((0, 2))), [0, 0])
    assert_allclose(grad(lambda x: length.reduce(x, None))(np.array([3.0, 4])), [0.6, 0.8])
    with pytest.raises(ValueError, match="no identity"):
        jnp.subtract.reduce(np.zeros(0))
    with pytest.raises(ValueError, match="two operands"):
        jnp.negative.accumulate(X)
