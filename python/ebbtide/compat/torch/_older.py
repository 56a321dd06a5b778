"""The names that torch's linear algebra had before `torch.linalg`."""

from typing import NamedTuple

from ebbtide.compat.torch import linalg
from ebbtide.compat.torch.linalg import pinv as pinverse
from ebbtide.compat.torch.linalg import slogdet
from ebbtide.gp import Tensor

__all__ = ["cholesky", "pinverse", "slogdet", "svd", "triangular_solve"]


class _Singular(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The triangular factor."""
    return linalg.cholesky(input, upper=upper)


def svd(input: Tensor, some: bool = True) -> _Singular:
    """U, the singular values and V, which is not transposed."""
    left, values, right = linalg.svd(input, not some)
    return _Singular(left, values, right.mT)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    """The solution, and a copy of A."""
    solution = linalg.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return solution, A.expand(*solution.shape[:-2], -1, -1).clone()
