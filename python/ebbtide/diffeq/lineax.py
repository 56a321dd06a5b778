"""The operators of Lineax that a diffusion may return, and its names for a dense LU solve."""

import operator
from typing import Any

import ebbtide.numpy as xp
from ebbtide._types import PyTree
from ebbtide.module import Module
from ebbtide.tree_util import tree_map

__all__ = [
    "LU",
    "AbstractLinearOperator",
    "AutoLinearSolver",
    "DiagonalLinearOperator",
    "MatrixLinearOperator",
]


class AbstractLinearOperator(Module):
    def mv(self, vector: PyTree) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define mv")


class DiagonalLinearOperator(AbstractLinearOperator):
    diagonal: PyTree

    def mv(self, vector: PyTree) -> PyTree:
        return tree_map(operator.mul, self.diagonal, vector)


class MatrixLinearOperator(AbstractLinearOperator):
    matrix: Any

    def mv(self, vector: Any) -> Any:
        return xp.matmul(self.matrix, vector)


class LU(Module):
    """What implicit stages and the implicit adjoint always use."""


class AutoLinearSolver(Module):
    """Stands for LU."""

    well_posed: bool | None


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Ebbtide does not have lineax.{name}")
