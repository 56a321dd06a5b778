"""Interpolation on a grid, as in `jax.scipy.interpolate`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._pytree import register
from ebbtide._transforms.common import at_user_line
from ebbtide.errors import ShapeError

__all__ = ["RegularGridInterpolator"]


def _neighbours(grid: Array, x: Array, method: str) -> list[tuple[Array, Any]]:
    """Indices along one axis, and their weights."""
    index = jnp.clip(jnp.searchsorted(grid, x) - 1, 0, len(grid) - 2)
    fraction = (x - grid[index]) / (grid[index + 1] - grid[index])
    if method == "linear":
        return [(index, 1 - fraction), (index + 1, fraction)]
    if method == "nearest":
        return [(index + (fraction > 0.5), 1)]
    raise ValueError(f"method must be 'linear' or 'nearest', not {method!r}{at_user_line()}")


class RegularGridInterpolator:
    """A function through `values`, whose leading axes lie along the ascending `points`.

    Outside the grid it gives `fill_value`, or extrapolates if that is None. It is a pytree.
    """

    def __init__(
        self,
        points: Sequence[Any],
        values: Any,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: Any = math.nan,
    ) -> None:
        if bounds_error:
            raise NotImplementedError("bounds_error is not supported; use fill_value")
        self.grid, self.values = tuple(map(as_array, points)), as_array(values) * 1.0
        self.method, self.fill_value = method, fill_value
        shapes = [axis.shape for axis in self.grid]
        if shapes != [(size,) for size in self.values.shape[: len(shapes)] if size > 1]:
            raise ShapeError(
                f"each axis of the grid needs two or more points, one for each value, but the "
                f"shapes are {shapes} and {self.values.shape}{at_user_line()}"
            )

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        """`xi` has the coordinates along its last axis, or is a tuple of one array for each."""
        rank = len(self.grid)
        x = jnp.stack(jnp.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) else as_array(xi)
        x = x.reshape(-1, rank) if x.ndim < 2 and not isinstance(xi, tuple) else x
        if x.shape[-1] != rank:
            raise ShapeError(f"points need {rank} coordinates, not {x.shape[-1]}{at_user_line()}")
        trailing = (..., *[None] * (self.values.ndim - rank))
        axes = [(grid, x[..., axis]) for axis, grid in enumerate(self.grid)]
        total: Any = 0
        for corner in itertools.product(*[_neighbours(*a, method or self.method) for a in axes]):
            indices, weights = zip(*corner)
            total += as_array(math.prod(weights))[trailing] * self.values[indices]
        if self.fill_value is not None:
            for grid, along in axes:
                outside = (along < grid[0]) | (along > grid[-1])
                total = jnp.where(outside[trailing], self.fill_value, total)
        return as_array(total)


def _unflatten(method: str, children: Sequence[Any]) -> RegularGridInterpolator:
    self = object.__new__(RegularGridInterpolator)
    self.method = method
    self.grid, self.values, self.fill_value = children
    return self


register(
    RegularGridInterpolator, lambda f: ((f.grid, f.values, f.fill_value), f.method), _unflatten
)
