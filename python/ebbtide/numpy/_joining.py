"""Joining and splitting arrays."""

import itertools
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array, is_traced, try_concrete
from ebbtide._ext import arrays as ops
from ebbtide._ext import ufuncs
from ebbtide.numpy._arguments import (
    along,
    axis_of,
    cast,
    count_of,
    flat_unless,
    integers,
    is_scalar,
    no_out,
    parts_of,
)
from ebbtide.numpy._shapes import atleast_1d, atleast_2d, atleast_3d, ndim

__all__ = [
    "append",
    "array_split",
    "block",
    "column_stack",
    "concat",
    "concatenate",
    "delete",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "insert",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]


def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Array:
    """The arrays, joined along an existing axis."""
    if isinstance(arrays, (Array, np.ndarray)) and arrays.ndim > 1 and axis is not None:
        axis = axis_of(axis, arrays.ndim - 1)
        sizes = list(arrays.shape[1:])
        sizes[axis] *= len(arrays)
        return cast(ops.reshape(ops.moveaxis(arrays, 0, axis), sizes), dtype)
    parts = parts_of(arrays) if axis is not None else [ops.ravel(x) for x in parts_of(arrays)]
    return cast(ops.concatenate(parts, axis or 0), dtype)


concat = concatenate


def stack(arrays: Any, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """The arrays, joined along a new axis."""
    no_out(out)
    if type(arrays) is Array or isinstance(arrays, np.ndarray):
        return cast(ops.moveaxis(arrays, 0, axis), dtype)
    parts = parts_of(arrays)
    return cast(ops.stack(parts, axis), dtype)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The array's slices along an axis, as a tuple."""
    return tuple(ops.moveaxis(x, axis, 0))


def hstack(tup: Any, dtype: Any = None) -> Array:
    """The arrays, joined along the second axis, or the only one."""
    parts = [atleast_1d(x) for x in parts_of(tup)]
    return concatenate(parts, 0 if parts and parts[0].ndim == 1 else 1, dtype)


def vstack(tup: Any, dtype: Any = None) -> Array:
    """The arrays, joined along the first axis. Vectors count as rows."""
    return concatenate([atleast_2d(x) for x in parts_of(tup)], 0, dtype)


def dstack(tup: Any, dtype: Any = None) -> Array:
    """The arrays, joined along the third axis."""
    return concatenate([atleast_3d(x) for x in parts_of(tup)], 2, dtype)


def column_stack(tup: Any) -> Array:
    """A matrix with the given vectors, or matrices, side by side as its columns."""
    return concatenate(
        [x if x.ndim > 1 else atleast_2d(x).T for x in map(as_array, parts_of(tup))], 1
    )


def block(arrays: Any) -> Array:
    """An array that is put together from nested lists of blocks."""

    def depth(x: Any) -> int:
        if not isinstance(x, list):
            return 0
        depths = set(map(depth, x))
        if len(depths) != 1:
            raise ValueError("the lists given to block must be nested equally deep, and not empty")
        return 1 + depths.pop()

    def rank(x: Any) -> int:
        return max(map(rank, x)) if isinstance(x, list) else ndim(x)

    def join(x: Any, level: int) -> Array:
        if level:
            return ops.concatenate([join(part, level - 1) for part in x], -level)
        x = as_array(x)
        return ops.reshape(x, (1,) * (axes - x.ndim) + x.shape)

    levels = depth(arrays)
    axes = max(levels, rank(arrays))
    return join(arrays, levels)


def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    """The array with more values at the end of an axis, or of its flattened form."""
    return concatenate([arr, values], axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    """The array, with values put before the given indices along an axis."""
    arr, axis = flat_unless(arr, axis)
    count, values = arr.shape[axis], as_array(values)
    values = ops.reshape(values, (1,) * (arr.ndim - values.ndim) + values.shape)
    if isinstance(obj, slice):
        obj = np.arange(*obj.indices(count))
    if is_scalar(obj):
        values = ops.moveaxis(values, 0, axis)
    added = values.shape[axis] if np.size(obj) == 1 else np.size(obj)
    sizes = [added if d == axis else n for d, n in enumerate(arr.shape)]
    values = ops.broadcast_to(values.astype(arr.dtype), sizes)
    if is_traced(obj) and is_scalar(obj) and try_concrete(obj) is None:
        start, places = ufuncs.where(obj < 0, obj + count, obj), ops.iota(count + added)
        later = ufuncs.where(places < start + added, places - start + count, places - added)
        order: Any = ufuncs.where(places < start, places, later)
    else:
        order = np.insert(np.arange(count), np.asarray(obj), np.arange(count, count + added))
    return ops.concatenate([arr, values], axis)[along(axis, order)]


def delete(
    arr: Any, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """The array, without the parts at the given indices along an axis."""
    arr, axis = flat_unless(arr, axis)
    count = arr.shape[axis]
    if isinstance(obj, Array) and obj.dtype != bool and (obj.ndim == 0 or assume_unique_indices):
        if (known := try_concrete(obj)) is None:  # It is known how many go, if not which.
            places = ops.sort(ops.ravel(ufuncs.where(obj < 0, obj + count, obj)), 0)
            kept = ops.iota(count - obj.size)
            skipped = ops.searchsorted(places - ops.iota(obj.size), kept, True)
            return arr[along(axis, kept + skipped)]
        obj = known
    gone = np.asarray(obj) if isinstance(obj, Array) else obj
    return arr[along(axis, np.delete(np.arange(count), gone))]


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `split`, but the parts need not be of equal size."""
    ary, axis = flat_unless(ary, axis)
    if is_scalar(indices_or_sections):
        sections = count_of(indices_or_sections, "the number of sections")
        if sections < 1:
            raise ValueError(f"cannot split into {sections} sections")
        each, extra = divmod(ary.shape[axis], sections)
        cuts = [i * each + min(i, extra) for i in range(1, sections)]
    else:
        cuts = list(integers(indices_or_sections))
    return [ary[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """The array, cut along an axis into equal parts or at the given indices."""
    parts = array_split(ary, indices_or_sections, axis)
    if is_scalar(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"axis {axis} does not split into {len(parts)} equal sections")
    return parts


def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split`, along the second axis, or the only one."""
    return split(ary, indices_or_sections, 1 if ndim(ary) > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split`, along the first axis."""
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    """`split`, along the third axis."""
    return split(ary, indices_or_sections, 2)
