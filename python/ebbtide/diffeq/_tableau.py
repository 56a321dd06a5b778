"""The coefficients of Runge-Kutta methods."""

import dataclasses
import enum
import math
from typing import Any

import numpy as np

from ebbtide._ext import diffeq


class CalculateJacobian(enum.IntEnum):
    """When an implicit method takes a Jacobian: for each stage, or else once a step at most."""

    never = 0
    every_stage = 1
    first_stage = 2
    second_stage = 3


@dataclasses.dataclass(frozen=True, eq=False)
class ButcherTableau:
    """`a_lower` and `c` begin at the second stage; `b_error` weights the error estimate.

    An implicit method has `a_diagonal`, and the first stage's time is then `c1`. Each stage is
    iterated from the one before, so `a_predictor` cannot change the solution.
    """

    c: Any
    b_sol: Any
    b_error: Any
    a_lower: Any
    a_diagonal: Any = None
    a_predictor: Any = None
    c1: float = 0.0

    def __post_init__(self) -> None:
        stages = self.num_stages
        shapes = [np.shape(row) for row in self.a_lower]
        if shapes != [(size,) for size in range(1, stages)] or np.shape(self.c) != (stages - 1,):
            raise ValueError(
                f"{stages} weights need {stages - 1} times c, and rows of a_lower with 1 to "
                f"{stages - 1} entries"
            )
        for name in "b_error", "a_diagonal":
            if getattr(self, name) is not None and np.shape(getattr(self, name)) != (stages,):
                raise ValueError(f"{name} must have {stages} weights, like b_sol")
        sums = np.array([0, *(np.sum(np.asarray(row)) for row in self.a_lower)])
        if not np.allclose(sums + (self.a_diagonal if self.implicit else 0), [self.c1, *self.c]):
            raise ValueError("each row of a_lower, with any diagonal, must sum to its time in c")

    @property
    def num_stages(self) -> int:
        return len(self.b_sol)

    @property
    def implicit(self) -> bool:
        return self.a_diagonal is not None

    def _fields(self) -> dict[str, Any]:
        """Those of an ebb_ode_tableau. The error's order reaches the controller by itself."""
        listed = lambda *rows: [float(entry) for row in rows for entry in np.asarray(row)]
        estimates = self.b_error is not None and np.any(np.asarray(self.b_error))
        return {
            "stages": self.num_stages,
            "a": listed(*self.a_lower),
            "b": listed(self.b_sol),
            "e": listed(self.b_error) if estimates else None,
            "error_order": 1,
            "diagonal": listed(self.a_diagonal) if self.implicit else None,
        }


class MultiButcherTableau:
    """A tableau for each part of a MultiTerm. One may be implicit, and the rest must be equal."""

    def __init__(self, *tableaus: ButcherTableau) -> None:
        self.tableaus = tableaus
        if len({tableau.num_stages for tableau in tableaus}) != 1:
            raise ValueError("the tableaus of one method must have as many stages as each other")
        if sum(tableau.implicit for tableau in tableaus) > 1:
            raise ValueError("only one of a method's tableaus can be implicit")

    @property
    def implicit(self) -> bool:
        return any(tableau.implicit for tableau in self.tableaus)

    def _fields(self) -> dict[str, Any]:
        explicit = [tableau._fields() for tableau in self.tableaus if not tableau.implicit]
        if any(fields != explicit[0] for fields in explicit):
            raise NotImplementedError("the explicit tableaus of one method must be equal")
        for tableau in self.tableaus:
            if tableau.implicit:
                return tableau._fields() | {"nonstiff": explicit[0] if explicit else None}
        return explicit[0]


def _built_in(method: int, explicit: bool) -> ButcherTableau | None:
    numbers = np.frombuffer(diffeq.coefficients(method, explicit))
    if not numbers.size:
        return None
    *a, b, e = numbers.reshape(-1, math.isqrt(numbers.size + 1) - 1)
    lower = tuple(row[:i] for i, row in enumerate(a) if i)
    diagonal = np.diagonal(a) if np.any(np.diagonal(a)) else None
    return ButcherTableau(np.sum(a, 1)[1:], b, e, lower, diagonal)


class BuiltInTableau:
    """The `tableau` of a built-in solver, which is read from the library when it is asked for."""

    def __get__(self, solver: object, kind: Any) -> ButcherTableau | MultiButcherTableau | None:
        if kind._method is None:
            return None
        whole, part = (_built_in(kind._method, explicit) for explicit in (False, True))
        return MultiButcherTableau(part, whole) if part and whole else whole
