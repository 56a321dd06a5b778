"""The methods of Array that speak to the rest of Python: printing, pickling and exchange."""

import pickle
import sys
from typing import Any

import numpy as np

from ebbtide import _core
from ebbtide._core import Array
from ebbtide._engine import devices as _devices
from ebbtide._engine.array_types import type_text
from ebbtide._engine.extension_hooks import ARRAY_PRIORITY
from ebbtide._engine.shardings import WHOLE, Sharding

PICKLE_VERSION = 1


def _traced_text(self: Array) -> str:
    return f"Traced<{'~' if self.weak_type else ''}{type_text(self)}>"


def _repr(self: Array) -> str:
    if _core.is_traced(self):
        return _traced_text(self)
    suffix = f"dtype={self.dtype}" + (", weak_type=True)" if self.weak_type else ")")
    if self.size == 0:
        elements = f"[], shape={self.shape}"
    else:
        elements = np.array2string(np.asarray(self), prefix="Array(", suffix=",", separator=", ")
    last_line = len(elements.rsplit("\n", 1)[-1]) + (0 if "\n" in elements else len("Array("))
    fits = last_line + len(suffix) + 2 <= np.get_printoptions()["linewidth"]
    return f"Array({elements}," + (" " if fits else "\n      ") + suffix


def _str(self: Array) -> str:
    return _traced_text(self) if _core.is_traced(self) else str(np.asarray(self))


def _format(self: Array, spec: str) -> str:
    if _core.is_traced(self) and not spec:
        return _traced_text(self)
    known = _core.try_concrete(self)  # Text has no derivative to lose.
    array = np.asarray(self if known is None else known)
    return format(array[()] if array.ndim == 0 else array, spec)


def _item(self: Array, *index: int) -> Any:
    return np.asarray(_core.concrete(self)).item(*index)


def _complex(self: Array) -> complex:
    return complex(_item(self) if self.dtype.kind == "c" else float(self))


def _tolist(self: Array) -> Any:
    return np.asarray(_core.concrete(self)).tolist()


def _tobytes(self: Array, order: Any = "C") -> bytes:
    return np.asarray(self).tobytes(order)


def restore_array(version: int, data: np.ndarray, weak: bool, cls: type[Array] = Array) -> Array:
    """Pickles name this function. The element type is kept, whatever the x64 setting is now."""
    if version > PICKLE_VERSION:
        raise pickle.UnpicklingError(f"this array was saved in the newer format {version}")
    return _core.retype(_core.exact_array(data, weak), cls)


def _reduce(self: Array) -> tuple[Any, ...]:
    plain = _core.concrete(_core.retype(self, Array))
    subclass = () if type(self) is Array else (type(self),)  # Array may be going by JAX's name.
    return restore_array, (PICKLE_VERSION, np.asarray(plain), plain.weak_type, *subclass)


def _setstate(self: Array, state: dict[str, Array]) -> None:
    """The release pickled a complex array as a ComplexPair, whose state is its two parts."""
    joined = np.stack([np.asarray(state["real"]), np.asarray(state["imag"])], -1)
    numbers = np.ascontiguousarray(joined).view(np.promote_types(joined.dtype, "c8"))[..., 0]
    _core.fill_placeholder(self, _core.exact_array(numbers, False))


def _dlpack(self: Array, **options: Any) -> Any:
    array = np.asarray(self)
    try:
        return array.__dlpack__(**options)
    except BufferError:
        if options.get("copy") is False:
            raise
        # DLPack before 1.0 cannot mark memory as read-only, so such a consumer gets a copy.
        return array.copy().__dlpack__(**options)


def _pandas_priority(self: Array) -> int:
    """pandas does the arithmetic and keeps its index, unless the result has to be traced."""
    return sys.maxsize if _core.is_tracing() or _core.is_traced(self) else -1


def _sharding(self: Array) -> Sharding:
    if _core.is_traced(self):
        raise AttributeError("a traced value has no sharding")
    return WHOLE


_MEMBERS: dict[str, Any] = {
    "__repr__": _repr,
    "__str__": _str,
    "__format__": _format,
    "__reversed__": lambda self: iter(self[::-1]),
    "__reduce__": _reduce,
    "__setstate__": _setstate,
    "__complex__": _complex,
    "__dlpack__": _dlpack,
    "__dlpack_device__": lambda self: (1, 0),  # kDLCPU
    "__array_priority__": ARRAY_PRIORITY,
    "__pandas_priority__": property(_pandas_priority),
    "item": _item,
    "tolist": _tolist,
    "tobytes": _tobytes,
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    "device": property(lambda self: _devices.CPU),
    "sharding": property(_sharding),
    "committed": False,
    "platform": lambda self: "cpu",
    "addressable_data": lambda self, index: [self][index],
    "on_device_size_in_bytes": lambda self: self.nbytes,
    "is_fully_addressable": True,
    "is_fully_replicated": True,
    "devices": lambda self: {_devices.CPU},
    "to_device": lambda self, device, stream=None: _devices.device_put(self, device),
    "delete": lambda self: None,  # The memory goes with the last reference.
    "is_deleted": lambda self: False,
    "is_ready": lambda self: True,
    "clone": lambda self: self.copy(),
    "copy_to_host_async": lambda self: None,
}

for _name, _member in _MEMBERS.items():
    setattr(Array, _name, _member)
