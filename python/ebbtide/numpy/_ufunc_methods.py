"""The functions that also have `outer`, `reduce`, `accumulate`, `reduceat` and `at`."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays, ufuncs
from ebbtide._transforms.batching import vmap
from ebbtide._transforms.control import fori_loop, scan
from ebbtide.numpy import _elementwise, _reductions
from ebbtide.numpy._arguments import Axes, axes_of, cast, no_out, not_in_place
from ebbtide.numpy._mapping import vectorize
from ebbtide.numpy._shapes import expand_dims, moveaxis

__all__ = [
    "add",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "frompyfunc",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "subtract",
    "ufunc",
]


class ufunc(functools.partial[Array]):
    """An elementwise function with NumPy's methods for folding it over an array.

    Being a partial with no arguments, it calls its function without a Python frame.
    """

    __name__: str
    nin: int
    nout: int
    identity: Any
    nargs = property(lambda self: self.nin)

    # Faster ways to the same results, where there are any. `_update` names a method of `x.at`.
    _reduction: Callable[..., Array] | None = None
    _running: Callable[..., Array] | None = None
    _update: str | None = None

    def __new__(
        cls, func: Any, /, nin: int = 2, nout: int = 1, *, name: str = "", identity: Any = None
    ) -> Self:
        name = name or getattr(func, "__name__", "")
        return cls._made(vectorize(func), __name__=name, nin=nin, nout=nout, identity=identity)

    @classmethod
    def _made(cls, function: Callable[..., Any], **members: Any) -> Self:
        made = super().__new__(cls, function)
        vars(made).update(members, __doc__=function.__doc__)
        return made

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def _operand(self, a: Any, dtype: Any, method: str) -> Array:
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{self!r} has no {method}, which is for two operands and one result")
        x = cast(a, dtype)
        return x.astype(self(*[arrays.zeros((), x.dtype)] * 2).dtype)

    def outer(self, A: Any, B: Any, /) -> Array:
        """The function of every pair of elements."""
        a, b = as_array(A), as_array(B)
        return self(a.reshape(a.shape + (1,) * b.ndim), b)

    def reduce(
        self,
        a: Any,
        axis: Axes = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = None,
    ) -> Array:
        """Combines the elements along the given axes, from first to last."""
        no_out(out)
        if self._reduction is not None and initial is None:
            total = self._reduction(cast(a, dtype), axis, keepdims=keepdims, where=where)
            return cast(total, dtype)
        x = self._operand(a, dtype, "reduce")
        axes = axes_of(axis, x.ndim)
        kept = [size for d, size in enumerate(x.shape) if d not in axes]
        rows, counts = (
            moveaxis(arrays.broadcast_to(y, x.shape), axes, tuple(range(len(axes)))).reshape(
                math.prod(x.shape[d] for d in axes), *kept
            )
            for y in (x, True if where is None else where)
        )
        if initial is None and where is None and len(rows):
            initial, rows, counts = rows[0], rows[1:], counts[1:]
        elif initial is None and (initial := self.identity) is None:
            raise ValueError(f"{self!r} has no identity, so an empty or masked array needs initial")

        def fold(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            return ufuncs.where(row[1], self(total, row[0]), total), None

        first = arrays.broadcast_to(cast(initial, x.dtype), kept)
        total = as_array(scan(fold, first, (rows, counts))[0])
        return expand_dims(total, axes) if keepdims else total

    def accumulate(self, a: Any, axis: int = 0, dtype: Any = None, out: None = None) -> Array:
        """Combines each element with those before it along an axis."""
        no_out(out)
        if self._running is not None:
            return self._running(a, axis, dtype)
        rows = moveaxis(self._operand(a, dtype, "accumulate"), axis, 0)
        if len(rows) > 1:
            _, running = scan(lambda total, row: (self(total, row),) * 2, rows[0], rows[1:])
            rows = rows.at[1:].set(running)
        return moveaxis(rows, 0, axis)

    def reduceat(
        self, a: Any, indices: Any, axis: int = 0, dtype: Any = None, out: None = None
    ) -> Array:
        """Combines the elements from each index up to the next, or to the end."""
        no_out(out)
        rows, starts = moveaxis(self._operand(a, dtype, "reduceat"), axis, 0), as_array(indices)

        def fold(first: Array, start: Array, stop: Array) -> Any:
            return fori_loop(start + 1, stop, lambda i, total: self(total, rows[i]), first)

        stops = arrays.pad(starts[1:], 0, 0, 1, len(rows))
        return moveaxis(vmap(fold)(rows[starts], starts, stops), 0, axis)

    def at(self, a: Any, indices: Any, b: Any = None, /, *, inplace: bool = True) -> Array:
        """A copy with the function applied once for each index. Pass `inplace=False`."""
        not_in_place(inplace)
        x = as_array(a)
        if (b is None) != (self.nin == 1):
            raise ValueError(f"{self!r} takes {self.nin} operand(s)")
        if b is None:
            return as_array(x.at[indices].apply(self))
        if self._update is not None:
            return as_array(getattr(x.at[indices], self._update)(b))

        def update(flat: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            return flat.at[item[0]].set(self(flat[item[0]], item[1])), None

        places = arrays.iota(x.size).reshape(x.shape)[indices]
        items = places.ravel(), arrays.broadcast_to(b, places.shape).ravel()
        return arrays.reshape(scan(update, x.ravel(), items)[0], x.shape)


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A function of scalars, made to broadcast and given the methods of a `ufunc`."""
    return ufunc(func, nin, nout, identity=identity)


def _built_in(name: str, identity: Any = None, nin: int = 2, **faster: Any) -> ufunc:
    members = {f"_{role}": way for role, way in faster.items()}
    function = getattr(ufuncs, name, None) or getattr(_elementwise, name)
    return ufunc._made(function, __name__=name, nin=nin, nout=1, identity=identity, **members)


add = _built_in("add", 0, reduction=_reductions.sum, running=_reductions.cumsum, update="add")
multiply = _built_in(
    "multiply", 1, reduction=_reductions.prod, running=_reductions.cumprod, update="multiply"
)
subtract = _built_in("subtract", update="subtract")
negative = _built_in("negative", nin=1)
maximum = _built_in("maximum", reduction=_reductions.max, update="max")
minimum = _built_in("minimum", reduction=_reductions.min, update="min")
logaddexp, logaddexp2 = _built_in("logaddexp", -math.inf), _built_in("logaddexp2", -math.inf)
logical_and = _built_in("logical_and", True, reduction=_reductions.all)
logical_or = _built_in("logical_or", False, reduction=_reductions.any)
logical_xor = _built_in("logical_xor", False)
bitwise_and, bitwise_or = _built_in("bitwise_and", -1), _built_in("bitwise_or", 0)
bitwise_xor = _built_in("bitwise_xor", 0)
