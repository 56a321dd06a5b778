"""Transformations that act on the array leaves of their arguments, and pass the rest through."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import ebbtide
from ebbtide._engine.array_types import PyTree, ShapeDtypeStruct
from ebbtide._engine.pytree import broadcast_prefix, tree_flatten
from ebbtide._ext import transform as ops
from ebbtide._transforms.arguments import with_replaced, wrapping
from ebbtide.module._filters import combine, is_array, is_inexact_array, partition


def _is_none(x: Any) -> bool:
    return x is None


def _in_first_argument(
    transform: Callable[..., Any], fun: Callable[..., Any] | None, has_aux: bool
) -> Callable[..., Any]:
    """A derivative in the float arrays of the first argument, with None at its other leaves."""
    if fun is None:
        return functools.partial(_in_first_argument, transform, has_aux=has_aux)

    def derivative(first: PyTree, /, *args: Any, **kwargs: Any) -> Any:
        floats, others = partition(first, is_inexact_array)

        def of_floats(x: PyTree) -> Any:
            return fun(combine(x, others), *args, **kwargs)

        return transform(wrapping(of_floats, fun), has_aux=has_aux)(floats)

    return wrapping(derivative, fun)


def filter_value_and_grad(fun: Callable[..., Any] | None = None, *, has_aux: bool = False) -> Any:
    """`value_and_grad` in the float arrays of the first argument. Other leaves are given None."""
    return _in_first_argument(ebbtide.value_and_grad, fun, has_aux)


def filter_grad(fun: Callable[..., Any] | None = None, *, has_aux: bool = False) -> Any:
    """`grad` in the float arrays of the first argument. Other leaves are given None."""
    return _in_first_argument(ebbtide.grad, fun, has_aux)


def filter_jacfwd(fun: Callable[..., Any], has_aux: bool = False) -> Any:
    """As `jacfwd`, for arguments that hold more than arrays."""
    return _in_first_argument(ebbtide.jacfwd, fun, has_aux)


def filter_jacrev(fun: Callable[..., Any], has_aux: bool = False) -> Any:
    """As `jacrev`, for arguments that hold more than arrays."""
    return _in_first_argument(ebbtide.jacrev, fun, has_aux)


def filter_hessian(fun: Callable[..., Any], has_aux: bool = False) -> Any:
    """As `hessian`, for arguments that hold more than arrays."""
    return _in_first_argument(ebbtide.hessian, fun, has_aux)


class ThroughArrays:
    """A call as a function from some leaves of its arguments to the arrays of its result."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        passes: Callable[[Any], bool] = is_array,
    ) -> None:
        self.inputs, others = partition((tuple(args), kwargs), passes)
        other_results: list[PyTree] = []

        # Closures, not methods: a derivative rule that kept `self` would keep the traced inputs.
        def arguments(inputs: PyTree) -> PyTree:
            return combine(inputs, others)

        def arrays_of(result: PyTree) -> PyTree:
            arrays, rest = partition(result, is_array)
            other_results[:] = [rest]
            return arrays

        def call(inputs: PyTree) -> PyTree:
            positional, keywords = arguments(inputs)
            return arrays_of(fun(*positional, **keywords))

        self.arguments, self.arrays_of = arguments, arrays_of
        self.call, self._other_results = wrapping(call, fun), other_results

    def whole(self, results: PyTree) -> PyTree:
        return combine(results, self._other_results[0])


def filter_eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> PyTree:
    """`eval_shape`, for arguments and results that hold other things than arrays."""
    through = ThroughArrays(
        lambda f, /, *a, **k: f(*a, **k),
        (fun, *args),
        kwargs,
        lambda x: is_array(x) or isinstance(x, ShapeDtypeStruct),
    )
    return through.whole(ebbtide.eval_shape(through.call, through.inputs))


def filter_checkpoint(fun: Callable[..., Any] | None = None, **options: Any) -> Any:
    """As `checkpoint`, for arguments that hold more than arrays."""
    if fun is None:
        return functools.partial(filter_checkpoint, **options)

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        through = ThroughArrays(fun, args, kwargs)
        return through.whole(ebbtide.checkpoint(through.call, **options)(through.inputs))

    return wrapping(recomputed, fun)


