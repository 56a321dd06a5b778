import numpy as np
import pytest
from scipy.special import expit, ndtr, softmax

import ebbtide
from ebbtide import nn, random

X = np.array([-20, -2.5, -0.5, 0.25, 2, 7, 30])

FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, x / 100),
    "softplus": lambda x: np.logaddexp(0, x),
    "sigmoid": expit,
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "silu": lambda x: x * expit(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "hard_silu": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "squareplus": lambda x: (x + np.sqrt(x * x + 4)) / 2,
    "sparse_plus": lambda x: np.where(abs(x) < 1, (x + 1) ** 2 / 4, np.maximum(x, 0)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations(name):
    ours, formula = getattr(nn, name), FORMULAS[name]
    np.testing.assert_allclose(ours(X), formula(X), 1e-12, 1e-15)
    differences = (formula(X + 1e-6) - formula(X - 1e-6)) / 2e-6
    np.testing.assert_allclose(ebbtide.vmap(ebbtide.grad(ours))(X), differences, atol=1e-8)
    assert ours(X.astype(np.float32)).dtype == np.float32


def test_corners():
    assert ebbtide.grad(nn.relu)(0.0) == 0
    assert ebbtide.grad(nn.softplus)(0.0) == 0.5
    assert ebbtide.grad(nn.elu)(1000.0) == 1
    np.testing.assert_allclose(nn.gelu(X, approximate=False), X * ndtr(X), 1e-13)
    np.testing.assert_allclose(nn.log1mexp(np.array([1e-20, 50])), [np.log(1e-20), -np.exp(-50)])


def test_along_axes():
    x, mask = X[:6].reshape(2, 3), np.array([True, False, True])
    np.testing.assert_allclose(nn.softmax(x, where=mask), softmax(np.where(mask, x, -np.inf), -1))
    np.testing.assert_allclose(nn.logmeanexp(x, 0), np.log(np.exp(x).mean(0)))
    np.testing.assert_allclose(nn.standardize(x, epsilon=0).std(-1), 1)
    np.testing.assert_array_equal(
        nn.one_hot(np.array([2, -1]), 3, axis=0), [[0, 0], [0, 0], [1, 0]]
    )


def test_initializers():
    key = random.key(0)
    for name, variance in (("he_normal", 2 / 100), ("glorot_uniform", 1 / 150)):
        weights = getattr(nn.initializers, name)()(key, (100, 200))
        assert float(weights.var()) == pytest.approx(variance, rel=0.03)
    q = nn.initializers.orthogonal()(key, (3, 5))
    np.testing.assert_allclose(q @ q.T, np.eye(3), atol=1e-12)
