"""The base class of kernels, and their multiples, sums and products."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array, is_traced
from ebbtide._tensors.along_axes import sizes_of
from ebbtide._tensors.calls import apply, defer, defer_as
from ebbtide._tensors.creation import identities
from ebbtide._tensors.descriptions import Device, Size
from ebbtide._tensors.matrix import LazyMatrix, as_matrix, matrix_type
from ebbtide._tensors.modes import get_default_dtype
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.errors import ShapeError
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._checks import (
    as_points,
    is_evenly_spaced,
    is_inherited,
    refuse_unknown,
    require_finite,
)
from ebbtide.gp.constraints import Positive
from ebbtide.gp.kernels import _tracing
from ebbtide.gp.module import Constrained, Module, ModuleList, as_batch_shape


def _from_first_row(row: linop.LinearOperator) -> linop.LinearOperator:
    return linop.ToeplitzLinearOperator(row.to_dense()[..., 0, :])


class Kernel(Module):
    """A subclass defines `forward(x1, x2, diag=False, **params)`."""

    has_lengthscale = False
    _is_of_lags = False  # Whether to use that a covariance depends only on the distance.
    is_stationary = False
    lengthscale = Constrained()
    ard_num_dims: int | None = None
    _batch_shape = Size()
    device = Device()

    def __init__(
        self,
        ard_num_dims: int | None = None,
        batch_shape: Any = None,
        active_dims: Any = None,
        lengthscale_prior: Any = None,
        lengthscale_constraint: Any = None,
        eps: float = 1e-6,
        **ignored: Any,
    ) -> None:
        refuse_unknown(self, ignored)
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

    def named_sub_kernels(self) -> list[tuple[str, "Kernel"]]:
        return [(n, x) for n, x in self.named_modules() if isinstance(x, Kernel) and x is not self]

    def sub_kernels(self) -> list["Kernel"]:
        return [x for _, x in self.named_sub_kernels()]

    @property
    def batch_shape(self) -> Size:
        return Size(jnp.broadcast_shapes(*(x._batch_shape for x in (self, *self.sub_kernels()))))

    @batch_shape.setter
    def batch_shape(self, shape: Any) -> None:
        self._batch_shape = as_batch_shape(shape)

    @property
    def dtype(self) -> Any:
        dtypes = {x.dtype for x in self.parameters()}
        if len(dtypes) > 1:
            raise RuntimeError(f"a kernel that mixes {dtypes} has no one dtype")
        return dtypes.pop() if dtypes else get_default_dtype()

    def num_outputs_per_input(self, x1: Any, x2: Any) -> int:
        """How many rows of the covariance each point has."""
        return self(x1[..., :1, :], x2[..., :1, :]).shape[-2]

    def _rebatched(self, batch: tuple[int, ...], pick: Callable[[Tensor], Tensor]) -> Self:
        other = copy.deepcopy(self)
        kernels: list[Kernel] = [*other.sub_kernels(), other]
        for kernel in kernels:
            if rank := len(kernel._batch_shape):
                for name, x in kernel._own_parameters() + kernel._own_buffers():
                    if name != "active_dims":
                        x.data = pick(x.detach().expand(*batch, *x.shape[rank:]))
            elif batch == self.batch_shape:
                continue
            else:
                for _, x in kernel._own_parameters():
                    x.data = pick(x.detach().expand(*batch, *x.shape))
            kernel._batch_shape = pick(as_tensor(np.zeros(batch))).shape
        return other

    def __getitem__(self, index: Any) -> Self:
        """A copy with some members of the batch."""
        return self._rebatched(self.batch_shape, lambda x: x[index]) if self.batch_shape else self

    __iter__ = None  # Or a kernel with no batch would give itself for ever.

    def expand_batch(self, *sizes: Any) -> Self:
        """A copy whose parameters are repeated to this batch shape."""
        return self._rebatched(sizes_of(sizes), lambda x: x)

    def covar_dist(
        self, x1: Tensor, x2: Tensor, diag: bool = False, square_dist: bool = False, **params: Any
    ) -> Tensor:
        """As in GPyTorch a distance is never quite 0, so a kernel may divide by it."""
        if params.get("last_dim_is_batch"):
            x1, x2 = (x.mT.unsqueeze(-1) for x in (x1, x2))
        distance = apply(numerics.distance, x1, x2, diag, square_dist)
        return distance if square_dist else distance.clamp_min(1e-15)

    def _active(self, x: Tensor) -> Tensor:
        if (dims := vars(self).get("active_dims")) is not None:
            takes_all = not is_traced(dims.array) and dims.tolist() == list(range(x.shape[-1]))
            x = x if takes_all else x[..., dims]
        if self.ard_num_dims not in (None, x.shape[-1]):
            raise ShapeError(
                f"{type(self).__name__} has ard_num_dims={self.ard_num_dims}, but the points have "
                f"{x.shape[-1]} dimensions"
            )
        return x

    def __call__(self, x1: Any, x2: Any = None, diag: bool = False, **params: Any) -> Any:
        is_square = x2 is None or x2 is x1
        first = require_finite("kernel's inputs", as_points(x1))
        second = first if is_square else require_finite("kernel's inputs", as_points(x2))
        x1 = self._active(first)
        x2 = x1 if is_square else self._active(second)
        if x1.shape[-1] != x2.shape[-1]:
            raise ShapeError(
                f"points of shapes {tuple(x1.shape)} and {tuple(x2.shape)} differ in dimension"
            )
        if not is_inherited(self, "forward", "covar_dist"):
            return _tracing.of_users_kernel(self, x1, x2, diag, params)
        if params.pop("last_dim_is_batch", False):
            if not is_inherited(self, "__call__"):
                raise NotImplementedError("last_dim_is_batch cannot pass through your __call__")
            lines = self._along_each(first, second, params)
            matrix = as_matrix(
                defer(lambda *parts: jnp.stack([a.to_dense() for a in parts], -3), *lines)
            )
        elif x1 is x2 and self._is_of_lags and is_evenly_spaced(x1):
            matrix = self._by_lags(x1, params)
        else:
            matrix = self._matrix(x1, x2, params)
        return matrix.diagonal() if diag else matrix

    def _along(
        self, axis: int, x1: Tensor, x2: Tensor, count: int, params: dict[str, Any]
    ) -> LazyMatrix:
        """Between points that lie along one of `count` axes, given as their one coordinate."""
        kernels = self, *self.sub_kernels()
        chooses = any(vars(kernel).get("active_dims") is not None for kernel in kernels)
        if chooses or any(kernel.ard_num_dims not in (None, 1) for kernel in kernels):
            unit = identities((), count, x1.dtype)[axis]
            x1, x2 = (x1 * unit,) * 2 if x1 is x2 else (x1 * unit, x2 * unit)
        if chooses or not is_inherited(self, "__call__", "forward", "covar_dist"):
            return as_matrix(self(x1, x2, **params))
        return self._matrix(x1, x2, params)

    def _by_lags(self, x: Tensor, params: dict[str, Any]) -> LazyMatrix:
        """Of points that are evenly spaced along a line."""
        return defer(_from_first_row, self._matrix(x[:1], x, params))

    def _along_each(
        self, x1: Tensor, x2: Tensor, params: dict[str, Any], axes: Any = None
    ) -> list[LazyMatrix]:
        """By default, along each of its active dimensions."""
        firsts, dims = x1.split(1, -1), vars(self).get("active_dims")
        seconds = firsts if x1 is x2 else x2.split(1, -1)
        axes = axes or (range(len(firsts)) if dims is None else dims.tolist())
        return [self._along(d, firsts[d], seconds[d], len(firsts), params) for d in axes]

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        """Of points that have only their active dimensions."""
        return _tracing.of_users_kernel(self, x1, x2, False, params)

    def __add__(self, other: "Kernel") -> "AdditiveKernel":
        return AdditiveKernel(*_terms(self, AdditiveKernel), *_terms(other, AdditiveKernel))

    def __mul__(self, other: "Kernel") -> "ProductKernel":
        return ProductKernel(*_terms(self, ProductKernel), *_terms(other, ProductKernel))


def _operator(formula: Callable[..., Array], x1: Array, x2: Array, *parameters: Array) -> Any:
    return linop.KernelLinearOperator(x1, x2, lambda *args: formula(*args, *parameters))


class FormulaKernel(Kernel):
    """One whose entries each come from their own two points, by a function of arrays."""

    # The attributes that follow (x1, x2, diag), each with how many of its axes are not batch axes.
    _operands: ClassVar[dict[str, int]]
    _formula: Callable[..., Array]
    # If it is of the distance over its first operand, whether it asks `covar_dist` for squares.
    _takes_squares: bool | None = None

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if params.get("last_dim_is_batch"):
            raise NotImplementedError("last_dim_is_batch is taken by a call, and not by forward")
        operands = [getattr(self, name) for name in self._operands]
        if is_inherited(self, "covar_dist"):
            return apply(self._formula, x1, x2, diag, *operands)
        return self._by_own_distance(x1, x2, diag, *operands)

    def _by_own_distance(
        self, x1: Tensor, x2: Tensor, diag: bool, scale: Tensor, *others: Tensor
    ) -> Tensor:
        """For a subclass's `covar_dist`: the formula between 0 and a point at that distance."""
        if self._takes_squares is None:
            raise NotImplementedError(f"{type(self).__name__} would not use its covar_dist")
        options = {"square_dist": True} if self._takes_squares else {}
        found = self.covar_dist(x1 / scale, x2 / scale, diag=diag, **options)
        distances = found.clamp_min(1e-30).sqrt() if self._takes_squares else found
        points = (distances if diag else distances.flatten(-2)).unsqueeze(-1)
        unit = identities((), 1, points.dtype)
        values = apply(self._formula, points, points.detach() * 0, True, unit, *others)
        return values.view(distances.shape)

    def _as_operator(self) -> Callable[..., linop.LinearOperator]:
        return functools.partial(_operator, self._formula)

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        operands = [x1, x2, *[as_tensor(getattr(self, name)) for name in self._operands]]
        shapes = [x._own.type.shape for x in operands]
        batches = [shape[:-own] for shape, own in zip(shapes, (2, 2, *self._operands.values()))]
        like = matrix_type(batches, operands, shapes[0][-2], shapes[1][-2])
        return defer_as(like, self._as_operator(), *operands)


