"""Kernels of a process and its derivatives. Each point has its value, then a row for each."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import ebbtide
import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.calls import defer
from ebbtide._tensors.matrix import LazyMatrix, as_matrix
from ebbtide._tensors.tensor import Tensor
from ebbtide.gp._checks import is_inherited
from ebbtide.gp.kernels._base import StructuredKernel
from ebbtide.gp.kernels._families import MaternKernel, PolynomialKernel, RBFKernel


def _with_slopes(function: Callable[[Array], Array], x: Array, orders: int) -> Array:
    """`function(x)` and, along a new last axis, its derivatives as all points move in each
    dimension."""

    def slope(of: Callable[[Array], Array], direction: Array, at: Array) -> Array:
        return ebbtide.jvp(of, (at,), (jnp.broadcast_to(direction, at.shape),))[1]

    directions = jnp.eye(x.shape[-1], dtype=x.dtype)
    found, latest = [function(x)], [function] * len(directions)
    for _ in range(orders):
        latest = [functools.partial(slope, *pair) for pair in zip(latest, directions)]
        found += [each(x) for each in latest]
    return jnp.stack(found, -1)


class _WithDerivatives(StructuredKernel):
    _orders = 1
    _is_of_lags = False
    _operands: ClassVar[dict[str, int]]  # These two are those of the kernel of the values.
    _formula: Callable[..., Array]

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if not is_inherited(self, "covar_dist"):
            raise NotImplementedError(f"{type(self).__name__} would not use its covar_dist")
        formula, orders = self._formula, self._orders
        (parameter,) = (getattr(self, name) for name in self._operands)

        def covariance(diag: bool, x1: Array, x2: Array, parameter: Array) -> Array:
            def from_first(a: Array) -> Array:
                return _with_slopes(lambda b: formula(a, b, diag, parameter), x2, orders)

            blocks = _with_slopes(from_first, x1, orders)  # (..., n, m, of x2, of x1)
            if diag:
                return jnp.diagonal(blocks, 0, -2, -1).reshape(*blocks.shape[:-3], -1)
            rows = x1.shape[-2] * blocks.shape[-1]
            return jnp.moveaxis(blocks, -1, -3).reshape(*blocks.shape[:-4], rows, -1)

        matrix = as_matrix(defer(covariance, False, x1, x2, parameter))
        return matrix.with_diagonal(
            defer(covariance, True, x1, x2, parameter) if x1 is x2 else None
        )


class RBFKernelGrad(_WithDerivatives, RBFKernel):
    """For each point, the value and then its derivative in each dimension."""


class RBFKernelGradGrad(RBFKernelGrad):
    """The same, and then the second derivative in each dimension."""

    _orders = 2


class Matern52KernelGrad(_WithDerivatives, MaternKernel):
    """The Matérn kernel of order 5/2, with first derivatives."""

    def __init__(self, nu: float = 2.5, **kwargs: Any) -> None:
        if nu != 2.5:
            raise ValueError(f"this kernel has nu=2.5, not {nu}")
        super().__init__(nu, **kwargs)


class PolynomialKernelGrad(_WithDerivatives, PolynomialKernel):
    """The polynomial kernel, with first derivatives."""
