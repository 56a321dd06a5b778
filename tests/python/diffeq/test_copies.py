"""Batching and reverse mode copy a solver's loop. Near a jump, copies that round differently take
different numbers of steps, and the derivative must not mix them."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as xp
from ebbtide import diffeq


def exact(p):
    return p[1] * xp.exp((0.5 - 0.1 * p[2]) * (2 - xp.log(p[1] / p[0]) / p[2]))


def field(t, y, p):
    return xp.where(y < p[1], p[2], 0.5 - 0.1 * p[2]) * y


@pytest.mark.parametrize(("max_steps", "max_bytes"), [(1000, 2**25), (None, 2**25), (None, 20_000)])
@pytest.mark.parametrize("solver", [diffeq.Tsit5, diffeq.BDF])
def test_hessians_across_a_jump(solver, max_steps, max_bytes):
    options = {
        "stepsize_controller": diffeq.PIDController(1e-8, 1e-8),
        "adjoint": diffeq.RecursiveCheckpointAdjoint(max_bytes=max_bytes),
        "max_steps": max_steps,
    }

    def solved(p):
        term = diffeq.ODETerm(field)
        return diffeq.diffeqsolve(term, solver(), 0, 2, None, p[0], p, **options).ys[0]

    found, wanted = (ebbtide.jit(ebbtide.hessian(f)) for f in (solved, exact))
    for p in np.array([0.2, 1.1, 2]) * np.random.default_rng(0).uniform(0.8, 1.2, (200, 3)):
        np.testing.assert_allclose(found(p), wanted(p), atol=1e-2)
