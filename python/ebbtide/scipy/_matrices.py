"""Matrices with names of their own, as SciPy defines them."""

import math
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import option


def _with_first_row(row: Array, below: Any) -> Array:
    n = row.shape[-1]
    rest = (
        jnp.eye(n - 1, n, dtype=row.dtype)
        * jnp.broadcast_to(below, (*row.shape[:-1], n - 1))[..., None]
    )
    return jnp.concatenate([row[..., None, :], rest], -2)


def companion(a: Any) -> Array:
    """The matrix whose eigenvalues are the roots of a polynomial, given from its highest power."""
    a = jnp.atleast_1d(a)
    if a.shape[-1] < 2:
        raise ShapeError("a companion matrix needs at least two coefficients")
    return _with_first_row(-(a[..., 1:] / a[..., :1]), 1)


def leslie(f: Any, s: Any) -> Array:
    """The matrix of a population's growth, from its fecundities and its chances of survival."""
    f, s = jnp.atleast_1d(f), jnp.atleast_1d(s)
    if f.shape[-1] != s.shape[-1] + 1:
        raise ShapeError(f"f must be one longer than s, but they are {f.shape} and {s.shape}")
    return _with_first_row(f, s)


def fiedler(a: Any) -> Array:
    """The distances between the elements of a vector."""
    a = jnp.atleast_1d(a)
    return abs(a[..., :, None] - a[..., None, :])


def convolution_matrix(a: Any, n: int, mode: str = "full") -> Array:
    """The matrix whose product with a vector of length n is `convolve(a, vector, mode)`."""
    a = jnp.atleast_1d(a)
    short, long = sorted((a.shape[-1], n))
    spans = {
        "full": (0, short + long - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    first, count = option("mode", mode, spans)
    lags = np.arange(first, first + count)[:, None] - np.arange(n)
    return a.at[..., lags].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def dft(n: int, scale: str | None = None, *, dtype: Any = None) -> Array:
    """The matrix of the discrete Fourier transform."""
    norm = option("scale", scale, {None: "backward", "sqrtn": "ortho", "n": "forward"})
    return as_array(jnp.fft.fft(jnp.eye(n, dtype=dtype), norm=norm))


def hadamard(n: int, dtype: Any = int) -> Array:
    """Sylvester's orthogonal matrix of signs. n is a power of two."""
    if n < 1 or n & (n - 1):
        raise ValueError(f"the order of a Hadamard matrix must be a power of 2, not {n}")
    shared = jnp.bitwise_count(jnp.arange(n)[:, None] & jnp.arange(n))
    return jnp.where(shared % 2, -1, 1).astype(dtype)


def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal contrasts, of each level against those before it; with `full`, the mean too."""
    i, j = jnp.arange(1, n)[:, None], jnp.arange(n)
    contrasts = jnp.where(j == i, -i, j < i) / jnp.sqrt(i * (i + 1.0))
    return jnp.vstack([jnp.full(n, n**-0.5), contrasts]) if full else contrasts


def pascal(n: int, kind: str = "symmetric") -> Array:
    """Binomial coefficients, as floats."""
    lower = np.array([[math.comb(i, j) for j in range(n)] for i in range(n)], float)
    kinds = {"lower": lower, "upper": lower.T, "symmetric": lower @ lower.T}
    return as_array(option("kind", kind, kinds))


def invpascal(n: int, kind: str = "symmetric") -> Array:
    """The inverse of `pascal`, whose factors differ from its own in their signs alone."""
    lower = pascal(n, "lower") * (-1.0) ** np.add.outer(range(n), range(n))
    return option("kind", kind, {"lower": lower, "upper": lower.T, "symmetric": lower.T @ lower})


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert`, from its exact integers."""
    from scipy import linalg  # It is slow to load.

    return as_array(linalg.invhilbert(n, exact=True).astype(float))
