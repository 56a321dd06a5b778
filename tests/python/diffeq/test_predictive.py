"""PredictiveController, on an eccentric orbit, whose steps shrink as it falls inwards."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq as dfx

START = np.array([1.9, 0, 0, np.sqrt(0.1 / 1.9)])  # Its period is 2 pi.


def orbit(controller, solver=dfx.Dopri8, end=4 * np.pi, **options):
    gravity = lambda t, y, _: xp.concatenate([y[2:], -y[:2] / xp.sum(y[:2] ** 2) ** 1.5])
    term = dfx.ODETerm(gravity)
    return dfx.diffeqsolve(
        term, solver(), 0, end, None, START, stepsize_controller=controller, **options
    )


@pytest.mark.parametrize("solver", [dfx.Tsit5, dfx.Dopri8, dfx.Rodas5P, dfx.Kvaerno5])
@pytest.mark.parametrize("turns", [2, -1])
def test_rejects_few_steps(solver, turns):
    ours = orbit(dfx.PredictiveController(1e-8, 1e-8), solver, 2 * np.pi * turns)
    theirs = orbit(dfx.PIDController(1e-8, 1e-8), solver, 2 * np.pi * turns)
    np.testing.assert_allclose(ours.ys[0], START, atol=2e-5)
    assert ours.stats["num_rejected_steps"] < theirs.stats["num_rejected_steps"] / 3


def test_a_step_cut_short_does_not_shorten_the_rest():
    stops = np.sort([*range(1, 12), *(np.arange(1, 12) + 1e-9)])
    free = orbit(dfx.PredictiveController(1e-8, 1e-8))
    controller = dfx.ClipStepSizeController(dfx.PredictiveController(1e-8, 1e-8), step_ts=stops)
    stopped = orbit(controller, saveat=dfx.SaveAt(steps=True))
    assert np.isin(stops, stopped.ts).all()
    assert stopped.stats["num_steps"] <= free.stats["num_steps"] + len(stops)


def test_limits_and_fields_without_error():
    controller = dfx.PredictiveController(1e-6, 1e-6, dtmax=0.5)
    rest = dfx.ODETerm(lambda t, y, _: 0.0)
    solution = dfx.diffeqsolve(rest, dfx.Tsit5(), 0, 10, 0.5, 1.0, stepsize_controller=controller)
    assert solution.stats["num_steps"] == 20
    with pytest.raises(ValueError, match="PredictiveController needs both"):
        dfx.PredictiveController(1e-6, None)


@pytest.mark.parametrize("adjoint", [dfx.DirectAdjoint, dfx.BacksolveAdjoint])
def test_batched_gradients(adjoint):
    def last(rate):
        term = dfx.ODETerm(lambda t, y, _: -rate * y)
        controller = dfx.PredictiveController(1e-9, 1e-9)
        return dfx.diffeqsolve(
            term, dfx.Tsit5(), 0, 1, None, 1.0, stepsize_controller=controller, adjoint=adjoint()
        ).ys[0]

    rates = np.array([0.1, 1, 3])
    np.testing.assert_allclose(ebbtide.vmap(ebbtide.grad(last))(rates), -np.exp(-rates), rtol=1e-6)
