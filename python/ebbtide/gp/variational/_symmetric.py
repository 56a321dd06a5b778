"""Whitening by the symmetric root of the prior's covariance."""

from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array
from ebbtide._tensors.calls import defer
from ebbtide._tensors.tensor import Tensor
from ebbtide.gp.distributions import MultivariateNormal
from ebbtide.gp.variational._strategies import VariationalStrategy


@ebbtide.custom_jvp
def _root(matrix: Array) -> Array:
    return _root_and_tangent([matrix], [matrix])[0]  # A trace drops the unused tangent.


@_root.defjvp
def _root_and_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """It solves R dR + dR R = dK, which equal eigenvalues do not upset."""
    values, vectors = jnp.linalg.eigh(primals[0])
    roots = jnp.sqrt(values)[..., None, :]
    within = (vectors.mT @ tangents[0] @ vectors) / (roots + roots.mT)
    return (vectors * roots) @ vectors.mT, vectors @ within @ vectors.mT


def _rotated(prior: Any, jitter: float, mean: Array, covariance: Any) -> Any:
    """To the values that the Cholesky factor whitens. This is done in 64 bits."""
    matrix = linop.DenseLinearOperator(prior.to_dense().astype("float64")).add_jitter(jitter)
    rotation = matrix.cholesky().solve(_root(matrix.to_dense())).astype(mean.dtype)
    mean = (rotation @ mean[..., None])[..., 0]
    if covariance is None:
        return mean
    return mean, linop.RootLinearOperator(rotation @ covariance.cholesky().to_dense())


class CiqVariationalStrategy(VariationalStrategy):
    """The strategy of Pleiss and others (2020). Its root is exact here, and takes cubic time."""

    def _predict(
        self, x: Tensor, points: Tensor, mean: Tensor, covariance: Any, kwargs: dict[str, Any]
    ) -> MultivariateNormal:
        prior = self.model.forward(points, **kwargs)._covariance
        q = defer(_rotated, prior, self.jitter_val, mean, covariance)
        mean, covariance = (q, None) if covariance is None else q
        return super()._predict(x, points, mean, covariance, kwargs)
