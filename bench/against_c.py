"""Compiled models against the same work in C, on one thread. Each side's answer is checked."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Race, address, native_library, race_seconds, threads
from problems import PROBLEMS

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, sde

WITHIN_TEN_PERCENT = 1 / 1.1


def rk4_step(rates: Callable[..., Any], h: float) -> Callable[[Any], Any]:
    def step(y: Any) -> Any:
        k1 = rates(y, jnp)
        k2 = rates(y + h / 2 * k1, jnp)
        k3 = rates(y + h / 2 * k2, jnp)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(y + h * k3, jnp))

    return step


def density(p: Any) -> Any:
    """A Student t, a gamma on its precision's logarithm, a binomial and a normal."""
    rate, logit = jnp.exp(p[1]), p[2] + p[0]
    student = p[1] - 2.5 * jnp.log1p(((p[0] - 1.5) * rate) ** 2 / 4)
    binomial = 3 * logit - 10 * jnp.log1p(jnp.exp(logit))
    return student + 2 * p[1] - 2 * rate + binomial - p[2] ** 2 / 2


def logistic(p: Any, x: Any, y: Any) -> Any:
    logit = p[0] + p[1] * x
    return jnp.sum(y * logit - jnp.log1p(jnp.exp(logit)))


def student(p: Any, x: Any, y: Any) -> Any:
    return jnp.sum(-2.5 * jnp.log(1 + (y - p[0] - p[1] * x) ** 2 / 4))


def seconds_for_a_step(
    step: Callable[[Any], Any], in_c: Callable[..., Any], start: Any, steps: int, *data: Any
) -> list[float]:
    start = np.array(start, float)
    ours = ebbtide.jit(lambda y: lax.fori_loop(0, steps, lambda _, y: step(y), y))

    def theirs() -> Any:
        y = start.copy()
        in_c(address(y), *data, steps)
        return y

    np.testing.assert_allclose(ours(start), theirs(), rtol=1e-8, atol=1e-12)
    return [seconds / steps for seconds in race_seconds(lambda: ours(start), theirs)]


def scalar_races() -> Iterator[Race]:
    c = native_library("scalar", "-fno-math-errno")
    lorenz, pleiades = PROBLEMS["Lorenz"], PROBLEMS["Pleiades"]
    cases = {
        "Lorenz, an RK4 step": (rk4_step(lorenz.rates, 1e-4), c.lorenz_steps, lorenz.start),
        "Pleiades, an RK4 step": (rk4_step(pleiades.rates, 1e-5), c.pleiades_steps, pleiades.start),
        "A scalar density's gradient": (
            lambda p: p + 1e-5 * ebbtide.grad(density)(p),
            c.density_steps,
            [0, 0, 0],
        ),
    }
    for work, case in cases.items():
        target = 1 if case[1] is c.density_steps else WITHIN_TEN_PERCENT
        yield Race(work, "C, `gcc -O3`", *seconds_for_a_step(*case, 20_000), target)


def vector_races(rows: int = 10_000) -> Iterator[Race]:
    c = native_library("vector", "-ffast-math", "-lmvec")
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    cases = {
        "Logistic": (logistic, c.logistic_steps, 1.0 * (rng.logistic(size=rows) < 0.3 + x)),
        "Student t": (student, c.student_steps, 0.3 + x + rng.standard_t(4, rows)),
    }
    for name, (likelihood, in_c, y) in cases.items():

        def step(p: Any, likelihood: Any = likelihood, y: Any = y) -> Any:
            total, slopes = ebbtide.value_and_grad(likelihood)(p[:2], x, y)
            return jnp.append(p[:2] + slopes / rows, total)

        seconds = seconds_for_a_step(step, in_c, [0, 0, 0], 50, address(x), address(y), rows)
        work = f"{name} likelihood and gradient, {rows:,} rows"
        yield Race(work, "C, `-ffast-math` and libmvec", *seconds, 1.2)


def endpoints_race(paths: int = 10_016) -> Race:
    c = native_library("endpoints")
    starts = np.zeros((paths, 3), np.float32)
    problem = sde.SDEProblem(lambda x: -x, lambda x: jnp.eye(3, dtype="float32"), starts, 10)

    def ours() -> Any:
        solver = sde.SDESolver(dt=0.01)
        result = solver.solve_many(problem, None, chunk_size=None, progress_bar=False)
        return np.asarray(result["solution_values"])

    def theirs() -> Any:
        states, wiener = starts.copy(), starts.copy()
        c.endpoints(address(states), address(wiener), paths, 1000)
        return states

    assert ours().dtype == np.float32
    np.testing.assert_allclose([ours().var(), theirs().var()], 1 / 1.99, rtol=0.04)
    ours_seconds, their_seconds = race_seconds(ours, theirs)
    return Race("`sde.endpoints`", "Hand-vectorised C", ours_seconds, their_seconds, 1)


def races() -> list[Race]:
    with threads(1):
        return [*scalar_races(), *vector_races(), endpoints_race()]
