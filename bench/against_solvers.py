"""ODE solves at equal error. Each side tries its methods over a range of tolerances, and is given
its fastest solve whose error at the end, against SciPy's, is small enough."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Race, address, best_in_turns, best_seconds, native_library, threads
from problems import PROBLEMS, Problem
from scipy.integrate import solve_ivp

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq

WANTED_ERROR = 1e-6
TOLERANCES = 10.0 ** -np.arange(4, 13.1, 0.25)
STIFF_ATOL_FACTOR = 1e-4  # Their smallest components are about this large.
RIVAL_METHODS = {
    "ARKODE": (0, 1),
    "GSL": (2, 3),
    "CVODE": (4,),
}  # As native/solvers.c numbers them.
LIBRARIES = "-lsundials_arkode -lsundials_cvode -lsundials_nvecserial -lgsl -lgslcblas"

Solve = Callable[[], Any]


def tolerances_for(problem: Problem) -> Iterator[tuple[float, float]]:
    return ((rtol, rtol * (STIFF_ATOL_FACTOR if problem.stiff else 1)) for rtol in TOLERANCES)


def our_solves(problem: Problem, method: Any) -> Iterator[Solve]:
    @ebbtide.jit
    def solve(start: Any, rtol: Any, atol: Any) -> Any:
        term = diffeq.ODETerm(lambda t, y, args: problem.rates(y, jnp))
        control = diffeq.PredictiveController(rtol=rtol, atol=atol)
        return diffeq.diffeqsolve(
            term,
            method,
            0,
            problem.end_time,
            None,
            start,
            stepsize_controller=control,
            max_steps=None,
        ).ys[0]

    for rtol, atol in tolerances_for(problem):
        yield functools.partial(solve, np.array(problem.start, float), float(rtol), float(atol))


def rival_solves(c: ctypes.CDLL, number: int, problem: Problem, method: int) -> Iterator[Solve]:
    start = np.array(problem.start, float)
    end = np.empty_like(start)
    arguments = address(start), ctypes.c_double(problem.end_time), address(end)
    for tolerances in tolerances_for(problem):
        made = c.solver_new(number, method, len(start), *map(ctypes.c_double, tolerances))
        solver = ctypes.c_void_p(made)
        try:
            yield lambda solver=solver: end * np.nan if c.solver_run(solver, *arguments) else end
        finally:
            c.solver_free(solver)


def seconds_at_wanted_error(solves: Iterator[Solve], problem: Problem, exact: Any) -> float:
    scale = np.abs(exact) if problem.stiff else np.abs(exact).max()
    for solve in solves:
        if np.max(np.abs(np.asarray(solve()) - exact) / scale) <= WANTED_ERROR:
            return best_seconds(solve, 0.05)
    return np.inf


def exact_end(problem: Problem) -> Any:
    return solve_ivp(
        lambda t, y: problem.rates(y, np),
        (0, problem.end_time),
        problem.start,
        "Radau" if problem.stiff else "DOP853",
        rtol=1e-11 if problem.stiff else 3e-14,
        atol=1e-16,
    ).y[:, -1]


def races_on(c: ctypes.CDLL, number: int, name: str) -> Iterator[Race]:
    problem = PROBLEMS[name]
    seconds = functools.partial(seconds_at_wanted_error, problem=problem, exact=exact_end(problem))
    methods = (diffeq.Rodas5P, diffeq.KenCarp4) if problem.stiff else (diffeq.Tsit5, diffeq.Dopri8)
    rivals = ["CVODE"] if problem.stiff else ["ARKODE", "GSL"]

    def our_best() -> float:
        return min(seconds(our_solves(problem, method())) for method in methods)

    def their_best(rival: str) -> float:
        return min(seconds(rival_solves(c, number, problem, m)) for m in RIVAL_METHODS[rival])

    ours, *others = best_in_turns(our_best, *(functools.partial(their_best, r) for r in rivals))
    for rival, theirs in zip(rivals, others):
        yield Race(f"{name}, to an error of 1e-6", rival, ours, theirs, 2 if problem.stiff else 1.5)


def races() -> list[Race]:
    c = native_library("solvers", "-fno-math-errno", LIBRARIES)
    c.solver_new.restype = ctypes.c_void_p
    with threads(1):
        return [race for number, name in enumerate(PROBLEMS) for race in races_on(c, number, name)]
