"""Kernels that are a product over the dimensions, on a grid or interpolated from one."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array, is_tracing, try_concrete
from ebbtide._tensors.calls import apply, defer
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.errors import ShapeError
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._checks import is_evenly_spaced, is_inherited
from ebbtide.gp.kernels._base import Kernel, StructuredKernel, _Composite
from ebbtide.gp.utils.grid import create_data_from_grid, create_grid

# A grid that follows the data reaches this many steps beyond it.
_MARGIN = 2.01
_LARGE_GRID = 1024  # Below this many points, it does not pay to look at the rank.
_COST_OF_A_WEIGHT = 75  # For each column of a root, in multiplications of a dense solve.


def _serves_by_lags(kernel: Kernel) -> bool:
    """Matérn kernels have a quicker way."""
    is_suited = kernel._is_of_lags or isinstance(kernel, _Composite)
    return is_suited and is_inherited(kernel, "__call__", "forward", "covar_dist")


class GridKernel(StructuredKernel):
    """The product, over the dimensions, of `base_kernel` along each alone.

    On the points of `create_data_from_grid(grid)`, that is a Kronecker product; on one evenly
    spaced line, it is a Toeplitz matrix.
    """

    is_stationary = True
    grid: list[Tensor] | None = None

    def __init__(
        self,
        base_kernel: Kernel,
        grid: Any,
        interpolation_mode: bool = False,
        active_dims: Any = None,
    ) -> None:
        if not base_kernel.is_stationary:
            raise ValueError(
                f"a grid needs a stationary kernel, not a {type(base_kernel).__name__}"
            )
        if interpolation_mode:
            raise NotImplementedError("for interpolation, use a GridInterpolationKernel")
        super().__init__(active_dims=active_dims)
        self.base_kernel = base_kernel
        if grid is not None:
            self.update_grid(grid)

    def update_grid(self, grid: Any) -> "GridKernel":
        """Takes the grid's lines, or a matrix with one in each column."""
        self.grid = list(grid.mT) if isinstance(grid, Tensor) else list(map(as_tensor, grid))
        return self

    def _on_lines(self, lines: list[Tensor], params: dict[str, Any]) -> list[LazyMatrix]:
        points = [line.unsqueeze(-1) for line in lines]
        return [self.base_kernel._along(d, x, x, len(lines), params) for d, x in enumerate(points)]

    def _is_grid(self, x: Tensor) -> bool:
        if not self.grid or is_tracing() or x.requires_grad:
            return False
        shape = math.prod(map(len, self.grid)), len(self.grid)
        return x.shape == shape and x.equal(create_data_from_grid(self.grid).to(x.dtype))

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if x1 is x2 and self.grid and self._is_grid(x1):
            kernels = self.base_kernel, *self.base_kernel.sub_kernels()
            if is_evenly_spaced(x1, 2) and all(map(_serves_by_lags, kernels)):
                return self.base_kernel._by_lags(x1, params)
            factors = self._on_lines([line.to(x1.dtype) for line in self.grid], params)
            return defer(linop.KroneckerProductLinearOperator, *factors[::-1])
        lines = self.base_kernel._along_each(x1, x2, params, range(x1.shape[-1]))
        return functools.reduce(operator.mul, lines)


def _range_of(factor: LazyMatrix) -> Tensor | None:
    """The eigenvectors of a covariance, but for those whose eigenvalues are only rounding."""
    matrix = factor.to_dense().detach()
    if matrix.ndim > 2 or not matrix.isfinite().all():
        return None
    values, vectors = apply(jnp.linalg.eigh, matrix)
    rounding = max(len(matrix), 32) * np.finfo(matrix.dtype).eps * values[-1]
    return vectors[:, values > rounding] if values[0] > -rounding else None


def _root_within(factor: Any, basis: Array, dtype: Any) -> Any:
    """Nyström's root, whose derivatives are right even if the matrix's range moves."""
    spanned = factor @ basis
    lower = linop.DenseLinearOperator(basis.mT @ spanned).cholesky()
    return linop.DenseLinearOperator(lower.solve(spanned.mT).mT.astype(dtype))


def _of_roots(*roots: Any) -> Any:
    return linop.RootLinearOperator(linop.KroneckerProductLinearOperator(*roots))


def _of_low_rank(factors: list[LazyMatrix], count: int, dtype: Any) -> LazyMatrix | None:
    """Their Kronecker product by its root, if that is the quicker way for `count` points."""
    bases = [basis for basis in map(_range_of, factors) if basis is not None]
    if len(bases) < len(factors):
        return None
    points, rank = (math.prod(basis.shape[k] for basis in bases) for k in (0, 1))
    if _COST_OF_A_WEIGHT * count * 4 ** len(factors) * rank + rank**3 > points**3:
        return None
    return defer(_of_roots, *(defer(_root_within, *pair, dtype) for pair in zip(factors, bases)))


def _through_grid(x1: Array, x2: Array, origin: Array, step: Array, sizes: Any, grid: Any) -> Any:
    """W K W'."""
    left = numerics.interpolation(x1, origin, step, sizes)
    right = left if x1 is x2 else numerics.interpolation(x2, origin, step, sizes)
    return left @ (grid @ right.mT)


