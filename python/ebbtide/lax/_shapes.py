"""Making, cutting and rearranging arrays, in the terms of `jax.lax`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext import lax as ops
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import along, axis_of

broadcast_in_dim = ops.broadcast_in_dim
iota = ops.iota


def _along(x: Array, axis: int, index: Any) -> tuple[Any, ...]:
    return along(axis_of(axis, x.ndim), index)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    return np.broadcast_shapes(*map(tuple, shapes))


def broadcast(operand: Any, sizes: Sequence[int]) -> Array:
    """The array, repeated along new leading axes of the given sizes."""
    return jnp.broadcast_to(operand, (*sizes, *jnp.shape(operand)))


def broadcast_like(arr: Any, like_arr: Any) -> Array:
    """The array, broadcast to another's shape."""
    return jnp.broadcast_to(arr, jnp.shape(like_arr))


def broadcast_to_rank(x: Any, rank: int) -> Array:
    """The array, with leading axes of length 1 up to the given rank."""
    return broadcast(x, (1,) * (rank - jnp.ndim(x)))


def broadcasted_iota(dtype: Any, shape: Sequence[int], dimension: int) -> Array:
    """An array of this shape that counts from 0 along one axis."""
    return broadcast_in_dim(iota(dtype, shape[dimension]), shape, (dimension,))


def full(
    shape: Sequence[int], fill_value: Any, dtype: Any = None, *, sharding: object = None
) -> Array:
    """An array of this shape, with one value everywhere."""
    return jnp.full(shape, fill_value, dtype)


def full_like(
    x: Any, fill_value: Any, dtype: Any = None, shape: Any = None, *, sharding: object = None
) -> Array:
    """An array like the given one, with one value everywhere."""
    return jnp.full_like(x, fill_value, dtype=dtype, shape=shape)


def reshape(operand: Any, new_sizes: Sequence[int], dimensions: Any = None) -> Array:
    """The same elements in a new shape, after an optional transpose."""
    return jnp.reshape(operand if dimensions is None else transpose(operand, dimensions), new_sizes)