def filter_jvp(
    fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], **kwargs: Any
) -> tuple[PyTree, PyTree]:
    """`jvp`, where a tangent of None is zero. Results that are not float arrays are given None."""
    directions, outline = tree_flatten(tuple(tangents), _is_none)
    parts = outline.flatten_up_to(tuple(primals))
    places = [place for place, direction in enumerate(directions) if direction is not None]

    def of_moving(*moving: Any) -> tuple[PyTree, PyTree]:
        result = fn(*outline.unflatten(with_replaced(parts, places, moving)), **kwargs)
        return partition(result, is_inexact_array)

    floats, derivative, others = ebbtide.jvp(
        wrapping(of_moving, fn), [parts[i] for i in places], [directions[i] for i in places], True
    )
    return combine(floats, others), derivative


def filter_vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`vjp` from the float arrays of the primals to those of the result."""
    floats, others = partition(primals, is_inexact_array)

    def of_floats(*inputs: Any) -> tuple[PyTree, PyTree]:
        result = fun(*combine(inputs, others))
        value, aux = result if has_aux else (result, None)
        outputs, rest = partition(value, is_inexact_array)
        return outputs, (rest, aux)

    outputs, pullback, (rest, aux) = ebbtide.vjp(wrapping(of_floats, fun), *floats, has_aux=True)
    value = combine(outputs, rest)
    return (value, pullback, aux) if has_aux else (value, pullback)


@dataclasses.dataclass(frozen=True)
class if_array:
    """An axis for `filter_vmap` that applies to arrays alone."""

    axis: int

    def __call__(self, x: Any) -> int | None:
        return self.axis if is_array(x) else None


_FIRST_AXIS_OF_ARRAYS = if_array(0)


def _resolved_axes(axes: Any, tree: PyTree) -> list[int | None]:
    specs = broadcast_prefix(axes, tree, _is_none)
    return [spec(x) if callable(spec) else spec for spec, x in zip(specs, tree_flatten(tree)[0])]


def _axes_by_position(fun: Any, in_axes: Any, count: int) -> Any:
    if not isinstance(in_axes, dict):
        return tuple(in_axes) if isinstance(in_axes, list) else in_axes
    names = list(inspect.signature(fun).parameters)[:count]
    if unknown := in_axes.keys() - set(names):
        raise ValueError(f"in_axes names {sorted(unknown)}, which were not passed by position")
    return tuple(in_axes.get(name, _FIRST_AXIS_OF_ARRAYS) for name in names)


def filter_vmap(
    fun: Callable[..., Any] | None = None,
    *,
    in_axes: Any = _FIRST_AXIS_OF_ARRAYS,
    out_axes: Any = _FIRST_AXIS_OF_ARRAYS,
    axis_name: Any = None,
    axis_size: int | None = None,
) -> Any:
    """`vmap` over array leaves. An axis may also be a function of its leaf, such as `if_array`."""
    if fun is None:
        return functools.partial(
            filter_vmap,
            in_axes=in_axes,
            out_axes=out_axes,
            axis_name=axis_name,
            axis_size=axis_size,
        )

    def batched(*args: Any) -> Any:
        leaves, tree = tree_flatten(args)
        axes = _resolved_axes(_axes_by_position(fun, in_axes, len(args)), args)
        if out_axes is axis_size is axis_name is None and all(axis is None for axis in axes):
            return fun(*args)
        result_axes: list[int | None] = []  # Read by vmap only after `member` has filled it.
        outlines = []

        def member(*inputs: Any) -> list[Any]:
            result = fun(*tree.unflatten(inputs))
            outputs, out_tree = tree_flatten(result)
            wanted = _resolved_axes(out_axes, result)
            places = [i for i, x in enumerate(outputs) if is_array(x) or wanted[i] is not None]
            result_axes[:] = [wanted[place] for place in places]
            outlines.append(
                (out_tree, places, with_replaced(outputs, places, [None] * len(places)))
            )
            return [outputs[place] for place in places]

        mapped = ebbtide.vmap(wrapping(member, fun), axes, result_axes, axis_name, axis_size)
        arrays = mapped(*leaves)
        out_tree, places, others = outlines[0]
        return out_tree.unflatten(with_replaced(others, places, arrays))

    return wrapping(batched, fun)


def error_if(x: PyTree, pred: Any, msg: str) -> PyTree:
    """x, or an EbbtideRuntimeError when the program runs if any element of `pred` is true."""
    ops.check(pred, msg.replace("{", "{{"))
    return x
