"""Products with a Jacobian: jvp, vjp, and the linear functions that they leave behind."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide._core import Array, Cache, Closure
from ebbtide._engine.array_types import INEXACT_KINDS, PyTree, float0, type_text
from ebbtide._engine.pytree import PyTreeDef, flatten
from ebbtide._engine.tracing import as_array, cache_for, flatten_arrays, staged, trace_flat
from ebbtide._ext import arrays
from ebbtide._ext import lax as lax_ops
from ebbtide._ext import transform as ops
from ebbtide._ext.enums import Known
from ebbtide._transforms.abstract import has_tangent, plain, zeros_of
from ebbtide._transforms.arguments import (
    Auxiliary,
    at_user_line,
    leaf_path,
    program_owner,
    require_callable,
    without_keys,
    wrapping,
)
from ebbtide.errors import ShapeError
from ebbtide.tree_util import Partial


def _trace(
    fun: Callable[..., Any],
    tree: PyTreeDef,
    leaves: list[Array],
    aux: Auxiliary | None,
    lifted: list[Array] | None = None,
) -> tuple[Closure, PyTreeDef]:
    """The closure, which gives the value and then the traced auxiliary leaves; the value's tree."""
    if aux is None:
        return trace_flat(fun, tree, leaves, known=Known.DIFFERENTIATED, lifted=lifted)

    def with_aux(*args: Any) -> tuple[PyTree, list[Array]]:
        return aux.split(fun(*args), fun)

    closure, out_tree = trace_flat(
        with_aux, tree, leaves, known=Known.DIFFERENTIATED, lifted=lifted, named=fun
    )
    return closure, out_tree.children()[0]


def _matching(what: str, given: PyTree, tree: PyTreeDef, types: Sequence[Any]) -> list[Any]:
    """The leaves of tangents or cotangents, checked. Those of integers are None."""
    leaves, given_tree = flatten(given)
    if given_tree != tree and given_tree != without_keys(tree):
        raise TypeError(
            f"the {what}s must have the structure {tree}, not {given_tree}{at_user_line()}"
        )
    for index, (leaf, wanted) in enumerate(zip(leaves, types)):
        if wanted.dtype.kind not in INEXACT_KINDS:
            leaves[index] = None
            continue
        leaf = leaves[index] = as_array(leaf)
        adapts = leaf.weak_type or (wanted.weak_type and leaf.dtype.kind == wanted.dtype.kind)
        adapts = adapts and (leaf.dtype.kind != "c" or wanted.dtype.kind == "c")
        if leaf.shape != wanted.shape or not (leaf.dtype == wanted.dtype or adapts):
            raise ShapeError(
                f"the {what}{leaf_path(tree, index)} must be {type_text(wanted)}, not "
                f"{type_text(leaf)}{at_user_line()}"
            )
        if leaf.dtype != wanted.dtype:
            leaves[index] = lax_ops.convert(leaf, wanted.dtype, wanted.weak_type)
    return leaves


