"""Discrete cosine transforms, as in `jax.scipy.fft`."""

from typing import Any

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide._ext import scipy as ops
from ebbtide.numpy._arguments import Axes, option
from ebbtide.numpy.fft import Lengths, _fitted, _steps

__all__ = ["dct", "dctn", "idct", "idctn"]


def _transformed(
    x: Any, inverse: bool, kind: int, s: Lengths, axes: Axes, norm: str | None
) -> Array:
    if kind != 2:
        raise NotImplementedError(f"only the cosine transform of type 2 is provided, not {kind}")
    orthonormal = option("norm", norm, {None: False, "backward": False, "ortho": True})
    y = as_array(x)
    if y.dtype.kind == "c":
        parts = (_transformed(part, inverse, kind, s, axes, norm) for part in (y.real, y.imag))
        return ufuncs.from_parts(*parts)
    for n, axis in _steps(y, s, axes):
        y = arrays.moveaxis(ops.dct(_fitted(y, axis, n), inverse, orthonormal), -1, axis)
    return y


def dct(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The discrete cosine transform along an axis."""
    return _transformed(x, False, type, None if n is None else [n], axis, norm)


def idct(
    x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`."""
    return _transformed(x, True, type, None if n is None else [n], axis, norm)


def dctn(
    x: Any, type: int = 2, s: Lengths = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The discrete cosine transform over several axes."""
    return _transformed(x, False, type, s, axes, norm)


def idctn(
    x: Any, type: int = 2, s: Lengths = None, axes: Axes = None, norm: str | None = None
) -> Array:
    """The inverse of `dctn`."""
    return _transformed(x, True, type, s, axes, norm)
