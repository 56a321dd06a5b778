"""The base class of transforms."""

import weakref
from typing import Any

from ebbtide.ppl._arrays import Shape
from ebbtide.ppl._structure import Structured, are_equal
from ebbtide.ppl.distributions import constraints


class Transform(Structured):
    """Subclasses define `__call__`, `_inverse` and `log_abs_det_jacobian`."""

    __slots__ = ("_inverse_ref",)  # Kept out of the fields, which are copied and compared.

    domain: Any = constraints.real
    codomain: Any = constraints.real

    def __call__(self, x: Any) -> Any:
        raise NotImplementedError

    def _inverse(self, y: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian")

    @property
    def inv(self) -> "Transform":
        inverse = self._inverse_ref() if hasattr(self, "_inverse_ref") else None
        if inverse is None:
            inverse = _Inverse(self)
            self._inverse_ref: Any = weakref.ref(inverse)
        return inverse

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def sign(self) -> Any:
        """1 for a rising map of scalars, and -1 for a falling one."""
        raise NotImplementedError(f"{type(self).__name__} is not known to be monotonic")

    def eq(self, other: object, static: bool = False) -> Any:
        """Whether it is the same map. Unless `static`, parameters and answer may be traced."""
        return are_equal(self, other, static=static)

    def __eq__(self, other: object) -> bool:
        return bool(self.eq(other, static=True))

    def __hash__(self) -> int:
        return hash(type(self))

    def call_with_intermediates(self, x: Any) -> tuple[Any, Any]:
        return self(x), None

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        self._original = original

    domain = property(lambda self: self._original.codomain)
    codomain = property(lambda self: self._original.domain)

    def __call__(self, x: Any) -> Any:
        return self._original._inverse(x)

    def _inverse(self, y: Any) -> Any:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return -self._original.log_abs_det_jacobian(y, x, None)

    @property
    def inv(self) -> Transform:
        return self._original

    @property
    def sign(self) -> Any:
        return self._original.sign

    def forward_shape(self, shape: Shape) -> Shape:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._original.forward_shape(shape)
