"""Loops that have no tail, because their last vector overlaps the one before."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax


def heavy(xp, x):
    return sum(xp.sin(x + shift) * xp.tanh(x - shift) for shift in (0.1, 0.2, 0.3))


def results(xp, x):
    y = heavy(xp, x)
    return y, y.sum(), y.max(), (y > 0.5).sum(), (y * y).sum(-1), (y > -9).all()


@pytest.mark.parametrize(
    "shape", [(61,), (1025,), (1087,), (40_001,), (3, 1031), (1031, 1), (2, 1, 2051)]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_element_counts_once(shape, dtype):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    with ebbtide.enable_x64(True):
        for which, expected in enumerate(results(np, x.astype(float))):
            alone = ebbtide.jit(lambda x, which=which: results(jnp, x)[which])(x)
            together = ebbtide.jit(lambda x: results(jnp, x))(x)[which]
            for found in alone, together:
                assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_column_sums_and_changes_in_place_are_not_repeated():
    x = np.random.default_rng(0).normal(size=(3, 1031))
    with ebbtide.enable_x64(True):
        assert_allclose(ebbtide.jit(lambda x: heavy(jnp, x).sum(0))(x), heavy(np, x).sum(0))
        twice = ebbtide.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: heavy(jnp, x), x))(x)
        assert_allclose(twice, heavy(np, heavy(np, x)), atol=1e-12)
