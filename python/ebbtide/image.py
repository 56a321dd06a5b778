"""Resampling arrays, with the interface of `jax.image`."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext.ufuncs import to_inexact
from ebbtide.errors import ShapeError

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How neighbouring samples are weighed. The cubic is Keys's, with a = -1/2."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"

    @classmethod
    def from_string(cls, s: Any) -> "ResizeMethod":
        if isinstance(s, str):
            s = "linear" if s == "triangle" else s.removeprefix("bi").removeprefix("tri")
        return cls(s)


def _cubic(d: Array) -> Array:
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return jnp.where(d < 1, near, jnp.where(d < 2, far, 0))


_KERNELS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda d: jnp.maximum(1 - d, 0),
    ResizeMethod.CUBIC: _cubic,
    ResizeMethod.LANCZOS3: lambda d: jnp.where(d < 3, jnp.sinc(d) * jnp.sinc(d / 3), 0),
    ResizeMethod.LANCZOS5: lambda d: jnp.where(d < 5, jnp.sinc(d) * jnp.sinc(d / 5), 0),
}


def scale_and_translate(
    image: Any,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: Any,
    translation: Any,
    method: Any,
    antialias: bool = True,
    precision: Any = None,
) -> Array:
    """The image with each place x moved to `scale * x + translation`, and zeros around it."""
    x, kernel = to_inexact(image), _KERNELS.get(ResizeMethod.from_string(method))
    if kernel is None:
        raise ValueError("scale_and_translate cannot use the nearest sample")
    for axis, factor, shift in zip(spatial_dims, scale, translation, strict=True):
        size = x.shape[axis]
        sources = (jnp.arange(shape[axis]) + 0.5 - shift) / factor
        width = jnp.maximum(1 / factor, 1) if antialias else 1
        weights = kernel(abs(jnp.arange(size)[:, None] + 0.5 - sources) / width)
        total = weights.sum(0)
        is_inside = (sources >= 0) & (sources <= size) & (abs(total) > 1e-4)
        weights = jnp.where(is_inside, weights / total, 0).astype(x.real.dtype)
        before, after = x.shape[:axis], x.shape[axis:][1:]
        if math.prod(after) < 8:  # Too few columns to fill a vector.
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ weights, -1, axis)
        else:
            x = weights.T @ x.reshape(*before, size, math.prod(after))
            x = x.reshape(*before, shape[axis], *after)
    return x


def resize(
    image: Any, shape: Sequence[int], method: Any, antialias: bool = True, precision: Any = None
) -> Array:
    """The image resampled to a new shape, with samples at the centres of their cells."""
    x = as_array(image)
    if len(shape) != x.ndim:
        raise ShapeError(f"cannot resize the shape {x.shape} to {tuple(shape)}")
    axes = [axis for axis in range(x.ndim) if shape[axis] != x.shape[axis]]
    if ResizeMethod.from_string(method) is not ResizeMethod.NEAREST:
        scales = [(shape[axis] or 1) / x.shape[axis] for axis in axes]
        return scale_and_translate(x, shape, axes, scales, [0] * len(axes), method, antialias)
    for axis in axes:
        places = (2 * np.arange(shape[axis]) + 1) * x.shape[axis] // (2 * shape[axis])
        x = jnp.take(x, places, axis)
    return x
