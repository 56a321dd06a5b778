"""The base class of linear operators. Their structure lives here, and their arithmetic in C."""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array, as_array, try_concrete
from ebbtide._ext import linop
from ebbtide._ext.enums import OperatorKind
from ebbtide.errors import EbbtideRuntimeError, ShapeError
from ebbtide.linop._members import members
from ebbtide.linop._parts import Parts
from ebbtide.tree_util import register_pytree_node

F = TypeVar("F", bound=Callable[..., Any])

NotPSDError = EbbtideRuntimeError


class NumericalWarning(RuntimeWarning):
    """Jitter was added to a matrix that was not positive definite."""


def warn_of_jitter(jitter: float) -> None:
    message = f"a matrix was not positive definite: added jitter of {jitter:.1e} to it"
    warnings.warn(message, NumericalWarning, stacklevel=2)


def _assembled(layout: Any, arrays: Sequence[Array]) -> Any:
    """A layout is a dict of `Parts`, with layouts for children and some places for arrays."""
    if type(layout) is not dict:
        return layout
    layout["a"], layout["b"] = _assembled(layout["a"], arrays), _assembled(layout["b"], arrays)
    for name in "xyz":
        if type(layout[name]) is int:
            layout[name] = arrays[layout[name]]
    return LinearOperator._classes.get(layout["kind"], LinearOperator)._holding(Parts(**layout))


def received(result: Any) -> tuple[Array, "LinearOperator"]:
    """The value and the operator in a binding's result."""
    arrays, layout = result
    return arrays[0], _assembled(layout, arrays)


def value_of(result: Any) -> Array:
    return received(result)[0]


def operator_of(result: Any) -> "LinearOperator":
    return received(result)[1]


def _deferring(args: Any, kwargs: dict[str, Any]) -> Any:
    """If an argument is a tensor of ebbtide.gp, its way to make the call and keep its gradient."""
    hooks = (getattr(type(x), "__defer__", None) for x in (*args, *kwargs.values()))
    return next(filter(None, hooks), None)


def _taking_tensors(function: F) -> F:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        defer = _deferring(args, kwargs)
        return defer(function, *args, **kwargs) if defer else function(*args, **kwargs)

    return cast(F, call)


@_taking_tensors
def to_linear_operator(x: Any) -> "LinearOperator":
    """A matrix as an operator. An operator is left as it is."""
    return x if isinstance(x, LinearOperator) else operator_of(linop.dense(x))


@_taking_tensors
def to_dense(x: Any) -> Array:
    """An operator as a full matrix. A matrix is left as it is."""
    return x.to_dense() if isinstance(x, LinearOperator) else as_array(x)


def _selection(index: Any, length: int) -> tuple[Any, int, int]:
    """(first, count, step), where `first` may be a vector of all the indices."""
    if isinstance(index, slice):
        picked = range(length)[index]
        return picked.start, len(picked), picked.step
    indices = jnp.atleast_1d(index)
    known = try_concrete(indices)
    if known is not None and known.dtype == bool:
        return _selection(np.arange(length)[np.asarray(known)], length)
    if known is not None and known.size:
        for extreme in (np.min(np.asarray(known)), np.max(np.asarray(known))):
            if not -length <= extreme < length:
                raise IndexError(f"index {extreme} is out of bounds for an axis with size {length}")
    return jnp.where(indices < 0, indices + length, indices), indices.size, 1


def _is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index == slice(None)


