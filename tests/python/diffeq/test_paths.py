"""Interpolated data, Brownian paths, and the equations that they drive."""

import math

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide import random
from ebbtide.diffeq import ControlTerm, MultiTerm, ODETerm, VirtualBrownianTree, diffeqsolve
from ebbtide.nonlinear.lineax import DiagonalLinearOperator

TS = np.array([0.0, 1.0, 2.5, 3.0, 5.0])
YS = np.array([[1.0, 0.0], [3.0, -1.0], [2.0, 4.0], [0.0, 2.0], [1.0, 1.0]])
BETWEEN = np.linspace(0, 5, 23)
KEYS = random.split(random.key(0), 4000)


def test_linear_interpolation():
    path = dfx.LinearInterpolation(TS, {"y": YS})
    np.testing.assert_allclose(path.evaluate(BETWEEN)["y"][:, 1], np.interp(BETWEEN, TS, YS[:, 1]))
    np.testing.assert_allclose(path.evaluate(0.5, 3.0)["y"], [-2, 2.5])
    np.testing.assert_allclose(path.derivative(1.0)["y"], [2, -1])
    np.testing.assert_allclose(path.derivative(1.0, left=False)["y"], [-2 / 3, 10 / 3])


def test_cubic_interpolation_matches_scipy():
    slopes = np.diff(YS, axis=0) / np.diff(TS)[:, None]
    spline = CubicHermiteSpline(TS, YS, np.vstack([slopes[:1], slopes]))
    path = dfx.CubicInterpolation(TS, dfx.backward_hermite_coefficients(TS, YS))
    np.testing.assert_allclose(path.evaluate(BETWEEN), spline(BETWEEN), atol=1e-12)
    np.testing.assert_allclose(path.derivative(BETWEEN), spline(BETWEEN, 1), atol=1e-12)


def test_missing_data():
    gappy = np.array([math.nan, 2, math.nan, 6, math.nan])
    ends = {"replace_nans_at_start": 0.0, "fill_forward_nans_at_end": True}
    np.testing.assert_allclose(dfx.linear_interpolation(TS, gappy), [math.nan, 2, 5, 6, math.nan])
    np.testing.assert_allclose(dfx.linear_interpolation(TS, gappy, **ends), [0, 2, 5, 6, 6])
    assert dfx.rectilinear_interpolation(TS, gappy, 0.0)[1].tolist() == [0, 0, 2, 2, 2, 2, 6, 6, 6]
    path = dfx.CubicInterpolation(TS, dfx.backward_hermite_coefficients(TS, gappy, **ends))
    np.testing.assert_allclose(path.evaluate(TS), [0, 2, 5, 6, 6], atol=1e-12)
    with pytest.raises(ValueError, match="strictly increasing"):
        dfx.linear_interpolation(np.minimum(TS, 3), gappy)
    with pytest.raises(ValueError, match="5 times need 5 rows"):
        dfx.LinearInterpolation(TS, YS[1:])


def test_an_equation_driven_by_data():
    path = dfx.CubicInterpolation(TS, dfx.backward_hermite_coefficients(TS, YS))
    term = ControlTerm(lambda t, y, _: y * xp.array([0.5, -1.0]), path)
    for form, solver in ((term, dfx.Heun()), (term.to_ode(), dfx.Tsit5())):
        solution = diffeqsolve(form, solver, 0, 5, 0.002, 1.0)
        assert float(solution.ys[0]) == pytest.approx(math.exp(-1), rel=1e-3)


def test_a_brownian_tree_has_the_covariance_of_brownian_motion():
    times = np.array([1.3, 2.0, 3.7, 5.0])
    sample = lambda key: ebbtide.vmap(VirtualBrownianTree(1, 5, 0.01, (), key).evaluate)(times)
    w = np.asarray(ebbtide.vmap(sample)(KEYS))
    np.testing.assert_allclose(np.cov(w.T), np.minimum.outer(times, times) - 1, rtol=0.1, atol=0.05)
    with pytest.raises(ValueError, match="asked for t = 6"):
        VirtualBrownianTree(1, 5, 0.01, (), KEYS[0]).evaluate(6.0)


def geometric(solver, path, dt0, rate=0.0, **options):
    """dX = rate X dt + X dW, from 1 to t = 1."""
    terms = MultiTerm(ODETerm(lambda t, y, _: rate * y), ControlTerm(lambda t, y, _: y, path))
    return diffeqsolve(terms, solver, 0, 1, dt0, 1.0, **options).ys[0]


@pytest.mark.parametrize(
    ("solver", "order"),
    [
        (dfx.Euler(), 0.5),
        (dfx.ItoMilstein(), 1),
        (dfx.Heun(), 1),
        (dfx.ReversibleHeun(), 0.5),
        (dfx.EulerHeun(), 1),
        (dfx.StratonovichMilstein(), 1),
    ],
)
def test_paths_converge_to_the_ito_or_the_stratonovich_solution(solver, order):
    def errors(key):
        path = VirtualBrownianTree(0, 1, 2**-8, (), key)
        exact = xp.exp(path.evaluate(1.0) - 0.5 * isinstance(solver, dfx.AbstractItoSolver))
        return xp.stack([geometric(solver, path, dt) / exact - 1 for dt in (2**-4, 2**-8)])

    coarse, fine = np.abs(ebbtide.vmap(errors)(KEYS[:200])).mean(0)
    assert math.log(coarse / fine, 16) > order - 0.15


