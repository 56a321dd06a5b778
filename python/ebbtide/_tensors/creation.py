"""New tensors, of the default type unless another is given."""

from collections.abc import Callable, Sequence
from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide._core import Array, concrete
from ebbtide._tensors.modes import get_default_dtype, next_key, wide_types
from ebbtide._tensors.tensor import Tensor, as_tensor


def made(build: Callable[[Any], Array], dtype: Any = None) -> Tensor:
    with wide_types():
        return as_tensor(build(get_default_dtype() if dtype is None else dtype))


def full(shape: Sequence[int], value: Any, dtype: Any = None) -> Tensor:
    return made(lambda dtype: jnp.full(shape, value, dtype), dtype)


def identities(batch_shape: Sequence[int], size: int, dtype: Any = None) -> Tensor:
    shape = (*batch_shape, size, size)
    return made(lambda dtype: jnp.broadcast_to(jnp.eye(size, dtype=dtype), shape), dtype)


def drawn(sampler: Callable[[Array, Any], Array], dtype: Any = None) -> Tensor:
    """`sampler(key, dtype)` with the next key. It is drawn now, even under a trace."""
    return made(lambda dtype: concrete(sampler(next_key(), dtype)), dtype)


def randn(shape: Sequence[int], dtype: Any = None) -> Tensor:
    return drawn(lambda key, dtype: ebbtide.random.normal(key, tuple(shape), dtype), dtype)


def rand(shape: Sequence[int], dtype: Any = None) -> Tensor:
    return drawn(lambda key, dtype: ebbtide.random.uniform(key, tuple(shape), dtype), dtype)
