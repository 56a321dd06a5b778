"""Brownian paths with space-time Levy areas, and the solvers that use them."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide import random
from ebbtide.diffeq import ControlTerm, MultiTerm, ODETerm, SpaceTimeLevyArea, diffeqsolve

KEYS = random.split(random.key(1), 20000)


def tree(key, tol=2**-8):
    return dfx.VirtualBrownianTree(0, 2, tol, (), key, SpaceTimeLevyArea)


@pytest.mark.parametrize(
    "make",
    [lambda key: tree(key, 0.6), lambda key: dfx.UnsafeBrownianPath((), key, SpaceTimeLevyArea)],
)
def test_increments_and_areas_are_independent_with_their_variances(make):
    def draw(key):
        a, b = (make(key).evaluate(*ends, use_levy=True) for ends in [(0.3, 1.1), (1.1, 1.9)])
        return xp.stack([a.W, a.H * 12**0.5, b.W, b.H * 12**0.5]) / 0.8**0.5

    np.testing.assert_allclose(np.cov(ebbtide.vmap(draw)(KEYS).T), np.eye(4), atol=0.04)


def test_an_area_is_the_mean_height_above_the_chord():
    path, ts = tree(KEYS[0], 1e-4), np.linspace(0.4, 1.5, 4001)
    w = np.asarray(ebbtide.vmap(path.evaluate)(ts))
    height = np.trapezoid(w, ts) / 1.1 - (w[0] + w[-1]) / 2
    for ends in [(0.4, 1.5), (1.5, 0.4)]:
        assert float(path.evaluate(*ends, use_levy=True).H) == pytest.approx(height, abs=5e-4)
    assert path.evaluate(1.0, 1.0, use_levy=True).H == 0


def additive(key):
    """Solved by y = exp(t) (1 + W)."""
    noise = ControlTerm(lambda t, y, _: xp.exp(t), tree(key))
    return MultiTerm(ODETerm(lambda t, y, _: y), noise), np.exp(2) * (1 + tree(key).evaluate(2))


def geometric(key):
    noise = ControlTerm(lambda t, y, _: 0.5 * y, tree(key))
    return MultiTerm(ODETerm(lambda t, y, _: -y), noise), xp.exp(0.5 * tree(key).evaluate(2) - 2)


@pytest.mark.parametrize(
    ("solver", "problem", "order"),
    [
        (dfx.SEA(), additive, 1),
        (dfx.SRA1(), additive, 1.5),
        (dfx.ShARK(), additive, 1.5),
        (dfx.GeneralShARK(), geometric, 1),
        (dfx.SPaRK(), geometric, 1),
        (dfx.SlowRK(), geometric, 1.5),
    ],
)
def test_strong_orders(solver, problem, order):
    def error(key, dt):
        terms, exact = problem(key)
        return diffeqsolve(terms, solver, 0, 2, dt, 1.0).ys[0] - exact

    errors = ebbtide.jit(ebbtide.vmap(error, (0, None)))
    coarse, fine = (np.mean(np.abs(errors(KEYS[:100], dt))) for dt in (2**-3, 2**-6))
    assert np.log2(coarse / fine) / 3 > order - 0.2


@pytest.mark.parametrize(
    "solver", [dfx.SPaRK(), dfx.HalfSolver(dfx.SlowRK()), dfx.HalfSolver(dfx.Heun())]
)
def test_adaptive_steps_and_their_gradient(solver):
    terms, exact = geometric(KEYS[3])
    steps = dfx.PIDController(0, 1e-4, pcoeff=0.1, icoeff=0.3, dtmin=2**-8)
    last = lambda y0: diffeqsolve(terms, solver, 0, 2, 0.1, y0, stepsize_controller=steps).ys[0]
    np.testing.assert_allclose(ebbtide.value_and_grad(last)(1.0), [exact, exact], rtol=2e-2)


def test_a_path_without_areas_is_refused():
    noise = ControlTerm(lambda t, y, _: 1.0, dfx.UnsafeBrownianPath((), KEYS[0]))
    with pytest.raises(ValueError, match="levy_area=SpaceTimeLevyArea"):
        diffeqsolve(noise, dfx.ShARK(), 0, 1, 0.1, 1.0)
    with pytest.raises(ValueError, match="space-time Levy area"):
        diffeqsolve(ODETerm(lambda t, y, _: y), dfx.ShARK(), 0, 1, 0.1, 1.0)
