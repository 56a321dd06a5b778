"""Convergence, against exact solutions and refined paths."""

import numpy as np
import pytest

import ebbtide
from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.sde import SDEProblem, SDESolver
from ebbtide.sde.sde_solver import L_t_operator, L_w_operator, contract_all
from ebbtide.sde.vectorized_I_generation import get_wiener_integrals

ORDERS = {"euler": 0.5, "milstein": 1, "wagner_platen": 1.5}
LOADINGS = np.array([[0.5, 0.3], [-0.2, 0.6]])

# Each problem's exact end, from its Wiener process at time 1.
SOLVABLE = {
    "scalar": SDEProblem(lambda x: x / 2, lambda x: jnp.sqrt(1 + x * x), 0.0, 1, np.sinh),
    "diagonal": SDEProblem(lambda x: x / 2, jnp.diag, np.ones(2), 1, np.exp),
    "commuting": SDEProblem(
        lambda x: x * (LOADINGS**2).sum(1) / 2,
        lambda x: x[:, None] * LOADINGS,
        np.ones(2),
        1,
        lambda w: np.exp(w @ LOADINGS.T),
    ),
    "timed": SDEProblem(
        lambda x, t: x * (0.5 + jnp.cos(t)),
        lambda x, t: x,
        1.0,
        1,
        lambda w: np.exp(np.sin(1) + w),
        time_dependent=True,
    ),
}


def ends(solver, problem, count):
    paths = solver.solve_many(problem, count, chunk_size=None, progress_bar=False)
    return (np.asarray(paths[name])[:, 0] for name in ("solution_values", "wiener_values"))


def order(errors, refinement):
    return np.log(errors[0] / errors[1]) / np.log(refinement)


@pytest.mark.parametrize("scheme", ORDERS)
@pytest.mark.parametrize("name", SOLVABLE)
def test_strong_order(name, scheme):
    problem, errors = SOLVABLE[name], []
    for dt in (2**-7, 2**-11):
        x, w = ends(SDESolver(scheme, dt, commutative=name == "commuting"), problem, 2000)
        errors.append(abs(x - problem.exact_solution(w)).mean())
    assert order(errors, 16) == pytest.approx(ORDERS[scheme], abs=0.07)


def tangled(m):
    """Noises that do not commute."""
    phases = np.arange(2.0 * m).reshape(2, m)
    return SDEProblem(
        lambda x: jnp.array([-x[1], jnp.sin(x[0])]),
        lambda x: jnp.cos(x[::-1, None] + phases) * 0.7,
        np.array([0.3, -0.2]),
        1,
    )


def aggregate(increments, h):
    """Itô integrals of a step, from increments (substeps, paths, m) joined by straight lines."""
    substeps, count, m = increments.shape
    w, wt = np.zeros((2, count, m))
    ww, www = np.zeros((count, m, m)), np.zeros((count, m, m, m))
    for dw in increments:
        www += (ww + (w / 2 + dw / 6)[:, :, None] * dw[:, None])[..., None] * dw[:, None, None]
        ww += (w + dw / 2)[:, :, None] * dw[:, None]
        wt += (w + dw / 2) * h / substeps
        w += dw
    eye = np.eye(m)
    www -= (eye[:, :, None] * (h * w - wt)[:, None, None] + wt[:, :, None, None] * eye) / 2
    return {"d_w": w, "d_wt": wt, "d_ww": ww - h * eye / 2, "d_www": www}


def test_strong_orders_without_commuting():
    problem, count, fine = tangled(2), 200, 2**11
    increments = np.random.default_rng(0).normal(size=(fine, count, 2)) / fine**0.5

    def solve(scheme, steps, integrals):
        def step(x, own):
            return ebbtide.vmap(lambda x, own: SDESolver(scheme, 1 / steps).step(problem, x, own))(
                x, own
            ), None

        return np.asarray(ebbtide.lax.scan(step, np.tile(problem.x0, (count, 1)), integrals)[0])

    def integrals_over(steps):
        within = (
            increments.reshape(steps, -1, count, 2).swapaxes(0, 1).reshape(-1, steps * count, 2)
        )
        return {
            k: v.reshape(steps, count, *v.shape[1:])
            for k, v in aggregate(within, 1 / steps).items()
        }

    exact = solve("wagner_platen", fine, integrals_over(fine))
    coarse = {steps: integrals_over(steps) for steps in (4, 32)}
    for scheme, wanted in ORDERS.items():
        errors = [abs(solve(scheme, *level) - exact).mean() for level in coarse.items()]
        assert order(errors, 8) == pytest.approx(wanted, abs=0.15)


