"""Rolls and paddings, which loops read where their parts lie, give what NumPy gives.

Values are whole numbers, so results must be equal.
"""

import os
import random

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:60").split(":")))
SHAPES = [(65,), (82,), (301,), (40_003,), (20, 34), (3, 50), (19, 33), (18, 2, 35), (300, 203)]


def along(axis, part):
    return (slice(None),) * axis + (part,)


def shifted(xp, choose, x):
    axis, width = choose.randrange(x.ndim), choose.choice([1, 1, 2, 4, 5])
    start, length = choose.randint(0, 2 * width), x.shape[axis]
    widths = [(width, width) if each == axis else (0, 0) for each in range(x.ndim)]
    inner, edge = x[along(axis, slice(1, -1))], x[along(axis, slice(1))]
    return choose.choice(
        [
            lambda: xp.roll(x, choose.choice([width, -width]), axis),
            lambda: xp.pad(x, widths, constant_values=3)[along(axis, slice(start, start + length))],
            lambda: xp.pad(x * x, widths)[along(axis, slice(length - 1, None, -1))],
            lambda: xp.concatenate([edge * 2, inner - 1, -edge], axis),
        ]
    )()


def stencil(xp, seed, x):
    choose = random.Random(seed)
    values = [x]
    for _ in range(choose.randint(1, 5)):
        moved, other = shifted(xp, choose, values[-1]), choose.choice(values)
        values.append(choose.choice([moved, moved - other, xp.where(moved > 0, other, moved)]))
    y, axis = values[-1], choose.randrange(x.ndim)
    return choose.choice(
        [
            lambda: y + 1,
            lambda: (y.sum(), y.max()),
            lambda: (y.sum(axis), y * 2),
            lambda: y[along(axis, 1)] + 1,
            lambda: y[..., 2:-1] - y[..., 3:],
            lambda: y.T + 1,
            lambda: xp.concatenate([y, y]),
        ]
    )()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils(seed):
    dtype = [np.float64, np.int32, np.float64, np.int64][seed % 4]
    x = np.random.default_rng(seed).integers(-1, 2, SHAPES[seed % len(SHAPES)]).astype(dtype)
    got, wanted = ebbtide.jit(lambda x: stencil(jnp, seed, x))(x), stencil(np, seed, x)
    for one, other in zip(ebbtide.tree.leaves(got), ebbtide.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(np.asarray(one), other.astype(one.dtype))


@pytest.mark.parametrize("shape", [(100,), (24, 40)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stencil_that_replaces_its_own_input(shape, dtype):
    def step(xp, u):
        return u + sum(xp.roll(u, shift, axis) for shift in (1, -2) for axis in range(u.ndim))

    def run(u):
        return lax.fori_loop(0, 3, lambda _, u: step(jnp, u), u)

    fields = np.random.default_rng(0).integers(-3, 4, (3, *shape)).astype(dtype)
    wanted = [step(np, step(np, step(np, u))) for u in fields]
    np.testing.assert_array_equal(ebbtide.jit(run)(fields[0]), wanted[0])
    np.testing.assert_array_equal(ebbtide.jit(ebbtide.vmap(run))(fields), wanted)