class LinearOperator:
    """A batch of matrices, held as its structure. Immutable, and a pytree of its arrays."""

    __array_ufunc__ = None  # NumPy's operators give way to the reflected ones here.
    _classes: ClassVar[dict[int, type["LinearOperator"]]] = {}
    _parts: Parts

    def __init_subclass__(cls, kind: int | None = None) -> None:
        if kind is not None:
            cls._classes[kind] = cls
        _register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        defer = _deferring(args, kwargs)
        return defer(cls, *args, **kwargs) if defer else super().__new__(cls)

    @classmethod
    def _holding(cls, parts: Parts) -> "LinearOperator":
        made = object.__new__(cls)
        made._parts = parts
        return made

    def _become(self, result: Any) -> None:
        self._parts = operator_of(result)._parts

    @property
    def shape(self) -> tuple[int, ...]:
        return self._parts.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.shape[:-2]

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        return self.shape[-2:]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._parts.dtype

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape}, {self.dtype}>"

    def to_dense(self) -> Array:
        return value_of(linop.to_dense(self))

    def diagonal(self, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
        if (offset, dim1, dim2) == (0, -2, -1):
            return value_of(linop.diagonal(self))
        self._require_matrix_axes(dim1, dim2)
        offset = offset if dim1 % self.ndim < dim2 % self.ndim else -offset
        part = self[..., max(-offset, 0) :, max(offset, 0) :] if offset else self
        return value_of(linop.diagonal(part))

    def _require_matrix_axes(self, *axes: int) -> None:
        if sorted(axis + self.ndim * (axis < 0) for axis in axes) != [self.ndim - 2, self.ndim - 1]:
            raise NotImplementedError(f"this works on the last two axes only, not on {axes}")

    @property
    def mT(self) -> "LinearOperator":
        return operator_of(linop.transpose(self))

    T = mT

    def transpose(self, dim1: int = -1, dim2: int = -2) -> "LinearOperator":
        self._require_matrix_axes(dim1, dim2)
        return self.mT

    def __getitem__(self, index: Any) -> Any:
        """Slices and index vectors of rows and columns give an operator, and integers an array.

        Two vectors pick elements pair by pair, as in NumPy.
        """
        index = index if isinstance(index, tuple) else (index,)
        gap = next((i for i, item in enumerate(index) if item is Ellipsis), len(index))
        given = index[:gap] + index[gap + 1 :]
        if len(given) > self.ndim or any(item is None for item in given):
            raise IndexError(f"{index!r} cannot index an operator of shape {self.shape}")
        *batch, row, column = given[:gap] + (slice(None),) * (self.ndim - len(given)) + given[gap:]
        sliced = isinstance(row, slice), isinstance(column, slice)
        if not any(sliced):
            row, column = jnp.broadcast_arrays(row, column)
        rows, columns = _selection(row, self.shape[-2]), _selection(column, self.shape[-1])
        part = operator_of(linop.take(self, *rows, *columns))
        if not any(sliced):
            return part.diagonal()[(*batch, slice(None) if jnp.ndim(row) else 0)]
        kept = [slice(None) if s or jnp.ndim(i) else 0 for s, i in zip(sliced, (row, column))]
        if 0 in kept:
            return part.to_dense()[(*batch, *kept)]
        return part if all(map(_is_whole, batch)) else members(part, part.batch_shape, tuple(batch))

    def add_diagonal(self, diag: Any) -> "LinearOperator":
        return operator_of(linop.add_diagonal(self, diag))

    def scaled(self, factor: Any) -> "LinearOperator":
        """`factor` has batch axes only."""
        return operator_of(linop.scaled(self, factor))

    def add_repeated(self, block: "LinearOperator") -> "LinearOperator":
        """Adds a square operator all along the diagonal, as the noise of each point's tasks is."""
        return operator_of(linop.add_repeated(self, block))

    def add_jitter(self, jitter_val: Any = 1e-3) -> "LinearOperator":
        return self.add_diagonal(jitter_val)

    def __add__(self, other: Any) -> "LinearOperator":
        if not isinstance(other, LinearOperator):
            if isinstance(other, int | float) and other == 0:
                return self
            other = self._spread(other)
        return operator_of(linop.add(self, other))

    __radd__ = __add__

    def _spread(self, x: Any) -> "LinearOperator":
        """An array that broadcasts against the matrices, as an operator of their size."""
        x = as_array(x)
        x = x.astype(jnp.result_type(x, self.dtype))
        x = x.reshape((1,) * (2 - x.ndim) + x.shape)
        rows, columns = self.matrix_shape
        if x.shape[-2:] == (rows, columns):
            return to_linear_operator(x)
        if x.shape[-2] not in (1, rows) or x.shape[-1] not in (1, columns):
            raise ShapeError(f"shape {x.shape} does not fit an operator of shape {self.shape}")
        if x.shape[-1] == 1:
            left, right = (
                jnp.broadcast_to(x, (*x.shape[:-2], rows, 1)),
                np.ones((1, columns), x.dtype),
            )
            return to_linear_operator(left) @ to_linear_operator(right)
        return to_linear_operator(np.ones((rows, 1), x.dtype)) @ to_linear_operator(x)

    def __neg__(self) -> "LinearOperator":
        return self * -1.0

    def __sub__(self, other: Any) -> "LinearOperator":
        return self + -other

    def __rsub__(self, other: Any) -> "LinearOperator":
        return -self + other

    def __mul__(self, other: Any) -> "LinearOperator":
        """Elementwise: a batch of factors has the shape (..., 1, 1)."""
        if not isinstance(other, LinearOperator):
            shape = jnp.shape(other)
            if all(length == 1 for length in shape[-2:]):
                factor = jnp.reshape(other, shape[:-2]) if shape else other
                return operator_of(linop.scaled(self, factor))
            other = self._spread(other)
        return operator_of(linop.elementwise(self, other))

    __rmul__ = mul = __mul__

    def __truediv__(self, other: Any) -> "LinearOperator":
        return self * operator.truediv(1.0, other)

    def matmul(self, other: Any) -> Any:
        """An operator for an operator, and an array for an array."""
        if isinstance(other, LinearOperator):
            return operator_of(linop.product(self, other))
        return value_of(linop.matmul(self, other))

    __matmul__ = matmul

    def __rmatmul__(self, other: Any) -> Any:
        if jnp.ndim(other) == 1:
            return self.mT @ other
        return jnp.matrix_transpose(self.mT @ jnp.matrix_transpose(other))

    def solve(self, right_tensor: Any, left_tensor: Any = None) -> Array:
        solution = value_of(linop.solve(self, to_dense(right_tensor)))
        return solution if left_tensor is None else jnp.matmul(left_tensor, solution)

    def solve_iteratively(
        self, right_tensor: Any, tolerance: float = 1e-4, max_steps: int = 1000, rank: int = 50
    ) -> Array:
        """By conjugate gradients, with a pivoted Cholesky preconditioner of this rank."""
        return value_of(linop.solve_iteratively(self, right_tensor, tolerance, max_steps, rank))

    def logdet(self) -> Array:
        return value_of(linop.logdet(self))

    def inv_quad(self, inv_quad_rhs: Any, reduce_inv_quad: bool = True) -> Array:
        """b' A^-1 b for each column b, or their sum."""
        columns = as_array(inv_quad_rhs)
        columns = columns[:, None] if columns.ndim == 1 else columns
        return jnp.sum(columns * self.solve(columns), (-2, -1) if reduce_inv_quad else -2)

    def inv_quad_logdet(
        self, inv_quad_rhs: Any = None, logdet: bool = False, reduce_inv_quad: bool = True
    ) -> tuple[Array | None, Array | None]:
        quadratic = None if inv_quad_rhs is None else self.inv_quad(inv_quad_rhs, reduce_inv_quad)
        return quadratic, self.logdet() if logdet else None

    @property
    def root(self) -> "LinearOperator":
        """R, where this is R R'."""
        return self._parts.a if self._parts.kind == OperatorKind.ROOT else self.cholesky()

    def cholesky(self, upper: bool = False) -> "LinearOperator":
        lower = operator_of(linop.cholesky(self))
        return lower.mT if upper else lower


def _register(cls: type[LinearOperator]) -> None:
    def flatten(op: LinearOperator) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        kind, shape, dtype, a, b, x, y, flag, functions, z = op._parts
        return (a, b, x, y, z), (kind, shape, dtype, flag, functions)

    def unflatten(rest: tuple[Any, ...], children: Any) -> LinearOperator:
        (kind, shape, dtype, flag, functions), (a, b, x, y, z) = rest, children
        return cls._holding(Parts(kind, shape, dtype, a, b, x, y, flag, functions, z))

    register_pytree_node(cls, flatten, unflatten)


_register(LinearOperator)


@_taking_tensors
def psd_safe_cholesky(
    A: Any, upper: bool = False, *, jitter: float | None = None, max_tries: int | None = None
) -> Array:
    """The Cholesky factor, with growing jitter and a NumericalWarning if that is needed."""
    lower = operator_of(linop.cholesky(to_linear_operator(A), jitter, max_tries))
    return (lower.mT if upper else lower).to_dense()