@pytest.mark.parametrize(
    ("scheme", "wanted"), [("euler", 1), ("milstein", 1), ("wagner_platen", 2)]
)
def test_weak_order(scheme, wanted):
    problem = SDEProblem(lambda x: 1.5 * x, lambda x: 0.05 * x, 1.0, 1)
    errors = []
    for dt in (1 / 8, 1 / 32):
        x, w = ends(SDESolver(scheme, dt), problem, 50_000)
        errors.append(abs((x**2 - np.exp(3 - 0.05**2 + 0.1 * w)).mean()))
    assert order(errors, 4) == pytest.approx(wanted, abs=0.2)


NOISES = {
    "general": tangled(2).b,
    "batched columns": tangled(5).b,
    "constant": lambda x: LOADINGS,
    "diagonal": lambda x: jnp.eye(2) * jnp.sin(x),
    "written out": lambda x: jnp.array([[x[0] ** 2, 0], [0, jnp.exp(x[1])]]),
    "diagonal but coupled": lambda x: jnp.diag(jnp.sin(x[::-1])),
    "triangular": lambda x: jnp.zeros((2, 2)).at[0, 0].set(x[0]).at[1].add(x[1] ** 2),
    "one column": lambda x: jnp.sin(x[::-1, None]),
    "on a quiet component": lambda x: jnp.array([[0, 0], [x[0], x[0] ** 2]]),
    "behind a branch": lambda x: ebbtide.lax.cond(
        x[0] > 0, lambda: jnp.diag(x[::-1]), lambda: jnp.eye(2)
    ),
    "behind where": lambda x: jnp.where(x[0] > 0, jnp.outer(x, x), jnp.diag(x)),
    "through a product": lambda x: jnp.diag(x) @ LOADINGS,
    "through a sum": lambda x: jnp.eye(2) * (x**2).sum(),
}


@pytest.mark.parametrize("name", NOISES)
def test_a_step_is_the_taylor_expansion_whatever_the_structure(name):
    problem = SDEProblem(
        ebbtide.grad(lambda x: jnp.sin(x[0] * x[1])), NOISES[name], np.array([0.3, 0.8]), 1
    )
    drawn = get_wiener_integrals(random.key(1), 1, problem.noise_terms, "wagner_platen")
    integrals = {key: values[0] for key, values in drawn.items()}

    @ebbtide.jit
    def expansion(x):
        total = x
        for key, integral in (
            integrals | {"d_t": np.ones(1), "d_tt": np.full((1, 1), 0.5)}
        ).items():
            f = lambda x: x
            for kind in reversed(key[2:]):
                f = (L_w_operator if kind == "w" else L_t_operator)(f, problem)
            total += contract_all(f(x), integral)
        return total

    stepped = SDESolver("wagner_platen", 1).step(problem, problem.x0, integrals)
    np.testing.assert_allclose(stepped, expansion(problem.x0), 1e-12)


def test_one_milstein_step_has_the_levy_area():
    problem = SDEProblem(jnp.zeros_like, lambda x: jnp.array([[1, 0], [0, x[0]]]), np.zeros(2), 1)
    x, _ = ends(SDESolver("milstein", 1), problem, 200_000)
    assert (x[:, 1] ** 2).mean() == pytest.approx(0.5, abs=0.012)
    integrals = {"d_w": np.ones(2), "d_ww": np.array([[0, 0.7], [0.3, 0]])}
    assert SDESolver("milstein", 1).step(problem, problem.x0, integrals).tolist() == [1, 0.7]


def test_the_equation_is_itos():
    x, _ = ends(SDESolver("milstein"), SDEProblem(lambda x: 0, lambda x: x, 1.0, 1), 100_000)
    assert SDESolver.calculus == "ito"
    assert x.mean() == pytest.approx(1, abs=0.02)


def test_noise_that_is_said_to_commute_is_checked():
    noise = lambda x: jnp.array([[1, 0], [0, x[0]]])
    problem = SDEProblem(lambda x: 0 * x, noise, jnp.ones(2), 1.0)
    with pytest.raises(ValueError, match="said to commute"):
        SDESolver("milstein", commutative=True).solve(problem, progress_bar=False)
