"""The constructors of linear operators, under linear_operator's names."""

import functools
from collections.abc import Callable
from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._ext import linop
from ebbtide._ext.enums import OperatorKind as Kind
from ebbtide.linop._operator import LinearOperator, operator_of, to_dense, to_linear_operator


def _folded(combine: Callable[[Any, Any], Any], terms: tuple[Any, ...]) -> LinearOperator:
    if not terms:
        raise ValueError("at least one operator is needed")
    return functools.reduce(lambda a, b: operator_of(combine(a, b)), map(to_linear_operator, terms))


class DenseLinearOperator(LinearOperator, kind=Kind.DENSE):
    """A matrix that is stored in full."""

    def __init__(self, tsr: Any) -> None:
        self._become(linop.dense(tsr))


class DiagLinearOperator(LinearOperator, kind=Kind.DIAG):
    """A diagonal matrix, stored as its diagonal."""

    def __init__(self, diag: Any) -> None:
        self._become(linop.diag(diag))


class ConstantDiagLinearOperator(DiagLinearOperator):
    """`diag_values` has the shape (..., 1)."""

    def __init__(self, diag_values: Any, diag_shape: int) -> None:
        super().__init__(jnp.broadcast_to(diag_values, (*jnp.shape(diag_values)[:-1], diag_shape)))


class IdentityLinearOperator(DiagLinearOperator):
    """The identity matrix, which stores nothing."""

    def __init__(
        self, diag_shape: int, batch_shape: tuple[int, ...] = (), dtype: Any = None
    ) -> None:
        super().__init__(jnp.ones((*batch_shape, diag_shape), dtype))


class ZeroLinearOperator(DiagLinearOperator):
    """A square matrix of zeros."""

    def __init__(self, *sizes: int, dtype: Any = None) -> None:
        if sizes[-1] != sizes[-2]:
            raise NotImplementedError(f"a zero operator must be square, not of shape {sizes}")
        super().__init__(jnp.zeros(sizes[:-1], dtype))


class TriangularLinearOperator(LinearOperator, kind=Kind.TRIANGULAR):
    """Reads one triangle of `tensor`."""

    def __init__(self, tensor: Any, upper: bool = False) -> None:
        self._become(linop.triangular(to_dense(tensor), upper))


class RootLinearOperator(LinearOperator, kind=Kind.ROOT):
    """root root'"""

    def __init__(self, root: Any) -> None:
        self._become(linop.root(to_linear_operator(root)))


class CholLinearOperator(RootLinearOperator):
    """L L' from the lower triangular L, or U' U from the upper triangular U."""

    def __init__(self, chol: Any, upper: bool = False) -> None:
        if not isinstance(chol, LinearOperator) or chol._parts.kind == Kind.DENSE:
            chol = TriangularLinearOperator(chol, upper)
        super().__init__(chol.mT if upper else chol)


class ConstantMulLinearOperator(LinearOperator, kind=Kind.SCALED):
    """`constant` has batch axes only."""

    def __init__(self, base_linear_op: Any, constant: Any) -> None:
        self._become(linop.scaled(to_linear_operator(base_linear_op), constant))


class SumLinearOperator(LinearOperator, kind=Kind.SUM):
    """The sum of operators."""

    def __init__(self, *linear_ops: Any) -> None:
        self._parts = _folded(linop.add, linear_ops)._parts


class MatmulLinearOperator(LinearOperator, kind=Kind.PRODUCT):
    """The matrix product of two operators."""

    def __init__(self, left_linear_op: Any, right_linear_op: Any) -> None:
        self._parts = _folded(linop.product, (left_linear_op, right_linear_op))._parts


class MulLinearOperator(LinearOperator, kind=Kind.ELEMENTWISE):
    """The elementwise product of two operators."""

    def __init__(self, left_linear_op: Any, right_linear_op: Any) -> None:
        self._parts = _folded(linop.elementwise, (left_linear_op, right_linear_op))._parts


class KroneckerProductLinearOperator(LinearOperator, kind=Kind.KRONECKER):
    """The Kronecker product of operators."""

    def __init__(self, *linear_ops: Any) -> None:
        self._parts = _folded(linop.kronecker, linear_ops)._parts


def _blocks(members: Any, block_dim: int) -> LinearOperator:
    op = to_linear_operator(members)
    if block_dim in (-3, op.ndim - 3):
        return op
    if not 0 <= block_dim + op.ndim * (block_dim < 0) < op.ndim - 2:
        raise ValueError(f"axis {block_dim} of shape {op.shape} is not a batch axis")
    return to_linear_operator(jnp.moveaxis(op.to_dense(), block_dim, -3))


class BlockDiagLinearOperator(LinearOperator):
    """The members of a batch axis, one after another along the diagonal."""

    def __init__(self, base_linear_op: Any, block_dim: int = -3) -> None:
        self._become(linop.block_diagonal(_blocks(base_linear_op, block_dim), False))


class BlockInterleavedLinearOperator(LinearOperator):
    """The same, but the members take turns, row by row."""

    def __init__(self, base_linear_op: Any, block_dim: int = -3) -> None:
        self._become(linop.block_diagonal(_blocks(base_linear_op, block_dim), True))


def _evaluate(covariance: Callable[..., Any], diag: bool, x1: Array, x2: Array) -> tuple[Array]:
    result = covariance(x1, x2, diag)
    if diag and isinstance(result, LinearOperator):
        return (result.diagonal(),)
    return (to_dense(result),)


class KernelLinearOperator(LinearOperator, kind=Kind.KERNEL):
    """The covariances between the points x1, (..., n, d), and x2, (..., m, d).

    `covariance(x1, x2, diag)` is traced on subsets of the points when they are needed. It returns
    (..., n, m), or if `diag` is true the (..., n) covariances of the points taken in pairs.
    """

    def __init__(self, x1: Any, x2: Any, covariance: Callable[[Array, Array, bool], Any]) -> None:
        functions = tuple(functools.partial(_evaluate, covariance, diag) for diag in (False, True))
        self._become(linop.kernel(x1, x2, functions))


class ToeplitzLinearOperator(LinearOperator, kind=Kind.TOEPLITZ):
    """Symmetric, and constant along each diagonal. Products and solves store no matrix."""

    def __init__(self, column: Any) -> None:
        self._become(linop.toeplitz(column))
