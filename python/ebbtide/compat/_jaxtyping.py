"""jaxtyping's annotations, for scripts that only annotate with them. Nothing is checked."""

from typing import Any

from ebbtide._core import Array
from ebbtide.typing import ArrayLike, DTypeLike

__all__ = ["Array", "ArrayLike", "DTypeLike", "PRNGKeyArray", "Scalar", "ScalarLike"]

PRNGKeyArray = Scalar = Array
ScalarLike = ArrayLike


class _Annotation:
    def __class_getitem__(cls, parameters: Any) -> Any:
        return Any


_KINDS = """Bool Complex Float Float32 Float64 Inexact Int Int32 Int64 Integer Key Num PyTree Real
    Shaped UInt UInt32"""

for _name in _KINDS.split():
    globals()[_name] = type(_name, (_Annotation,), {})
    __all__.append(_name)
