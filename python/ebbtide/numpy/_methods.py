"""Array's indexing and methods, which are the functions of ebbtide.numpy."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from ebbtide._core import Array, as_method, canonical_dtype, is_operand
from ebbtide._engine.array_types import type_text
from ebbtide._ext import arrays, ufuncs
from ebbtide.numpy import (
    _creation,
    _elementwise,
    _indexing,
    _products,
    _reductions,
    _searching,
    _shapes,
)

_FROM_MODULES = {
    _creation: "astype copy",
    _elementwise: "clip round",
    _indexing: "choose take",
    _products: "dot",
    _reductions: "all any argmax argmin cumprod cumsum max mean min prod ptp std sum var",
    _searching: "argpartition argsort nonzero searchsorted sort",
    _shapes: "diagonal ravel repeat squeeze trace",
}


def _spread(args: tuple[Any, ...]) -> Any:
    """Sizes or axes, given one by one or as a sequence."""
    return args[0] if len(args) == 1 else args


def _reshape(self: Array, *shape: Any, order: str = "C") -> Array:
    return _shapes.reshape(self, _spread(shape), order)


def _transpose(self: Array, *axes: Any) -> Array:
    return arrays.transpose(self, _spread(axes) if axes else None)


def _view(self: Array, dtype: Any = None) -> Array:
    """The same bytes as another type. If the widths differ, the last axis changes its length."""
    if dtype is None:
        return self
    wanted = canonical_dtype(dtype)
    if wanted.itemsize == self.itemsize and "c" not in (wanted.kind, self.dtype.kind):
        return arrays.bitcast(self, wanted)
    size, rest = divmod(
        self.itemsize * self.shape[-1] if self.ndim else self.itemsize, wanted.itemsize
    )
    if rest or (self.ndim == 0 and size != 1):
        raise ValueError(f"the last axis of {type_text(self)} is no whole number of {wanted}")
    parts = arrays.stack([self.real, self.imag], -1) if self.dtype.kind == "c" else self
    part = np.finfo(wanted).dtype if wanted.kind == "c" else wanted
    words = arrays.reshape(parts, (-1, max(part.itemsize // parts.itemsize, 1)))
    viewed = arrays.ravel(arrays.bitcast(words, part))
    if wanted.kind == "c":
        viewed = ufuncs.from_parts(viewed[::2], viewed[1::2])
    return arrays.reshape(viewed, (*self.shape[:-1], size) if self.ndim else ())


def _round(self: Array, ndigits: int | None = None) -> Array:
    return ufuncs.round(self, 0).astype(int) if ndigits is None else ufuncs.round(self, ndigits)


def _setitem(self: Array, index: Any, value: Any) -> NoReturn:
    raise TypeError("arrays are immutable: in place of x[i] = y, write x = x.at[i].set(y)")


def _namespace(self: Array, /, *, api_version: str | None = None) -> ModuleType:
    namespace = sys.modules[__package__]
    if api_version not in (None, namespace.__array_api_version__):
        raise ValueError(
            f"the array API here is version {namespace.__array_api_version__}, not {api_version!r}"
        )
    return namespace


def _operators(name: str, function: Callable[[Any, Any], Any]) -> dict[str, Any]:
    def forward(self: Array, other: Any) -> Any:
        return function(self, other) if is_operand(other) else NotImplemented

    def reflected(self: Array, other: Any) -> Any:
        return function(other, self) if is_operand(other) else NotImplemented

    return {f"__{name}__": forward, f"__r{name}__": reflected}


def attach() -> None:
    members = {
        **{n: getattr(module, n) for module, names in _FROM_MODULES.items() for n in names.split()},
        **_operators("floordiv", ufuncs.floor_divide),
        **_operators("mod", ufuncs.remainder),
        **_operators("divmod", _elementwise.divmod),
        "__array_namespace__": _namespace,
        "__setitem__": _setitem,
        "__round__": _round,
        "at": property(_indexing.Indexer),
        "T": property(arrays.transpose),
        "mT": property(_shapes.matrix_transpose),
        "real": property(ufuncs.real),
        "imag": property(ufuncs.imag),
        "conj": as_method(ufuncs.conjugate),
        "conjugate": as_method(ufuncs.conjugate),
        "compress": lambda self, mask, *args, **kw: _indexing.compress(mask, self, *args, **kw),
        "flatten": _shapes.ravel,
        "_reshape_in_order": _reshape,
        "swapaxes": as_method(arrays.swapaxes),
        "transpose": _transpose,
        "view": _view,
    }
    for name, member in members.items():
        setattr(Array, name, member)
