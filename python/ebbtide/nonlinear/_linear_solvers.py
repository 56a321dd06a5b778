"""Choices of how to solve with a Jacobian, beyond Lineax's."""

from typing import Any

from ebbtide._ext.enums import LinearSolver
from ebbtide.module import Module
from ebbtide.nonlinear.lineax import DirectSolver, dense_method


class SparseLU(Module):
    """Factorises a Jacobian in the pattern that its function's graph shows, whatever its size."""


class MatrixFreeGMRES(Module):
    """Solves with a Jacobian by products alone, so that no matrix is ever stored."""


def linear_method(owner: Any) -> tuple[int, float]:
    """The ebb_linear_solver that a solver's `linear_solver` names, and its cutoff."""
    solver = getattr(owner, "linear_solver", None)
    if solver is None:
        return LinearSolver.AUTO, 0.0
    if isinstance(solver, SparseLU | MatrixFreeGMRES):
        return LinearSolver.SPARSE if isinstance(solver, SparseLU) else LinearSolver.GMRES, 0.0
    if not isinstance(solver, DirectSolver):
        raise TypeError(f"a linear solver must be an instance such as LU(), not {solver!r}")
    return dense_method(solver)
