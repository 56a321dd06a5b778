"""Elementwise functions of arrays, with torch's arguments and element types."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import ebbtide
import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.modes import get_default_dtype

Function = Callable[..., Any]
_KINDS = "buifc"


def promoted(a: Any, b: Any) -> tuple[Any, Any]:
    """A tensor with no axes gives way to one with axes, unless it is of a higher kind."""
    if not (isinstance(a, Array) and isinstance(b, Array)) or a.dtype == b.dtype:
        return a, b
    if a.ndim and not b.ndim and _KINDS.index(b.dtype.kind) <= _KINDS.index(a.dtype.kind):
        return a, b.astype(a.dtype)
    return promoted(b, a)[::-1] if b.ndim and not a.ndim else (a, b)


def floats(x: Any) -> Any:
    return x.astype(get_default_dtype()) if isinstance(x, Array) and x.dtype.kind != "f" else x


def _of_floats(function: Function) -> Function:
    return lambda x: function(floats(x))


def _special(name: str) -> Function:
    return lambda x: getattr(ebbtide.scipy.special, name)(floats(x))


def _of_two(function: Function) -> Function:
    return lambda x, other: function(*promoted(x, other))


def _whole_or(function: Function) -> Function:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _true_divide(x: Any, other: Any) -> Any:
    x, other = promoted(x, other)
    has_float = any(isinstance(y, Array) and y.dtype.kind == "f" for y in (x, other))
    return x / other if has_float else floats(x) / floats(other)


def _divide(x: Array, other: Any, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode is None:
        return _true_divide(x, other)
    x, other = promoted(x, other)
    if rounding_mode == "floor":
        return x // other
    is_float = jnp.result_type(x, other).kind == "f"
    return jnp.trunc(x / other) if is_float else (x - jnp.fmod(x, other)) // other


def _scaled(function: Function) -> Function:
    def combine(x: Array, other: Any, *, alpha: Any = 1) -> Array:
        x, other = promoted(x, other)
        return function(x, other if alpha == 1 else alpha * other)

    return combine


def _clamp(x: Array, min: Any = None, max: Any = None) -> Array:
    """At a bound the whole gradient passes, as in torch, and not half of it."""
    for bound, is_beyond in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            x, bound = promoted(x, bound)
            takes = is_beyond(x, bound)
            x = jnp.where(takes | jnp.isnan(bound) if isinstance(bound, Array) else takes, bound, x)
    return x


def absolute(x: Array) -> Array:
    """Its slope at 0 is 0."""
    return jnp.where(x == 0, 0, abs(x)) if x.dtype.kind == "f" else abs(x)


def _round(x: Array, *, decimals: int = 0) -> Array:
    return jnp.round(x, decimals) if x.dtype.kind == "f" else x


def _nan_to_num(x: Array, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    return jnp.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


def _masked_fill(x: Array, mask: Array, value: Any) -> Array:
    if mask.dtype != np.bool_:
        raise TypeError(f"a mask must hold booleans, not {mask.dtype}")
    return jnp.where(mask, jnp.asarray(value).astype(x.dtype), x)


def _logit(x: Array, eps: float | None = None) -> Array:
    return ebbtide.scipy.special.logit(floats(x) if eps is None else _clamp(x, eps, 1 - eps))


def _is_close(
    x: Array, other: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return jnp.isclose(x, other, rtol, atol, equal_nan)


OF_FLOATS = """acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh cos
cosh deg2rad exp exp2 expm1 log log10 log1p log2 rad2deg reciprocal sin sinc sinh sqrt tan tanh"""
_OF_TWO = """arctan2 atan2 bitwise_and bitwise_or bitwise_xor copysign floor_divide fmod
hypot logaddexp logical_and logical_or logical_xor maximum minimum remainder"""
_COMPARISONS = "greater greater_equal less less_equal not_equal"
_SPECIAL = {"erf": "erf", "erfc": "erfc", "erfinv": "erfinv", "lgamma": "gammaln"}
_SPECIAL |= {"digamma": "digamma", "sigmoid": "expit"}

FUNCTIONS: dict[str, Function] = {
    **{name: _of_floats(getattr(jnp, name)) for name in OF_FLOATS.split()},
    **{name: _special(ours) for name, ours in _SPECIAL.items()},
    **{name: _of_two(getattr(jnp, name)) for name in _OF_TWO.split()},
    **{name: _of_two(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: _whole_or(getattr(jnp, name)) for name in ("ceil", "floor", "trunc")},
    **{
        name: getattr(jnp, name)
        for name in ("isfinite", "isinf", "isnan", "logical_not", "signbit")
    },
    **dict.fromkeys(("mul", "multiply"), _of_two(operator.mul)),
    **dict.fromkeys(("sub", "subtract"), _scaled(operator.sub)),
    **dict.fromkeys(("div", "divide"), _divide),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    **dict.fromkeys(("abs", "absolute"), absolute),
    **dict.fromkeys(("neg", "negative"), operator.neg),
    **{name: _of_two(getattr(jnp, name)) for name in _COMPARISONS.split()},
    "fmax": _of_two(lambda x, y: jnp.where((x >= y) | jnp.isnan(y), x, y)),
    "fmin": _of_two(lambda x, y: jnp.where((x <= y) | jnp.isnan(y), x, y)),
    "frac": lambda x: x - jnp.trunc(x),
    "xlogy": lambda x, other: ebbtide.scipy.special.xlogy(*map(floats, promoted(x, other))),
    "add": _scaled(operator.add),
    "true_divide": _true_divide,
    "pow": lambda x, exponent: operator.pow(*promoted(x, exponent)),
    "square": lambda x: x**2,
    "rsqrt": lambda x: 1 / jnp.sqrt(floats(x)),
    "relu": lambda x: ebbtide.nn.relu(x),
    **dict.fromkeys(
        ("sign", "sgn"), lambda x: x if x.dtype == bool else jnp.where(jnp.isnan(x), 0, jnp.sign(x))
    ),
    "heaviside": lambda x, values: jnp.where(x == 0, values, x > 0).astype(x.dtype),
    "bitwise_not": operator.invert,
    "round": _round,
    "logit": _logit,
    "nan_to_num": _nan_to_num,
    "isclose": _is_close,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "clone": lambda x: x,
    "where": lambda x, condition, other: jnp.where(condition, *promoted(x, other)),
    "masked_fill": _masked_fill,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "addcmul": lambda x, tensor1, tensor2, *, value=1: x + value * tensor1 * tensor2,
    "addcdiv": lambda x, tensor1, tensor2, *, value=1: x + value * tensor1 / tensor2,
}

OPERATORS: dict[str, Function] = {
    **{
        name: _of_two(getattr(operator, f"__{name}__"))
        for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor")
    },
    "truediv": _true_divide,
}
