"""Lineax's dense and diagonal operators, which a diffusion may return, and its direct solves."""

import operator
import sys
from typing import Any

import ebbtide.numpy as xp
from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import nonlinear
from ebbtide._ext.enums import LinearSolver
from ebbtide.flatten_util import ravel_pytree
from ebbtide.module import Module, error_if, field
from ebbtide.nonlinear._arguments import refuse_own
from ebbtide.nonlinear._results import RESULTS
from ebbtide.tree_util import tree_map

__all__ = [
    "LU",
    "QR",
    "RESULTS",
    "SVD",
    "AbstractLinearOperator",
    "AutoLinearSolver",
    "Cholesky",
    "DiagonalLinearOperator",
    "MatrixLinearOperator",
    "Solution",
    "linear_solve",
    "positive_semidefinite_tag",
    "symmetric_tag",
]

# Promises about a matrix. A dense solve has no need of them.
symmetric_tag, positive_semidefinite_tag = "symmetric", "positive_semidefinite"


class AbstractLinearOperator(Module):
    """A linear function of pytrees, which `mv` applies."""

    def mv(self, vector: PyTree) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define mv")

    def as_matrix(self) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define as_matrix")


class DiagonalLinearOperator(AbstractLinearOperator):
    """Multiplies each element by that of `diagonal`."""

    diagonal: PyTree

    def mv(self, vector: PyTree) -> PyTree:
        return tree_map(operator.mul, self.diagonal, vector)

    def as_matrix(self) -> Array:
        return xp.diag(ravel_pytree(self.diagonal)[0])


class MatrixLinearOperator(AbstractLinearOperator):
    """Multiplies a vector by `matrix`."""

    matrix: Any
    tags: Any = field(static=True, default=())

    def mv(self, vector: Any) -> Any:
        return xp.matmul(self.matrix, vector)

    def as_matrix(self) -> Array:
        return xp.asarray(self.matrix)


class LU(Module):
    """For a square matrix of full rank."""


class Cholesky(Module):
    """For a symmetric matrix that is positive, or negative, definite."""


class QR(Module):
    """For a matrix of full rank."""


class SVD(Module):
    """For any matrix: the shortest of the least-squares solutions.

    Singular values below `rcond` times the largest count as zero.
    """

    rcond: float | None = None


class AutoLinearSolver(Module):
    """Stands for SVD if `well_posed` is False, and otherwise for LU or QR."""

    well_posed: bool | None


DirectSolver = LU | Cholesky | QR | SVD | AutoLinearSolver


class Solution(Module):
    """The answer of a linear solve as `value`; `result` says whether it succeeded."""

    value: PyTree
    result: RESULTS
    stats: dict[str, Any]
    state: Any = None


def dense_method(solver: object) -> tuple[int, float]:
    """The ebb_linear_solver that a direct solver stands for, and its cutoff."""
    refuse_own(solver, "init", "compute")
    if isinstance(solver, SVD) or getattr(solver, "well_posed", None) is False:
        rcond = getattr(solver, "rcond", None)
        return LinearSolver.SVD, 0.0 if rcond is None else max(float(rcond), sys.float_info.min)
    named = {LU: LinearSolver.DENSE, QR: LinearSolver.QR, Cholesky: LinearSolver.CHOLESKY}
    return next((named[kind] for kind in named if isinstance(solver, kind)), LinearSolver.AUTO), 0.0


def _solve_dense(matrix: Array, vector: Array, solver: object) -> Array:
    if isinstance(solver, LU | Cholesky) and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{type(solver).__name__} needs a square matrix, not {matrix.shape}")
    dtype = xp.result_type(matrix, vector, 1.0)
    return nonlinear.solve_dense(matrix.astype(dtype), vector.astype(dtype), *dense_method(solver))


def linear_solve(
    operator: AbstractLinearOperator, vector: PyTree, solver: Any = None, *, throw: bool = True
) -> Solution:
    """The x at which `operator.mv(x)` is nearest to `vector`."""
    if not isinstance(solver, DirectSolver | None):
        raise TypeError(f"a linear solver must be an instance such as LU(), not {solver!r}")
    if isinstance(operator, DiagonalLinearOperator):
        ignored = lambda scale: (scale == 0) & (dense_method(solver)[0] == LinearSolver.SVD)
        divide = lambda b, scale: xp.where(ignored(scale), 0, xp.divide(b, scale))
        value = tree_map(divide, vector, operator.diagonal)
    else:
        value = _solve_dense(operator.as_matrix(), xp.asarray(vector), solver)
    failed = ~xp.all(xp.isfinite(ravel_pytree(value)[0]))
    if throw:
        error_if(value, failed, "the matrix is singular, unsuited to its solver or not finite")
    return Solution(value, RESULTS.where(failed, RESULTS.singular, RESULTS.successful), {})


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Ebbtide does not have lineax.{name}")


_publish(__name__)
