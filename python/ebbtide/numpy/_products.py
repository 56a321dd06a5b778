"""Sums of products. `precision` is accepted because every product is done at full precision."""

import string
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide._ext.arrays import kron, outer
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import is_scalar, no_out, option
from ebbtide.numpy._dtypes import result_type

__all__ = [
    "convolve",
    "correlate",
    "cross",
    "dot",
    "einsum",
    "einsum_path",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]

_LEVELS = {"f": 1, "V": 1, "c": 2}


def _as(dtype: Any, *operands: Any) -> Any:
    if dtype is None:
        return operands
    given = [as_array(x) for x in operands]
    if any(_LEVELS.get(x.dtype.kind, 0) > _LEVELS.get(np.dtype(dtype).kind, 0) for x in given):
        raise TypeError(
            f"a product of {given[0].dtype} cannot have the preferred type {np.dtype(dtype)}"
        )
    return [arrays.convert(x, dtype) for x in given]


def matmul(
    a: Any,
    b: Any,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """The matrix product over the last two axes. The others broadcast."""
    return arrays.matmul(*_as(preferred_element_type, a, b))


def dot(
    a: Any,
    b: Any,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """The sum of products over the last axis of `a` and the second last, or only, axis of `b`."""
    return arrays.dot(*_as(preferred_element_type, a, b))


def vdot(a: Any, b: Any, **options: Any) -> Array:
    """The inner product of two flattened arrays."""
    return dot(arrays.ravel(a).conj(), arrays.ravel(b), **options)


def inner(a: Any, b: Any, **options: Any) -> Array:
    """The sum of products over the last axis of each array."""
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0, **options)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1, **options: Any) -> Array:
    """The inner product of vectors that lie along an axis."""
    rows = arrays.moveaxis(x1, axis, -1).conj()[..., None, :]
    return matmul(rows, arrays.moveaxis(x2, axis, -1)[..., None], **options)[..., 0, 0]


def matvec(x1: Any, x2: Any, /) -> Array:
    """The product of each matrix and vector."""
    return arrays.matmul(x1, arrays.expand_dims(x2, -1))[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Array:
    """The product of each vector and matrix."""
    return arrays.matmul(arrays.expand_dims(x1, -2).conj(), x2)[..., 0, :]


def tensordot(
    a: Any,
    b: Any,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """The sum of products over the given axes of two arrays."""
    if is_scalar(axes):
        axes = list(range(-axes, 0)), list(range(axes))
    left, right = _as(preferred_element_type, a, b)
    return arrays.tensordot(left, right, *axes)


def _spelled(axes: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if axis is Ellipsis else letters[axis] for axis in axes)


def _in_ascii(subscripts: str) -> str:
    """Renames the labels in order, since those of an implicit result are sorted."""
    labels = sorted(set(subscripts) - set(",.-> "))
    letters = sorted(string.ascii_letters)
    if len(labels) > len(letters):
        raise ValueError(f"einsum takes at most {len(letters)} labels, not {len(labels)}")
    return subscripts.translate(str.maketrans(dict(zip(labels, letters))))


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
    _dot_general: object = None,
) -> Array:
    """Sums of products that are written with letters for axes, as in `"ij,jk->ik"`."""
    no_out(out)
    if _dot_general and getattr(_dot_general, "__module__", "").partition(".")[0] != "ebbtide":
        raise NotImplementedError("einsum cannot make its products with another dot_general")
    if not isinstance(subscripts, str):  # Each operand is followed by a list of its axes.
        given = [subscripts, *operands]
        result = "->" + _spelled(given.pop()) if len(given) % 2 else ""
        subscripts, operands = ",".join(map(_spelled, given[1::2])) + result, tuple(given[::2])
    elif not subscripts.isascii():
        subscripts = _in_ascii(subscripts)
    return arrays.einsum(subscripts, _as(preferred_element_type, *operands))


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[Any, str]:
    """NumPy's order of contractions, and its report. `einsum` finds an order for itself."""
    given = [
        np.broadcast_to(0, x.shape) if hasattr(x, "shape") else x for x in (subscripts, *operands)
    ]
    is_named = isinstance(optimize, str) and optimize != "optimal"
    path, report = np.einsum_path(*given, optimize="greedy" if is_named else optimize)
    return path[1:], report


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors with two or three elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = arrays.moveaxis(a, axisa, 0), arrays.moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ShapeError(f"cross needs 2 or 3 components, not {len(a)} and {len(b)}")
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    (a0, a1, a2), (b0, b1, b2) = (arrays.pad(x, 0, 0, 3 - len(x), 0) for x in (a, b))
    return arrays.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axisc)


def convolve(
    a: Any, v: Any, mode: str = "full", *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The convolution of two vectors."""
    longer, shorter = sorted(
        map(as_array, _as(preferred_element_type, a, v)), key=len, reverse=True
    )
    signal = ufuncs.to_inexact(longer.astype(result_type(longer, shorter)))
    width = len(shorter)
    margins = {"full": (width - 1,) * 2, "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}
    return arrays.correlate(signal, shorter[::-1], *option("mode", mode, margins))


def correlate(a: Any, v: Any, mode: str = "valid", **options: Any) -> Array:
    """The sliding inner product of two vectors."""
    if len(a) < len(v):
        return correlate(v, a, mode, **options)[::-1].conj()
    return convolve(a, as_array(v)[::-1].conj(), mode, **options)
