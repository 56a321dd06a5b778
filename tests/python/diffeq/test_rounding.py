"""Changes that are smaller than a 32-bit state's rounding still add up."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq


@pytest.mark.parametrize("name", ["Euler", "Tsit5", "ReversibleHeun", "Rodas5P", "halved"])
def test_32_bits_keep_changes_below_their_rounding(name):
    solver = diffeq.HalfSolver(diffeq.Heun()) if name == "halved" else getattr(diffeq, name)()
    with ebbtide.enable_x64(False):
        creep = diffeq.ODETerm(lambda t, y, _: 1e-5)
        assert diffeq.diffeqsolve(creep, solver, 0, 4, 1e-3, 1.0).ys[0] == np.float32(1.00004)


@pytest.mark.parametrize("name", ["Tsit5", "Kvaerno5", "BDF"])
def test_32_bits_keep_a_slow_drift_beside_a_fast_wave(name):
    field = diffeq.ODETerm(lambda t, y, _: xp.array([1e-4, 30 * y[2], -30 * y[1]]))
    options = {"max_steps": None, "stepsize_controller": diffeq.PIDController(1e-6, 1e-6)}
    with ebbtide.enable_x64(False):
        y0 = xp.array([100.0, 1, 0])
        found = diffeq.diffeqsolve(field, getattr(diffeq, name)(), 0, 40, None, y0, **options)
    assert found.ys[0, 0] - 100 == pytest.approx(4e-3, abs=2e-5)


def test_a_reset_forgets_what_rounding_kept_out():
    empty = diffeq.Event(lambda t, y, args, **_: t - 1, reset=lambda t, y, args: 0 * y)
    with ebbtide.enable_x64(False):
        term = diffeq.ODETerm(lambda t, y, _: 0.01)
        found = diffeq.diffeqsolve(term, diffeq.Heun(), 0, 2, 0.3, 1e6, event=empty)
    assert found.ys[0] == pytest.approx(0.01)
