"""Tensors that share their elements: views, detached aliases, and NumPy's arrays.

Arrays never change, so sharing is imitated. A write is passed from a view to its base, and a view
is worked out again when its base is no longer the node that it was made from.
"""

import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array, as_array, concrete, is_tracing
from ebbtide._ext.lax import stop_gradient
from ebbtide._tensors.deferred import Node, record, values_of
from ebbtide._tensors.modes import is_grad_enabled, set_grad_enabled, wide_types

# It takes NumPy's arrays as well as ours.
View = Callable[[Any], Any]

_MANY = 1 << 14  # Fewer elements are copied as quickly as they are shared.


def _value(node: Node) -> Array:
    value: Array = values_of([node])[0]
    return value


def holding(node: Node, array: Array) -> Node:
    """What takes the place of `node`: the same parameter, if it is one, with another value."""
    return Node(array, node.slot, node.tracked) if node.slot else Node(array)


def replacing(node: Node, value: Node) -> Node:
    """What `node` becomes when `value` is written over it."""
    if node.slot is None and not is_grad_enabled():
        return _revalued(node, _value(value))
    if node.slot is None:
        return value if value.slot is None else record(lambda x: x, [value], lazy=False)
    if node.tracked and is_grad_enabled():
        raise RuntimeError("a parameter is changed in place under no_grad(), or through .data")
    if value.tracked and not node.tracked:
        return value
    return holding(node, concrete(_value(value)))


def _revalued(node: Node, array: Array) -> Node:
    """`node` with another value, and the gradient that it had."""
    if node.slot or not node.tracked:
        return holding(node, array)
    with set_grad_enabled(True):
        return record(lambda x, new: new + (x - stop_gradient(x)), [node, Node(array)], lazy=False)


def _same_bits(a: np.ndarray[Any, Any], b: Array) -> bool:
    return a.tobytes() == np.asarray(b).tobytes()


class Cell:
    """Elements that several tensors stand for. With a `buffer`, a NumPy array holds them too."""

    __slots__ = ("__weakref__", "buffer", "node")

    def __init__(self, node: Node, buffer: np.ndarray[Any, Any] | None = None) -> None:
        self.node, self.buffer = node, buffer

    def _matching(self, elements: np.ndarray[Any, Any]) -> Node:
        if not _same_bits(elements, _value(self.node)):
            with wide_types():
                self.node = holding(self.node, as_array(elements))
        return self.node

    def read(self) -> Node:
        if self.buffer is not None:
            self._matching(self.buffer)
            # If nothing else can write to it, later reads need not compare.
            if sys.getrefcount(self.buffer) == 2 and self.buffer.flags.owndata:
                self.buffer = None
        return self.node

    def write(self, node: Node) -> None:
        """`node` has come from `replacing` or `holding`."""
        if self.buffer is not None:
            self.buffer[...] = _value(node)
        self.node = node

    def shared(self) -> np.ndarray[Any, Any] | None:
        """The NumPy array that holds the elements, if there is one or one may be made."""
        if self.buffer is None and (self.node.slot or not self.node.tracked):
            self.buffer = np.array(_value(self.node))
        return self.buffer

    def layout(self) -> np.ndarray[Any, Any]:
        """An array with the strides that torch's tensor would have."""
        return np.empty(self.node.type.shape, bool) if self.buffer is None else self.buffer

    def holder(self) -> "Cell":
        """The cell that it is only another name for; or else itself."""
        return self


def viewed_buffer(base: Cell, view: View) -> np.ndarray[Any, Any] | None:
    """A small part of the base's NumPy array, which can be read without looking at the rest."""
    if base.buffer is None or base.node.tracked or is_tracing():
        return None
    part: np.ndarray[Any, Any] = view(base.buffer)
    return (
        part
        if 2 * part.size <= base.buffer.size and np.may_share_memory(base.buffer, part)
        else None
    )


def wrote_in_buffer(base: Cell, view: View, node: Node) -> bool:
    """Writes a small part in place, if it can, so that filling row by row takes linear time."""
    size = math.prod(base.node.type.shape)
    if size < _MANY or type(base) is not Cell or base.node.tracked or node.tracked or is_tracing():
        return False
    if 2 * view(base.layout()).size > size:
        return False
    view(base.shared())[...] = _value(node)
    return True


