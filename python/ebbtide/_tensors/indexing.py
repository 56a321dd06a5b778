"""Subscripts, by torch's rules: integers apply first, and an index out of bounds is an error."""

from typing import Any

import numpy as np

from ebbtide._core import Array, is_tracing, try_concrete
from ebbtide._tensors.calls import apply
from ebbtide._tensors.sharing import wrote_in_buffer
from ebbtide._tensors.tensor import Tensor, as_tensor

_WHOLE = slice(None)


def _subscript(item: Any) -> Any:
    if isinstance(item, slice):
        ends = (item.start, item.stop, item.step)
        return slice(*(None if end is None else int(end) for end in ends))
    if item is None or item is Ellipsis or type(item) is int:
        return item
    tensor = as_tensor(item, int if isinstance(item, list) and not item else None)
    if tensor.dtype == np.uint8:  # The older type of masks.
        return tensor != 0
    is_number = tensor.ndim == 0 and tensor.dtype.kind in "iu" and not is_tracing()
    return tensor.item() if is_number else tensor


def _items(index: Any, ndim: int) -> tuple[Any, ...]:
    """A short list of anything but plain numbers has a subscript for each axis, as a tuple has."""
    if isinstance(index, list) and len(index) < 32:
        with_axes = [item for item in index if item is not None and item is not Ellipsis]
        if len(with_axes) <= ndim and not all(map(np.isscalar, index)):
            return tuple(index)
    return index if isinstance(index, tuple) else (index,)


def _split(index: Any, ndim: int) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    """The subscripts that give a view, and those, if any, that then pick from it."""
    items = tuple(map(_subscript, _items(index, ndim)))
    if not any(isinstance(item, Tensor) for item in items):
        # With an ellipsis, NumPy gives a view even of one element.
        return (items if any(item is Ellipsis for item in items) else (*items, ...)), None
    basic: list[Any] = []
    picking: list[Any] = []
    for item in items:
        if isinstance(item, Tensor):
            basic += [_WHOLE] * (item.ndim if item.dtype == bool else 1)
            picking.append(item)
        else:
            basic.append(item)
            picking += [] if type(item) is int else [... if item is Ellipsis else _WHOLE]
    is_whole = all(item is Ellipsis or item == _WHOLE for item in basic) and len(basic) <= ndim
    return (() if is_whole else tuple(basic)), tuple(picking)


def _checked_rank(shape: tuple[int, ...], picking: tuple[Any, ...]) -> int | None:
    """Of the result, if the indices are known."""
    known = [try_concrete(x.array) if isinstance(x, Tensor) else x for x in picking]
    if any(x is None for x in known):
        return None
    places = tuple(np.asarray(x) if isinstance(x, Array) else x for x in known)
    return np.ndim(np.broadcast_to(False, shape)[places])


def _picked(x: Array, *subscripts: Any) -> Array:
    return x[subscripts]


def _updated(x: Array, values: Any, *subscripts: Any) -> Array:
    return x.at[subscripts].set(values)


def get_item(self: Tensor, index: Any) -> Tensor:
    basic, picking = _split(index, self.ndim)
    view = self._view(lambda x: x[basic]) if basic else self
    if picking is None:
        return view
    cell = view._cell
    if cell is not None and cell.buffer is not None and not (cell.node.tracked or is_tracing()):
        places = tuple(np.asarray(x.array) if isinstance(x, Tensor) else x for x in picking)
        return as_tensor(cell.buffer[places])  # So the other rows are not read.
    _checked_rank(view.shape, picking)
    picked: Tensor = apply(_picked, view, *picking)
    return picked


def set_item(self: Tensor, index: Any, value: Any) -> None:
    basic, picking = _split(index, self.ndim)
    if picking is None:
        target, subscripts = self, basic
        rank: int | None = np.broadcast_to(False, self.shape)[basic].ndim
    else:
        target, subscripts = self._view(lambda x: x[basic]) if basic else self, picking
        rank = _checked_rank(target.shape, picking)
    value = as_tensor(value, self.dtype)
    while rank is not None and value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    if picking is not None or not wrote_in_buffer(self._shared(), lambda x: x[basic], value._node):
        target._assign(apply(_updated, target, value, *subscripts))
