"""Calling Python from a running program."""

from collections.abc import Callable
from typing import Any

from ebbtide import _core
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import PyTreeDef, flatten


def _leaves_for(wanted: PyTreeDef, result: PyTree) -> list[Any]:
    """As in JAX, one kind of sequence may stand for another, such as a list for a tuple."""
    try:
        return wanted.flatten_up_to(result)
    except ValueError:
        parts, kind = wanted.children(), (wanted.node_data() or (object,))[0]
        are_sequences = issubclass(kind, tuple | list) and isinstance(result, tuple | list)
        if not are_sequences or len(parts) != len(result):
            raise
    return [leaf for part, given in zip(parts, result) for leaf in _leaves_for(part, given)]


def call_back(
    function: Callable[..., Any],
    result_types: PyTree,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    effect: bool,
    when: Any = True,
) -> PyTree:
    """Calls `function` with concrete Arrays when the program gets here, if `when` is true.

    `result_types` is a pytree of things with a shape and a dtype, or None. An `effect` is never
    dropped, merged or reordered. The function's exception reaches whoever ran the program.
    """
    leaves, in_tree = flatten((args, kwargs or {}))
    types, out_tree = flatten(result_types)

    def on_leaves(*values: _core.Array) -> list[Any]:
        positional, keywords = in_tree.unflatten(values)
        result = function(*positional, **keywords)
        return _leaves_for(out_tree, result) if out_tree.num_leaves else []

    return out_tree.unflatten(_core.callback(on_leaves, when, leaves, types, effect))
