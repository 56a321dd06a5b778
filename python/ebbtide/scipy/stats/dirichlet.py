"""The Dirichlet distribution. Its components lie along the first axis; the last may be left out."""

import math
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide.errors import ShapeError
from ebbtide.scipy.special import gammaln, xlogy
from ebbtide.scipy.stats._family import as_floats

__all__ = ["logpdf", "pdf"]


def logpdf(x: Any, alpha: Any) -> Array:
    x, alpha = as_floats(x, alpha)
    if alpha.ndim != 1 or x.ndim == 0 or len(alpha) - len(x) not in (0, 1):
        raise ShapeError(f"points of shape {x.shape} do not suit an alpha of shape {alpha.shape}")
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    x = jnp.moveaxis(x, 0, -1)
    density = xlogy(alpha - 1, x).sum(-1) + gammaln(alpha.sum()) - gammaln(alpha).sum()
    return jnp.where((x < 0).any(-1) | (abs(x.sum(-1) - 1) > 1e-6), -math.inf, density)


def pdf(x: Any, alpha: Any) -> Array:
    return jnp.exp(logpdf(x, alpha))
