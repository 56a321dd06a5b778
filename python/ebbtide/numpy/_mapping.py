"""Applying a function to each slice of an array, by vmap."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays
from ebbtide._transforms.batching import vmap
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import axes_of, axis_of
from ebbtide.numpy._shapes import broadcast_shapes, moveaxis

__all__ = ["apply_along_axis", "apply_over_axes", "vectorize"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Array:
    """A function of a vector, applied to each slice along an axis."""
    arr = as_array(arr)
    axis = axis_of(axis, arr.ndim)
    each = vectorize(lambda row: func1d(row, *args, **kwargs), signature="(n)->()")
    found = each(arrays.moveaxis(arr, axis, -1))
    added = range(found.ndim - arr.ndim + 1)
    return moveaxis(found, [arr.ndim - 1 + d for d in added], [axis + d for d in added])


def apply_over_axes(func: Callable[[Array, int], Any], a: Any, axes: Any) -> Array:
    """A reduction such as `sum`, applied along each of the axes in turn. They stay, at size 1."""
    x = as_array(a)
    for axis in axes_of(axes, x.ndim):
        result = as_array(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ShapeError(f"the function turned the shape {x.shape} into {result.shape}")
        x = result if result.ndim == x.ndim else arrays.expand_dims(result, axis)
    return x


def _core_axes(signature: str) -> list[list[str]]:
    operand = r"\((\w+(,\w+)*)?\)"
    text = "".join(signature.split())
    if not re.fullmatch(rf"{operand}(,{operand})*->{operand}(,{operand})*", text):
        raise ValueError(f"not a valid signature: {signature!r}")
    return [re.findall(r"\w+", axes) for axes in re.findall(r"\(.*?\)", text.split("->")[0])]


def _loop_shapes(operands: list[Array], cores: list[list[str]]) -> list[tuple[int, ...]]:
    if len(cores) != len(operands):
        raise TypeError(f"the signature has {len(cores)} operands, but {len(operands)} were given")
    sizes: dict[str, int] = {}
    for x, core in zip(operands, cores):
        named = zip(reversed(core), reversed(x.shape))
        if x.ndim < len(core) or any(sizes.setdefault(name, n) != n for name, n in named):
            raise ShapeError(f"shape {x.shape} does not fit the axes {core}, given sizes {sizes}")
    return [x.shape[: x.ndim - len(core)] for x, core in zip(operands, cores)]


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[Any] = (), signature: str | None = None
) -> Callable[..., Any]:
    """A function of scalars, or of the shapes in `signature`, made to broadcast."""
    cores = None if signature is None else _core_axes(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        places = [i for i, x in enumerate(args) if i not in excluded and x is not None]
        operands = [as_array(args[i]) for i in places]

        def member(*values: Array) -> Any:
            given = dict(zip(places, values))
            return pyfunc(*(given.get(i, x) for i, x in enumerate(args)), **kwargs)

        loops = _loop_shapes(operands, cores or [[]] * len(operands))
        common = broadcast_shapes(*loops)
        mapped: Callable[..., Any] = member
        for depth in range(1, len(common) + 1):
            varies = [len(loop) >= depth and loop[-depth] == common[-depth] for loop in loops]
            mapped = vmap(mapped, [0 if flag else None for flag in varies])
        for i, (x, loop) in enumerate(zip(operands, loops)):
            kept = [n for n, size in zip(loop, common[len(common) - len(loop) :]) if n == size]
            operands[i] = arrays.reshape(x, (*kept, *x.shape[len(loop) :]))
        return mapped(*operands)

    return vectorized
