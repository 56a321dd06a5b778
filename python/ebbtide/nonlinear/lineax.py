"""Lineax's dense and diagonal operators, which a diffusion may return, and its direct solves."""

import operator
from typing import Any

import ebbtide.numpy as xp
from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import linalg
from ebbtide.flatten_util import ravel_pytree
from ebbtide.module import Module, error_if, field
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


def allows_singular(solver: object) -> bool:
    """Whether a `linear_solver=` is one that takes a matrix without full rank."""
    return isinstance(solver, SVD) or getattr(solver, "well_posed", None) is False


def _by_qr(matrix: Array, vector: Array) -> Array:
    is_wide = matrix.shape[0] < matrix.shape[1]
    q, r = xp.linalg.qr(matrix.T.conj() if is_wide else matrix)
    pivots = xp.abs(xp.diagonal(r))
    has_rank = pivots.min() > xp.finfo(r.dtype).eps * pivots.max()
    r, vector = (r.conj(), vector) if is_wide else (r, q.T.conj() @ vector)
    solved = linalg.solve_triangular(r, vector, False, is_wide, False)
    return xp.where(has_rank, q @ solved if is_wide else solved, xp.nan)


def _by_cholesky(matrix: Array, vector: Array) -> Array:
    sign = xp.sign(matrix[0, 0].real)
    solved = linalg.cholesky_solve(xp.linalg.cholesky(sign * matrix), sign * vector, True)
    rounding = xp.sqrt(xp.finfo(solved.dtype).eps) * xp.abs(matrix).max()
    return xp.where(xp.abs(matrix - matrix.T.conj()).max() <= rounding, solved, xp.nan)


def _solve_dense(matrix: Array, vector: Array, solver: object) -> Array:
    if allows_singular(solver):
        return xp.linalg.lstsq(matrix, vector, getattr(solver, "rcond", None))[0]
    is_square = matrix.shape[0] == matrix.shape[1]
    if isinstance(solver, LU | Cholesky) and not is_square:
        raise ValueError(f"{type(solver).__name__} needs a square matrix, not {matrix.shape}")
    if isinstance(solver, QR) or not is_square:
        return _by_qr(matrix, vector)
    return (_by_cholesky if isinstance(solver, Cholesky) else xp.linalg.solve)(matrix, vector)


def linear_solve(
    operator: AbstractLinearOperator, vector: PyTree, solver: Any = None, *, throw: bool = True
) -> Solution:
    """The x at which `operator.mv(x)` is nearest to `vector`."""
    if not isinstance(solver, DirectSolver | None):
        raise TypeError(f"a linear solver must be an instance such as LU(), not {solver!r}")
    if isinstance(operator, DiagonalLinearOperator):
        ignored = lambda scale: (scale == 0) & allows_singular(solver)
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
