"""filter_jit: arrays are traced, and everything else picks the trace."""

import functools
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any

from ebbtide._engine.jit import Compiled, Decorator, Jitted, Statics
from ebbtide._engine.pytree import PyTreeDef, register, tree_flatten
from ebbtide._engine.statics import all_parts_of
from ebbtide._engine.tracing import function_name
from ebbtide.module._filters import is_array
from ebbtide.module._module import Module, Partial


class _Array:
    """Stands, as the class itself, for an array among static leaves."""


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


class _Static:
    """Carries Python objects out of `jit`, as part of its result's structure."""

    __slots__ = ("contents",)

    def __init__(self, contents: Any) -> None:
        self.contents = contents


register(_Static, lambda box: ((), box.contents), lambda contents, _: _Static(contents))


class _OnArrays(Jitted):
    """Takes the static half of a call, and then its arrays."""

    _hands_on_programs = False
    _parts_of = staticmethod(all_parts_of)

    def _split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any], Statics]:
        return args[1:], {}, ((0, args[0]),)

    def _check_statics(self, statics: Statics, compared: list[Any]) -> None:
        _, leaves = statics[0][1]
        instances = {id(x.__self__) for x in leaves if type(x) is MethodType}
        # An array in a static field is known by its identity.
        for x in (*leaves, *(x for x in compared if not is_array(x))):
            if not isinstance(x, Hashable) and id(x) not in instances:
                raise TypeError(
                    "filter_jit needs whatever is not an array leaf to be hashable, but got "
                    f"{x!r:.80}"
                )


def _jitted_on_arrays(name: str) -> Jitted:
    def on_arrays(static: tuple[Any, ...], *arrays: Any) -> tuple[list[Any], _Static]:
        fun, args, kwargs = join_arrays(arrays, static)
        results, static_results = split_arrays(fun(*args, **kwargs))
        return results, _Static(static_results)

    on_arrays.__name__ = name
    return _OnArrays(on_arrays, (0,), ())


class _Lowered:
    """A filtered function for one signature. It takes all of the arguments again."""

    def __init__(self, fun: Callable[..., Any], static: tuple[Any, ...], traced: Compiled) -> None:
        self._function, self._static = fun, static
        self.lowered = self.compiled = traced

    def as_text(self) -> str:
        return self.lowered.as_text()

    def compile(self) -> "_Lowered":
        self.lowered.compile()
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays, static = split_arrays((self._function, args, kwargs))
        if static != self._static:
            raise TypeError("what is not an array differs from what was given to lower()")
        results, static_results = self.compiled(*arrays)
        return join_arrays(results, static_results.contents)


class _FilterJitted(Decorator):
    def __init__(self, fun: Callable[..., Any]) -> None:
        if not callable(fun):
            raise TypeError(f"filter_jit needs a function, but got {fun!r:.80}")
        functools.update_wrapper(self, fun, updated=())
        self._function = fun
        self._jitted = _jitted_on_arrays(function_name(fun))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Partial(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._reduced()

    def clear_cache(self) -> None:
        self._jitted.clear_cache()

    def lower(self, /, *args: Any, **kwargs: Any) -> "_Lowered":
        """Traces the function for these arguments."""
        arrays, static = split_arrays((self._function, args, kwargs))
        return _Lowered(self._function, static, self._jitted.lower(static, *arrays))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays, static = split_arrays((self._function, args, kwargs))
        results, static_results = self._jitted(static, *arrays)
        return join_arrays(results, static_results.contents)


def filter_jit(fun: Callable[..., Any] | None = None, *, donate: str = "none") -> Any:
    """`jit` for arguments and results that hold other things than arrays.

    Array leaves are traced. The structure and all other leaves, Python numbers included, choose the
    trace by equality. Functions and classes among them are held weakly: when one dies, so do its
    traces and programs. `donate` has no effect.
    """
    return filter_jit if fun is None else _FilterJitted(fun)
