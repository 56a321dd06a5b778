"""Kernels of several tasks."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array
from ebbtide._tensors.calls import defer
from ebbtide._tensors.creation import randn
from ebbtide._tensors.matrix import LazyMatrix, as_matrix
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.gp._checks import require_tasks
from ebbtide.gp.kernels._base import FormulaKernel, Kernel, StructuredKernel
from ebbtide.gp.module import Constrained, ModuleList


class IndexKernel(FormulaKernel):
    """Between tasks, named by integers: a low-rank matrix plus a diagonal."""

    var = Constrained()
    _operands: ClassVar[dict[str, int]] = {"_between_tasks": 2}

    def __init__(
        self,
        num_tasks: int,
        rank: int = 1,
        prior: Any = None,
        var_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        if rank > num_tasks:
            raise ValueError(f"the rank, {rank}, is more than the number of tasks, {num_tasks}")
        super().__init__(**kwargs)
        self.covar_factor = Parameter(randn((*self._batch_shape, num_tasks, rank)))
        self._add_positive("var", (num_tasks,), var_constraint, None)
        self.raw_var.data = randn(self.raw_var.shape)
        if prior is not None:
            self.register_prior("IndexKernelPrior", prior, IndexKernel._eval_covar_matrix)

    def _eval_covar_matrix(self) -> Tensor:
        return self.covar_factor @ self.covar_factor.mT + self.var.diag_embed()

    @property
    def covar_matrix(self) -> LazyMatrix:
        return as_matrix(self._eval_covar_matrix())

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        for x in (x1, x2):
            require_tasks(x, self.raw_var.shape[-1])
        return super()._matrix(x1, x2, params)

    @property
    def _between_tasks(self) -> Tensor:
        return self._eval_covar_matrix()

    @staticmethod
    def _formula(i1: Array, i2: Array, diag: bool, matrix: Array) -> Array:
        tasks = jnp.arange(matrix.shape[-1])
        left, right = ((i == tasks).astype(matrix.dtype) for i in (i1, i2))
        return ((left @ matrix) * right).sum(-1) if diag else left @ matrix @ right.mT


class MultitaskKernel(StructuredKernel):
    """The Kronecker product of a kernel between points and one between tasks."""

    def __init__(
        self,
        data_covar_module: Kernel,
        num_tasks: int,
        rank: int = 1,
        task_covar_prior: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.task_covar_module = IndexKernel(
            num_tasks, rank, task_covar_prior, batch_shape=self._batch_shape
        )
        self.data_covar_module, self.num_tasks = data_covar_module, num_tasks

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        points = self.data_covar_module(x1, x2, **params)
        return defer(
            linop.KroneckerProductLinearOperator, points, self.task_covar_module.covar_matrix
        )


class LCMKernel(StructuredKernel):
    """A sum of multitask kernels, one for each of `base_kernels`."""

    def __init__(
        self,
        base_kernels: Sequence[Kernel],
        num_tasks: int,
        rank: int | Sequence[int] = 1,
        task_covar_prior: Any = None,
    ) -> None:
        if not base_kernels:
            raise ValueError("an LCMKernel needs at least one base kernel")
        super().__init__()
        ranks = [rank] * len(base_kernels) if isinstance(rank, int) else rank
        self.covar_module_list = ModuleList(
            MultitaskKernel(kernel, num_tasks, own, task_covar_prior)
            for kernel, own in zip(base_kernels, ranks, strict=True)
        )

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        return functools.reduce(operator.add, (k(x1, x2, **params) for k in self.covar_module_list))
