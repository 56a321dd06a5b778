"""Dense linear algebra."""

from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide.gp import Tensor, apply

__all__ = ["cholesky", "eigh", "eigvalsh", "inv", "norm", "solve", "solve_triangular"]


def norm(x: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    return apply(jnp.linalg.norm, x, ord, dim, keepdim)


def solve(a: Tensor, b: Tensor) -> Tensor:
    return apply(jnp.linalg.solve, a, b)


def inv(a: Tensor) -> Tensor:
    return apply(jnp.linalg.inv, a)


def cholesky(a: Tensor) -> Tensor:
    factor = apply(jnp.linalg.cholesky, a)
    if factor.isnan().any():
        raise RuntimeError("the matrix is not positive definite")
    return factor


def solve_triangular(a: Tensor, b: Tensor, *, upper: bool) -> Tensor:
    return apply(ebbtide.scipy.linalg.solve_triangular, a, b, lower=not upper)


def eigvalsh(a: Tensor) -> Tensor:
    return apply(jnp.linalg.eigvalsh, a)


def eigh(a: Tensor) -> tuple[Tensor, Tensor]:
    return apply(lambda a: tuple(jnp.linalg.eigh(a)), a)
