"""Convolution over any number of axes, and detrending, as in `jax.scipy.signal`."""

from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._engine.tracing import staged
from ebbtide._ext import scipy as ops
from ebbtide._ext import ufuncs
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import Axes, axes_of, integers, option
from ebbtide.numpy.fft import fftn, ifftn, irfftn, rfftn
from ebbtide.scipy._spectra import csd, istft, stft, welch

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "csd",
    "detrend",
    "fftconvolve",
    "istft",
    "stft",
    "welch",
]


def _operands(in1: Any, in2: Any) -> tuple[Array, Array]:
    x, y = ufuncs.to_inexact(in1), ufuncs.to_inexact(in2)
    if x.ndim != y.ndim or 0 in (x.size, y.size):
        raise ShapeError(f"cannot convolve the shapes {x.shape} and {y.shape}")
    return x, y


def _kept(x: Array, y: Array, mode: str, axes: Sequence[int]) -> list[slice]:
    """The part of the full convolution that `mode` asks for, along each of `axes`."""
    sizes = [(x.shape[axis], y.shape[axis]) for axis in axes]
    if mode == "valid" and any(n < m for n, m in sizes) and any(n > m for n, m in sizes):
        raise ShapeError(f"for mode 'valid', one of {x.shape} and {y.shape} must hold the other")
    parts = {
        "full": [slice(0, n + m - 1) for n, m in sizes],
        "same": [slice((m - 1) // 2, (m - 1) // 2 + n) for n, m in sizes],
        "valid": [slice(min(n, m) - 1, max(n, m)) for n, m in sizes],
    }
    return option("mode", mode, parts)


def _direct(x: Array, y: Array, kept: list[slice]) -> Array:
    if y.size > x.size:
        x, y = y, x
    margins = [(m - 1 - k.start, k.stop - n) for n, m, k in zip(x.shape, y.shape, kept)]
    ones, lone = [1] * x.ndim, (None,) * 3

    def build() -> Array:
        padded = jnp.pad(x, [(max(a, 0), max(b, 0)) for a, b in margins]) if margins else x
        inner = [slice(max(-a, 0), min(b, 0) or None) for a, b in margins]
        return ops.slide(padded[(*lone, *inner)], jnp.flip(y)[lone], ones, ones, False)[0, 0, 0]

    return staged(_direct, build)


def _quick_length(least: int) -> int:
    """A length from `least` on that has only small factors, most of them 2."""
    unit = 1 << max((least - 1).bit_length() - 4, 0)
    return next(unit * count for count in (1, 2, 4, 8, 9, 10, 12, 14, 16) if unit * count >= least)


def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Axes = None) -> Array:
    """The convolution of two arrays, by Fourier transforms."""
    x, y = _operands(in1, in2)
    chosen = axes_of(axes, x.ndim)
    kept = dict(zip(chosen, _kept(x, y, mode, chosen)))
    if not chosen:
        return x * y
    lengths = [_quick_length(x.shape[axis] + y.shape[axis] - 1) for axis in chosen]
    forward, back = (fftn, ifftn) if jnp.iscomplexobj(x) or jnp.iscomplexobj(y) else (rfftn, irfftn)
    full = back(forward(x, lengths, chosen) * forward(y, lengths, chosen), lengths, chosen)
    return full[tuple(kept.get(axis, slice(None)) for axis in range(x.ndim))]


def convolve(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """As in JAX, the method "auto" is "direct"."""
    if option("method", method, {"auto": False, "direct": False, "fft": True}):
        return fftconvolve(in1, in2, mode)
    x, y = _operands(in1, in2)
    kept = _kept(x, y, mode, range(x.ndim))
    if x.ndim == 1 and len(x) >= len(y):
        return jnp.convolve(x, y, mode)
    return jnp.convolve(x, y)[kept[0]] if x.ndim == 1 else _direct(x, y, kept)


def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """The sliding inner product of two arrays."""
    return convolve(in1, jnp.flip(in2).conj(), mode, method)


def _check_planes(in1: Any, in2: Any, boundary: str, fillvalue: Any) -> None:
    if boundary != "fill" or fillvalue != 0:
        raise NotImplementedError("only boundary='fill' with fillvalue=0 is supported; pad first")
    if jnp.ndim(in1) != 2 or jnp.ndim(in2) != 2:
        raise ShapeError(f"expected matrices, not the shapes {jnp.shape(in1)} and {jnp.shape(in2)}")


def convolve2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
    precision: Any = None,
) -> Array:
    """The convolution of two matrices."""
    _check_planes(in1, in2, boundary, fillvalue)
    return convolve(in1, in2, mode)


def correlate2d(
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
    precision: Any = None,
) -> Array:
    """With mode "same", weights of even size sit one place further on than in `correlate`."""
    _check_planes(in1, in2, boundary, fillvalue)
    return jnp.flip(convolve(jnp.flip(in1), jnp.conj(in2), mode))


def detrend(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: Any = None
) -> Array:
    """Takes away the mean, or the least-squares line of each stretch between the places `bp`."""
    x = jnp.moveaxis(ufuncs.to_inexact(data), axis, -1)
    is_linear = option("type", type, {"linear": True, "constant": False})
    cuts = sorted(set(integers(bp)) - {0, x.shape[-1]}) if is_linear else []
    if cuts and not 0 < cuts[0] <= cuts[-1] < x.shape[-1]:
        raise ValueError(f"the breakpoints {bp} are not all within {x.shape[-1]} points")
    parts = []
    for part in jnp.split(x, cuts, -1):
        count = part.shape[-1]
        powers = jnp.vander(
            jnp.linspace(-1, 1, count, dtype=x.real.dtype), min(1 + is_linear, count)
        )
        basis = jnp.linalg.qr(powers).Q
        parts.append(part - part @ basis @ basis.T)
    return jnp.moveaxis(jnp.concatenate(parts, -1), -1, axis)


_publish(__name__)
