"""Functions `(key, shape, dtype)` that draw starting weights, as in `jax.nn.initializers`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import Array

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Initializer = Callable[..., Array]
Shape = Sequence[int]

_SPREAD_WITHIN_TWO = 0.8796256610342398  # Of a standard normal that is cut off at 2.


def _initializer(draw: Callable[[Any, Shape, Any], Array], default: Any) -> Initializer:
    def initialize(key: Any, shape: Shape, dtype: Any = None, out_sharding: object = None) -> Array:
        return draw(key, tuple(shape), dtype or default or float)

    return initialize


def constant(value: Any, dtype: Any = None) -> Initializer:
    """An initialiser that gives one value everywhere."""
    return _initializer(lambda key, shape, kind: jnp.full(shape, value, kind), dtype)


zeros, ones = constant(0), constant(1)
zeros.__doc__, ones.__doc__ = "Gives zeros, whatever the key.", "Gives ones, whatever the key."


def uniform(scale: float = 1e-2, dtype: Any = None) -> Initializer:
    """An initialiser of uniform draws from 0 to `scale`."""
    return _initializer(lambda *where: random.uniform(*where) * scale, dtype)


def normal(stddev: float = 1e-2, dtype: Any = None) -> Initializer:
    """An initialiser of normal draws."""
    return _initializer(lambda *where: random.normal(*where) * stddev, dtype)


def truncated_normal(
    stddev: float = 1e-2, dtype: Any = None, lower: float = -2.0, upper: float = 2.0
) -> Initializer:
    """An initialiser of normal draws that are cut off at two bounds."""

    def draw(key: Any, shape: Shape, kind: Any) -> Array:
        return random.truncated_normal(key, lower, upper, shape, kind) * stddev

    return _initializer(draw, dtype)


def _extent(shape: Shape, axes: int | Shape) -> int:
    return math.prod(shape[axis] for axis in ((axes,) if isinstance(axes, int) else axes))


# Quantiles of |z|^2 for complex weights of variance near 1. The normal is cut where that is 4.
_SQUARED_RADII: dict[str, Callable[[Array], Array]] = {
    "uniform": lambda p: 2 * p,
    "truncated_normal": lambda p: jnp.log1p(p * math.expm1(-4)) / (5 * math.exp(-4) - 1),
}


def variance_scaling(
    scale: float,
    mode: str,
    distribution: str,
    in_axis: int | Shape = -2,
    out_axis: int | Shape = -1,
    batch_axis: int | Shape = (),
    dtype: Any = None,
) -> Initializer:
    """Weights whose variance is `scale` over the number of inputs, of outputs, or their mean."""

    def draw(key: Any, shape: Shape, kind: Any) -> Array:
        if len(shape) < 2 and in_axis == -2:
            raise ValueError(f"weights of shape {shape} have no input and output axes")
        each = math.prod(shape) / _extent(shape, batch_axis)
        inputs, outputs = each / _extent(shape, out_axis), each / _extent(shape, in_axis)
        fans = {
            "fan_in": inputs,
            "fan_out": outputs,
            "fan_avg": (inputs + outputs) / 2,
            "fan_geo_avg": math.sqrt(inputs * outputs),
        }
        if mode not in fans:
            raise ValueError(f"mode must be one of {', '.join(fans)}, not {mode!r}")
        spread = (scale / fans[mode]) ** 0.5
        if distribution in _SQUARED_RADII and jnp.issubdtype(kind, jnp.complexfloating):
            share, turn = (
                random.uniform(k, shape, jnp.finfo(kind).dtype) for k in random.split(key)
            )
            radius = spread * jnp.sqrt(_SQUARED_RADII[distribution](share))
            return radius * jnp.exp(2j * math.pi * turn)
        if distribution == "truncated_normal":
            return truncated_normal(spread / _SPREAD_WITHIN_TWO)(key, shape, kind)
        if distribution == "normal":
            return normal(spread)(key, shape, kind)
        if distribution == "uniform":
            return random.uniform(key, shape, kind, -1) * (math.sqrt(3) * spread)
        raise ValueError(f"there is no distribution {distribution!r} for weights")

    return _initializer(draw, dtype)


def _scaled(scale: int, mode: str, distribution: str) -> Callable[..., Initializer]:
    scaled = functools.partial(variance_scaling, scale, mode, distribution)
    scaled.__doc__ = f"`variance_scaling({scale}, {mode!r}, {distribution!r}, ...)`."
    return scaled


glorot_uniform = xavier_uniform = _scaled(1, "fan_avg", "uniform")
glorot_normal = xavier_normal = _scaled(1, "fan_avg", "truncated_normal")
he_uniform = kaiming_uniform = _scaled(2, "fan_in", "uniform")
he_normal = kaiming_normal = _scaled(2, "fan_in", "truncated_normal")
lecun_uniform = _scaled(1, "fan_in", "uniform")
lecun_normal = _scaled(1, "fan_in", "truncated_normal")


def orthogonal(scale: float = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """An initialiser of uniformly distributed orthogonal matrices, times a scale."""

    def draw(key: Any, shape: Shape, kind: Any) -> Array:
        if len(shape) < 2:
            raise ValueError(f"orthogonal weights need at least two axes, not shape {shape}")
        others = list(shape)
        columns = others.pop(column_axis)
        matrix = random.orthogonal(key, math.prod(others), (), kind, columns)
        return scale * jnp.moveaxis(matrix.reshape((*others, columns)), -1, column_axis)

    return _initializer(draw, dtype)


def delta_orthogonal(scale: float = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A convolution's weights: orthogonal at the centre of the window, and zero elsewhere."""

    def draw(key: Any, shape: Shape, kind: Any) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-1] < shape[-2]:
            raise ValueError(f"{shape} is no convolution with at least as many outputs as inputs")
        centre = tuple((width - 1) // 2 for width in shape[:-2])
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], kind)
        return jnp.zeros(shape, kind).at[centre].set(matrix)

    return _initializer(draw, dtype)
