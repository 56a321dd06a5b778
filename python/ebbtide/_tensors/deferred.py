"""Values that are computed only when they are needed.

A node records a function of arrays and the nodes that it takes. To compute a value or a gradient,
the functions are replayed under one trace, which the engine differentiates and compiles. No
derivative rule lives here. Nodes are never edited, so each keeps the parameter values of its time.
A record of the package's own functions is not replayed if one that is spelt alike has been traced.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ebbtide import linop
from ebbtide._core import Array, Trace, is_tracing
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._engine.tracing import cache_for, staged, trace_flat
from ebbtide._ext import records
from ebbtide._tensors.modes import get_default_dtype, is_grad_enabled, wide_types
from ebbtide.errors import ConcretizationTypeError
from ebbtide.tree_util import tree_map

MOST_TRACES = 8

# For each owner of programs, its latest traces by their spelling. They hold none of its arrays.
_traces: weakref.WeakKeyDictionary[Any, dict[bytes, Any]] = weakref.WeakKeyDictionary()


class Slot:
    """What lasts through a parameter's updates: its gradient, and the programs that use it."""

    __slots__ = ("__weakref__", "gradient", "put_off", "serial")
    _serials = itertools.count()

    def __init__(self) -> None:
        self.serial = next(self._serials)
        self.clear()

    def clear(self) -> None:
        self.gradient: Any = None
        # Terms of the gradient that wait to be read; None if there were too many to hold.
        self.put_off: list[Node] | None = []


