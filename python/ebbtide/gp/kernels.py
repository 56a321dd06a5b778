"""Covariance functions. Calling one gives a lazy matrix, of which only what is used is computed."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import _gp_numerics as numerics
from ebbtide import linop
from ebbtide._core import Array
from ebbtide.errors import ShapeError
from ebbtide.gp._checks import as_points, require_finite, require_tasks
from ebbtide.gp._making import randn
from ebbtide.gp._matrix import LazyMatrix, as_matrix
from ebbtide.gp._tensor import Parameter, Size, Tensor, apply, as_tensor, defer
from ebbtide.gp.constraints import Positive
from ebbtide.gp.module import Constrained, Module, ModuleList, as_batch_shape, frozen

__all__ = [
    "AdditiveKernel",
    "IndexKernel",
    "Kernel",
    "LinearKernel",
    "MaternKernel",
    "MultitaskKernel",
    "PeriodicKernel",
    "PolynomialKernel",
    "ProductKernel",
    "RBFKernel",
    "RQKernel",
    "ScaleKernel",
]


def _dense(block: Any) -> Tensor:
    return as_tensor(block.to_dense() if hasattr(block, "to_dense") else block)


def _operator(rebuild: Callable[..., Any], x1: Array, x2: Array, *arrays: Array) -> Any:
    kernel, params = rebuild(*arrays)

    def covariance(x1: Array, x2: Array, diag: bool) -> Array:
        return kernel._block(as_tensor(x1), as_tensor(x2), diag, params).array

    return linop.KernelLinearOperator(x1, x2, covariance)


class Kernel(Module):
    """A subclass defines `forward(x1, x2, diag=False, **params)`.

    That is traced on any subsets of the points, so each entry may depend only on its own two.
    """

    has_lengthscale = False
    is_stationary = False
    lengthscale = Constrained()
    ard_num_dims: int | None = None
    _batch_shape = Size()

    def __init__(
        self,
        ard_num_dims: int | None = None,
        batch_shape: Any = None,
        active_dims: Any = None,
        lengthscale_prior: Any = None,
        lengthscale_constraint: Any = None,
        eps: float = 1e-6,
    ) -> None:
        self.ard_num_dims, self.eps = ard_num_dims, eps
        self._batch_shape = as_batch_shape(batch_shape)
        dims = None if active_dims is None else as_tensor(active_dims, "int64").view(-1)
        self.register_buffer("active_dims", dims)
        if self.has_lengthscale:
            self._add_positive(
                "lengthscale", (1, ard_num_dims or 1), lengthscale_constraint, lengthscale_prior
            )

    def _add_positive(self, name: str, shape: tuple[int, ...], constraint: Any, prior: Any) -> None:
        constraint = Positive() if constraint is None else constraint
        self._add_hyperparameter(name, (*self._batch_shape, *shape), constraint, prior)

    def sub_kernels(self) -> list["Kernel"]:
        return [x for x in self.modules() if isinstance(x, Kernel) and x is not self]

    @property
    def batch_shape(self) -> Size:
        return Size(jnp.broadcast_shapes(*(x._batch_shape for x in (self, *self.sub_kernels()))))

    def covar_dist(
        self, x1: Tensor, x2: Tensor, diag: bool = False, square_dist: bool = False, **params: Any
    ) -> Tensor:
        """As in GPyTorch a distance is never quite 0, so a kernel may divide by it."""
        distance = apply(numerics.distance, x1, x2, diag, square_dist)
        return distance if square_dist else distance.clamp_min(1e-15)

    def _active(self, x: Tensor) -> Tensor:
        if (dims := vars(self).get("active_dims")) is not None:
            x = x[..., dims]
        if self.ard_num_dims not in (None, x.shape[-1]):
            raise ShapeError(
                f"{type(self).__name__} has ard_num_dims={self.ard_num_dims}, but the points have "
                f"{x.shape[-1]} dimensions"
            )
        return x

    def _block(self, x1: Tensor, x2: Tensor, diag: bool, params: dict[str, Any]) -> Tensor:
        """Under a trace: the covariance of two sets of points, or of their pairs."""
        x1, x2 = self._active(x1), self._active(x2)
        block = _dense(self.forward(x1, x2, **({"diag": True} if diag else {}), **params))
        if not diag or block.ndim < max(x1.ndim, x2.ndim, len(self.batch_shape) + 2):
            return block

        # This kernel ignores `diag`, so it is given one pair at a time.
        def of_pair(a: Array, b: Array) -> Array:
            pair = as_tensor(a[..., None, :]), as_tensor(b[..., None, :])
            return _dense(self.forward(*pair, **params)).array[..., 0, 0]

        return apply(ebbtide.vmap(of_pair, -2, -1), x1, x2)

    def __call__(self, x1: Any, x2: Any = None, diag: bool = False, **params: Any) -> Any:
        if params.pop("last_dim_is_batch", False):
            raise NotImplementedError("last_dim_is_batch is not supported")
        x1 = require_finite("kernel's inputs", as_points(x1))
        x2 = x1 if x2 is None else require_finite("kernel's inputs", as_points(x2))
        if x1.shape[-1] != x2.shape[-1]:
            raise ShapeError(
                f"points of shapes {tuple(x1.shape)} and {tuple(x2.shape)} differ in dimension"
            )
        matrix = self._matrix(x1, x2, params)
        return matrix.diagonal() if diag else matrix

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        tensors, rebuild = frozen((self, params))
        return defer(_operator, rebuild, x1, x2, *tensors)

    def __add__(self, other: "Kernel") -> "AdditiveKernel":
        return AdditiveKernel(*_terms(self, AdditiveKernel), *_terms(other, AdditiveKernel))

    def __mul__(self, other: "Kernel") -> "ProductKernel":
        return ProductKernel(*_terms(self, ProductKernel), *_terms(other, ProductKernel))


def _terms(kernel: Kernel, kind: type) -> list[Kernel]:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernels combine only with kernels, not with {kernel!r}; see ScaleKernel")
    return list(kernel.kernels) if type(kernel) is kind else [kernel]


class RBFKernel(Kernel):
    has_lengthscale = is_stationary = True

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "rbf", x1, x2, diag, self.lengthscale)


class MaternKernel(Kernel):
    has_lengthscale = is_stationary = True

    def __init__(self, nu: float = 2.5, **kwargs: Any) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu}")
        super().__init__(**kwargs)
        self.nu = nu

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, f"matern{int(2 * self.nu)}2", x1, x2, diag, self.lengthscale)


class RQKernel(Kernel):
    has_lengthscale = is_stationary = True
    alpha = Constrained()

    def __init__(self, alpha_constraint: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._add_positive("alpha", (1,), alpha_constraint, None)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "rq", x1, x2, diag, self.lengthscale, self.alpha[..., None])


class PeriodicKernel(Kernel):
    has_lengthscale = is_stationary = True
    period_length = Constrained()

    def __init__(
        self, period_length_prior: Any = None, period_length_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        shape = (1, self.ard_num_dims or 1)
        self._add_positive("period_length", shape, period_length_constraint, period_length_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(
            numerics.kernel, "periodic", x1, x2, diag, self.lengthscale, self.period_length
        )


class LinearKernel(Kernel):
    variance = Constrained()

    def __init__(
        self,
        ard_num_dims: int | None = None,
        variance_prior: Any = None,
        variance_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(ard_num_dims, **kwargs)
        self._add_positive("variance", (1, ard_num_dims or 1), variance_constraint, variance_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return apply(numerics.kernel, "linear", x1, x2, diag, None, self.variance)


class PolynomialKernel(Kernel):
    offset = Constrained()

    def __init__(
        self, power: int, offset_prior: Any = None, offset_constraint: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.power = int(power)
        self._add_positive("offset", (1,), offset_constraint, offset_prior)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        products = apply(numerics.kernel, "linear", x1, x2, diag)
        return (products + (self.offset if diag else self.offset[..., None])) ** self.power


class ScaleKernel(Kernel):
    outputscale = Constrained()

    def __init__(
        self,
        base_kernel: Kernel,
        outputscale_prior: Any = None,
        outputscale_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        if (dims := vars(base_kernel).get("active_dims")) is not None:
            kwargs["active_dims"] = dims
        super().__init__(**kwargs)
        self.base_kernel = base_kernel
        self._batch_shape = self.batch_shape
        self._add_positive("outputscale", (), outputscale_constraint, outputscale_prior)

    def _active(self, x: Tensor) -> Tensor:
        """The base kernel's active dimensions, listed here too as in GPyTorch, apply only once."""
        return super()._active(x) if vars(self.base_kernel).get("active_dims") is None else x

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        scale = self.outputscale[..., None] if diag else self.outputscale[..., None, None]
        return scale * self.base_kernel._block(x1, x2, diag, params)


