"""Results that are easily spoilt by overflow, underflow or rounding on the way to them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide.numpy as jnp
from ebbtide import grad, jit, vmap

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("power", [-2, -3, -2.0, -7, -12, -40, -1.5, -3.5])
def test_negative_powers_and_their_slopes_over_the_whole_range(dtype, power):
    limits = np.finfo(dtype)
    results = np.linspace(limits.minexp - limits.nmant, 0.55 * limits.maxexp, 300)
    x = np.exp2(results / power).astype(dtype)
    close = {"rtol": 8 * limits.eps, "atol": 40 * limits.smallest_subnormal}
    assert_allclose(jnp.asarray(x) ** power, [math.pow(v, power) for v in x], **close)
    slopes = [power * math.pow(v, power - 1) for v in x]
    assert_allclose(vmap(grad(lambda v: v**power))(x), slopes, **close)


def test_negative_powers_of_exact_numbers_are_exact():
    x = np.array([10.0, -2.0, 0.0, -0.0, np.inf])
    assert_array_equal(jit(lambda x: x**-3)(x), [0.001, -0.125, np.inf, -np.inf, 0])


def test_the_cutoff_of_a_pseudo_inverse_may_be_traced_and_batched():
    a = np.stack([np.diag([2.0, 2.0, 0.1])] * 2)
    found = jit(jnp.linalg.pinv)(a, np.array([0.01, 0.1]))
    assert_allclose(found, [np.diag([0.5, 0.5, 10]), np.diag([0.5, 0.5, 0])], atol=1e-14)
    slope = jit(grad(lambda a, cutoff: jnp.trace(jnp.linalg.pinv(a, cutoff))))(a[0], 0.01)
    assert_allclose(slope, np.diag([-0.25, -0.25, -100]), atol=1e-12)
