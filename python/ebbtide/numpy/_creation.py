"""Making arrays. Under a trace, constant and counting ones are structure, and take no memory."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array, concrete, is_traced, retype
from ebbtide._engine.array_types import KEY_TYPE
from ebbtide._ext import arrays, ufuncs
from ebbtide._ext.lax import stop_gradient
from ebbtide._transforms.batching import vmap
from ebbtide.numpy._arguments import cast, integers, option
from ebbtide.numpy._dtypes import converted, result_type

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "frombuffer",
    "fromfile",
    "fromfunction",
    "fromiter",
    "fromstring",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "vander",
    "zeros",
    "zeros_like",
]


def array(
    object: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
    out_sharding: object = None,
) -> Array:
    """Arrays are immutable and row-major, so `copy` and `order` cannot change the answer."""
    x = asarray(object, dtype)
    if ndmin and x.ndim < ndmin:
        return arrays.reshape(x, (1,) * (ndmin - x.ndim) + x.shape)
    return x


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: object = None,
) -> Array:
    """The data as an array. One that is already of the right type is not copied."""
    if type(a) in (list, tuple) and _holds_keys(a):
        return arrays.stack([asarray(part) for part in a], 0)
    return as_array(a) if dtype is None else converted(a, dtype)


def _holds_keys(x: Any) -> bool:
    if type(x) in (list, tuple):
        return len(x) > 0 and _holds_keys(x[0])
    return type(x) is not Array and isinstance(x, Array)


def astype(x: Any, /, dtype: Any, *, copy: bool = False, device: Any = None) -> Array:
    """The array, in another element type."""
    return converted(as_array(x), float if dtype is None else dtype)


def copy(a: Any, order: str | None = None) -> Array:
    """An array with the same elements."""
    return as_array(a)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array with the values of any object that speaks DLPack."""
    return as_array(np.from_dlpack(x))


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """A vector that is read from the bytes of a buffer."""
    return as_array(np.frombuffer(buffer, dtype, count, offset))


def fromfile(*args: Any, **kwargs: Any) -> Array:
    """A vector that NumPy reads from a file of bytes or text."""
    return as_array(np.fromfile(*args, **kwargs))


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> Array:
    """A vector of the numbers in a text."""
    return as_array(np.fromstring(string, dtype, count, sep=sep))


def fromiter(iterable: Iterable[Any], dtype: Any, count: int = -1) -> Array:
    """A vector of the values that an iterable gives."""
    return as_array(np.fromiter(iterable, dtype, count))


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    """As in JAX, the function is given scalars, and the axes of its results come last."""
    each: Callable[..., Any] = functools.partial(function, **kwargs) if kwargs else function
    sizes = integers(shape)
    for axis in reversed(range(len(sizes))):
        each = vmap(each, [0 if d == axis else None for d in range(len(sizes))])
    return each(*(arrays.iota(size, dtype) for size in sizes))


def zeros(
    shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: object = None
) -> Array:
    """An array of this shape. It holds zeros."""
    return full(shape, 0, dtype) if dtype is KEY_TYPE else arrays.zeros(shape, dtype)


def ones(
    shape: Any, dtype: Any = None, *, device: Any = None, out_sharding: object = None
) -> Array:
    """An array of ones."""
    return arrays.ones(shape, dtype)


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: Any = None,
    out_sharding: object = None,
) -> Array:
    """An array of this shape, with one value everywhere."""
    if dtype is KEY_TYPE and not _holds_keys(fill_value):
        fill_value = retype(full(2, fill_value, np.uint32), KEY_TYPE.array_class)
    return arrays.broadcast_to(fill_value if dtype is None else cast(fill_value, dtype), shape)


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: object = None,
) -> Array:
    """An array like the given one, with one value everywhere."""
    if dtype is None and shape is None and getattr(a, "dtype", None) is not KEY_TYPE:
        return arrays.full_like(a, fill_value)
    if not hasattr(a, "dtype"):
        a = as_array(a)
    return full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


def zeros_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None, out_sharding: object = None
) -> Array:
    """An array like the given one. It holds zeros."""
    return full_like(a, 0, dtype, shape)


def ones_like(
    a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None, out_sharding: object = None
) -> Array:
    """Ones, with the shape and type of the given array."""
    return full_like(a, 1, dtype, shape)


empty, empty_like = zeros, zeros_like


