"""A solver for additive or commuting noise refuses any other."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq

START = np.array([0.0, 1.0])


def end(solver, noise):
    path = diffeq.VirtualBrownianTree(
        0, 1, 1e-3, (2,), ebbtide.random.key(0), levy_area=diffeq.SpaceTimeLevyArea
    )
    drift = diffeq.ODETerm(lambda t, y, args: 0 * y)
    terms = diffeq.MultiTerm(drift, diffeq.ControlTerm(lambda t, y, args: noise(t, y), path))
    return diffeq.diffeqsolve(terms, solver, 0, 1, 1 / 256, START).ys[0], path.evaluate(0, 1)


@pytest.mark.parametrize("solver", [diffeq.SEA(), diffeq.SRA1(), diffeq.ShARK()])
def test_additive_noise(solver):
    got, w = end(solver, lambda t, y: jnp.diag(2 * jnp.ones_like(y) + 0 * y))
    np.testing.assert_allclose(got, START + 2 * w)
    with pytest.raises(ValueError, match="additive"):
        end(solver, lambda t, y: jnp.linalg.pinv(jnp.diag(jnp.where(t > 0.9, y, 1))))


def test_noise_that_commutes_although_its_columns_are_coupled():
    noise = lambda t, y: jnp.stack([0.5 * y, 0.5 * jnp.stack([-y[1], y[0]])], 1)
    for solver in diffeq.SlowRK(), diffeq.StratonovichMilstein():
        got, w = end(solver, noise)
        wanted = np.exp(w[0] / 2) * np.array([-np.sin(w[1] / 2), np.cos(w[1] / 2)])
        np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize(
    "solver", [diffeq.SlowRK(), diffeq.ItoMilstein(), diffeq.StratonovichMilstein()]
)
@pytest.mark.parametrize("coupling", [lambda t, x: x, lambda t, x: x**2, lambda t, x: t * x])
def test_noise_that_does_not_commute(solver, coupling):
    with pytest.raises(ValueError, match="commutes"):
        end(solver, lambda t, y: jnp.diag(jnp.stack([1.0, coupling(t, y[0])])))


@pytest.mark.filterwarnings("ignore:ImplicitEuler is not known")
def test_implicit_euler_takes_only_additive_noise():
    solver = diffeq.ImplicitEuler(root_finder=diffeq.VeryChord(1e-9, 1e-9))
    got, w = end(solver, lambda t, y: 2 * jnp.eye(2))
    np.testing.assert_allclose(got, START + 2 * w)
    with pytest.raises(ValueError, match="additive"):
        end(solver, lambda t, y: jnp.diag(y))


def test_adaptive_euler_takes_only_additive_noise():
    path = diffeq.VirtualBrownianTree(0, 1, 1e-5, (), ebbtide.random.key(0))
    solver, steps = diffeq.HalfSolver(diffeq.Euler()), diffeq.PIDController(1e-3, 1e-3)
    last = lambda noise: diffeq.diffeqsolve(
        diffeq.ControlTerm(noise, path), solver, 0, 1, 0.01, 1.0, stepsize_controller=steps
    ).ys[0]
    assert last(lambda t, y, args: 2.0) == pytest.approx(1 + 2 * path.evaluate(0, 1))
    with pytest.raises(ValueError, match="biased"):
        last(lambda t, y, args: y)
