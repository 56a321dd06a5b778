"""The first weights of layers."""

import math
from typing import Any

import ebbtide.numpy as jnp
from ebbtide import random
from ebbtide._core import Array


def uniform_weights(key: Array, shape: tuple[int, ...], fan: int, dtype: Any) -> Array:
    limit = 1 / math.sqrt(fan) if fan else 1.0
    dtype = jnp.result_type(dtype or float)
    if dtype.kind == "c":
        part = jnp.finfo(dtype).dtype
        real, imaginary = (uniform_weights(k, shape, fan, part) for k in random.split(key))
        return real + 1j * imaginary
    return random.uniform(key, shape, dtype, -limit, limit)