def collapse(operand: Any, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """The array, with a run of adjacent axes merged into one."""
    shape = jnp.shape(operand)
    start, stop, _ = np.s_[start_dimension:stop_dimension].indices(len(shape))
    return jnp.reshape(operand, (*shape[:start], int(np.prod(shape[start:stop])), *shape[stop:]))


def transpose(operand: Any, permutation: Sequence[int]) -> Array:
    """The array, with its axes in the given order."""
    return jnp.transpose(operand, permutation)


def squeeze(array: Any, dimensions: Sequence[int]) -> Array:
    """The array, without the given axes of length 1."""
    return jnp.squeeze(array, tuple(dimensions))


def expand_dims(array: Any, dimensions: Sequence[int]) -> Array:
    """The array, with new axes of length 1 at the given places."""
    return jnp.expand_dims(array, tuple(dimensions))


def rev(operand: Any, dimensions: Sequence[int]) -> Array:
    """The array, reversed along the given axes."""
    return jnp.flip(operand, tuple(dimensions))


def concatenate(operands: Sequence[Any], dimension: int) -> Array:
    """The arrays, joined along an axis."""
    return jnp.concatenate(operands, dimension)


def split(operand: Any, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """The array, cut along an axis into parts of the given sizes."""
    shape = jnp.shape(operand)
    if min(sizes, default=-1) < 0 or sum(sizes) != shape[axis_of(axis, len(shape))]:
        raise ShapeError(f"the sizes {sizes} do not make up axis {axis} of the shape {shape}")
    return jnp.split(operand, np.cumsum(sizes)[:-1], axis)


def pad(operand: Any, padding_value: Any, padding_config: Sequence[Sequence[int]]) -> Array:
    """Each axis has (before, after, between) elements of padding; negative ends cut instead."""
    x = as_array(operand)
    if len(padding_config) != x.ndim:
        raise ShapeError(f"pad got {len(padding_config)} paddings for the shape {x.shape}")
    shape, places, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, padding_config):
        start, span = max(before, 0), size + max(size - 1, 0) * between
        shape.append(start + span + max(after, 0))
        places.append(np.s_[start : start + span : between + 1])
        kept.append(np.s_[max(-before, 0) : shape[-1] + min(after, 0)])
    return jnp.full(shape, padding_value, x.dtype).at[tuple(places)].set(x)[tuple(kept)]


def slice(
    operand: Any,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """The block between fixed starts and limits, with optional strides."""
    x = as_array(operand)
    fits = all(0 <= a <= b <= n for a, b, n in zip(start_indices, limit_indices, x.shape))
    if not fits or not len(start_indices) == len(limit_indices) == x.ndim:
        raise ShapeError(
            f"cannot slice the shape {x.shape} from {start_indices} to {limit_indices}"
        )
    steps = [1] * x.ndim if strides is None else strides
    return x[tuple(np.s_[a:b:c] for a, b, c in zip(start_indices, limit_indices, steps))]


def slice_in_dim(
    operand: Any, start_index: int | None, limit_index: int | None, stride: int = 1, axis: int = 0
) -> Array:
    """A slice with fixed ends along one axis."""
    x = as_array(operand)
    return x[_along(x, axis, np.s_[start_index:limit_index:stride])]


def index_in_dim(operand: Any, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The part at one fixed index along an axis."""
    x = as_array(operand)
    picked = x[_along(x, axis, index)]
    return jnp.expand_dims(picked, axis) if keepdims else picked


def index_take(src: Any, idxs: Sequence[Any], axes: Sequence[int]) -> Array:
    """The parts at the given indices along several axes."""
    x = jnp.moveaxis(src, tuple(axes), tuple(range(len(axes))))
    return x[tuple(as_array(index) % size for index, size in zip(idxs, x.shape))]


def dynamic_slice(
    operand: Any,
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: Any = True,
) -> Array:
    """A window whose start may be traced. It is moved, if need be, to fit inside the array."""
    return ops.dynamic_slice(operand, _starts(start_indices, allow_negative_indices), slice_sizes)


def dynamic_update_slice(
    operand: Any, update: Any, start_indices: Any, *, allow_negative_indices: Any = True
) -> Array:
    """A copy with a block replaced. The start may be traced, and is moved so that the block
    fits."""
    return ops.dynamic_update_slice(operand, update, _starts(start_indices, allow_negative_indices))


def _starts(starts: Any, from_end: Any) -> Any:
    if from_end is True:
        return starts
    allowed = np.broadcast_to(from_end, len(starts))
    return [start if wraps else jnp.maximum(start, 0) for start, wraps in zip(starts, allowed)]


def _replaced(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    changed = list(items)
    changed[axis_of(axis, len(changed))] = item
    return changed


def dynamic_slice_in_dim(
    operand: Any,
    start_index: Any,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """A slice of fixed size along one axis. Its start may be traced."""
    shape = jnp.shape(operand)
    starts = _replaced([0] * len(shape), axis, start_index)
    return ops.dynamic_slice(
        operand, _starts(starts, allow_negative_indices), _replaced(shape, axis, slice_size)
    )


def dynamic_index_in_dim(
    operand: Any,
    index: Any,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The part at one index along an axis. The index may be traced."""
    picked = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return picked if keepdims else jnp.squeeze(picked, axis)


def dynamic_update_slice_in_dim(
    operand: Any, update: Any, start_index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """As `dynamic_update_slice`, along one axis."""
    starts = _replaced([0] * jnp.ndim(operand), axis, start_index)
    return ops.dynamic_update_slice(operand, update, _starts(starts, allow_negative_indices))


def dynamic_update_index_in_dim(
    operand: Any, update: Any, index: Any, axis: int, *, allow_negative_indices: bool = True
) -> Array:
    """A copy with the part at one index along an axis replaced."""
    if jnp.ndim(update) != jnp.ndim(operand):
        update = jnp.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices
    )
