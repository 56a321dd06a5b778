"""Derivatives across a switch on the state, against closed forms."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq, lax

SOLVERS = [diffeq.Tsit5(), diffeq.Dopri8(), diffeq.Rodas5P(), diffeq.BDF(), diffeq.Kvaerno5()]
MODES = pytest.mark.parametrize("jacobian", [ebbtide.jacfwd, ebbtide.jacrev])


def last(field, y0, args=None, solver=SOLVERS[0], end=2, tolerance=1e-9, **options):
    term, steps = diffeq.ODETerm(field), diffeq.PIDController(tolerance, tolerance)
    found = diffeq.diffeqsolve(
        term, solver, 0, end, None, y0, args, stepsize_controller=steps, **options
    )
    return found.ys[0]


def lockdown(t, y, p):
    return xp.where(y < p[1], p[2], -0.1 * p[2] + 0.5) * y


def after_lockdown(p):
    return p[1] * xp.exp((0.5 - 0.1 * p[2]) * (2 - xp.log(p[1] / p[0]) / p[2]))


@MODES
@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_a_rate_that_changes_at_a_level(solver, jacobian):
    p = xp.array([0.2, 1.1, 2.0])
    found = jacobian(lambda p: last(lockdown, p[0], p, solver))(p)
    np.testing.assert_allclose(found, jacobian(after_lockdown)(p), atol=1e-5)


def test_in_32_bits_and_in_a_batch():
    with ebbtide.enable_x64(False):
        ps = xp.array([[0.2, 1.1, 2.0], [0.3, 0.7, 1.0]])
        total = lambda ps: ebbtide.vmap(lambda p: last(lockdown, p[0], p, tolerance=1e-6))(ps).sum()
        wanted = ebbtide.vmap(ebbtide.grad(after_lockdown))(ps)
        np.testing.assert_allclose(ebbtide.grad(total)(ps), wanted, atol=1e-2)


FIELDS = {
    "branch": (lambda t, y, _: lax.cond(y < 1, lambda: 1.0, lambda: 3.0), 3),
    "said twice": (lambda t, y, _: (y < 1) + 3.0 * (2 * y >= 2), 3),
    "sign": (lambda t, y, _: 2 + xp.sign(y - 1), 3),
    "curved": (lambda t, y, _: xp.where(y**3 < 1, 1, 3), 3),
    "moving": (lambda t, y, _: xp.where(y < 1 - t, 1, 3), 2),
    "absorbing": (lambda t, y, _: xp.where(y < 1, 1, 0), 0),
    "kink": (lambda t, y, _: xp.where(y < 1, 1, y), np.exp(1.2)),
    "rectifier": (lambda t, y, _: 1 + xp.where(y - 1 > 0, y - 1, 0), np.exp(1.2)),
    "no rectifier": (lambda t, y, _: 1 + xp.where(y - 1 > 0, 2, 0 * (y - 1)), 3),
    "guard": (lambda t, y, _: 1 + 0 * xp.where(y > 1, xp.log(y - 1), 0), 1),
}


@MODES
@pytest.mark.parametrize("name", FIELDS)
def test_the_ways_to_write_a_threshold(name, jacobian):
    field, wanted = FIELDS[name]
    assert jacobian(lambda y: last(field, y))(0.2) == pytest.approx(wanted, abs=1e-5)


def test_backwards_and_with_several_thresholds():
    field = lambda t, y, levels: xp.where(y > levels, 1, xp.array([2, 3, 5]))
    levels = xp.array([-0.5, -1, -0.25])
    found = ebbtide.jacrev(lambda levels: last(field, xp.zeros(3), levels, end=-2))(levels)
    np.testing.assert_allclose(found, np.diag([-1, -2, -4]), atol=1e-5)


def test_an_event_on_the_threshold_does_not_count_it_twice():
    event = diffeq.Event(lambda t, y, args, **_: y - 1, reset=lambda t, y, args: y)
    found = ebbtide.grad(lambda y: last(FIELDS["branch"][0], y, event=event))(0.2)
    assert found == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_the_time_at_which_a_tank_runs_dry(solver):
    def time(p):
        drain = diffeq.ODETerm(lambda t, y, _: xp.where(y > 0, -p[1], -0.1))
        dry = diffeq.Event(lambda t, y, args, **_: y, diffeq.optimistix.Newton(1e-9, 1e-9))
        options = {"stepsize_controller": diffeq.PIDController(1e-9, 1e-9), "event": dry}
        return diffeq.diffeqsolve(drain, solver, 0, 9, None, p[0], **options).ts[0]

    np.testing.assert_allclose(ebbtide.grad(time)(xp.array([3.0, 2])), [0.5, -0.75], rtol=1e-5)


def test_a_smooth_switch_keeps_its_second_derivative():
    field = lambda t, y, _: xp.where(y < 1, 1, 1 + (y - 1) ** 2)  # 1 + tan(y0 + t - 1)
    found = ebbtide.hessian(lambda y: last(field, y, end=1.5))(0.2)
    assert found == pytest.approx(2 * np.tan(0.7) / np.cos(0.7) ** 2, rel=1e-5)
