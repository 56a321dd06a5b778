"""Constraints: how a raw parameter, which may be any number, becomes one within bounds."""

import math
from functools import partial
from typing import Any

import numpy as np

import ebbtide
import ebbtide.numpy as jnp
from ebbtide._tensors.calls import apply, apply_elementwise, array_type, defer_as
from ebbtide._tensors.modes import get_default_dtype
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp.module import Module

__all__ = ["ConstraintError", "GreaterThan", "Interval", "LessThan", "Positive"]


def _softplus(x: Any) -> Tensor:
    return apply_elementwise(ebbtide.nn.softplus, x)


def _inverse_softplus(y: Any) -> Tensor:
    """The x whose softplus is y."""
    return apply(lambda y: y + jnp.log(-jnp.expm1(-y)), y)


def _sigmoid(x: Any) -> Tensor:
    return apply_elementwise(ebbtide.nn.sigmoid, x)


def _logit(y: Any) -> Tensor:
    """The x whose sigmoid is y."""
    return apply(ebbtide.scipy.special.logit, y)


def _log(y: Any) -> Tensor:
    return apply(jnp.log, y)


_OF_ARRAYS = {_softplus: ebbtide.nn.softplus, _sigmoid: ebbtide.nn.sigmoid}
_INVERSES = {"softplus": _inverse_softplus, "sigmoid": _logit, "exp": _log}


class Interval(Module):
    """With `transform=None` the bounds are only advice, and the raw value is the value."""

    def __init__(
        self,
        lower_bound: Any,
        upper_bound: Any,
        transform: Any = _sigmoid,
        inv_transform: Any = None,
        initial_value: Any = None,
    ) -> None:
        self.register_buffer("lower_bound", as_tensor(lower_bound, get_default_dtype()))
        self.register_buffer("upper_bound", as_tensor(upper_bound, get_default_dtype()))
        lower, upper = self.lower_bound.numpy(), self.upper_bound.numpy()
        if not (lower < upper).all():
            raise ValueError(f"a constraint's bounds must rise, but are {lower} and {upper}")
        if type(self) is Interval and not np.isfinite(upper - lower).all():
            raise ValueError("an Interval needs finite bounds; use GreaterThan or LessThan")
        name = getattr(transform, "__name__", "").lstrip("_")
        self._transform, self._inverse = transform, inv_transform or _INVERSES.get(name)
        self.initial_value = initial_value

    @property
    def enforced(self) -> bool:
        return self._transform is not None

    @staticmethod
    def _placed(squash: Any, raw: Any, lower: Any, upper: Any) -> Any:
        """Of tensors, or of arrays."""
        return squash(raw) * (upper - lower) + lower

    def _unplaced(self, value: Tensor) -> Tensor:
        return (value - self.lower_bound) / (self.upper_bound - self.lower_bound)

    def transform(self, tensor: Tensor) -> Tensor:
        if self._transform is None:
            return tensor
        operands = tensor, self.lower_bound, self.upper_bound
        of_arrays = _OF_ARRAYS.get(self._transform) if isinstance(tensor, Tensor) else None
        like = of_arrays and array_type([x._own.type.shape for x in operands], operands)
        if like is None:
            return self._placed(self._transform, *operands)
        return defer_as(like, partial(self._placed, of_arrays), *operands)

    def inverse_transform(self, transformed_tensor: Any) -> Tensor:
        value = as_tensor(transformed_tensor)
        if not self.enforced:
            return value
        if self._inverse is None:
            raise RuntimeError("this constraint needs an inv_transform for its value to be set")
        return self._inverse(self._unplaced(value))

    def _inside(self, value: Any) -> np.ndarray[Any, Any]:
        """In the coarser type, so that a bound is inside however it was rounded."""
        sides = [as_tensor(x).numpy() for x in (self.lower_bound, value, self.upper_bound)]
        coarser = min((x.dtype for x in sides if x.dtype.kind == "f"), key=lambda t: t.itemsize)
        lower, value, upper = (x.astype(coarser) for x in sides)
        return (lower <= value) & (value <= upper)

    def check(self, tensor: Any) -> bool:
        return bool(self._inside(tensor).all())

    def check_raw(self, tensor: Tensor) -> bool:
        return self.check(self.transform(tensor))

    def require(self, name: str, value: Tensor) -> None:
        inside = self._inside(value)
        if not inside.all():
            wrong = np.broadcast_to(value.numpy(), inside.shape)[~inside][0]
            raise ConstraintError(f"{name} cannot be {wrong:g}: its constraint is {self!r}")

    def intersect(self, other: "Interval") -> "Interval":
        if self._transform is not other._transform:
            raise RuntimeError("cannot intersect constraints whose transforms differ")
        lower = self.lower_bound.maximum(other.lower_bound)
        return Interval(lower, self.upper_bound.minimum(other.upper_bound))

    def __iter__(self) -> Any:
        return iter((self.lower_bound, self.upper_bound))

    def __repr__(self) -> str:
        bounds = [bound.numpy() for bound in self]
        shown = [f"{x:.3E}" if x.ndim == 0 else str(x) for x in bounds if np.isfinite(x).any()]
        return f"{type(self).__name__}({', '.join(shown)})"


class ConstraintError(RuntimeError, ValueError):
    """A hyperparameter was given a value outside its constraint."""


class GreaterThan(Interval):
    """Keeps a parameter above a bound."""

    def __init__(
        self,
        lower_bound: Any,
        transform: Any = _softplus,
        inv_transform: Any = None,
        initial_value: Any = None,
    ) -> None:
        super().__init__(lower_bound, math.inf, transform, inv_transform, initial_value)

    @staticmethod
    def _placed(squash: Any, raw: Any, lower: Any, upper: Any) -> Any:
        return squash(raw) + lower

    def _unplaced(self, value: Tensor) -> Tensor:
        return (value - self.lower_bound).clamp_min(0)


class Positive(GreaterThan):
    """Keeps a parameter above 0."""

    def __init__(
        self, transform: Any = _softplus, inv_transform: Any = None, initial_value: Any = None
    ) -> None:
        super().__init__(0.0, transform, inv_transform, initial_value)

    def __repr__(self) -> str:
        return "Positive()"


class LessThan(Interval):
    """Keeps a parameter below a bound."""

    def __init__(
        self,
        upper_bound: Any,
        transform: Any = _softplus,
        inv_transform: Any = None,
        initial_value: Any = None,
    ) -> None:
        super().__init__(-math.inf, upper_bound, transform, inv_transform, initial_value)

    @staticmethod
    def _placed(squash: Any, raw: Any, lower: Any, upper: Any) -> Any:
        return upper - squash(-raw)

    def _unplaced(self, value: Tensor) -> Tensor:
        return (self.upper_bound - value).clamp_min(0)

    def inverse_transform(self, transformed_tensor: Any) -> Tensor:
        raw = super().inverse_transform(transformed_tensor)
        return -raw if self.enforced else raw