@pytest.mark.parametrize(("solver", "mean"), [(dfx.Euler(), 1), (dfx.Heun(), 1.648721)])
def test_mean_with_an_unsafe_path(solver, mean):
    ends = ebbtide.vmap(lambda key: geometric(solver, dfx.UnsafeBrownianPath((), key), 0.02))(KEYS)
    assert float(ends.mean()) == pytest.approx(mean, rel=0.07)


def test_adaptive_steps_and_gradients_follow_the_same_path():
    path = VirtualBrownianTree(0, 1, 1e-5, (), KEYS[1])
    exact = math.exp(0.3 + path.evaluate(1.0))
    controller = dfx.PIDController(1e-3, 1e-3, pcoeff=0.1, icoeff=0.3)
    adaptive = geometric(dfx.Heun(), path, 0.1, 0.3, stepsize_controller=controller, max_steps=None)
    assert float(adaptive) == pytest.approx(exact, rel=0.01)
    for adjoint in (dfx.DirectAdjoint(), dfx.BacksolveAdjoint()):
        slope = ebbtide.grad(lambda r, a=adjoint: geometric(dfx.Heun(), path, 1e-3, r, adjoint=a))
        assert float(slope(0.3)) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("form", [xp.diag, DiagonalLinearOperator])
def test_milstein_with_several_noises(form):
    path, scales = VirtualBrownianTree(0, 1, 1e-4, (2,), KEYS[2]), np.array([0.5, 1.0])
    terms = MultiTerm(
        ODETerm(lambda t, y, _: 0.0), ControlTerm(lambda t, y, _: form(scales * y), path)
    )
    solution = diffeqsolve(terms, dfx.ItoMilstein(), 0, 1, 1e-3, np.ones(2))
    exact = np.exp(scales * path.evaluate(1.0) - scales**2 / 2)
    np.testing.assert_allclose(solution.ys[0], exact, rtol=0.005)


def test_a_diffusion_of_the_wrong_shape_is_refused():
    term = ControlTerm(lambda t, y, _: y, dfx.UnsafeBrownianPath((2,), KEYS[0]))
    with pytest.raises(ValueError, match="DiagonalLinearOperator"):
        diffeqsolve(term, dfx.Euler(), 0, 1, 0.1, np.ones(2))


def test_data_may_be_lists():
    ts, ys = TS.tolist(), YS.tolist()
    np.testing.assert_allclose(dfx.LinearInterpolation(ts, ys).evaluate(0.5), [2, -0.5])
    np.testing.assert_array_equal(
        dfx.backward_hermite_coefficients(ts, ys), dfx.backward_hermite_coefficients(TS, YS)
    )
    np.testing.assert_allclose(dfx.linear_interpolation([0, 1, 3], [1, np.nan, 4]), [1, 2, 4])


@pytest.mark.parametrize(
    "make", [dfx.LinearInterpolation, dfx.linear_interpolation, dfx.backward_hermite_coefficients]
)
def test_times_out_of_order_are_refused(make):
    with pytest.raises(ValueError, match=r"ts\[2\] = 1.0 follows 2.0"):
        make([0.0, 2.0, 1.0], np.ones(3))


def test_a_repeated_time_at_either_end_is_a_jump():
    path = dfx.LinearInterpolation(xp.array([0.0, 0, 1, 1]), xp.array([4.0, 5, 6, 8]))
    assert [path.evaluate(t) for t in (0.0, 0.5, 1.0)] == [4, 5.5, 6]
    assert [path.evaluate(t, left=False) for t in (0.0, 1.0)] == [5, 8]
    assert np.isfinite(path.derivative(0.0))


def test_a_complex_brownian_path_shares_its_variance_between_its_parts():
    shape = ebbtide.ShapeDtypeStruct((20000,), np.complex128)
    path = dfx.VirtualBrownianTree(0, 4, 0.1, shape, ebbtide.random.key(0))
    w = np.asarray(path.evaluate(1.0, 3.0))
    np.testing.assert_allclose(np.cov(w.real, w.imag), np.eye(2), atol=0.04)


@pytest.mark.parametrize("ends", [(0.2, 0.9), (0.9, 0.2)])
def test_adaptive_steps_add_up_to_the_path(ends):
    path = VirtualBrownianTree(0, 1, 1e-5, (), random.key(3))
    term = ControlTerm(lambda t, y, _: xp.array([1, y[0]]), path)
    steps, start = dfx.PIDController(1e-3, 1e-3), xp.zeros(2)
    found = diffeqsolve(term, dfx.Heun(), *ends, None, start, stepsize_controller=steps)
    rise = float(path.evaluate(*ends))
    assert found.stats["num_rejected_steps"] > 0
    np.testing.assert_allclose(found.ys[0], [rise, rise**2 / 2], atol=1e-12)
