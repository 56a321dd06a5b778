"""How static arguments and pytree structure are compared, and how much memory they hold."""

import dataclasses
import gc
import operator
import sys
import weakref
from collections.abc import Callable
from itertools import repeat
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ebbtide._core import Array, Closure, Jit, held_by, is_traced, openers
from ebbtide._engine.weak_tables import pop_with
from ebbtide._ext import memory as ledger

# True for an object that is compared by identity, None for one that only its own `==` can compare,
# and otherwise a tuple of what `==` compares. There, a weak reference stands for an identity.
Parts = tuple[Any, ...] | bool | None
Opener = Callable[[Any], Parts] | bool | None  # Or the answer, if it is the same for a whole type.

# A longer list, dict or set is compared whole, which takes no time if it is the same object.
_MOST_ITEMS_OPENED = 32
_CONTAINERS = (list, dict, set, frozenset)
_MOST_OBJECTS_WEIGHED = 20_000
_LEAST_BLOCK_BYTES = 1024
_DEEPEST_HOLE = 16


def _method_parts(method: Any) -> Parts:
    instance = method.__self__
    if type(instance).__weakrefoffset__:
        return method.__func__, weakref.ref(instance)
    return (method.__func__, instance) if isinstance(instance, tuple) else None


def _items(container: Any) -> Parts:
    return tuple(container.items() if isinstance(container, dict) else container)


def _dataclass_opener(kind: Any) -> Opener:
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    if len(names) > 1:
        return operator.attrgetter(*names)
    return lambda x: tuple([getattr(x, name) for name in names])


def _opener_for(kind: type) -> Opener:
    source = next(base for base in kind.__mro__ if "__eq__" in vars(base))
    members = vars(source)
    if (source is object or issubclass(kind, Array | np.ndarray)) and kind.__weakrefoffset__:
        return True
    if kind is MethodType:
        return _method_parts
    if source is tuple:
        return tuple
    if "_compared_parts" in members:
        return operator.methodcaller("_compared_parts")
    code = getattr(members["__eq__"], "__code__", None)
    generated = code and code.co_filename == "<string>" and "__create_fn__" in code.co_qualname
    if generated and "__dataclass_fields__" in members:
        return _dataclass_opener(source)
    return None


def parts_of(x: Any) -> Parts:
    """The extension calls this for containers, and for the first instance of any other type."""
    kind = type(x)
    if kind in _CONTAINERS:
        return _items(x) if len(x) <= _MOST_ITEMS_OPENED else None
    if id(kind) not in openers:
        openers[id(kind)] = _opener_for(kind), pop_with(kind, openers, id(kind))
    opener: Opener = openers[id(kind)][0]
    return opener(x) if callable(opener) else opener


def all_parts_of(x: Any) -> Parts:
    """As `parts_of`, for containers of any length."""
    return _items(x) if type(x) in _CONTAINERS else parts_of(x)


def _instance(kind: type, attributes: Any) -> Any:
    made: Any = object.__new__(kind)
    vars(made).update(attributes)
    return made


def _recipe(x: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """A function and its arguments that give an equal of x, if x is compared by its parts."""
    kind = type(x)
    if kind in _CONTAINERS:
        return kind, (_items(x),)
    if kind is MethodType:
        return kind, (x.__func__, x.__self__)
    if isinstance(x, tuple) and hasattr(x, "_fields") and not hasattr(x, "__dict__"):
        return tuple.__new__, (kind, tuple(x))
    is_plain = hasattr(x, "__dict__") and kind.__new__ is object.__new__
    if is_plain and dataclasses.is_dataclass(kind) and isinstance(parts_of(x), tuple):
        has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
        return None if has_slots else (_instance, (kind, _items(vars(x))))
    return None


def with_holes(x: Any, places: dict[int, int], depth: int = 0) -> tuple[Any, Any]:
    """x without the objects that have places, and how the extension is to put them back.

    That is None if there are none, a place, for a tuple the pairs (index, how), and for another
    container [what builds it, how to fill the arguments].
    """
    if id(x) in places:
        return None, places[id(x)]
    if x is None or type(x) in (int, str, type) or depth > _DEEPEST_HOLE:
        return x, None
    if type(x) is tuple:
        parts = [with_holes(item, places, depth + 1) for item in x]
        holes = tuple([(index, how) for index, (_, how) in enumerate(parts) if how is not None])
        return (tuple([item for item, _ in parts]), holes) if holes else (x, None)
    build, arguments = _recipe(x) or (None, ())
    form, how = with_holes(arguments, places, depth + 1)
    return (x, None) if how is None else (form, [build, how])


class Weight(NamedTuple):
    """Large blocks are listed by address, so that one that several traces hold can count once."""

    graph_bytes: int
    loose_bytes: int
    blocks: dict[int, int]

    @property
    def data_bytes(self) -> int:
        return self.loose_bytes + sum(self.blocks.values())


def _data_of_class(kind: type) -> list[Any]:
    """The arrays that it has as attributes, or that its methods close over."""
    members = list(vars(kind).values())
    for member in members.copy():
        function = getattr(member, "__wrapped__", member)
        if isinstance(function, FunctionType):
            members += gc.get_referents(*function.__closure__ or ())
    return [member for member in members if isinstance(member, Array | np.ndarray)]


def weigh(*roots: Any) -> Weight:
    """What these objects keep alive, other than through modules and their classes."""
    graphs, graph_bytes, sizes = set[int](), 0, dict[int, int]()

    def opened(x: Any) -> list[Any] | None:
        nonlocal graph_bytes
        if isinstance(x, type):
            return _data_of_class(x) if "<locals>" in x.__qualname__ else None
        if isinstance(x, Array) and not is_traced(x):
            address, sizes[address], _ = ledger.describe_array(x)
        elif isinstance(x, Closure):
            graph_bytes += ledger.describe_graph(x, graphs)[1]
            sizes.update(row[:2] for row in ledger.describe_captures(x))
            return gc.get_referents(x)
        elif isinstance(x, np.ndarray):
            sizes[id(x)] = sys.getsizeof(x)
            return [x.base, *(x.flat[:_MOST_OBJECTS_WEIGHED] if x.dtype == object else ())]
        elif isinstance(x, Jit):  # Its traces have their own bound.
            return [vars(x).get("_function")]
        return None

    kinds = type, Array, Closure, np.ndarray, Jit, CodeType, FrameType
    found, passed_over = held_by(roots, _MOST_OBJECTS_WEIGHED, kinds, opened)
    sizes.update(zip(map(id, found), map(sys.getsizeof, found, repeat(0))))
    if passed_over:  # Guess that the rest is like this part.
        sizes[id(roots[0])] = sum(sizes.values()) * (len(found) + passed_over) // len(found)
    blocks = {address: size for address, size in sizes.items() if size >= _LEAST_BLOCK_BYTES}
    return Weight(graph_bytes, sum(sizes.values()) - sum(blocks.values()), blocks)
