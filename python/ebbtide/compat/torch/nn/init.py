"""Filling parameters with their first values."""

import math
from typing import Any

from ebbtide.compat.torch import linalg
from ebbtide.compat.torch._creation import randn
from ebbtide.gp import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills with one value."""
    tensor.data.fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fills with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills with 1."""
    return constant_(tensor, 1)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fills with normal draws."""
    tensor.data.normal_(mean, std)
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fills with uniform draws."""
    tensor.data.uniform_(a, b)
    return tensor


def _glorot_spread(tensor: Tensor) -> float:
    return math.sqrt(2 / ((tensor.shape[0] + tensor.shape[1]) * tensor.shape[2:].numel()))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal draws, with the spread of Glorot and Bengio (2010)."""
    return normal_(tensor, 0, gain * _glorot_spread(tensor))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform draws with that spread."""
    bound = math.sqrt(3) * gain * _glorot_spread(tensor)
    return uniform_(tensor, -bound, bound)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that keeps the spread of values through this function."""
    slope = {"relu": 0, "leaky_relu": 0.01 if param is None else param}.get(nonlinearity)
    others = dict.fromkeys(("linear", "conv1d", "conv2d", "sigmoid"), 1.0) | {"tanh": 5 / 3}
    return others[nonlinearity] if slope is None else math.sqrt(2 / (1 + slope**2))


def _he_spread(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> float:
    fan = tensor.shape[{"fan_in": 1, "fan_out": 0}[mode]] * tensor.shape[2:].numel()
    return calculate_gain(nonlinearity, a) / math.sqrt(fan)


def kaiming_normal_(tensor: Tensor, *args: Any, **options: Any) -> Tensor:
    """Normal draws, with the spread of He and others (2015)."""
    return normal_(tensor, 0, _he_spread(tensor, *args, **options))


def kaiming_uniform_(tensor: Tensor, *args: Any, **options: Any) -> Tensor:
    """Uniform draws with that spread."""
    bound = math.sqrt(3) * _he_spread(tensor, *args, **options)
    return uniform_(tensor, -bound, bound)


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """A random matrix whose rows or columns are orthonormal."""
    left, _, right = linalg.svd(randn(len(tensor), tensor.shape[1:].numel()), False)
    tensor.data.copy_(gain * (left @ right).view(tensor.shape))
    return tensor
