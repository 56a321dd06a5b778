"""Reading an array between its elements, as in `jax.scipy.ndimage`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ebbtide import lax
from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._transforms.common import at_user_line
from ebbtide.errors import ShapeError

__all__ = ["map_coordinates"]


def _mirrored(index: Array, size: int) -> Array:
    period = max(2 * size - 2, 1)
    return jnp.minimum(index % period, -index % period)


_FOLDS: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, size: jnp.clip(index, 0, size - 1),
    "nearest": lambda index, size: jnp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": _mirrored,
    "reflect": lambda index, size: jnp.minimum(index % (2 * size), (-1 - index) % (2 * size)),
}


def _neighbours(position: Array, order: int) -> list[tuple[Array, Any]]:
    """Indices along one axis, and their weights."""
    if order == 0:
        return [(lax.round(position * 1.0).astype("int32"), 1)]
    below = jnp.floor(position)
    index, fraction = below.astype("int32"), position - below
    return [(index, 1 - fraction), (index + 1, fraction)]


def map_coordinates(
    input: Any, coordinates: Sequence[Any], order: int, mode: str = "constant", cval: Any = 0.0
) -> Array:
    """The nearest element (order 0) or linear interpolation (order 1) at fractional indices.

    "constant" and "wrap" are what SciPy calls "grid-constant" and "grid-wrap".
    """
    x = as_array(input)
    if order not in (0, 1) or mode not in _FOLDS:
        raise NotImplementedError(
            f"order must be 0 or 1 and mode one of {sorted(_FOLDS)}, not {order} and {mode!r}"
        )
    if len(coordinates) != x.ndim:
        raise ShapeError(
            f"an array of shape {x.shape} needs {x.ndim} coordinates, not {len(coordinates)}"
            f"{at_user_line()}"
        )
    total: Any = 0
    for corner in itertools.product(*[_neighbours(as_array(c), order) for c in coordinates]):
        indices, weights = zip(*corner)
        folded = tuple(map(_FOLDS[mode], indices, x.shape))
        value = x[folded]
        if mode == "constant":
            for index, inside in zip(indices, folded):
                value = jnp.where(index == inside, value, cval)
        total += math.prod(weights) * value
    return as_array(total if x.dtype.kind == "f" else lax.round(total * 1.0)).astype(x.dtype)