class _Combination(Kernel):
    _combine: Any

    def __init__(self, *kernels: Kernel) -> None:
        super().__init__()
        self.kernels = ModuleList(kernels)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return functools.reduce(
            self._combine, [k._block(x1, x2, diag, params) for k in self.kernels]
        )

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if any(isinstance(kernel, MultitaskKernel) for kernel in self.sub_kernels()):
            return functools.reduce(self._combine, [k(x1, x2, **params) for k in self.kernels])
        return super()._matrix(x1, x2, params)


class AdditiveKernel(_Combination):
    _combine = operator.add


class ProductKernel(_Combination):
    _combine = operator.mul


class IndexKernel(Kernel):
    """Between tasks, named by integers: a low-rank matrix plus a diagonal."""

    var = Constrained()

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
            require_tasks(self._active(x), self.raw_var.shape[-1])
        return super()._matrix(x1, x2, params)

    def forward(self, i1: Tensor, i2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        def looked_up(matrix: Array, i1: Array, i2: Array) -> Array:
            tasks = jnp.arange(matrix.shape[-1])
            left, right = ((i == tasks).astype(matrix.dtype) for i in (i1, i2))
            return ((left @ matrix) * right).sum(-1) if diag else left @ matrix @ right.mT

        return apply(looked_up, self._eval_covar_matrix(), i1, i2)


class MultitaskKernel(Kernel):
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

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        raise NotImplementedError("a MultitaskKernel can be added or multiplied, but not wrapped")

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        points = self.data_covar_module(self._active(x1), self._active(x2), **params)
        return defer(
            linop.KroneckerProductLinearOperator, points, self.task_covar_module.covar_matrix
        )
