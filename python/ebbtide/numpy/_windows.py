"""Tapers for spectral analysis. They depend only on their length, so NumPy makes them."""

import numpy as np

from ebbtide._core import Array, as_array

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def bartlett(M: int) -> Array:
    return as_array(np.bartlett(M))


def blackman(M: int) -> Array:
    return as_array(np.blackman(M))


def hamming(M: int) -> Array:
    return as_array(np.hamming(M))


def hanning(M: int) -> Array:
    return as_array(np.hanning(M))


def kaiser(M: int, beta: float) -> Array:
    return as_array(np.kaiser(M, float(beta)))
