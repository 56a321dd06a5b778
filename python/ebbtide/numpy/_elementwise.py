"""Elementwise functions. Most are the C bindings themselves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._engine.array_types import FLOAT_KINDS
from ebbtide._ext import arrays, ufuncs
from ebbtide._ext.special import i0
from ebbtide._ext.ufuncs import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    ceil,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    exp,
    exp2,
    expm1,
    fabs,
    floor,
    floor_divide,
    fmax,
    fmin,
    gcd,
    greater,
    greater_equal,
    hypot,
    invert,
    isfinite,
    isinf,
    isnan,
    ldexp,
    left_shift,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logical_not,
    maximum,
    multiply,
    nextafter,
    not_equal,
    power,
    remainder,
    right_shift,
    rint,
    sign,
    signbit,
    sin,
    sinc,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
)
from ebbtide.errors import ShapeError
from ebbtide.numpy._arguments import no_out, parts_of
from ebbtide.numpy._dtypes import finfo
from ebbtide.numpy._searching import nonzero

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "allclose",
    "angle",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "array_equal",
    "array_equiv",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_right_shift",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "fix",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "i0",
    "imag",
    "invert",
    "isclose",
    "iscomplex",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_not",
    "mod",
    "modf",
    "nan_to_num",
    "nextafter",
    "not_equal",
    "piecewise",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "real",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "select",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "spacing",
    "sqrt",
    "square",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

absolute = abs = ufuncs.absolute
real, imag = ufuncs.real, ufuncs.imag
conj = conjugate = ufuncs.conjugate
mod, pow, true_divide, fix = remainder, power, divide, trunc
asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
bitwise_not = bitwise_invert = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift


def positive(x: Any, /) -> Array:
    """x itself, as an array."""
    return as_array(x)


def angle(z: Any, deg: bool = False) -> Array:
    """The angle of each number in the complex plane."""
    turned = arctan2(imag(z), real(z))
    return rad2deg(turned) if deg else turned


def reciprocal(x: Any, /) -> Array:
    """`1 / x`."""
    return divide(1, x)


def float_power(x: Any, y: Any, /) -> Array:
    """`x ** y`, computed in floats."""
    return power(ufuncs.to_inexact(x), y)


def deg2rad(x: Any, /) -> Array:
    """Degrees, converted to radians."""
    return ufuncs.to_inexact(x) * (math.pi / 180)


def rad2deg(x: Any, /) -> Array:
    """Radians, converted to degrees."""
    return ufuncs.to_inexact(x) * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


def logaddexp2(x1: Any, x2: Any, /) -> Array:
    """`log2(2**x + 2**y)`, computed without overflow."""
    x1, x2 = ufuncs.to_inexact(x1), ufuncs.to_inexact(x2)
    return ufuncs.logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2)


def frexp(x: Any, /) -> tuple[Array, Array]:
    """A mantissa from 0.5 to 1, and the power of 2 that multiplies it."""
    exponent = ufuncs.binary_exponent(x)
    return ldexp(x, -exponent), exponent


def spacing(x: Any, /) -> Array:
    """The gap from each element to the next float away from zero."""
    x = ufuncs.to_float(x)
    return nextafter(x, copysign(math.inf, x + 0)) - x


def lcm(x1: Any, x2: Any) -> Array:
    """The least common multiple of each pair of integers."""
    return absolute(multiply(x1, floor_divide(x2, maximum(gcd(x1, x2), 1))))


def fmod(x1: Any, x2: Any, /) -> Array:
    """As in NumPy, an integer modulo 0 is 0, where `lax.rem` leaves it as it is."""
    rest = ufuncs.fmod(x1, x2)
    return rest if rest.dtype.kind in FLOAT_KINDS else ufuncs.where(equal(x2, 0), 0, rest)


def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    """The floor of the quotient, and the remainder."""
    return floor_divide(x1, x2), remainder(x1, x2)


def modf(x: Any, /) -> tuple[Array, Array]:
    """The fractional and the whole part of each element, both with its sign."""
    whole = trunc(ufuncs.to_float(x))
    return ufuncs.where(isinf(x), 0, subtract(x, whole)), whole


def heaviside(x1: Any, x2: Any, /) -> Array:
    """0 below zero, 1 above, and the second argument at zero."""
    return ufuncs.where(equal(x1, 0), x2, maximum(sign(ufuncs.to_float(x1)), 0))


def isposinf(x: Any, /) -> Array:
    """Whether each element is plus infinity."""
    return equal(ufuncs.to_float(x), math.inf)


def isneginf(x: Any, /) -> Array:
    """Whether each element is minus infinity."""
    return equal(ufuncs.to_float(x), -math.inf)


def isreal(x: Any) -> Array:
    """Whether each element has an imaginary part of 0."""
    return equal(imag(x), 0)


def iscomplex(x: Any) -> Array:
    """Whether each element has an imaginary part other than 0."""
    return not_equal(imag(x), 0)


def round(a: Any, decimals: int = 0, out: None = None) -> Array:
    """Each element, rounded to so many decimals. Halves go to the even neighbour."""
    no_out(out)
    return ufuncs.round(a, decimals)


around = round


def clip(
    arr: Any = None,
    /,
    min: Any = None,
    max: Any = None,
    *,
    a: Any = None,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
) -> Array:
    """The elements, held between a lower and an upper bound. Either may be None."""
    no_out(out)
    low, high = a_min if min is None else min, a_max if max is None else max
    x = a if arr is None else arr
    if type(low) is int or type(high) is int:
        x = as_array(x)
        if x.dtype.kind in "iu" and not x.weak_type:  # A bound beyond the type would wrap around.
            limits = np.iinfo(x.dtype)
            low = None if type(low) is int and low < limits.min else low
            high = None if type(high) is int and high > limits.max else high
    return ufuncs.clip(x, low, high)


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    """The array, with finite numbers in place of NaN and the infinities."""
    x = as_array(x)
    if x.dtype.kind == "c":
        parts = (nan_to_num(part, copy, nan, posinf, neginf) for part in (real(x), imag(x)))
        return ufuncs.from_parts(*parts)
    if x.dtype.kind not in FLOAT_KINDS:
        return x
    largest = float(finfo(x.dtype).max)
    high = ufuncs.where(x == math.inf, largest if posinf is None else posinf, x)
    low = ufuncs.where(x == -math.inf, -largest if neginf is None else neginf, high)
    return ufuncs.where(isnan(x), nan, low).astype(x.dtype)


def where(
    condition: Any, x: Any = None, y: Any = None, /, *, size: Any = None, fill_value: Any = None
) -> Any:
    """Each element from x where the condition holds, and otherwise from y."""
    if x is not None and y is not None:
        return ufuncs.where(condition, x, y)
    if x is not None or y is not None:
        raise ValueError("where takes both x and y, or neither")
    return nonzero(condition, size=size, fill_value=fill_value)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    """For each element, the choice of the first condition that holds."""
    condlist, choicelist = parts_of(condlist), parts_of(choicelist)
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select has {len(condlist)} conditions for {len(choicelist)} choices")
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        default = ufuncs.where(condition, choice, default)
    return default


def piecewise(
    x: Any, condlist: Any, funclist: Sequence[Callable[..., Any] | Any], *args: Any, **kw: Any
) -> Array:
    """For each element, the function whose condition holds there."""
    x = as_array(x)
    if not isinstance(condlist, (list, tuple)) and as_array(condlist).ndim == x.ndim:
        condlist = [condlist]
    pieces = [f(x, *args, **kw) if callable(f) else f for f in funclist]
    pieces = [arrays.convert(piece, x.dtype) for piece in pieces]
    default = pieces.pop() if len(pieces) == len(condlist) + 1 else arrays.full_like(x, 0)
    return arrays.full_like(x, select(list(condlist)[::-1], pieces[::-1], default))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Whether each `abs(a - b)` is at most `atol + rtol abs(b)`."""
    close = ufuncs.isclose(a, b, rtol, atol)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Whether `isclose` holds for every element."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    a1, a2 = as_array(a1), as_array(a2)
    if a1.shape != a2.shape:
        return as_array(False)
    return ((a1 == a2) | (isnan(a1) & isnan(a2)) if equal_nan else a1 == a2).all()


def array_equiv(a1: Any, a2: Any) -> Array:
    """Whether two arrays have the same elements once they are broadcast."""
    try:
        return equal(a1, a2).all()
    except ShapeError:
        return as_array(False)
