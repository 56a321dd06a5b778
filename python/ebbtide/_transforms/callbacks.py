"""The callbacks that users call, with their rules for batches."""

from collections.abc import Callable
from typing import Any

from ebbtide._engine.array_types import PyTree
from ebbtide._engine.callbacks import call_back
from ebbtide._engine.pytree import tree_flatten
from ebbtide._transforms.arguments import with_replaced
from ebbtide._transforms.custom_batching import call_back_in_batches


def call_back_on_leaves(
    function: Callable[..., Any],
    result_types: PyTree,
    args: tuple[Any, ...],
    is_operand: Callable[[Any], bool],
    *,
    effect: bool,
) -> PyTree:
    """As `call_back`, but leaves that are not operands reach `function` as they are."""
    leaves, tree = tree_flatten(args)
    places = [place for place, leaf in enumerate(leaves) if is_operand(leaf)]
    others = with_replaced(leaves, places, [None] * len(places))

    def on_operands(*operands: Any) -> Any:
        return function(*tree.unflatten(with_replaced(others, places, operands)))

    return call_back(on_operands, result_types, tuple(leaves[i] for i in places), effect=effect)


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
