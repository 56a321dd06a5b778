"""A tensor's shape, device and element type, as torch gives and takes them."""

import math
from typing import Any, Self

import numpy as np

from ebbtide._engine.devices import require_cpu


class Size(tuple[int, ...]):
    """A tensor's shape, as a tuple."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other: Any) -> "Size":
        return Size((*self, *other))

    def __radd__(self, other: Any) -> "Size":
        return Size((*other, *self))

    def __repr__(self) -> str:
        return f"Size({list(self)})"


class Device(str):
    """Only the CPU can be named."""

    def __new__(cls, type: str = "cpu", index: int | None = None) -> Self:
        require_cpu(type)
        return super().__new__(cls, "cpu")

    @property
    def type(self) -> str:
        return "cpu"


TENSOR_TYPES = {"Float": "float32", "Double": "float64", "Int": "int32", "Long": "int64"}
TENSOR_TYPES |= {"Bool": "bool", "Byte": "uint8"}


def dtype_named(kind: Any) -> Any:
    """From a name such as "torch.DoubleTensor". Anything else is left as it is."""
    is_name = isinstance(kind, str) and kind.startswith("torch.")
    return TENSOR_TYPES[kind.removeprefix("torch.").removesuffix("Tensor")] if is_name else kind


def wanted_dtype(*targets: Any, dtype: Any = None, device: Any = None) -> Any:
    """The type that the arguments of `to` ask for, if any. They may name only the CPU."""
    for target in targets:
        if isinstance(target, (str, int)):
            device = target if isinstance(target, str) else "cuda"
        elif target is not None:
            dtype = (
                target.dtype
                if hasattr(target, "shape") and not isinstance(target, type | np.dtype)
                else target
            )
    require_cpu(device)
    return None if dtype is None else np.dtype(dtype)
