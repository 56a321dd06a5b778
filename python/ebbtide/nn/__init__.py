"""Activations and their relatives, as in `jax.nn`."""

import math
from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import special as _special
from ebbtide._ext.dist import rule as _rule
from ebbtide._ext.special import expit as sigmoid
from ebbtide._ext.special import (
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    log1mexp,
    mish,
    relu,
    relu6,
    selu,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
)
from ebbtide._ext.special import log_expit as log_sigmoid
from ebbtide.nn import initializers
from ebbtide.nn._attention import dot_product_attention
from ebbtide.numpy import tanh
from ebbtide.scipy import special as _scipy
from ebbtide.scipy.special import logsumexp

__all__ = [
    "celu",
    "dot_product_attention",
    "elu",
    "gelu",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "initializers",
    "leaky_relu",
    "log1mexp",
    "log_sigmoid",
    "log_softmax",
    "logmeanexp",
    "logsumexp",
    "mish",
    "one_hot",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_sign",
    "softmax",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "squareplus",
    "standardize",
    "swish",
    "tanh",
]

Axis = int | Sequence[int] | None

swish, hard_swish = silu, hard_silu


def identity(x: Any) -> Array:
    """x itself."""
    return as_array(x)


def elu(x: Any, alpha: Any = 1.0) -> Array:
    """x above 0, and `alpha expm1(x)` below."""
    return _special.elu(x, alpha)


def celu(x: Any, alpha: Any = 1.0) -> Array:
    """x above 0, and `alpha expm1(x / alpha)` below."""
    return _special.celu(x, alpha)


def gelu(x: Any, approximate: bool = True) -> Array:
    """x times the normal distribution function of x; by default, its approximation by tanh."""
    return _special.gelu(x, approximate)


def glu(x: Any, axis: int = -1) -> Array:
    """The first half along an axis, times the sigmoid of the second."""
    value, gate = jnp.split(x, 2, axis)
    return value * sigmoid(gate)


def leaky_relu(x: Any, negative_slope: Any = 1e-2) -> Array:
    """x above 0, and `negative_slope x` below."""
    return _special.leaky_relu(x, negative_slope)


def squareplus(x: Any, b: Any = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`, a smooth form of `max(x, 0)`."""
    return _special.squareplus(x, b)


def softmax(x: Any, axis: Axis = -1, where: Any = None) -> Array:
    """Exponentials that are scaled to sum to 1 along an axis."""
    if where is None:
        return _scipy.softmax(x, axis=axis)
    return jnp.where(where, softmax(jnp.where(where, x, -math.inf), axis), 0)


def log_softmax(x: Any, axis: Axis = -1, where: Any = None) -> Array:
    """The logarithm of `softmax`, computed without overflow."""
    if where is None:
        return _scipy.log_softmax(x, axis=axis)
    return jnp.where(where, log_softmax(jnp.where(where, x, -math.inf), axis), -math.inf)


def logmeanexp(x: Any, axis: Axis = None, where: Any = None, keepdims: bool = False) -> Array:
    """The logarithm of the mean of exponentials, computed without overflow."""
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    count = jnp.sum(jnp.ones_like(x, total.dtype), axis, keepdims=keepdims, where=where)
    return total - jnp.log(count)


def standardize(
    x: Any,
    axis: Axis = -1,
    mean: Any = None,
    variance: Any = None,
    epsilon: Any = 1e-5,
    where: Any = None,
) -> Array:
    """As in JAX, the variance that goes with a given mean is the mean square less its square."""
    own_mean = jnp.mean(x, axis, keepdims=True, where=where)
    if variance is None:
        variance = jnp.var(x, axis, keepdims=True, where=where)
        if mean is not None:
            variance = _rule("variance_about", (mean, own_mean, variance)).astype(variance.dtype)
    if mean is None:
        mean = own_mean
    return _rule("standard_score", (x, mean, variance, epsilon)).astype(
        jnp.result_type(own_mean, mean, variance)
    )


def one_hot(x: Any, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A class that is out of range gives a row of zeros."""
    hot = jnp.expand_dims(x, -1) == jnp.arange(num_classes)
    return jnp.moveaxis(hot, -1, axis).astype(dtype or float)


_publish(__name__)
