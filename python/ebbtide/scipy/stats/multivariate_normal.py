"""The normal distribution of vectors, which lie along the last axis."""

import math
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import scipy
from ebbtide._core import Array
from ebbtide.errors import ShapeError
from ebbtide.scipy.stats._family import as_floats

__all__ = ["logpdf", "pdf"]


def logpdf(x: Any, mean: Any, cov: Any, allow_singular: None = None) -> Array:
    if allow_singular:
        raise NotImplementedError("a singular covariance is not supported")
    x, mean, cov = as_floats(x, mean, cov)
    deviation = x - mean
    if mean.ndim == 0 or cov.ndim == 0:
        terms = -(deviation**2 / cov + jnp.log(2 * math.pi * cov)) / 2
        return terms.sum(-1) if mean.ndim else terms
    size = mean.shape[-1]
    if cov.shape[-2:] != (size, size):
        raise ShapeError(f"a mean of shape {mean.shape} has a covariance of shape {cov.shape}")
    root = jnp.linalg.cholesky(cov)
    if cov.ndim == 2:  # One solve for all points, and no copy of the factor for each.
        z = scipy.linalg.solve_triangular(root, deviation.reshape(-1, size).T, lower=True)
        distance = (z * z).sum(0).reshape(deviation.shape[:-1])
    else:
        z = scipy.linalg.solve_triangular(root, deviation[..., None], lower=True)
        distance = (z * z).sum((-2, -1))
    log_root = jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
    return -(distance + size * math.log(2 * math.pi)) / 2 - log_root


def pdf(x: Any, mean: Any, cov: Any) -> Array:
    return jnp.exp(logpdf(x, mean, cov))
