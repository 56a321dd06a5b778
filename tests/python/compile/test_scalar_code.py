"""Scalars that the compiler gathers into vectors, and short joins, give what NumPy gives."""

import random

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax

# Each is bounded and smooth, so that rounding errors do not grow.
FORMULAS = [
    lambda xp, x, y: x / (2 + y * y),
    lambda xp, x, y: y / ((1 + x * x) * xp.sqrt(1 + x * x)),
    lambda xp, x, y: 1 / (1 + xp.exp(x - y)),
    lambda xp, x, y: xp.log(2 + xp.sin(x)) - xp.cos(x) / 4,
    lambda xp, x, y: xp.tanh(x * y),
    lambda xp, x, y: (1 + x * x) ** (-1 - y * y),
    lambda xp, x, y: xp.log1p(x * x) / 3 - xp.expm1(-y * y) / 2,
    lambda xp, x, y: (x + y) / 2,
]


def tangle(xp, seed, start):
    """Scalar formulas, with small arrays, long arrays and loops in their way."""
    choose = random.Random(seed)
    values = [start[i] for i in range(len(start))]
    formulas = choose.sample(FORMULAS, 3)
    for _ in range(60):
        x, y, z = (choose.choice(values) for _ in range(3))
        formula, kind = choose.choice(formulas), choose.random()
        if kind < 0.75:
            values.append(formula(xp, x, y))
        elif kind < 0.9:
            row = xp.stack([choose.choice(values) for _ in range(choose.choice([2, 3, 7, 14]))])
            values.append(formula(xp, row, z)[choose.randrange(2)])
        elif kind < 0.95:
            values.append(xp.mean(formula(xp, start, x)))
        elif xp is np:
            values.append(formula(xp, formula(xp, x, y), y))
        else:
            values.append(lax.fori_loop(0, 2, lambda _, x, f=formula, y=y: f(xp, x, y), x))
    return xp.stack(values)


@pytest.mark.parametrize("seed", range(40))
def test_tangled_scalar_formulas(seed):
    dtype = [np.float64, np.float32][seed % 2]
    start = np.random.default_rng(seed).uniform(-1, 1, [5, 20][seed // 2 % 2]).astype(dtype)
    got = ebbtide.jit(lambda start: tangle(jnp, seed, start))(start)
    wanted = tangle(np, seed, start.astype(float))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"])
def test_scalars_keep_their_special_values_side_by_side(name):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1.0, 1e300, 5e-324, 0.5])
    got = ebbtide.jit(lambda x: jnp.stack([1 / getattr(jnp, name)(one) for one in x]))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, 1 / getattr(np, name)(x), rtol=1e-15)


def test_adding_zero_still_clears_a_negative_zero():
    sums = ebbtide.jit(lambda x, y: jnp.stack([x + y + 0.0, x * y + 3 + 0.0, x + -0.0 + 0.0]))
    assert not np.signbit(sums(-0.0, -0.0)).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", [(14, 14), (1, 39), (13, 1, 17), (5, 30, 2, 27), (3, 15)])
def test_short_joins(lengths, dtype):
    def join(xp, x):
        ways = [
            lambda n: x[2 : 2 + n],
            lambda n: xp.stack([x[i] * 2 for i in range(n)]),
            lambda n: x[n:0:-1] - x[:n],
            lambda n: xp.full(n, x[0]),
        ]
        return [
            xp.concatenate([ways[(first + i) % 4](n) for i, n in enumerate(lengths)])
            for first in range(4)
        ]

    x = np.arange(50, dtype=dtype) ** 2
    np.testing.assert_array_equal(ebbtide.jit(lambda x: join(jnp, x))(x), join(np, x))


def test_columns_that_every_row_reads():
    def distances(z, x):
        return (z[:, :1] - x.T[1:2]) * (z[:, 1, None] - x[None, :, 0]) + x[::-1, 2]

    z, x = np.arange(40.0).reshape(20, 2), np.arange(111.0).reshape(37, 3) ** 2
    np.testing.assert_array_equal(ebbtide.jit(distances)(z, x), distances(z, x))


@pytest.mark.parametrize("power", [-3.5, -1.5, -0.5, 1.5, 2.5])
def test_powers_that_are_made_from_roots(power):
    x = np.r_[0.0, -0.0, np.inf, -np.inf, np.nan, -2.0, np.geomspace(1e-60, 1e60, 50)]
    with np.errstate(all="ignore"):
        wanted, slopes = np.power(x, np.full_like(x, power)), power * x[6:] ** (power - 1)
    np.testing.assert_allclose(ebbtide.jit(lambda x: x**power)(x), wanted, rtol=6e-16)
    slope = ebbtide.jit(ebbtide.vmap(ebbtide.jacfwd(lambda x: x**power)))(x)
    np.testing.assert_allclose(slope[6:], slopes, rtol=1e-15)
    assert slope[0] == (0 if power > 1 else -np.inf)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_negative_powers_that_share_their_factors(dtype):
    limits, powers = np.finfo(dtype), [*range(-16, -1), -1.5, -2.5, -3.5]
    results = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 1, 40)
    x = np.exp2(np.outer(results, 1 / np.array(powers))).astype(dtype).ravel()
    x = np.concatenate([x, -x])
    for power, found in zip(powers, ebbtide.jit(lambda x: [x**p for p in powers])(x), strict=True):
        with np.errstate(all="ignore"):
            wanted = (x.astype(np.longdouble) ** power).astype(dtype)
        close = {"rtol": (3 - power / 2) * limits.eps, "atol": 8 * limits.smallest_subnormal}
        np.testing.assert_allclose(found, wanted, **close)


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("spoilt", [np.nan, np.inf])
def test_a_masked_residual_leaves_no_trace_in_the_gradient(length, spoilt):
    x, y = np.arange(float(length)), np.ones(length)
    x[0] = spoilt

    def misfit(slope, scale):
        z = (y - slope * x) * scale
        return jnp.where(np.isfinite(x), z * z, 0).sum() + (1 / (1 + z * z))[1:].sum() * 0

    residuals = y[1:] - 2 * x[1:]
    wanted = -18 * residuals @ x[1:], 6 * residuals @ residuals
    np.testing.assert_allclose(ebbtide.jit(ebbtide.grad(misfit, (0, 1)))(2.0, 3.0), wanted)