def _as_tangents(tree: PyTreeDef, leaves: Sequence[Array]) -> PyTree:
    return without_keys(tree).unflatten(
        x if x.dtype.kind in INEXACT_KINDS else np.zeros(x.shape, float0) for x in leaves
    )


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`; with `has_aux`, the aux too."""
    require_callable(fun, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            "jvp takes a tuple of arguments and a tuple of their tangents, but got "
            f"{type(primals).__name__} and {type(tangents).__name__}{at_user_line()}"
        )
    leaves, tree = flatten_arrays(tuple(primals))
    aux = Auxiliary() if has_aux else None

    def build() -> tuple[Any, ...]:
        directions = _matching("tangent", tuple(tangents), tree, leaves)
        closure, value_tree = _trace(fun, tree, leaves, aux)
        results = ops.jvp(closure, leaves, directions)
        count, total = value_tree.num_leaves, len(results) // 2
        derivative = _as_tangents(value_tree, results[total : total + count])
        return value_tree.unflatten(results[:count]), derivative, results[count:total]

    value, derivative, traced_aux = staged(program_owner(fun), build)
    return (value, derivative) if aux is None else (value, derivative, aux.rebuild(traced_aux))


class _LinearMap:
    """A closure from tangents or cotangents, and then residuals, to the same at the other end."""

    def __init__(
        self, what: str, closure: Closure, trees: tuple[PyTreeDef, PyTreeDef], cache: Cache | None
    ) -> None:
        self.what, self.closure, self.cache = what, closure, cache
        self.in_tree, self.out_tree = trees
        self.types = closure.input_types

    def __call__(self, residuals: Sequence[Any], *given: PyTree) -> PyTree:
        if self.what == "cotangent":
            if len(given) != 1:
                raise TypeError(
                    f"the function from vjp takes one argument, shaped like the result, but got "
                    f"{len(given)}{at_user_line()}"
                )
            (given,) = given
        leaves = _matching(self.what, given, self.in_tree, self.types)
        inputs = [
            arrays.full_like(like, 0) if x is None else x for x, like in zip(leaves, self.types)
        ]
        return _as_tangents(self.out_tree, self.closure([*inputs, *residuals], self.cache))


def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()
) -> tuple[Any, ...]:
    """`fun(*primals)` and a function from its cotangent to those of the primals; then any aux.

    That function is a pytree, which holds what it needs of the forward pass.
    """
    require_callable(fun, "vjp")
    if reduce_axes:
        raise NotImplementedError("vjp does not support reduce_axes")
    leaves, tree = flatten_arrays(primals)
    aux = Auxiliary() if has_aux else None
    owner = program_owner(fun)

    def build() -> tuple[Any, ...]:
        closure, value_tree = _trace(fun, tree, leaves, aux)
        count, total = value_tree.num_leaves, len(closure.output_types)
        passes = ops.vjp(closure, tuple(leaves), count)
        if passes is None:  # The residuals of a while loop cannot be kept, so it runs again.
            again, _ = trace_flat(lambda *x: ops.checkpoint(closure, x), None, leaves, named=fun)
            passes = ops.vjp(again, tuple(leaves), count)
        assert passes is not None
        back, results = passes
        pullback = _LinearMap("cotangent", back, (value_tree, tree), cache_for(owner))
        value = value_tree.unflatten(results[:count])
        return value, Partial(pullback, results[total:]), results[count:total]

    value, pullback, traced_aux = staged(owner, build)
    return (value, pullback) if aux is None else (value, pullback, aux.rebuild(traced_aux))


def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and a function from tangents to its derivative along them; then any aux."""
    require_callable(fun, "linearize")
    leaves, tree = flatten_arrays(primals)
    aux = Auxiliary() if has_aux else None
    owner = program_owner(fun)

    def build() -> tuple[Any, ...]:
        outside: list[Array] = []
        closure, value_tree = _trace(fun, tree, leaves, aux, outside)
        point = [*leaves, *map(plain, outside)]
        results = closure(point)
        count, total, nargs = value_tree.num_leaves, len(results), len(leaves)

        def derivative(*values: Array) -> Sequence[Array]:
            tangents = [*values[:nargs], *[None] * (len(point) - nargs)]
            return ops.jvp(closure, values[nargs:], tangents)[total : total + count]

        lifted, captured = ops.lift(trace_flat(derivative, None, leaves + point, named=fun)[0])
        residuals = *point, *captured
        pushforward = _LinearMap("tangent", lifted, (tree, value_tree), cache_for(owner))
        value = value_tree.unflatten(results[:count])
        return value, Partial(pushforward, residuals), results[count:]

    value, pushforward, traced_aux = staged(owner, build)
    return (value, pushforward) if aux is None else (value, pushforward, aux.rebuild(traced_aux))


def linear_transpose(fun: Callable[..., Any], *primals: Any) -> Callable[[Any], Any]:
    """The transpose of a linear function. Only the shapes and types of `primals` are used."""
    examples, tree = flatten(primals)
    closure, out_tree = trace_flat(fun, tree, examples)
    types = closure.input_types

    def by_rules(*cotangents: Array) -> list[Array]:
        known = [None if has_tangent(x) else zeros_of(x) for x in types]
        given = ops.transpose(closure, known, [x if has_tangent(x) else None for x in cotangents])
        return [zeros_of(like) if x is None else x for x, like in zip(given, types)]

    def build() -> Any:
        if not ops.pullback_is_transpose(closure):
            with contextlib.suppress(NotImplementedError):
                back, residuals = ops.lift(trace_flat(by_rules, None, closure.output_types)[0])
                cache = cache_for(program_owner(fun))
                return Partial(_LinearMap("cotangent", back, (out_tree, tree), cache), residuals)
        traced = wrapping(lambda *args: out_tree.unflatten(closure(flatten(args)[0])), fun)
        return vjp(traced, *tree.unflatten(map(zeros_of, types)))[1]

    pullback: Callable[[Any], Any] = staged(program_owner(fun), build)
    return pullback
