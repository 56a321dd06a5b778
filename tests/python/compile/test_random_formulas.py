"""Seeded random formulas on tall and wide matrices agree with NumPy and SciPy, to rounding.

They reach what whole numbers do not: inline math, skipped sides, blocks of rows and transforms.
Set RANDOM_GRAPHS=START:STOP to try other seeds.
"""

import os
import random

import numpy as np
import pytest
import scipy.special

import ebbtide
import ebbtide.numpy as jnp
import ebbtide.scipy.special

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:120").split(":")))
SHAPES = [
    (rows, columns)
    for rows in (1, 3, 17, 64, 257, 1000, 5003)
    for columns in (1, 2, 3, 7, 16, 33, 100, 515)
    if rows * columns < 600_000
]


class Formula:
    """Every value broadcasts to one shape and stays near 1. Only inputs decide a selection."""

    def __init__(self, seed, xp, special, inputs):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.xp, self.special, self.inputs, self.values = xp, special, inputs, list(inputs)
        self.rows, self.columns = inputs[0].shape

    def results(self):
        moves = [self.select, self.select, self.costly, self.mix, self.reduce, self.normalise]
        moves += [self.product, self.move, self.turn]
        for _ in range(self.random.randint(2, 9)):
            self.values.append(self.random.choice(moves)())
        return self.values[-1], self.values[len(self.values) // 2 + 1]

    def any_of(self, *options):
        return self.random.choice(options)()

    def pick(self):
        return self.random.choice(self.values[-3:] if self.random.random() < 0.6 else self.values)

    def whole(self):
        return self.xp.broadcast_to(self.pick(), (self.rows, self.columns))

    def costly(self):
        xp, special, x = self.xp, self.special, self.pick()
        functions = [xp.tanh, xp.arctan, special.erf, special.erfc, special.expit, special.i0e]
        functions += [
            lambda x: xp.exp(-x * x),
            lambda x: xp.log1p(x * x),
            lambda x: xp.sin(2.5 * x),
            lambda x: xp.arccosh(2 + x * x),
            lambda x: (1 + x * x) ** -0.7,
            lambda x: special.gammaln(1 + x * x / (1 + x * x)),
            lambda x: special.ndtri(0.01 + 0.98 * special.expit(x)),
            lambda x: special.log_ndtr(9 * xp.tanh(x)) / 40,
        ]
        for function in self.random.choices(functions, k=self.random.randint(1, 4)):
            x = function(x)
        return x

    def select(self):
        taken = self.random.choice(self.inputs) > self.random.choice([-9, -2.5, 0, 2.5, 9])
        return self.xp.where(taken, self.costly() + 2.5, self.any_of(self.costly, self.pick) / 2.5)

    def mix(self):
        return self.xp.tanh(self.pick() * self.pick() + self.pick()) - self.pick() / 2

    def reduce(self):
        fold = self.random.choice([self.xp.mean, self.xp.max, self.xp.min, self.xp.var])
        axis = self.random.choice([0, 1, 1, None])
        return self.xp.tanh(fold(self.whole(), axis=axis, keepdims=True))

    def normalise(self):
        x = self.whole()
        return self.any_of(
            lambda: self.special.softmax(x, axis=self.random.randrange(2)),
            lambda: x - self.special.logsumexp(x, axis=1, keepdims=True),
            lambda: (x - x.mean(1, keepdims=True)) / self.xp.sqrt(1 + x.var(1, keepdims=True)),
        )

    def product(self):
        x, y, inner = self.whole(), self.whole(), self.random.choice([1, 2, 3, 8, 17, 40])
        weights = (self.rng.normal(size=(self.columns, inner)) / self.columns**0.5).astype(x.dtype)
        return self.any_of(
            lambda: self.xp.tanh(x @ weights) @ weights.T / inner**0.5,
            lambda: self.xp.tanh(y[:, :1] @ (x[:, :inner].T @ y / self.rows).mean(0)[None]),
        )

    def move(self):
        xp, x, rows, columns = self.xp, self.whole(), self.rows, self.columns
        return self.any_of(
            lambda: xp.roll(x, self.random.randint(-3, 3), self.random.randrange(2)),
            lambda: xp.flip(x, self.random.randrange(2)),
            lambda: x.T.reshape(rows, columns),
            lambda: x[self.rng.integers(0, rows, rows)],
            lambda: x[:, self.rng.integers(0, columns, columns)],
            lambda: xp.take_along_axis(x, self.rng.integers(0, columns, (rows, 1)), 1),
            lambda: xp.cumsum(x, 1) / columns,
            lambda: xp.concatenate([x[:, 1::2], x[:, ::2]], 1),
            lambda: xp.stack([x, 2 * x], -1).reshape(rows, -1)[:, :columns],
            lambda: xp.pad(x, 1)[:rows, 2:],
        )

    def turn(self):
        xp, x = self.xp, self.whole()
        z = self.any_of(
            lambda: xp.fft.fft(x, axis=self.random.randrange(2), norm="ortho"),
            lambda: x + 1j * self.whole(),
        )
        return xp.tanh((z * xp.exp(1j * x)).imag)


def problem(seed, dtype):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice(SHAPES)
    shapes = (rows, columns), (rows, columns), (1, columns), (rows, 1)
    ours = lambda *inputs: Formula(seed, jnp, ebbtide.scipy.special, inputs).results()
    return ours, [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("seed", SEEDS)
def test_values(seed):
    dtype, tolerance = ("float32", 5e-3) if seed % 3 == 0 else ("float64", 1e-8)
    ours, inputs = problem(seed, dtype)
    wanted = Formula(seed, np, scipy.special, [x.astype(float) for x in inputs]).results()
    found = [ebbtide.jit(ours)(*inputs)]
    if inputs[0].size < 3000:
        batch = [np.stack([x / 2, -x, x] * 3) for x in inputs]
        found.append([y[-1] for y in ebbtide.lax.map(lambda member: ours(*member), batch)])
    for results in found:
        for got, expected in zip(results, wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_forward_and_reverse_derivatives_agree(seed):
    ours, inputs = problem(seed, "float64")
    score = lambda inputs: sum(jnp.sin(y).mean() for y in ours(*inputs))
    direction = [np.random.default_rng(0).normal(size=x.shape) for x in inputs]
    _, forward = ebbtide.jvp(score, [inputs], [direction])
    reverse = sum(map(np.vdot, ebbtide.grad(score)(inputs), direction))
    np.testing.assert_allclose(reverse, forward, rtol=1e-7, atol=1e-9)
