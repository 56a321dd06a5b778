"""Scans whose carries are sums or delays run as arrays, and give what a plain loop gives."""

import numpy as np
import pytest

import ebbtide
from ebbtide import lax

XS = np.random.default_rng(0).normal(size=100)

STEPS = {
    "delays": lambda c, x: ((x, c[0], c[1] * x), c[2] - c[0]),
    "sums": lambda c, x: ((c[0] + x * x, c[1] - x, x + c[2]), 2 * x),
    "a sum of delays": lambda c, x: ((c[0] + c[2] * x, x, c[1]), c[1]),
    "a sum of a delay itself": lambda c, x: ((c[0] + c[1] - c[2], x, c[1]), x),
    "a sum that is read": lambda c, x: ((c[0] + x, x, c[1]), c[0]),
    "a sum that is kept": lambda c, x: ((c[0] + x, x, c[1]), c[0] + x),
    "a sum that feeds another": lambda c, x: ((c[0] + x, c[1] + c[0], x), x),
    "a flipping sum": lambda c, x: ((x - c[0], x, c[1]), x),
    "a cycle": lambda c, x: ((c[1], c[2], c[0] + x), x),
    "a constant": lambda c, x: ((3.0, c[0], c[1]), c[2] * x),
}


def by_loop(step, carry, xs, reverse):
    ys = np.empty_like(xs)
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[i] = step(carry, xs[i])
    return carry, ys


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_values_and_gradients(name, reverse):
    step, first = STEPS[name], (1.0, 2.0, 5.0)
    for got, wanted in zip(
        lax.scan(step, first, XS, reverse=reverse), by_loop(step, first, XS, reverse)
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-11)

    def total(scan, scale):
        carry, ys = scan(lambda c, x: step(c, scale * x), first, XS + 0 * scale, reverse=reverse)
        return sum(carry) + (ys * XS).sum()

    slope = ebbtide.grad(lambda scale: total(lax.scan, scale))(0.7)
    assert slope == pytest.approx(total(by_loop, 0.7 + 1e-30j).imag / 1e-30)


def test_a_clock_ticks_as_it_was_written():
    tick, wanted = np.float32(0.01), np.float32(0)
    for _ in range(10_000):
        wanted += tick
    assert lax.fori_loop(0, 10_000, lambda _, time: time + tick, np.float32(0)) == wanted


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [60, 100])
def test_an_autoregression_that_indexes_its_series(length, reverse):
    series = ebbtide.numpy.asarray(XS)

    def misfit(lags):
        def step(recent, t):
            return (series[t], recent[0]), series[t] - lags[0] * recent[0] - lags[1] * recent[1]

        misses = lax.scan(step, (0.0, 0.0), ebbtide.numpy.arange(length), reverse=reverse)[1]
        return (misses**2).sum() / 2

    lags, seen = np.array([0.6, -0.3]), np.r_[0, 0, XS[:length][:: -1 if reverse else 1]]
    lagged = np.c_[seen[1:-1], seen[:-2]]
    np.testing.assert_allclose(ebbtide.grad(misfit)(lags), lagged.T @ (lagged @ lags - seen[2:]))
