"""Functions with a batching rule of their own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ebbtide._core import Array, is_tracing
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._engine.callbacks import call_back
from ebbtide._engine.pytree import broadcast_prefix, flatten, tree_map
from ebbtide._engine.tracing import flatten_arrays, function_name, trace_flat
from ebbtide._ext import arrays
from ebbtide._ext import transform as ops
from ebbtide._transforms import control
from ebbtide._transforms.abstract import UndefinedPrimal, is_zero, zeros_of
from ebbtide._transforms.arguments import with_replaced, without_keys
from ebbtide._transforms.linear import jvp, vjp
from ebbtide._transforms.primitives import AxisData, Primitive

Flat = Callable[..., Sequence[Array]]

# From the batch's size, which arguments are batched, and the arguments, to the results and which
# of those are batched.
FlatRule = Callable[[int, Sequence[bool], Sequence[Array]], tuple[Sequence[Array], Sequence[bool]]]


class custom_vmap:
    """`fun`, which `vmap` replaces by the rule given to `def_vmap`."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.vmap_rule: Callable[..., tuple[Any, Any]] | None = None

    def def_vmap(self, vmap_rule: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
        """`vmap_rule(axis_size, in_batched, *args)` gives the result and whether it is batched.

        Whatever is batched has an extra first axis.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, *args: Any) -> Any:
        name, user_rule = function_name(self.fun), self.vmap_rule
        if user_rule is None:
            raise AttributeError(f"{name} has no batching rule yet; call its def_vmap")
        if not is_tracing():
            return self.fun(*args)
        leaves, in_tree = flatten_arrays(args)
        closure, out_tree = trace_flat(self.fun, in_tree, leaves)
        lifted, captured = ops.lift(closure)
        count = len(leaves)

        def rule(size: int, batched: Sequence[bool], values: Sequence[Array]) -> tuple[Any, Any]:
            if any(batched[count:]):
                raise NotImplementedError(f"{name} closes over a batched value; pass it instead")
            flags = list(without_keys(in_tree).unflatten(batched[:count]))
            result, is_batched = user_rule(size, flags, *in_tree.unflatten(values[:count]))
            results, tree = flatten_arrays(result)
            if tree != out_tree:
                raise ValueError(f"the batching rule of {name} must give {out_tree}, not {tree}")
            return results, broadcast_prefix(is_batched, result)

        return out_tree.unflatten(
            _call.bind(*leaves, *captured, fun=lambda *x: lifted(x), rule=rule)
        )


def sequential_vmap(fun: Callable[..., Any]) -> custom_vmap:
    """`fun`, which `vmap` calls for one member after another."""
    wrapped = custom_vmap(fun)

    @wrapped.def_vmap
    def rule(_: int, in_batched: Any, *args: Any) -> tuple[Any, Any]:
        leaves, tree = flatten(args)
        places = [place for place, flag in enumerate(flatten(in_batched)[0]) if flag]

        def step(_: None, rows: list[Array]) -> tuple[None, Any]:
            return None, wrapped(*tree.unflatten(with_replaced(leaves, places, rows)))

        results = control.scan(step, None, [leaves[place] for place in places])[1]
        return results, tree_map(lambda _: True, results)

    return wrapped


def call_back_in_batches(
    function: Callable[..., Any], types: Any, args: Any, kwargs: Any, method: str
) -> Any:
    """`pure_callback`, for a function that takes a whole batch at once."""
    types = tree_map(lambda x: ShapeDtypeStruct(x.shape, x.dtype), types)  # Holds no traced value.
    call = custom_vmap(lambda given: call_back(function, types, *given, effect=False))

    @call.def_vmap
    def rule(size: int, in_batched: Any, given: Any) -> tuple[Any, Any]:
        leaves, tree = flatten(given)
        if method != "legacy_vectorized":
            length = size if method == "broadcast_all" else 1
            leaves = _all_batched(length, leaves, flatten(in_batched)[0])
        stacked = tree_map(lambda x: ShapeDtypeStruct((size, *x.shape), x.dtype), types)
        positional, keywords = tree.unflatten(leaves)
        return call_back_in_batches(function, stacked, positional, keywords, method), True

    return call((args, kwargs))


def _all_batched(size: int, values: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    return [x if b else arrays.broadcast_to(x, (size, *x.shape)) for x, b in zip(values, batched)]


def _jvp(primals: Any, tangents: Any, *, fun: Flat, rule: FlatRule) -> tuple[Any, Any]:
    """The tangent is a call of its own, whose batching rule is the derivative of this one's."""
    count = len(primals)
    active = [place for place, tangent in enumerate(tangents) if not is_zero(tangent)]

    def along(function: Flat, values: Sequence[Array]) -> list[Array]:
        def varied(*chosen: Array) -> list[Array]:
            return list(function(*with_replaced(values[:count], active, chosen)))

        results, changes = jvp(varied, [values[place] for place in active], list(values[count:]))
        return [zeros_of(x) if is_zero(dx) else dx for x, dx in zip(results, changes)]

    def tangent_rule(
        size: int, batched: Sequence[bool], values: Sequence[Array]
    ) -> tuple[Any, Any]:
        values, flags = list(values), list(batched[:count])
        found: list[bool] = []
        for other, place in enumerate(active, count):
            if batched[place] != batched[other]:
                pair = _all_batched(
                    size, (values[place], values[other]), (flags[place], batched[other])
                )
                values[place], values[other], flags[place] = *pair, True

        def batch(*args: Array) -> Sequence[Array]:
            results, found[:] = rule(size, flags, args)
            return results

        return along(batch, values), found

    operands = *primals, *(tangents[place] for place in active)
    changes = _call.bind(*operands, fun=lambda *values: along(fun, values), rule=tangent_rule)
    return _call.bind(*primals, fun=fun, rule=rule), changes


def _transpose(cotangents: Any, *args: Any, fun: Flat, rule: FlatRule) -> list[Any]:
    linear = [place for place, x in enumerate(args) if type(x) is UndefinedPrimal]
    origin = [zeros_of(args[place].aval) for place in linear]
    _, pull = vjp(lambda *values: list(fun(*with_replaced(args, linear, values))), *origin)
    given = pull([zeros_of(x.aval) if is_zero(x) else x for x in cotangents])
    return with_replaced([None] * len(args), linear, given)


def _batch(axis: AxisData, args: Any, axes: Any, *, fun: Flat, rule: FlatRule) -> tuple[Any, Any]:
    results, batched = rule(axis.size, [place is not None for place in axes], args)
    return results, [0 if flag else None for flag in batched]


_call = Primitive("custom_vmap_call")
_call.multiple_results = True
_call.rules.update(
    lowering=lambda *args, fun, rule: fun(*args), jvp=_jvp, transpose=_transpose, batch=_batch
)