def _by_lines(x1: Array, x2: Array, origin: Array, step: Array, *factors: Any) -> Any:
    """The same, multiplied out a dimension at a time."""
    sizes = tuple(factor.shape[-1] for factor in factors)

    def weights(x: Array, d: int) -> Any:
        flat = numerics.interpolation(
            x[..., d].reshape(-1, 1), origin[d], step[d], sizes[d : d + 1]
        )
        return linop.DenseLinearOperator(flat.to_dense().reshape(*x.shape[:-1], sizes[d]))

    lines = (weights(x1, d) @ (factor @ weights(x2, d).mT) for d, factor in enumerate(factors))
    return functools.reduce(operator.mul, lines)


class GridInterpolationKernel(GridKernel):
    """That product, interpolated cubically from a regular grid (Wilson and Nickisch 2015).

    Without `grid_bounds`, the grid follows the points in training, and widens if a prediction
    needs it to. An exact model takes time linear in its points and cubic in the grid's,
    or in the kernel's rank on the grid.
    """

    grid_sizes: list[int] | None = None  # As in the release's pickles, which use no grid.
    widenings = 0  # Of all grids. A prior is made again if a grid that it used has since moved.

    def __init__(
        self,
        base_kernel: Kernel,
        grid_size: Any,
        num_dims: int | None = None,
        grid_bounds: Any = None,
        active_dims: Any = None,
    ) -> None:
        super().__init__(base_kernel, None, active_dims=active_dims)
        if grid_bounds is not None and num_dims not in (None, len(grid_bounds)):
            raise ValueError(f"there are bounds for {len(grid_bounds)} of {num_dims} dimensions")
        self.grid_is_dynamic, self.grid_bounds = grid_bounds is None, grid_bounds
        self.num_dims = num_dims if grid_bounds is None else len(grid_bounds)
        self.grid_sizes = np.atleast_1d(grid_size).astype(int).tolist()

    def _bounds_for(self, points: np.ndarray[Any, Any], sizes: np.ndarray[Any, Any]) -> Any:
        low, high = points.min(0).astype(float), points.max(0).astype(float)
        if not (self.training or self.grid_bounds is None):
            start, end = np.transpose(self.grid_bounds)
            slack = 2 * (end - start) / sizes
            if (low >= start + slack).all() and (high <= end - slack).all():
                return self.grid_bounds
            margin = _MARGIN * (end - start) / sizes
            low, high = np.minimum(low, start + margin), np.maximum(high, end - margin)
            GridInterpolationKernel.widenings += 1
        margin = _MARGIN * np.where(high > low, high - low, 1) / (sizes - 2 * _MARGIN)
        return tuple(zip((low - margin).tolist(), (high + margin).tolist()))

    def _lines_around(self, x1: Tensor, x2: Tensor) -> list[np.ndarray[Any, Any]]:
        count = x1.shape[-1]
        if self.num_dims not in (None, count):
            raise ShapeError(
                f"the grid has {self.num_dims} dimensions, but the points have {count}"
            )
        sizes = np.broadcast_to(self.grid_sizes or 0, count)
        known = [try_concrete(x.array) for x in ((x1,) if x1 is x2 else (x1, x2))]
        if any(x is None for x in known):
            raise NotImplementedError("a grid needs to know its points, so they cannot be traced")
        points = np.concatenate([np.asarray(x).reshape(-1, count) for x in known])
        if self.grid_is_dynamic:
            self.grid_bounds = self._bounds_for(points, sizes)
        lines = [x.numpy() for x in create_grid(sizes.tolist(), self.grid_bounds, dtype="float64")]
        for line, low, high in zip(lines, points.min(0), points.max(0)):
            if not line[0] <= low <= high <= line[-1]:
                raise RuntimeError(
                    f"points from {low:g} to {high:g} are outside the grid, which is from "
                    f"{line[0]:g} to {line[-1]:g}"
                )
        return lines

    def _from_grid(self, x1: Tensor, x2: Tensor, on_lines: Callable[[list[Tensor]], Any]) -> Any:
        lines = self._lines_around(x1, x2)
        origin, step = np.transpose([(line[0], line[1] - line[0]) for line in lines])
        sizes, count = tuple(map(len, lines)), max(x1.shape[-2], x2.shape[-2])

        def factors(dtype: Any) -> Any:
            # The kernel is stationary, so the lines may start at 0, where they round least.
            return on_lines([as_tensor(line - line[0], dtype) for line in lines])

        if max(x1.ndim, x2.ndim) > 2 or (len(sizes) > 1 and math.prod(sizes) >= count):
            return defer(_by_lines, x1, x2, origin, step, *factors(x1.dtype))
        grid = None
        if len(sizes) > 1 and math.prod(sizes) >= _LARGE_GRID and not is_tracing():
            grid = _of_low_rank(factors("float64"), count, x1.dtype)
        if grid is None:
            grid = defer(linop.KroneckerProductLinearOperator, *factors(x1.dtype))
        return defer(_through_grid, x1, x2, origin, step, sizes, grid)

    def _along(
        self, axis: int, x1: Tensor, x2: Tensor, count: int, params: dict[str, Any]
    ) -> LazyMatrix:
        if (
            self.grid_sizes is None
            or self.num_dims not in (None, 1)
            or not is_inherited(self, "__call__", "forward")
        ):
            return super()._along(axis, x1, x2, count, params)

        def on_line(lines: list[Tensor]) -> list[LazyMatrix]:
            x = lines[0].unsqueeze(-1)
            return [self.base_kernel._along(axis, x, x, count, params)]

        return self._from_grid(x1, x2, on_line)

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if self.grid_sizes is None:
            return super()._matrix(x1, x2, params)
        return self._from_grid(x1, x2, functools.partial(self._on_lines, params=params))
