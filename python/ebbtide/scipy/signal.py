"""Convolution over any number of axes, as in `jax.scipy.signal`. It is always direct."""

import math
from typing import Any

from ebbtide import lax
from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._tracing import staged
from ebbtide._transforms.common import at_user_line
from ebbtide.errors import ShapeError

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]

# A kernel with no more elements than this becomes one fused loop over shifted views.
_MOST_UNROLLED = 49


def _margins(mode: str, size: int, kernel: int, wanted: int) -> tuple[int, int]:
    """The zeros to put around `size` elements, of which a negative number crops."""
    if mode == "valid":
        return 0, 0
    if mode == "full":
        return kernel - 1, kernel - 1
    before = kernel - 1 - (size + kernel - 1 - wanted) // 2
    return before, wanted + kernel - 1 - size - before


def _slide(x: Array, kernel: Array) -> Array:
    shape = [size - width + 1 for size, width in zip(x.shape, kernel.shape)]
    weights, count = jnp.flip(kernel).ravel(), kernel.size
    strides = [math.prod(kernel.shape[axis + 1 :]) for axis in range(x.ndim)]

    def add_shifted(place: Any, total: Array) -> Array:
        start = [place // stride % width for stride, width in zip(strides, kernel.shape)]
        return total + weights[place] * lax.dynamic_slice(x, start, shape)

    total: Array = jnp.zeros(shape, x.dtype)
    if count > _MOST_UNROLLED:
        return as_array(lax.fori_loop(0, count, add_shifted, total))
    for place in range(count):
        total = add_shifted(place, total)
    return total


def convolve(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """With `mode="same"`, the result has the shape of `in1`."""
    x, kernel = as_array(in1), as_array(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}{at_user_line()}")
    shapes, wanted = f"{x.shape} and {kernel.shape}", x.shape
    if x.ndim != kernel.ndim or not x.size or not kernel.size:
        raise ShapeError(
            f"convolution needs arrays of one rank that are not empty, not {shapes}{at_user_line()}"
        )
    if kernel.size > x.size:
        x, kernel = kernel, x
    if mode == "valid" and any(width > size for size, width in zip(x.shape, kernel.shape)):
        raise ShapeError(
            f"mode='valid' needs one array to fit inside the other, not {shapes}{at_user_line()}"
        )
    margins = [(*_margins(mode, *sizes), 0) for sizes in zip(x.shape, kernel.shape, wanted)]
    dtype = jnp.result_type(x, kernel, 1.0)
    return staged(None, lambda: _slide(lax.pad(x.astype(dtype), 0, margins), kernel.astype(dtype)))


def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    return convolve(in1, jnp.flip(as_array(in2)), mode)


def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Array:
    return convolve(in1, in2, mode)


def _check_2d(in1: Any, boundary: str, fillvalue: float) -> None:
    if boundary != "fill" or fillvalue != 0:
        raise NotImplementedError("only boundary='fill' with fillvalue=0 is supported; pad first")
    if jnp.ndim(in1) != 2:
        raise ShapeError(f"expected a matrix, but got shape {jnp.shape(in1)}{at_user_line()}")


def convolve2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    _check_2d(in1, boundary, fillvalue)
    return convolve(in1, in2, mode)


def correlate2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    """With a kernel of even size, "same" is centred one element later than by `correlate`."""
    _check_2d(in1, boundary, fillvalue)
    return jnp.flip(convolve(jnp.flip(as_array(in1)), in2, mode))
