"""Indexing the batch axes of an operator, without evaluating it."""

import functools
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._ext.enums import OperatorKind as Kind

# How many of the last axes of `x` are not batch axes.
_OWN_AXES = {Kind.DENSE: 2, Kind.TRIANGULAR: 2, Kind.DIAG: 1, Kind.SCALED: 0, Kind.WITH_DIAGONAL: 1}
_OWN_AXES[Kind.TOEPLITZ] = 1


def _picked(x: Array, batch: tuple[int, ...], index: tuple[Any, ...], own_axes: int) -> Array:
    return jnp.broadcast_to(x, batch + x.shape[x.ndim - own_axes :])[index]


def _picked_result(function: Any, pick: Any, x1: Array, x2: Array) -> tuple[Array]:
    return (pick(function(x1, x2)[0]),)


def members(op: Any, batch: tuple[int, ...], index: tuple[Any, ...]) -> Any:
    """op, broadcast to the batch shape, at an index with one item for each of those axes."""
    parts = op._parts
    if parts.kind == Kind.INTERPOLATION:  # It has no batch axes.
        return op
    shape = np.broadcast_to(0, batch)[index].shape + op.matrix_shape
    inner_batch, inner_index = batch, index
    if parts.kind == Kind.BLOCKS:
        inner_batch, inner_index = (*batch, parts.a.shape[-3]), (*index, slice(None))
    a, b = (child and members(child, inner_batch, inner_index) for child in (parts.a, parts.b))
    parts = parts._replace(shape=shape, a=a, b=b)
    if parts.kind in _OWN_AXES:
        parts = parts._replace(
            x=_picked(parts.x, batch, index, _OWN_AXES[parts.kind]), y=None, z=None
        )
    elif parts.kind == Kind.KERNEL and isinstance(parts.functions, int):
        x, y, z = (
            _picked(jnp.atleast_2d(array), batch, index, 2) for array in (parts.x, parts.y, parts.z)
        )
        parts = parts._replace(x=x, y=x if parts.x is parts.y else y, z=z)
    elif parts.kind == Kind.KERNEL:
        picks = (functools.partial(_picked, batch=batch, index=index, own_axes=n) for n in (2, 1))
        functions = (
            functools.partial(_picked_result, *pair) for pair in zip(parts.functions, picks)
        )
        parts = parts._replace(functions=tuple(functions))
    return op._holding(parts)
