"""The basis of a box that reaches `ell` from the origin, with `m` sines in each dimension.

Both are one number, or a list with one for each dimension.
"""

from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide.ppl._arrays import rule

__all__ = ["eigenfunctions", "eigenindices", "sqrt_eigenvalues"]


def _for_each_dimension(name: str, given: Any, dim: int) -> Any:
    given = jnp.asarray(given)
    if given.ndim and given.size != dim:
        raise ValueError(f"{name} has {given.size} entries for {dim} dimensions")
    return jnp.broadcast_to(given.ravel(), (dim,))


def eigenindices(m: Any, dim: int) -> Any:
    """The order of each basis function in each dimension: (dim, functions)."""
    counts = _for_each_dimension("m", m, dim).tolist()
    return jnp.asarray(1 + np.indices(counts).reshape(dim, -1))


def sqrt_eigenvalues(ell: Any, m: Any, dim: int) -> Any:
    """The frequency of each basis function in each dimension: (dim, functions)."""
    ends = _for_each_dimension("ell", ell, dim)
    return rule("box_frequencies", ends[:, None], eigenindices(m, dim))


def eigenfunctions(x: Any, ell: Any, m: Any) -> Any:
    """Each basis function at the points x, (n,) or (..., dim)."""
    x = jnp.asarray(x)
    x = x[:, None] if x.ndim == 1 else x
    dim = x.shape[-1]
    ends, frequencies = _for_each_dimension("ell", ell, dim), sqrt_eigenvalues(ell, m, dim)
    return rule("box_mode", ends[:, None], frequencies, x[..., None]).prod(-2)
