"""Tapers for spectral analysis. NumPy makes those that depend only on their length."""

from typing import Any

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._ext import special, ufuncs

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def bartlett(M: int) -> Array:
    """The triangular window of M points."""
    return as_array(np.bartlett(M))


def blackman(M: int) -> Array:
    """Blackman's window of M points."""
    return as_array(np.blackman(M))


def hamming(M: int) -> Array:
    """Hamming's window of M points."""
    return as_array(np.hamming(M))


def hanning(M: int) -> Array:
    """Hann's window of M points."""
    return as_array(np.hanning(M))


def kaiser(M: int, beta: Any) -> Array:
    """Kaiser's window of M points, with shape parameter `beta`."""
    heights = as_array(np.sqrt(1 - np.linspace(-1, 1, M) ** 2) if M > 1 else np.ones(max(M, 0)))
    size = abs(as_array(beta)).astype(heights.dtype)
    return special.i0e(size * heights) / special.i0e(size) * ufuncs.exp(size * (heights - 1))
