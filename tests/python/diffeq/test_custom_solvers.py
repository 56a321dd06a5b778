"""Stepping by hand, and solvers written in Python."""

import math

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx
from ebbtide.diffeq import RESULTS, ODETerm, PIDController, SaveAt, diffeqsolve

DECAY = ODETerm(lambda t, y, rate: -rate * y)


class Trapezoid(dfx.AbstractSolver):
    """Heun's method, which also counts its steps."""

    term_structure = ODETerm
    interpolation_cls = dfx.LocalLinearInterpolation

    def order(self, terms):
        return 2

    def init(self, terms, t0, t1, y0, args):
        return {"steps": 0}

    def step(self, terms, t0, t1, y0, args, solver_state, made_jump):
        first = terms.vf_prod(t0, y0, args, t1 - t0)
        second = terms.vf_prod(t1, y0 + first, args, t1 - t0)
        y1, state = y0 + (first + second) / 2, {"steps": solver_state["steps"] + 1}
        return y1, (second - first) / 2, {"y0": y0, "y1": y1}, state, RESULTS.successful


class AtLeastHalf(dfx.Tsit5):
    def step(self, *args):
        y1, *rest = super().step(*args)
        return xp.maximum(y1, 0.5), *rest


@pytest.mark.parametrize("solver", [dfx.Euler(), dfx.Tsit5(), dfx.ReversibleHeun(), dfx.Rodas5P()])
def test_steps_by_hand_match_a_solve(solver):
    y, state = 1.0, solver.init(DECAY, 0, 0.25, 1.0, 2.0)
    for t in np.arange(4) / 4:
        y, error, _, state, result = solver.step(DECAY, t, t + 0.25, y, 2.0, state, False)
    assert float(y) == pytest.approx(float(diffeqsolve(DECAY, solver, 0, 1, 0.25, 1.0, 2.0).ys[0]))
    assert result == RESULTS.successful and (error is None) == isinstance(solver, dfx.Euler)


def test_a_step_gives_its_error_and_interpolant():
    solver = dfx.Heun()
    y1, error, info, _, _ = solver.step(DECAY, 0, 0.5, 1.0, 1.0, None, False)
    assert y1 == 0.625 and abs(error) == 0.125
    assert solver.interpolation_cls(t0=0, t1=0.5, **info).evaluate(0.25) == 0.78125


def test_a_solver_in_python_takes_the_steps_of_its_built_in_twin():
    saveat = SaveAt(ts=[0.3, 1.0], solver_state=True)
    options = {"stepsize_controller": PIDController(1e-5, 1e-5), "saveat": saveat}
    solve = lambda solver, rate: diffeqsolve(DECAY, solver, 0, 1, 0.5, 1.0, rate, **options)
    own, twin = solve(Trapezoid(), 1.0), solve(dfx.Heun(), 1.0)
    assert own.stats["num_steps"] == twin.stats["num_steps"]
    assert own.solver_state["steps"] == twin.stats["num_accepted_steps"]
    np.testing.assert_allclose(own.ys, np.exp([-0.3, -1]), atol=1e-5)
    slope = ebbtide.grad(lambda rate: solve(Trapezoid(), rate).ys[1])(1.0)
    assert float(slope) == pytest.approx(-1 / math.e, rel=1e-4)


def test_a_subclass_may_wrap_a_built_in_step():
    solution = diffeqsolve(DECAY, AtLeastHalf(), 0, 2, 0.1, 1.0, 1.0, saveat=SaveAt(ts=[0.33, 2]))
    np.testing.assert_allclose(solution.ys, [math.exp(-0.33), 0.5], atol=1e-7)
