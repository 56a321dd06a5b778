"""Unions, intersections and differences. Without `size`, they need known values."""

from typing import Any

from ebbtide._core import Array
from ebbtide._ext import arrays, indexing, ufuncs
from ebbtide.numpy._arguments import CLIP
from ebbtide.numpy._creation import arange
from ebbtide.numpy._joining import concatenate
from ebbtide.numpy._searching import flatnonzero, isin, lexsort, unique

__all__ = ["intersect1d", "setdiff1d", "setxor1d", "union1d"]


def _distinct(values: Array, kept: Array) -> tuple[Array, Array]:
    """The values in order, and which of them is the first of its kind among those kept."""
    order = lexsort((values, ~kept))
    values = values[order]
    differs = concatenate([arrays.ones(1, bool), values[1:] != values[:-1]])
    return values, kept[order] & differs[: values.size]


def _chosen(values: Array, kept: Array, size: int | None, fill_value: Any) -> Array:
    """Cut or filled to `size`. With no `fill_value`, the first is repeated."""
    if size is None:
        return values[flatnonzero(kept)]
    found = indexing.read(arrays.pad(values, 0, 0, 1, 0), flatnonzero(kept, size=size), CLIP)
    rest = found[:1] if fill_value is None else arrays.convert(fill_value, values.dtype)
    return ufuncs.where(arange(size) < kept.sum(), found, rest)


def _joined(ar1: Any, ar2: Any) -> tuple[Array, Array]:
    """All the elements of both, and whether each is in both."""
    a, b = arrays.ravel(ar1), arrays.ravel(ar2)
    return concatenate([a, b]), concatenate([isin(a, b), isin(b, a)])


def union1d(ar1: Any, ar2: Any, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The sorted values that are in either array. Under `jit`, give `size`."""
    return unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)


def intersect1d(
    ar1: Any,
    ar2: Any,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The sorted values that are in both arrays. Under `jit`, give `size`."""
    shared, kept = _distinct(*_joined(ar1, ar2))
    found = _chosen(shared, kept, size, fill_value)
    if not return_indices:
        return found
    places = []
    for values in map(arrays.ravel, (ar1, ar2)):
        order = arrays.argsort(values, 0)
        first = indexing.read(order, arrays.searchsorted(values[order], shared, False), CLIP)
        places.append(_chosen(first, kept, size, values.size))
    return found, *places


def setdiff1d(
    ar1: Any,
    ar2: Any,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """The values of the first array that the second lacks, sorted unless `assume_unique`."""
    values = arrays.ravel(ar1)
    kept = isin(values, ar2, invert=True)
    if not assume_unique:
        values, kept = _distinct(values, kept)
    return _chosen(values, kept, size, 0 if fill_value is None else fill_value)


def setxor1d(
    ar1: Any,
    ar2: Any,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """The sorted values that are in just one of the arrays. Under `jit`, give `size`."""
    values, is_shared = _joined(ar1, ar2)
    return _chosen(*_distinct(values, ~is_shared), size, fill_value)