class MatrixType(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Node:
    """Its value is an array, a linear operator, or a list of those. `type` describes it.

    A tracked node with neither a slot nor a function has been spent by a backward pass. The value
    of one with a `keeper` came from its model, and would be dear to compute or to differentiate.
    """

    __slots__ = (
        "function",
        "is_finite",
        "keeper",
        "operands",
        "retained",
        "slot",
        "tracked",
        "type",
        "value",
    )

    def __init__(self, value: Any, slot: Slot | None = None, tracked: bool = False) -> None:
        self.value = self.type = value
        self.slot, self.tracked = slot, tracked
        self.keeper: object = None
        self.retained: Slot | None = None  # For the gradient of a value that is computed.
        self.is_finite = False  # Whether it is known to be.
        self.function: Callable[..., Any] | None = None
        self.operands: Sequence[Node] = ()

    def settle(self, value: Array) -> None:
        self.value = self.type = value
        self.function, self.operands = None, ()


class _Replay(threading.local):
    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


replay = _Replay()


def type_of(value: Any) -> Any:
    if isinstance(value, Array):
        return ShapeDtypeStruct(value.shape, value.dtype, weak_type=value.weak_type)
    if isinstance(value, linop.LinearOperator):
        return MatrixType(tuple(value.shape), value.dtype)
    if isinstance(value, (tuple, list)):
        return [type_of(part) for part in value]
    raise TypeError(f"expected an array or a linear operator, but got {value!r:.80}")


def _stand_in(graph: Trace, like: Any) -> Any:
    if not isinstance(like, MatrixType):
        return graph.input(like)
    if like.shape[-1] != like.shape[-2]:
        return linop.DenseLinearOperator(graph.input(ShapeDtypeStruct(*like)))
    return linop.DiagLinearOperator(graph.input(ShapeDtypeStruct(like.shape[:-1], like.dtype)))


def _infer(function: Callable[..., Any], operands: Sequence[Node]) -> Any:
    """Traces one function alone, so that a mistake is reported on the line that makes it."""
    graph = Trace("a deferred operation")
    try:
        with replay, wide_types():
            args = [_stand_in(graph, n.type) if n.value is None else n.value for n in operands]
            return type_of(function(*args))
    finally:
        graph.abandon()


def _evaluate(
    order: list[Node], wanted: Sequence[Node], given: Callable[[Any], Any] = lambda value: value
) -> list[Any]:
    values: dict[Node, Any] = {}
    with replay:
        for node in order:
            if node.value is None and node.function is not None:
                values[node] = node.function(*[values[operand] for operand in node.operands])
            else:
                values[node] = given(node.value)
    return [values[node] for node in wanted]


def replayed(nodes: Sequence[Node]) -> list[Any]:
    """The values, from running the record now, as under a trace. No node keeps its result."""
    return _evaluate(records.in_order(nodes, False), nodes)


class Spelling(NamedTuple):
    """All that a record's values come from, if it calls only the package's own functions."""

    words: bytes
    arrays: list[Array]
    named: list[Any]  # What the words give the addresses of.


def spelling_of(order: list[Node], wanted: Sequence[Node]) -> Spelling | None:
    found = records.spelling(order, wanted, get_default_dtype())
    return found and Spelling._make(found)


def _owner_of(order: Sequence[Node]) -> object:
    """Programs are cached on a keeper or on the oldest parameter, and so go with their model."""
    oldest = None
    for node in order:
        if node.keeper:
            return node.keeper
        if node.slot and (oldest is None or node.slot.serial < oldest.serial):
            oldest = node.slot
    return oldest


def _traced(order: list[Node], wanted: Sequence[Node], arrays: list[Array]) -> Any:
    """The record as a function of its arrays; None if tracing it needs their values."""

    def function(*inputs: Array) -> list[Any]:
        stand_ins = dict(zip(map(id, arrays), inputs))
        return _evaluate(order, wanted, partial(tree_map, lambda x: stand_ins.get(id(x), x)))

    try:
        closure, tree = trace_flat(function, None, arrays, root=True, named="a tensor")
    except ConcretizationTypeError:
        return None
    return None if closure.is_one_off else (closure, tree)


def computed(wanted: Sequence[Node], owner: object = None) -> list[Any]:
    """The values of arrays or lists of arrays, from one program. No node keeps its result."""
    order = records.in_order(wanted, False)
    owner = owner or _owner_of(order)
    with wide_types():
        if owner and (spelling := spelling_of(order, wanted)):
            known = _traces.get(owner) or _traces.setdefault(owner, {})
            entry = known.pop(spelling.words, None)
            entry = entry or (_traced(order, wanted, spelling.arrays), spelling.named)
            known[spelling.words] = entry
            for idle in list(known)[:-MOST_TRACES]:
                known.pop(idle, None)
            if entry[0]:
                closure, tree = entry[0]
                return tree.unflatten(closure(spelling.arrays, cache_for(owner)))
        return staged(owner, lambda: _evaluate(order, wanted))


def values_of(nodes: Sequence[Node]) -> list[Any]:
    """The values of arrays, all computed by one program; or of anything, under a trace."""
    if wanted := [node for node in nodes if node.value is None]:
        if is_tracing():
            with wide_types():
                return replayed(nodes)
        for node, value in zip(wanted, computed(wanted)):
            if node.tracked:
                node.value = value
            else:
                node.settle(value)
    return [node.value for node in nodes]


def deferred(function: Callable[..., Any], operands: Sequence[Node], like: Any = None) -> Node:
    node = Node(None)
    node.function, node.operands, node.type = function, operands, like
    return node


def record(
    function: Callable[..., Any], operands: Sequence[Node], lazy: bool, like: Any = None
) -> Node:
    """The node for `function(*operands)`: computed now, unless it is `lazy` or has a gradient.

    Its type is `like`, or else is found by tracing.
    """
    tracked = False
    if is_grad_enabled():
        for operand in operands:
            tracked |= operand.tracked
    if tracked and replay.depth:
        raise RuntimeError(
            "a kernel or likelihood used a parameter that is not an attribute of it, so would lose "
            "that gradient; store the parameter on the module"
        )
    if not (lazy or tracked) or is_tracing():
        with wide_types():
            return Node(function(*values_of(operands)))
    node = Node(None, None, tracked)
    node.function, node.operands = function, operands
    node.type = like = _infer(function, operands) if like is None else like
    if isinstance(like, ShapeDtypeStruct) and like.dtype.kind != "f":
        node.tracked = False
        values_of([node])  # Masks and indices decide shapes.
    return node


def part_of(node: Node, index: int) -> Node:
    if node.value is not None and not node.tracked:
        return Node(node.value[index])
    part = Node(node.value and node.value[index], tracked=node.tracked)
    part.function, part.operands, part.type = lambda parts: parts[index], (node,), node.type[index]
    if not isinstance(part.type, list) and part.type.dtype.kind != "f":
        part.tracked = False
    return part
