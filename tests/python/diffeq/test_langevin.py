"""Paths with both Levy areas, and underdamped Langevin dynamics."""

import numpy as np
import pytest
import scipy.linalg

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide import random

BOTH = dfx.SpaceTimeTimeLevyArea
KEYS = random.split(random.key(2), 20000)
SOLVERS = [dfx.ALIGN(), dfx.ShOULD(), dfx.QUICSORT()]


def tree(key, tol=2**-9, shape=()):
    return dfx.VirtualBrownianTree(0, 2, tol, shape, key, BOTH)


def terms_of(path, force, gamma=1.5, u=0.8):
    drift = dfx.UnderdampedLangevinDriftTerm(gamma, u, force)
    return dfx.MultiTerm(drift, dfx.UnderdampedLangevinDiffusionTerm(gamma, u, path))


@pytest.mark.parametrize(
    "make", [lambda key: tree(key, 0.6), lambda key: dfx.UnsafeBrownianPath((), key, BOTH)]
)
def test_increments_and_areas_are_independent_with_their_variances(make):
    def draw(key):
        parts = [make(key).evaluate(*ends, use_levy=True) for ends in [(0.3, 1.1), (1.1, 1.9)]]
        return xp.array([[x.W, x.H * 12**0.5, x.K * 720**0.5] for x in parts]).ravel() / 0.8**0.5

    np.testing.assert_allclose(np.cov(ebbtide.vmap(draw)(KEYS).T), np.eye(6), atol=0.04)


def test_the_areas_are_integrals_of_the_path():
    path, ts = tree(KEYS[0], 1e-4), np.linspace(0.4, 1.5, 4001)
    w = np.asarray(ebbtide.vmap(path.evaluate)(ts))
    bridge, levy = w - np.linspace(w[0], w[-1], 4001), path.evaluate(0.4, 1.5, use_levy=True)
    wanted = np.trapezoid([bridge / 1.1, bridge * (0.95 - ts) / 1.1**2], ts)
    np.testing.assert_allclose([levy.H, levy.K], wanted, atol=3e-4)
    assert path.evaluate(1.0, 1.0, use_levy=True).K == 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_strong_orders_against_a_general_solver(solver):
    def last(solver, dt, key):
        terms = terms_of(tree(key), lambda x, _: xp.sin(2 * x) + x)
        return dfx.diffeqsolve(terms, solver, 0, 2, dt, (1.0, 0.0)).ys[0][0]

    ends = lambda solver, dt: np.asarray(ebbtide.vmap(lambda key: last(solver, dt, key))(KEYS[:48]))
    exact = ends(dfx.ShARK(), 2**-9)
    coarse, fine = (np.abs(ends(solver, dt) - exact).mean() for dt in (2**-2, 2**-4))
    assert np.log2(coarse / fine) / 2 > solver.strong_order(None) - 0.3


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("gamma", [0.0, 1e-7, 0.4, 300.0])
def test_friction_is_exact_at_any_strength(solver, gamma):
    terms = terms_of(tree(KEYS[0]), lambda x, _: 0.0, gamma, 0.0)
    ys = dfx.diffeqsolve(terms, solver, 0, 2, 2, (1.0, 3.0)).ys
    exact = scipy.linalg.expm(2 * np.array([[0, 1], [0, -gamma]])) @ [1, 3]
    np.testing.assert_allclose(np.ravel(ys), exact, rtol=1e-12, atol=1e-100)


@pytest.mark.parametrize("solver", SOLVERS)
def test_pytrees_reach_the_boltzmann_law_and_have_gradients(solver):
    shape = {
        "a": ebbtide.ShapeDtypeStruct((4000,), float),
        "b": ebbtide.ShapeDtypeStruct((), float),
    }
    start = {"a": xp.zeros(4000), "b": 0.0}

    def spread(k):
        path = dfx.UnsafeBrownianPath(shape, KEYS[1], BOTH)
        force = lambda x, k: {"a": k * x["a"], "b": x["b"]}
        terms = terms_of(path, force, {"a": 2.0, "b": 1.0})
        return xp.var(dfx.diffeqsolve(terms, solver, 0, 8, 0.2, (start, start), k).ys[0]["a"])

    np.testing.assert_allclose(ebbtide.value_and_grad(spread)(2.0), [0.5, -0.25], rtol=0.08)


def test_adaptive_steps_and_bad_terms():
    terms, y0 = terms_of(tree(KEYS[0]), lambda x, _: x**3), (1.0, 0.0)
    steps = dfx.PIDController(0, 1e-4, pcoeff=0.1, icoeff=0.3, dtmin=2**-9)
    adapted = dfx.diffeqsolve(terms, dfx.ALIGN(), 0, 2, 0.1, y0, stepsize_controller=steps)
    fine = dfx.diffeqsolve(terms, dfx.Heun(), 0, 2, 2**-9, y0)
    np.testing.assert_allclose(adapted.ys, fine.ys, atol=5e-3)
    with pytest.raises(ValueError, match="MultiTerm"):
        dfx.diffeqsolve(terms.terms[0], dfx.ALIGN(), 0, 2, 0.1, y0)
    bare = terms_of(dfx.UnsafeBrownianPath((), KEYS[0], dfx.SpaceTimeLevyArea), lambda x, _: x)
    with pytest.raises(ValueError, match="levy_area=SpaceTimeTimeLevyArea"):
        dfx.diffeqsolve(bare, dfx.ShOULD(), 0, 2, 0.1, y0)
    other = dfx.UnderdampedLangevinDiffusionTerm(9.0, 0.8, tree(KEYS[0]))
    with pytest.raises(RuntimeError, match="same gamma"):
        dfx.diffeqsolve(dfx.MultiTerm(terms.terms[0], other), dfx.ALIGN(), 0, 2, 0.1, y0)
