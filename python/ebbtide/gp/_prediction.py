"""Predictions from a fit."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._tensors.calls import defer_as
from ebbtide._tensors.deferred import MatrixType
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.tensor import Tensor
from ebbtide.gp import _numerics as numerics


def _predicted(
    weights: Array, spread: Any, mean: Array, covariance: Any, seen: int, like: Any
) -> Any:
    mean, covariance = numerics.predict(weights, spread, mean, covariance, seen)
    if covariance.shape != like.shape:
        covariance = covariance * jnp.ones((*like.shape[:-2], 1, 1), like.dtype)
    if (mean.shape, mean.dtype) != (like.shape[:-1], like.dtype):
        mean = jnp.broadcast_to(mean, like.shape[:-1]).astype(like.dtype)
    return mean, covariance


def predict(
    fit: tuple[Tensor, LazyMatrix], mean: Tensor, covariance: LazyMatrix, seen: int
) -> tuple[Tensor, LazyMatrix]:
    """At the points of a prior that come after the `seen` ones of the fit."""
    batches = {fit[0].shape[:-1], fit[1].batch_shape, mean.shape[:-1], covariance.batch_shape}
    batch = batches.pop() if len(batches) == 1 else jnp.broadcast_shapes(*batches)
    shape = (*batch, mean.shape[-1] - seen)
    like = MatrixType((*shape, shape[-1]), mean.dtype)
    types = [ShapeDtypeStruct(shape, mean.dtype), like]
    return defer_as(types, _predicted, *fit, mean, covariance, seen, like)
