"""Keys: raw ones, which are uint32[..., 2] arrays, and typed ones, which hide that last axis."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ebbtide import _core
from ebbtide._core import Array, as_array, retype
from ebbtide._engine.array_types import KEY_TYPE
from ebbtide._engine.array_types import KeyType as KeyType  # The release's pickles look here.
from ebbtide._ext import random as _random

IMPLEMENTATION = "threefry2x32"


class KeyArray(Array):
    """An array whose elements are keys. It can be indexed and rearranged, but is not numbers."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return key_data(self).shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return KEY_TYPE

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single key has no length; split it to get several")
        return self.shape[0]

    def __iter__(self) -> Iterator["KeyArray"]:
        data = key_data(self)
        return (retype(data[i], KeyArray) for i in range(len(self)))

    def __eq__(self, other: object) -> Any:
        if other is None:
            return False
        if not isinstance(other, KeyArray):
            raise TypeError("a key can be compared only with another key")
        return (key_data(self) == key_data(other)).all(-1)

    def __ne__(self, other: object) -> Any:
        return other is None or ~(self == other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("a key is not numbers; random.key_data gives its bits")

    def __repr__(self) -> str:
        return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{key_data(self)}"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)


KEY_TYPE.array_class = KeyArray


def _require_threefry(impl: Any) -> None:
    if impl not in (None, IMPLEMENTATION):
        raise NotImplementedError(f"the only generator is {IMPLEMENTATION!r}, not {impl!r}")


def PRNGKey(seed: Any, *, impl: str | None = None) -> Array:
    """A raw key from an integer, of which only 32 bits count unless 64-bit types are on."""
    _require_threefry(impl)
    if type(seed) is int:
        seed = np.int64(seed)
    if not isinstance(seed, np.integer):
        return _random.key(seed)
    high = int(seed) >> 32 if _core.x64_enabled() and seed.itemsize == 8 else 0
    return as_array(np.array([high % 2**32, int(seed) % 2**32], np.uint32))


def key(seed: Any, *, impl: str | None = None) -> KeyArray:
    """A typed key, which gives the same numbers as `PRNGKey(seed)`."""
    return retype(PRNGKey(seed, impl=impl), KeyArray)


def key_data(keys: Any) -> Array:
    """The unsigned words that a key is made of."""
    return retype(as_array(keys), Array)


def wrap_key_data(key_bits_array: Any, *, impl: str | None = None) -> KeyArray:
    """The key that is made of these words; the inverse of `key_data`."""
    _require_threefry(impl)
    data = as_array(key_bits_array)
    if data.dtype != np.uint32 or data.shape[-1:] != (2,):
        raise TypeError(f"key data is uint32[..., 2], not {data.dtype}{list(data.shape)}")
    return retype(data, KeyArray)


def key_impl(keys: Any) -> str:
    """The generator that a key belongs to."""
    return IMPLEMENTATION


def clone(key: Any) -> Any:
    """The same key again."""
    return key


def split(key: Any, num: int | Sequence[int] = 2) -> Array:
    """Independent keys, of the same kind as `key`. `num` is a count or a shape."""
    if isinstance(num, Sequence):
        keys = _random.split(key, math.prod(num)).reshape((*num, 2))
    else:
        keys = _random.split(key, num)
    return retype(keys, KeyArray) if isinstance(key, KeyArray) else keys


def fold_in(key: Any, data: Any) -> Array:
    """A new key for each 32-bit integer."""
    if type(data) is int and 0 <= data < 2**32:
        data = np.uint32(data)
    folded = _random.fold_in(key, data)
    return retype(folded, KeyArray) if isinstance(key, KeyArray) else folded
