"""Functions of a tensor or a lazy matrix."""

from collections.abc import Callable
from typing import Any

import ebbtide
from ebbtide._tensors.calls import apply
from ebbtide._tensors.matrix import as_matrix
from ebbtide._tensors.tensor import Tensor

__all__ = [
    "add_diagonal",
    "add_jitter",
    "inv_matmul",
    "inv_quad",
    "inv_quad_logdet",
    "log_normal_cdf",
    "logdet",
    "root_decomposition",
    "root_inv_decomposition",
    "solve",
]


def _of_matrix(name: str) -> Callable[..., Any]:
    def function(input: Any, *args: Any, **options: Any) -> Any:
        """The `LazyMatrix` method of this name."""
        return getattr(as_matrix(input), name)(*args, **options)

    return function


add_diagonal, logdet = _of_matrix("add_diagonal"), _of_matrix("logdet")
inv_quad, inv_quad_logdet = _of_matrix("inv_quad"), _of_matrix("inv_quad_logdet")
root_decomposition = _of_matrix("root_decomposition")
root_inv_decomposition = _of_matrix("root_inv_decomposition")


def solve(input: Any, rhs: Any, lhs: Any = None) -> Tensor:
    """`lhs @ inverse(input) @ rhs`."""
    return as_matrix(input).solve(rhs, lhs)


inv_matmul = solve


def add_jitter(input: Any, jitter_val: float = 1e-3) -> Any:
    """Adds to the diagonal. A tensor stays a tensor."""
    total = as_matrix(input).add_jitter(jitter_val)
    return total.to_dense() if isinstance(input, Tensor) else total


def log_normal_cdf(x: Tensor) -> Tensor:
    """The logarithm of the standard normal distribution function."""
    return apply(ebbtide.scipy.special.log_ndtr, x)