def _diagonal_numbers(rows: int, columns: int) -> Array:
    return arrays.iota(columns) - arrays.iota(rows)[:, None]


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    """A matrix with ones on its diagonal k and zeros elsewhere."""
    columns = N if M is None else M
    if is_traced(k):
        return arrays.convert(_diagonal_numbers(N, columns) == k, dtype)
    return arrays.eye(N, columns, k, dtype)


def identity(n: int, dtype: Any = None) -> Array:
    """The identity matrix with n rows."""
    return arrays.eye(n, n, 0, dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """A matrix with ones on and below its diagonal k, and zeros above."""
    columns = N if M is None else M
    below = _diagonal_numbers(N, columns) <= k if is_traced(k) else arrays.tri(N, columns, k)
    return arrays.convert(below, dtype)


def _known_number(x: Any) -> int | float:
    if isinstance(x, (int, float)):
        return x
    return x.item() if isinstance(x, (np.ndarray, np.generic)) else concrete(x).item()


def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    out_sharding: object = None,
) -> Array:
    """Evenly spaced values from `start` up to, but not including, `stop`."""
    if stop is None and step is None and type(start) is int and dtype is None:
        return arrays.iota(max(start, 0))
    if dtype is None:
        dtype = result_type(int, *(x for x in (start, stop, step) if x is not None))
    if is_traced(start if stop is None else stop):  # The end only decides the length.
        start, stop = (stop_gradient(start), None) if stop is None else (start, stop_gradient(stop))
    first, last = map(_known_number, (0, start) if stop is None else (start, stop))
    stride = 1 if step is None else _known_number(step)
    if stride == 0:
        raise ValueError("the step of arange cannot be zero")
    if isinstance(first, int) and isinstance(last, int) and isinstance(stride, int):
        count = len(range(first, last, stride))
        if max(abs(first), abs(last)) > 2**53:  # Past what a float counts exactly.
            return arrays.iota(count, dtype) * stride + first
    else:
        count = max(math.ceil((last - first) / stride), 0)
    return arrays.progression(first, stride, count, dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`."""
    whole = dtype is not None and np.dtype(dtype).kind in "iu"
    if whole and isinstance(start, numbers.Real) and isinstance(stop, numbers.Real):
        # In float32, rounding would put some points on the wrong side of an integer.
        points = converted(np.floor(np.linspace(float(start), float(stop), num, endpoint)), dtype)
    else:
        points = arrays.linspace(start, stop, num, endpoint)
    if axis != 0:
        points = arrays.moveaxis(points, 0, axis)
    if dtype is not None:
        points = arrays.convert(ufuncs.floor(points) if whole else points, dtype)
    if not retstep:
        return points
    return points, ufuncs.subtract(stop, start) / (num - endpoint if num > endpoint else math.nan)


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """Powers of `base`, with exponents evenly spaced from `start` to `stop`."""
    return cast(ufuncs.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """Values with a constant ratio, from `start` to `stop`."""
    is_complex = dtype is not None and np.dtype(dtype).kind == "c"
    start, stop = (asarray(end, dtype) if is_complex else end for end in (start, stop))
    sign = ufuncs.sign(start)
    magnitudes = logspace(ufuncs.log10(start / sign), ufuncs.log10(stop / sign), num, endpoint)
    points = sign * magnitudes
    points = points.at[-1:].set(stop) if endpoint else points  # The ends are exact.
    return cast(arrays.moveaxis(points.at[:1].set(start), 0, axis), dtype or points.dtype)


def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Array]:
    """The coordinates of every point of the grid that some vectors span."""
    places = list(range(len(xi)))
    if option("indexing", indexing, {"xy": True, "ij": False}) and len(xi) > 1:
        places[:2] = 1, 0
    lines = [
        arrays.reshape(x, [-1 if axis == place else 1 for axis in range(len(xi))])
        for x, place in zip(xi, places)
    ]
    if sparse:
        return lines
    shape = np.broadcast_shapes(*(line.shape for line in lines))
    return [arrays.broadcast_to(line, shape) for line in lines]


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Any:
    """For each axis of a grid, the index of every place along it."""
    lines = (arrays.iota(operator.index(size), dtype) for size in dimensions)
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    if sparse:
        return tuple(grids)
    return arrays.stack(grids, 0) if grids else arrays.iota(0, dtype)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    """A matrix whose columns are the powers of a vector."""
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError(f"vander needs a vector, not shape {x.shape}")
    powers = arrays.iota(len(x) if N is None else N, x.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])
