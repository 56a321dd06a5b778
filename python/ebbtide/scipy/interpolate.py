"""Interpolation on a rectangular grid, as in `jax.scipy.interpolate`."""

import math
from collections.abc import Sequence
from typing import Any

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide._ext import scipy as ops
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import option
from ebbtide.tree_util import register_pytree_node

__all__ = ["RegularGridInterpolator"]

_IS_LINEAR = {"linear": True, "nearest": False}


class RegularGridInterpolator:
    """A function through `values` at the grid of `points`. A `fill_value` of None extrapolates."""

    def __init__(
        self,
        points: Sequence[Any],
        values: Any,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: Any = math.nan,
    ) -> None:
        option("method", method, _IS_LINEAR)
        if bounds_error:
            raise NotImplementedError("bounds_error is not supported; give a fill_value")
        self.grid, self.values = tuple(map(as_array, points)), as_array(values)
        self.method, self.fill_value = method, fill_value

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        """`xi` has a point's coordinates along its last axis, or is a tuple of coordinates."""
        count = len(self.grid)
        if not isinstance(xi, tuple) or len(xi) == 1:
            xi = as_array(xi[0] if isinstance(xi, tuple) else xi)
            if xi.ndim == 0 or (xi.ndim == 1 and xi.size % count == 0):
                xi = xi.reshape(-1, count)
            xi = tuple(arrays.moveaxis(xi, -1, 0))
        if len(xi) != count:
            raise ShapeError(f"the grid has {count} axes, but the points have {len(xi)}")
        linear = option("method", method or self.method, _IS_LINEAR)
        places = [as_array(place) for place in xi]

        def of_part(part: str) -> Array:
            fill = None if self.fill_value is None else getattr(as_array(self.fill_value), part)
            return ops.grid_interpolate(getattr(self.values, part), self.grid, places, linear, fill)

        if self.values.dtype.kind == "c":
            return ufuncs.from_parts(of_part("real"), of_part("imag"))
        return ops.grid_interpolate(self.values, self.grid, places, linear, self.fill_value)


def _rebuilt(method: str, parts: Sequence[Any]) -> RegularGridInterpolator:
    f = object.__new__(RegularGridInterpolator)
    f.method, (f.grid, f.values, f.fill_value) = method, parts
    return f


register_pytree_node(
    RegularGridInterpolator, lambda f: ((f.grid, f.values, f.fill_value), f.method), _rebuilt
)
