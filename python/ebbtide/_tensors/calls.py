"""Calling functions of arrays on tensors, at once or deferred."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._tensors.deferred import MatrixType, Node, part_of, record
from ebbtide._tensors.modes import (
    FLOAT64,
    get_default_dtype,
    under_current_settings,
)
from ebbtide._tensors.tensor import Deferred, Tensor, as_tensor


def _wrap(node: Node) -> Any:
    kind = type(node.type)
    if kind is MatrixType:
        return Deferred._of_matrices._of(node)
    if kind is ShapeDtypeStruct or isinstance(node.type, (Array, ShapeDtypeStruct)):
        return Tensor._of(node)
    if isinstance(node.type, (list, tuple)):
        return tuple([_wrap(part_of(node, i)) for i in range(len(node.type))])
    return Deferred._of_matrices._of(node)


def _filled_call(
    function: Callable[..., Any],
    given: list[Any],
    places: list[int],
    names: tuple[str, ...],
    narrow: Any,
    *values: Any,
) -> Any:
    """The last of the arguments have `names`. A result of 64-bit floats takes the type `narrow`."""
    filled, count = given.copy(), len(given) - len(names)
    for place, value in zip(places, values):
        filled[place] = value
    result = function(*filled[:count], **dict(zip(names, filled[count:])))
    widened = narrow is not None and isinstance(result, Array) and result.dtype == FLOAT64
    return result.astype(narrow) if widened else result


def _call(
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    lazy: bool,
    exact: bool,
    like: Any = None,
) -> Any:
    given, nodes, places = [*args, *kwargs.values()], [], []
    for place, x in enumerate(given):
        if not isinstance(x, Deferred):
            if isinstance(x, np.generic):
                given[place] = x.item()
            if not isinstance(x, (np.ndarray, Array)):
                continue
            x = as_tensor(x)  # A copy: the caller may write to theirs before this is computed.
        nodes.append(x._own if x._cell is None else x._cell.read())
        places.append(place)
        given[place] = None
    # Integers become floats of the default type, not of 64 bits.
    narrows = not exact and FLOAT64 not in [node.type.dtype for node in nodes]
    if narrows or kwargs or len(nodes) < len(given):
        narrow = get_default_dtype() if narrows else None
        function = partial(_filled_call, function, given, places, tuple(kwargs), narrow)
    return _wrap(record(under_current_settings(function), nodes, lazy, like))


def array_type(shapes: Sequence[tuple[int, ...]], of: Sequence[Deferred], *last: int) -> Any:
    """For operands of one float type, the shape that `shapes` broadcast to and then `last`.

    It is None unless that is plain to see. Tracing then finds the type, or words the error.
    """
    dtype, longest = of[0]._own.type.dtype, shapes[0]
    for x in of:
        if x._own.type.dtype != dtype:
            return None
    for shape in shapes:
        if shape and shape != longest:
            if (len(shape), shape) > (len(longest), longest):
                shape, longest = longest, shape
            if shape != longest[len(longest) - len(shape) :] and math.prod(shape) != 1:
                return None
    return ShapeDtypeStruct((*longest, *last), dtype) if dtype.kind == "f" else None


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of Ebbtide arrays on tensors, keeping their gradients."""
    return _call(function, args, kwargs, lazy=False, exact=False)


def defer(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `apply`, but computes nothing until a result is read. It may use lazy matrices."""
    return _call(function, args, kwargs, lazy=True, exact=True)


def apply_elementwise(function: Callable[..., Any], /, *args: Any) -> Tensor:
    """As `apply`, for a function whose result has the type of its float operands."""
    tensors = [x for x in args if not isinstance(x, (int, float))]
    like = None
    if all(isinstance(x, Tensor) for x in tensors):
        like = array_type([x._own.type.shape for x in tensors], tensors)
    found: Tensor = _call(function, args, {}, False, like is not None, like)
    return found


def defer_as(like: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `defer`, where the result's type is known, so that nothing need be traced yet."""
    return _call(function, args, kwargs, True, True, like)


def converted(x: Tensor, dtype: Any) -> Tensor:
    found: Tensor = _call(jnp.astype, (x, dtype), {}, lazy=False, exact=True)
    return found
