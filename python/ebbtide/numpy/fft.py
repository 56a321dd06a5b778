"""Fourier transforms."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide.numpy._arguments import Axes, axes_of, axis_of, count_of, option

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Lengths = Sequence[int] | None

_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": None}


def _fitted(x: Array, axis: int, n: int | None) -> Array:
    """x with `axis` last, cut or padded with zeros to n points."""
    x = arrays.moveaxis(x, axis, -1)
    if n is not None and (n := operator.index(n)) < 1:
        raise ValueError(f"a Fourier transform cannot have {n} points")
    return x if n is None else arrays.pad(x[..., :n], -1, 0, max(n - x.shape[-1], 0), 0)


def _divisor(norm: str | None, n: int, inverse: bool) -> float:
    backward, forward = (n, 1) if inverse else (1, n)
    divisors = {None: backward, "backward": backward, "ortho": math.sqrt(n), "forward": forward}
    return option("norm", norm, divisors)


def _transformed(a: Any, n: int | None, axis: int, norm: str | None, inverse: bool) -> Array:
    z = as_array(a) if n is None else arrays.moveaxis(_fitted(a, axis, n), -1, axis)
    axis = axis_of(axis, z.ndim)
    return arrays.fft(z, inverse, _divisor(norm, z.shape[axis], inverse), axis)


def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along an axis."""
    return _transformed(a, n, axis, norm, False)


def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `fft`."""
    return _transformed(a, n, axis, norm, True)


def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The Fourier transform of real data, without the negative frequencies."""
    x = _fitted(a, axis, n)
    return arrays.moveaxis(arrays.rfft(x, _divisor(norm, x.shape[-1], False)), -1, axis)


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `rfft`, with n real results."""
    z = as_array(a)
    n = 2 * (z.shape[axis] - 1) if n is None else operator.index(n)
    signal = arrays.irfft(_fitted(z, axis, n // 2 + 1), n) / _divisor(norm, n, True)
    return arrays.moveaxis(signal, -1, axis)


def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real transform of a signal with Hermitian symmetry, given half of that signal."""
    return irfft(ufuncs.conjugate(a), n, axis, option("norm", norm, _OPPOSITE_NORMS))


def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
    return ufuncs.conjugate(rfft(a, n, axis, option("norm", norm, _OPPOSITE_NORMS)))


def _steps(a: Any, s: Lengths, axes: Axes) -> list[tuple[int | None, int]]:
    """The length and axis of each transform along one axis."""
    if axes is None and s is not None:
        axes = range(-len(s), 0)
    chosen = axes_of(axes, a.ndim if hasattr(a, "ndim") else as_array(a).ndim)
    if not chosen or (s is not None and len(s) != len(chosen)):
        raise ValueError(f"a Fourier transform cannot have the lengths {s} on the axes {chosen}")
    return list(zip([None] * len(chosen) if s is None else s, chosen))


def _along_each(
    transform: Callable[..., Array],
    a: Any,
    steps: list[tuple[int | None, int]],
    norm: str | None,
) -> Array:
    z = as_array(a)
    for n, axis in steps:
        z = transform(z, n, axis, norm)
    return z


def fftn(a: Any, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array:
    """The discrete Fourier transform over several axes."""
    return _along_each(fft, a, _steps(a, s, axes), norm)


def ifftn(a: Any, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array:
    """The inverse of `fftn`."""
    return _along_each(ifft, a, _steps(a, s, axes), norm)


def rfftn(a: Any, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array:
    """As `fftn` of real data, without the last axis's negative frequencies."""
    *others, last = _steps(a, s, axes)
    return _along_each(fft, rfft(a, *last, norm), others, norm)


def irfftn(a: Any, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Array:
    """The inverse of `rfftn`."""
    *others, last = _steps(a, s, axes)
    return irfft(_along_each(ifft, a, others, norm), *last, norm)


def fft2(a: Any, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None) -> Array:
    """The discrete Fourier transform over two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Any, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Any, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None) -> Array:
    """As `fft2` of real data, without the last axis's negative frequencies."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Any, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None) -> Array:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each result of `fft`, for n samples that are d apart."""
    n = count_of(n, "the number of samples")
    return arrays.roll(arrays.progression(-(n // 2), 1, n, dtype), -(n // 2), 0) / (d * n)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each result of `rfft`, for n samples that are d apart."""
    n = count_of(n, "the number of samples")
    return arrays.progression(0, 1, n // 2 + 1, dtype) / (d * n)


def _rolled_by_half(x: Any, axes: Axes, direction: int) -> Any:
    x = as_array(x)
    for axis in axes_of(axes, x.ndim):
        x = arrays.roll(x, direction * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: Any, axes: Axes = None) -> Any:
    """The spectrum, rolled so that frequency 0 is in the middle."""
    return _rolled_by_half(x, axes, 1)


def ifftshift(x: Any, axes: Axes = None) -> Any:
    """The inverse of `fftshift`."""
    return _rolled_by_half(x, axes, -1)


class _StoredPair:
    """What the release's pickles ask for before they hand over the parts of a complex array."""

    def __new__(cls, *parts: Any) -> Any:
        if parts:
            raise TypeError("arrays now hold complex numbers: write lax.complex(real, imag)")
        return as_array([])


def __getattr__(name: str) -> type:
    if name != "ComplexPair":
        raise AttributeError(f"ebbtide.numpy.fft (jax.numpy.fft) does not provide {name!r}")
    return _StoredPair
