"""Controllers written in Python choose the steps."""

import math

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq

DECAY = diffeq.ODETerm(lambda t, y, _: -y)


def solve(controller, solver=None, ends=(0, 1), dt0=0.5, term=DECAY, y0=1.0, **options):
    solver = solver or diffeq.Euler()
    return diffeq.diffeqsolve(
        term, solver, *ends, dt0, y0, stepsize_controller=controller, **options
    )


class Finer(diffeq.ConstantStepSize):
    def init(self, terms, t0, t1, y0, dt0, *rest):
        return super().init(terms, t0, t1, y0, dt0 / 4, *rest)


class Doubling(diffeq.AbstractStepSizeController):
    limit: float = math.inf

    def init(self, terms, t0, t1, y0, dt0, args, func, error_order):
        return t0 + dt0, {"count": 0}

    def adapt_step_size(self, t0, t1, y0, y1, args, error, order, state):
        results = diffeq.RESULTS
        result = results.where(t1 > self.limit, results.max_steps_rejected, results.successful)
        return True, t1, 3 * t1 - 2 * t0, False, {"count": state["count"] + 1}, result


def relayed(kind):
    class Relayed(kind):
        def adapt_step_size(self, *step):
            return super().adapt_step_size(*step)

    return Relayed


def test_a_subclass_changes_the_steps_in_both_directions_and_under_transforms():
    assert solve(Finer()).ys[0] == pytest.approx((7 / 8) ** 8)
    backwards = lambda t1: solve(Finer(), ends=(1, t1), dt0=-0.5).ys[0]
    assert backwards(0.0) == pytest.approx((9 / 8) ** 8)
    assert ebbtide.jit(backwards)(0.0) == pytest.approx((9 / 8) ** 8)
    slopes = ebbtide.vmap(ebbtide.grad(lambda y0: solve(Finer(), y0=y0).ys[0]))(xp.ones(2))
    np.testing.assert_allclose(slopes, (7 / 8) ** 8)


def test_a_controller_keeps_its_own_state_and_may_give_up():
    saveat = diffeq.SaveAt(steps=True, controller_state=True)
    found = solve(Doubling(), dt0=0.1, saveat=saveat)
    np.testing.assert_allclose(found.ts[:5], [0.1, 0.3, 0.7, 1, np.inf])
    assert found.controller_state["count"] == 4
    assert solve(Doubling(0.2), dt0=0.1, throw=False).result == diffeq.RESULTS.max_steps_rejected
    with pytest.raises(RuntimeError, match="controller gave up"):
        solve(Doubling(0.2), dt0=0.1)


@pytest.mark.parametrize("solver", [diffeq.Tsit5(), diffeq.Kvaerno3()])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (diffeq.PIDController, {}),
        (diffeq.PIDController, {"pcoeff": 0.3, "icoeff": 0.4, "norm": lambda y: xp.abs(y).max()}),
        (diffeq.PredictiveController, {}),
    ],
)
def test_the_built_in_methods_take_the_built_in_steps(kind, settings, solver):
    options = {"solver": solver, "ends": (0, 5), "dt0": 2.0, "saveat": diffeq.SaveAt(steps=True)}
    plain, own = (solve(k(1e-6, 1e-6, **settings), **options) for k in (kind, relayed(kind)))
    assert own.stats["num_rejected_steps"] == plain.stats["num_rejected_steps"] > 0
    np.testing.assert_allclose(own.ts, plain.ts, rtol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_jumps_and_stops_around_a_controller_of_ones_own(sign):
    inner = relayed(diffeq.PIDController)(1e-9, 1e-9)
    steps = diffeq.ClipStepSizeController(inner, step_ts=[0.7 * sign], jump_ts=[0.3 * sign])
    term = diffeq.ODETerm(lambda t, y, _: xp.where(abs(t) < 0.3, 1.0, 5.0))
    saveat = diffeq.SaveAt(steps=True)
    found = solve(steps, diffeq.Tsit5(), (0, sign), None, term, 0.0, saveat=saveat)
    assert found.stats["num_rejected_steps"] == 0
    assert 0.7 * sign in found.ts
    assert found.ys[found.stats["num_steps"] - 1] == pytest.approx(3.8 * sign)


def test_an_event_cuts_a_chosen_step():
    dose = diffeq.Event(lambda t, y, args, **_: t - 0.3, reset=lambda t, y, args: y + 1)
    end = solve(relayed(diffeq.StepTo)(xp.linspace(0, 1, 5)), diffeq.Dopri8(), dt0=None, event=dose)
    assert end.ys[0] == pytest.approx(math.exp(-1) + math.exp(-0.7))


def test_rejected_steps_are_revisited():
    def solve(room):
        steps = diffeq.ClipStepSizeController(diffeq.PIDController(1e-9, 1e-9), None, None, room)
        term, saveat = diffeq.ODETerm(lambda t, y, _: -y), diffeq.SaveAt(steps=True)
        options = {"stepsize_controller": steps, "saveat": saveat, "throw": False}
        return diffeq.diffeqsolve(term, diffeq.Tsit5(), 0, 5, 4.0, 1.0, **options)

    found = solve(10)
    assert found.result == diffeq.RESULTS.successful
    assert {4.0, 0.8} <= set(found.ts.tolist())  # A failed step is cut to a fifth.
    assert solve(1).result == diffeq.RESULTS.max_steps_rejected
