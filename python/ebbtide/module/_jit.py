"""filter_jit: arrays are traced, and everything else picks the trace."""

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from ebbtide._jit import Decorator, Jitted
from ebbtide._pytree import PyTreeDef, register, tree_flatten
from ebbtide._tracing import function_name
from ebbtide.module._filters import is_array
from ebbtide.module._module import Module, Partial

# Traces for more combinations of structure and static leaves than this push out the oldest.
MAX_ENTRIES = 256

_PLAIN = frozenset({int, str, bool, type(None), bytes})


class _Array:
    """Stands, as the class itself, for an array among static leaves."""


class _Held(int):
    """Stands for the object at this place among those that a call's key holds weakly."""


def _by_identity(x: Any) -> bool:
    kind = type(x)
    return (kind.__eq__ is object.__eq__ or isinstance(x, type)) and kind.__weakrefoffset__ != 0


def _key_of(x: Any, held: list[Any]) -> Any:
    """A hashable stand-in for x. Functions and classes go to `held`, and leave only their ids."""
    kind = type(x)
    if kind is tuple:
        return tuple([item if item is None else _key_of(item, held) for item in x])
    if kind in _PLAIN:
        return x if kind is str else (kind, x)
    if kind is float:
        return kind, x.hex()  # Tells 0.0 from -0.0, and NaN equals itself.
    if _by_identity(x):
        held.append(x)
        return id(x)
    if kind is MethodType:
        return kind, _key_of((x.__self__, x.__func__), held)
    if kind is list or kind is dict:
        return kind, _key_of(tuple(x.items() if kind is dict else x), held)
    if isinstance(x, Module):
        leaves, tree = tree_flatten(x)
        return Module, _key_of((tree.nodes, *leaves), held)
    try:
        hash(x)
    except TypeError:
        raise TypeError(
            f"filter_jit needs whatever is not an array leaf to be hashable, but got {x!r:.80}"
        ) from None
    return kind, x


def _substitute(x: Any, replace: Callable[[Any], Any]) -> Any:
    if type(x) is tuple:
        return tuple([item if item is None else _substitute(item, replace) for item in x])
    return replace(x)


def _is_module_method(x: Any) -> bool:
    return type(x) is MethodType and isinstance(x.__self__, Module)


def split_arrays(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
    leaves, structure = tree_flatten(tree)
    if any(map(_is_module_method, leaves)):
        opened = [Partial(x.__func__, x.__self__) if _is_module_method(x) else x for x in leaves]
        return split_arrays(structure.unflatten(opened))
    arrays = [leaf for leaf in leaves if is_array(leaf)]
    return arrays, (structure.nodes, tuple([_Array if is_array(x) else x for x in leaves]))


def join_arrays(arrays: Sequence[Any], static: tuple[Any, ...]) -> Any:
    nodes, leaves = static
    remaining = iter(arrays)
    structure = PyTreeDef(nodes, len(leaves))
    return structure.unflatten([next(remaining) if x is _Array else x for x in leaves])


class _Unkeyed:
    """Carries Python objects through `jit`, which takes any two of these to be equal."""

    __slots__ = ("contents",)

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unkeyed)

    def __hash__(self) -> int:
        return 0


register(_Unkeyed, lambda box: ((), box), lambda box, _: box)


def _new_entry(name: str) -> Jitted:
    def on_arrays(call: _Unkeyed, *arrays: Any) -> tuple[list[Any], _Unkeyed]:
        static, held = call.contents
        fun, args, kwargs = join_arrays(arrays, static)
        results, static_results = split_arrays(fun(*args, **kwargs))
        places = {id(item): _Held(place) for place, item in enumerate(held)}
        return results, _Unkeyed(_substitute(static_results, lambda x: places.get(id(x), x)))

    on_arrays.__name__ = name
    return Jitted(on_arrays, (), ())


class _FilterJitted(Decorator):
    def __init__(self, fun: Callable[..., Any]) -> None:
        if not callable(fun):
            raise TypeError(f"filter_jit needs a function, but got {fun!r:.80}")
        functools.update_wrapper(self, fun, updated=())
        self._name = function_name(fun)
        self._function = fun
        self._entries: OrderedDict[Any, tuple[Jitted, list[weakref.ref[Any]]]] = OrderedDict()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Partial(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._reduced()

    def clear_cache(self) -> None:
        self._entries.clear()

    def _entry_for(self, key: Any, held: list[Any]) -> Jitted:
        entries = self._entries
        entry = entries.pop(key, None)
        if entry is None:
            owner = weakref.ref(self)

            def forget(_: Any) -> None:
                if (alive := owner()) is not None:
                    alive._entries.pop(key, None)

            distinct = {id(item): item for item in held}.values()
            entry = _new_entry(self._name), [weakref.ref(item, forget) for item in distinct]
            while len(entries) >= MAX_ENTRIES:
                entries.popitem(last=False)
        entries[key] = entry
        return entry[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays, static = split_arrays((self._function, args, kwargs))
        held: list[Any] = []
        jitted = self._entry_for(_key_of(static, held), held)
        call = _Unkeyed((static, held))
        try:
            results, static_results = jitted(call, *arrays)
        finally:
            call.contents = None  # `jit` may have kept the box.
        restored = _substitute(
            static_results.contents, lambda x: held[x] if type(x) is _Held else x
        )
        return join_arrays(results, restored)


def filter_jit(fun: Callable[..., Any] | None = None, *, donate: str = "none") -> Any:
    """`jit` for arguments and results that hold other things than arrays.

    Array leaves are traced. The structure and all other leaves, Python numbers included, choose the
    trace by equality. Functions and classes among them are held weakly: when one dies, so do its
    traces and programs. `donate` has no effect.
    """
    return filter_jit if fun is None else _FilterJitted(fun)
