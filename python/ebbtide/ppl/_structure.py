"""Objects that are pytrees by way of their attributes, with no flattening code of their own."""

import functools
import operator
from typing import Any, Self

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, try_concrete

_NOTES = {"_children", "_source"}  # These attributes are no part of what an object means.


def _flatten(node: Any) -> tuple[Any, Any]:
    children, layout = node.tree_flatten()
    return children, (type(node), layout)


def _unflatten(auxiliary: Any, children: Any) -> Any:
    kind, layout = auxiliary
    return kind.tree_unflatten(layout, children)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_arrays, value))
    if isinstance(value, dict):
        return any(map(_holds_arrays, value.values()))
    if isinstance(value, Structured):
        return bool(value._child_names())
    return isinstance(value, Array | np.ndarray)


def are_equal(a: Any, b: Any, *, static: bool) -> Any:
    """Field by field. If `static`, it is a bool, and traced arrays must be the same object."""
    if a is b:
        return True
    if isinstance(a, Structured):
        if type(b) is not type(a):
            return False
        names = [name for name in vars(a) if name not in _NOTES]
        if vars(b).keys() - _NOTES != set(names):
            return False
        a, b = [vars(a)[name] for name in names], [vars(b)[name] for name in names]
    if isinstance(a, list | tuple):
        if not isinstance(b, list | tuple) or len(a) != len(b):
            return False
        return functools.reduce(
            operator.and_, (are_equal(x, y, static=static) for x, y in zip(a, b)), True
        )
    if not any(isinstance(x, Array | np.ndarray) for x in (a, b)):
        return bool(a == b)
    if not all(isinstance(x, Array | np.ndarray | int | float) for x in (a, b)):
        return False
    same = jnp.array_equal(a, b)
    return bool(try_concrete(same)) if static else same


class _TreeType(type):
    """Its classes are pytrees without an entry in the registry, which would keep them for ever."""

    pytree_functions = (_flatten, _unflatten, None)


class Structured(metaclass=_TreeType):
    """Parameters, and attributes that hold arrays at any depth, are the children. The others are
    static."""

    def _is_parameter(self, name: str) -> bool:
        return False

    def _child_names(self) -> tuple[str, ...]:
        return vars(self).get("_children") or tuple(
            name
            for name, value in vars(self).items()
            if _holds_arrays(value) or (value is not None and self._is_parameter(name))
        )

    def tree_flatten(self) -> tuple[Any, Any]:
        names = self._child_names()
        static = tuple(item for item in vars(self).items() if item[0] not in (*names, "_children"))
        return [vars(self)[name] for name in names], (names, static)

    @classmethod
    def tree_unflatten(cls, layout: Any, children: Any) -> Self:
        names, static = layout
        made = object.__new__(cls)
        vars(made).update(static)
        # Remembered, since a caller may put things other than arrays in their places.
        vars(made).update(zip(names, children), _children=names)
        return made
