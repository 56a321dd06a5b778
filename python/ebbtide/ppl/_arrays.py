"""Small conventions about shapes and operands."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array, canonical_dtype
from ebbtide._ext import dist

Shape = tuple[int, ...]

_NUMBERS = (int, float, bool)


def operand(x: Any) -> Any:
    """A Python number as it is, and anything else as an Array, so that it is copied only once."""
    return x if type(x) is Array or type(x) in _NUMBERS else as_array(x)


def shape_of(x: Any) -> Shape:
    if type(x) in _NUMBERS:
        return ()
    return x.shape if hasattr(x, "shape") else as_array(x).shape


def as_shape(sizes: Iterable[Any] | int) -> Shape:
    return tuple(map(int, sizes)) if isinstance(sizes, Iterable) else (int(sizes),)


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    if not second or first == second:
        return first
    return np.broadcast_shapes(first, second) if first else second


def without_last(shape: Shape, count: int) -> Shape:
    return shape[: max(len(shape) - count, 0)]


def broadcast_against(x: Any, shape: Shape) -> Any:
    own = shape_of(x)
    wanted = broadcast_shapes(own, shape)
    return x if wanted == own else jnp.broadcast_to(x, wanted)


def add_last_axes(x: Any, count: int) -> Any:
    shape = shape_of(x)
    return jnp.reshape(x, shape + (1,) * count) if count and shape else x


def sum_rightmost(x: Any, dim: int) -> Any:
    """The sum over the last `dim` axes, or over all if it has fewer."""
    dim = min(dim, len(shape_of(x)))
    return jnp.sum(x, tuple(range(-dim, 0))) if dim else x


def default_float() -> np.dtype[Any]:
    return canonical_dtype(np.float64)


def default_int() -> np.dtype[Any]:
    return canonical_dtype(np.int64)


def rule(name: str, *values: Any) -> Array:
    """One of the formulas in src/dist/rules.c."""
    return dist.rule(name, values)
