"""Iterated Itô integrals, and the helpers that Pychastic keeps beside them."""

import math
from typing import Any

import numpy as np

import ebbtide
from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._ext import sde as _sde
from ebbtide.sde._checks import scheme_number, series_terms, whole

__all__ = [
    "fill_diagonal",
    "fill_indices",
    "get_wiener_integrals",
    "make_C_mat",
    "make_D_mat",
    "make_D_mat_loopy",
    "vectorized_fill_diagonal",
    "vectorized_fill_indices",
    "vectorized_make_C_mat",
    "vectorized_make_D_mat",
]


def get_wiener_integrals(
    key: Any, steps: int = 1, noise_terms: int = 1, scheme: str = "euler", p: int = 10
) -> dict[str, Array]:
    """The integrals that `scheme` needs, over independent steps of length 1.

    They are `d_w` (steps, m); from Milstein's scheme on, `d_ww` (steps, m, m); and for Wagner and
    Platen's, `d_wt` (steps, m, 1), `d_tw` (steps, 1, m) and `d_www` (steps, m, m, m). The first
    index is that of the innermost integral. `p` is the length of the series.
    """
    sizes = whole("steps", steps, 0), whole("noise_terms", noise_terms)
    w, wt, ww, www = _sde.integrals(key, *sizes, scheme_number(scheme), series_terms("p", p), float)
    integrals = {"d_w": w}
    if ww is not None:
        integrals["d_ww"] = ww
    if www is not None:
        integrals |= {"d_wt": wt[:, :, None], "d_tw": (w - wt)[:, None, :], "d_www": www}
    return integrals


def fill_indices(mat: Any, indices: Any, vec: Any) -> Array:
    """A copy of `mat` with `vec` at these indices."""
    return jnp.asarray(mat).at[tuple(indices)].set(vec)


def fill_diagonal(mat: Any, vec: Any) -> Array:
    """A copy of `mat` with `vec` on its diagonal."""
    return fill_indices(mat, np.diag_indices(len(mat)), vec)


def vectorized_fill_indices(mat: Any, indices: Any, vec: Any) -> Array:
    """`fill_indices` for each member of a batch."""
    return ebbtide.vmap(fill_indices)(mat, indices, vec)


def vectorized_fill_diagonal(mat: Any, vec: Any) -> Array:
    """`fill_diagonal` for each member of a batch."""
    return ebbtide.vmap(fill_diagonal)(mat, vec)


def make_C_mat(eta: Any, zeta: Any) -> Array:
    """Kloeden and Platen's C, from the (..., m, p) coefficients of a bridge's Fourier series."""
    orders = np.arange(1.0, jnp.shape(eta)[-1] + 1)
    r, l = orders[:, None], orders
    kernel = np.divide(1, r * r - l * l, out=np.zeros((len(l), len(l))), where=r != l)
    pairs = "...ir,rl,...jl->...ij"
    total = jnp.einsum(pairs, zeta, kernel * r / l, zeta) + jnp.einsum(pairs, eta, kernel, eta)
    return total / (-2 * math.pi**2)


def make_D_mat(eta: Any, zeta: Any) -> Array:
    """Kloeden and Platen's D, likewise: a sum over the triples of frequencies that resonate."""
    orders = np.arange(1.0, jnp.shape(eta)[-1] + 1)
    r, l, s = np.ix_(orders, orders, orders)
    rising, middle, falling = (
        resonant / (r * s) for resonant in (s == r + l, l == r + s, r == l + s)
    )

    def term(first: Any, second: Any, third: Any, kernel: Any) -> Array:
        return jnp.einsum("...ir,...jl,...ks,rls->...ijk", first, second, third, kernel)

    total = term(eta, zeta, zeta, middle + falling - rising)
    total += term(zeta, zeta, eta, middle - falling)
    total += term(zeta, eta, zeta, falling - middle - rising)
    total += term(eta, eta, eta, falling + middle - rising)
    # Pychastic's form of the one remaining term has zeta at r and eta at r + l the other way round.
    total += jnp.einsum("...is,...jl,...kr,rls->...ijk", eta, zeta, zeta, rising)
    return total / (math.pi**2 * 2**2.5)


make_D_mat_loopy = vectorized_make_D_mat = make_D_mat
vectorized_make_C_mat = make_C_mat
