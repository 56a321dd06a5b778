"""Calling Python from a running program."""

from collections.abc import Callable
from typing import Any

from ebbtide import _core
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import flatten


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
        return out_tree.flatten_up_to(result) if out_tree.num_leaves else []

    return out_tree.unflatten(_core.callback(on_leaves, when, leaves, types, effect))


def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: PyTree,
    *args: Any,
    sharding: None = None,
    vmap_method: str | None = None,
    vectorized: bool = False,
    **kwargs: Any,
) -> PyTree:
    """Calls a Python function without side effects. Under `vmap` it is called for each member.

    These `vmap_method`s call it once, with the batch on a new first axis. What is not batched is
    left as it is by "legacy_vectorized", gains an axis of one with "expand_dims", and is repeated
    by "broadcast_all".
    """
    method = vmap_method or ("legacy_vectorized" if vectorized else "sequential")
    if method in ("sequential", "sequential_unrolled"):
        return call_back(callback, result_shape_dtypes, args, kwargs, effect=False)
    if method not in ("legacy_vectorized", "expand_dims", "broadcast_all"):
        raise ValueError(f"pure_callback knows no vmap_method {method!r}")
    from ebbtide._transforms.custom_batching import call_back_in_batches  # It builds on this.

    return call_back_in_batches(callback, result_shape_dtypes, args, kwargs, method)


def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: PyTree,
    *args: Any,
    sharding: None = None,
    ordered: bool = False,
    **kwargs: Any,
) -> PyTree:
    """Calls a Python function for its side effects, which always happen in order."""
    return call_back(callback, result_shape_dtypes, args, kwargs, effect=True)