class StructuredKernel(Kernel):
    """A subclass defines `_matrix`, from which `forward` follows."""

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Any:
        matrix = self._matrix(x1, x2, params)
        return matrix.diagonal() if diag else matrix


class _Composite(StructuredKernel):
    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return super().forward(x1, x2, diag, **params).to_dense()


def _terms(kernel: Kernel, kind: type) -> list[Kernel]:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernels combine only with kernels, not with {kernel!r}; see ScaleKernel")
    return list(kernel.kernels) if type(kernel) is kind else [kernel]


class ScaleKernel(_Composite):
    """Another kernel, times a learnt `outputscale`."""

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
        self.base_kernel, self.is_stationary = base_kernel, base_kernel.is_stationary
        self._batch_shape = self.batch_shape
        self._add_positive("outputscale", (), outputscale_constraint, outputscale_prior)

    def _active(self, x: Tensor) -> Tensor:
        """The base kernel's active dimensions, listed here too as in GPyTorch, apply only once."""
        is_left_to_base = self._base_chooses() and is_inherited(self, "forward", "covar_dist")
        return x if is_left_to_base else super()._active(x)

    def _base_chooses(self) -> bool:
        return vars(self.base_kernel).get("active_dims") is not None

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """The points have only their active dimensions."""
        if not self._base_chooses():
            return super().forward(x1, x2, diag, **params)
        values = self.base_kernel.forward(x1, x2, diag=diag, **params).to_dense()
        return values * (self.outputscale[..., None] if diag else self.outputscale[..., None, None])

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        return as_matrix(self.base_kernel(x1, x2, **params)).scaled(self.outputscale)


class _Combination(_Composite):
    _combine: Any

    def __init__(self, *kernels: Kernel) -> None:
        super().__init__()
        self.kernels = ModuleList(kernels)
        self.is_stationary = all(kernel.is_stationary for kernel in kernels)

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        return functools.reduce(
            self._combine, [as_matrix(k(x1, x2, **params)) for k in self.kernels]
        )


class AdditiveKernel(_Combination):
    """The sum of kernels."""

    _combine = operator.add


class ProductKernel(_Combination):
    """The product of kernels."""

    _combine = operator.mul