class ViewCell(Cell):
    __slots__ = ("base", "seen", "tracks", "view")

    def __init__(self, node: Node, base: Cell, view: View, seen: Node | None) -> None:
        super().__init__(node)
        self.base: Cell | None = base
        self.view, self.seen, self.tracks = view, seen, is_grad_enabled()

    def layout(self) -> np.ndarray[Any, Any]:
        """Also finds out that a reshaping is a copy, by the rule that NumPy and torch share."""
        if self.base is not None:
            whole = self.base.layout()
            part: np.ndarray[Any, Any] = self.view(whole)
            if np.may_share_memory(whole, part):
                return part
            self.base = None
        return super().layout()

    def read(self) -> Node:
        if self.base is not None and (part := viewed_buffer(self.base, self.view)) is not None:
            self.seen = None
            return self._matching(part)
        if self.base is None or (source := self.base.read()) is self.seen:
            return super().read()
        self.layout()
        if self.base is None:
            return self.node
        with set_grad_enabled(self.tracks):
            node = record(self.view, [source], lazy=False)
        if self.node.slot:
            node = holding(self.node, _value(node))
        if not is_tracing():
            self.node, self.seen = node, source
        return node

    def write(self, node: Node) -> None:
        part, view = self.layout(), self.view
        if self.base is not None:
            if any(size > 1 and not stride for size, stride in zip(part.shape, part.strides)):
                raise RuntimeError("this expanded tensor repeats its elements; clone() it first")
            if wrote_in_buffer(self.base, view, node):
                self.seen = None  # The base may be written back to the node that was seen.
                return super().write(node)

            def written(whole: Array, values: Array) -> Array:
                places = view(jnp.arange(whole.size).reshape(whole.shape))
                return whole.ravel().at[places].set(values).reshape(whole.shape)

            before = self.base.read()
            given = Node(_value(node)) if node.slot else node
            with set_grad_enabled(is_grad_enabled() and not node.slot):
                self.base.write(replacing(before, record(written, [before, given], lazy=False)))
            self.seen = self.base.node
        super().write(node)

    def shared(self) -> np.ndarray[Any, Any] | None:
        self.layout()
        if self.base is None:
            return super().shared()
        whole = self.base.shared()
        return None if whole is None else self.view(whole)


class SnapshotCell(Cell):
    """Elements of a `source` as they were. While that lives, a write calls `tell(source, node)`."""

    __slots__ = ("source", "tell")

    def __init__(self, node: Node, source: Any, tell: Callable[[Any, Node], Any]) -> None:
        super().__init__(node)
        self.source, self.tell = weakref.ref(source), tell

    def write(self, node: Node) -> None:
        if (source := self.source()) is not None:
            self.tell(source, node)
        super().write(node)


class DetachedCell(Cell):
    """The same elements with no gradient. It keeps no record of a computation alive."""

    __slots__ = ("_owned", "base", "seen")

    def __init__(self, base: Cell) -> None:
        base = base.holder()  # Or detaching in a loop would make a chain.
        source = base.read()
        super().__init__(Node(_value(source)))
        self._owned = base if source.slot or not source.tracked else None
        self.base, self.seen = weakref.ref(base), source.value

    def holder(self) -> Cell:
        return self._owned or self

    def layout(self) -> np.ndarray[Any, Any]:
        return super().layout() if (base := self.base()) is None else base.layout()

    def read(self) -> Node:
        base = self.base()
        if base is None:
            return super().read()
        if (source := base.read()).value is self.seen:
            # If nothing else can reach the elements, later reads and writes need not pass to them.
            if type(base) is Cell and base.buffer is None and sys.getrefcount(self._owned) == 3:
                self._owned = self.seen = None
            return super().read()
        node = holding(self.node, _value(source))
        if not is_tracing():
            self.node, self.seen = node, node.value
        return node

    def write(self, node: Node) -> None:
        if (base := self.base()) is not None:
            with set_grad_enabled(False):
                base.write(_revalued(base.read(), _value(node)))
            self.seen = _value(base.node)
        super().write(node)

    def shared(self) -> np.ndarray[Any, Any] | None:
        base = self.base()
        return super().shared() if base is None else base.shared()


def adopted(cell: Cell, replaced: Cell | None = None) -> Cell | None:
    """A cell that shares these elements, for a tensor to train; or None if it must copy them.

    A snapshot would pass each write back to its source, and views of the `replaced` cell would make
    a chain.
    """
    cell = root = cell.holder()
    while isinstance(root, ViewCell) and root.base is not None:
        root = root.base.holder()
        if replaced is not None and root is replaced.holder():
            return None
    return None if isinstance(root, SnapshotCell) else DetachedCell(cell)
