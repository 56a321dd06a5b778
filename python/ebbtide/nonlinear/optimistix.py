"""Roots, fixed points, least squares and minima, with the interface of Optimistix."""

from collections.abc import Callable
from typing import Any, ClassVar

from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext.enums import Goal, NonlinearMethod
from ebbtide.module import Module
from ebbtide.nonlinear._norms import max_norm, rms_norm, two_norm
from ebbtide.nonlinear._results import RESULTS
from ebbtide.nonlinear._solve import (
    ImplicitAdjoint,
    RecursiveCheckpointAdjoint,
    Solution,
    entry_point,
)

__all__ = [
    "BFGS",
    "RESULTS",
    "AbstractFixedPointSolver",
    "AbstractIterativeSolver",
    "AbstractLeastSquaresSolver",
    "AbstractMinimiser",
    "AbstractRootFinder",
    "Bisection",
    "Chord",
    "FixedPointIteration",
    "GaussNewton",
    "ImplicitAdjoint",
    "LevenbergMarquardt",
    "Newton",
    "RecursiveCheckpointAdjoint",
    "Solution",
    "fixed_point",
    "least_squares",
    "max_norm",
    "minimise",
    "rms_norm",
    "root_find",
    "two_norm",
]

fixed_point = entry_point(
    Goal.FIXED_POINT, "fixed_point", "The y near `y0` at which `fn(y, args)` is y."
)
root_find = entry_point(Goal.ROOT, "root_find", "The y near `y0` at which `fn(y, args)` is zero.")
least_squares = entry_point(
    Goal.LEAST_SQUARES, "least_squares", "The y that makes `fn(y, args)` shortest."
)
minimise = entry_point(Goal.MINIMUM, "minimise", "The y near `y0` at which `fn(y, args)` is least.")


class AbstractIterativeSolver(Module):
    """Ends once a step's `norm(change / (atol + rtol * abs(y)))` is below 1."""

    rtol: Any
    atol: Any
    norm: Callable[[PyTree], Any] = max_norm
    _method: ClassVar[int | None] = None


class AbstractFixedPointSolver(AbstractIterativeSolver):
    """A solver for `fixed_point`."""


class AbstractRootFinder(AbstractIterativeSolver):
    """Also serves a differential equation's implicit stages. Events are located to rounding."""


class AbstractLeastSquaresSolver(AbstractIterativeSolver):
    """A solver for `least_squares`."""

    linear_solver: Any = None
    verbose: Any = False


class AbstractMinimiser(AbstractIterativeSolver):
    """A solver for `minimise`."""


class FixedPointIteration(AbstractFixedPointSolver):
    """Applies the function again and again."""

    _method = NonlinearMethod.ITERATION


class Newton(AbstractRootFinder):
    """Takes `lower` and `upper` bounds as options."""

    linear_solver: Any = None
    cauchy_termination: bool = True
    kappa: float = 1e-2
    _method = NonlinearMethod.NEWTON


class Chord(AbstractRootFinder):
    """Newton's method with the Jacobian at `y0` throughout."""

    linear_solver: Any = None
    cauchy_termination: bool = True
    kappa: float = 1e-2
    _method = NonlinearMethod.CHORD


class Bisection(AbstractRootFinder):
    """For one unknown, between the options `lower` and `upper`."""

    flip: bool | str = "detect"
    expand_if_necessary: bool = False
    _method = NonlinearMethod.BISECTION


class GaussNewton(AbstractLeastSquaresSolver):
    """Undamped steps, for a good first guess."""

    _method = NonlinearMethod.GAUSS_NEWTON


class LevenbergMarquardt(AbstractLeastSquaresSolver):
    """Damped steps: the usual choice for a fit."""

    _method = NonlinearMethod.LEVENBERG_MARQUARDT


class BFGS(AbstractMinimiser):
    """Keeps a dense inverse Hessian, so it suits up to some thousands of unknowns."""

    use_inverse: bool = True
    verbose: Any = False
    _method = NonlinearMethod.BFGS


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Ebbtide does not have optimistix.{name}")


_publish(__name__)
