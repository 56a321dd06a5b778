"""The first weights of layers."""

import math
from typing import Any

import ebbtide.numpy as jnp
from ebbtide import random
from ebbtide._core import Array


def uniform_weights(key: Array, shape: tuple[int, ...], fan: int, dtype: Any) -> Array:
    limit = 1 / math.sqrt(fan) if fan else 1.0
    return random.uniform(key, shape, dtype or jnp.result_type(float), -limit, limit)
