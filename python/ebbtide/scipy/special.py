"""Special functions, as in `jax.scipy.special`."""

import math
from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext import special as _special
from ebbtide._ext.special import (
    betainc,
    betaln,
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    expit,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    i0e,
    i1e,
    log_expit,
    logit,
    multigammaln,
    ndtr,
    ndtri,
    ndtri_exp,
    rel_entr,
    xlog1py,
    xlogy,
)
from ebbtide.lax import stop_gradient

__all__ = [
    "beta",
    "betainc",
    "betaln",
    "boxcox",
    "boxcox1p",
    "comb",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "factorial",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "kl_div",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "ndtri_exp",
    "poch",
    "polygamma",
    "psi",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]

Axis = int | Sequence[int] | None

psi = digamma


def _axes(x: Array, axis: Axis) -> int | Sequence[int]:
    return tuple(range(x.ndim)) if axis is None else axis


def logsumexp(
    a: Any,
    axis: Axis = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Any = None,
) -> Any:
    """log(sum(b * exp(a))); with `return_sign`, that of the sum's magnitude, and its sign."""
    a = as_array(a if where is None else jnp.where(where, a, -math.inf))
    if b is None:
        result = _special.logsumexp(a, _axes(a, axis))
        if keepdims:
            result = jnp.expand_dims(result, _axes(a, axis))
        if not return_sign:
            return result
        return result, jnp.where(jnp.isnan(result), result, result > -math.inf)
    a, b = jnp.broadcast_arrays(a, b)
    # The weights stay factors, so that one that is 0 still has its derivative.
    peak = jnp.max(jnp.where(b != 0, a, -math.inf), axis, keepdims=True, initial=-math.inf)
    peak = stop_gradient(jnp.where(jnp.isfinite(peak), peak, 0))
    terms = jnp.exp(a - peak)
    terms = jnp.where((b != 0) | jnp.isfinite(terms), b * terms, 0)
    total = jnp.sum(terms, axis, keepdims=keepdims)
    result = jnp.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (result, jnp.sign(total)) if return_sign else result


def softmax(x: Any, /, *, axis: Axis = None) -> Array:
    x = as_array(x)
    return _special.softmax(x, _axes(x, axis))


def log_softmax(x: Any, /, *, axis: Axis = None) -> Array:
    x = as_array(x)
    return _special.log_softmax(x, _axes(x, axis))


def log_ndtr(x: Any, series_order: int = 3) -> Array:
    """Accurate to rounding, whatever `series_order` is."""
    return _special.log_ndtr(x)


def erfcinv(x: Any) -> Array:
    return ndtri(as_array(x) / 2) * -math.sqrt(0.5)


def zeta(x: Any, q: Any = None) -> Array:
    """Hurwitz's zeta function, or Riemann's, for x > 1."""
    return _special.zeta(x, 1 if q is None else q)


def polygamma(n: Any, x: Any) -> Array:
    if isinstance(n, int):
        return _special.polygamma(n, x)
    n = as_array(n)
    if not jnp.issubdtype(n.dtype, jnp.integer):
        raise ValueError(f"polygamma's order must be an integer, not {n.dtype}")
    lowest = digamma(x)
    s = (n + 1).astype(lowest.dtype)
    return jnp.where(n == 0, lowest, (2 * (n % 2) - 1) * gamma(s) * zeta(s, x))


def beta(a: Any, b: Any) -> Array:
    return gammasgn(a) * gammasgn(b) * gammasgn(jnp.add(a, b)) * jnp.exp(betaln(a, b))


def factorial(n: Any, exact: bool = False) -> Array:
    if exact:
        raise NotImplementedError("factorial gives floats; use math.factorial for exact values")
    n = as_array(n)
    return jnp.where(n < 0, 0, gamma(n + 1.0))


def comb(N: Any, k: Any, *, repetition: bool = False) -> Array:
    n, k = as_array(N), as_array(k)
    if repetition:
        return jnp.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))
    count = jnp.exp(-betaln(n - k + 1, k + 1)) / (n + 1)
    whole = (n == jnp.floor(n)) & (k == jnp.floor(k))
    count = count + stop_gradient(jnp.where(whole & (count < 2**53), jnp.rint(count) - count, 0))
    return jnp.where((k < 0) | (k > n), 0, count)


def poch(z: Any, m: Any) -> Array:
    """gamma(z + m) / gamma(z)"""
    z, m = as_array(z), as_array(m)
    # At a pole of gamma(z), the reflected ratio is the finite one.
    pole = (z <= 0) & (z == jnp.floor(z))
    above, below = jnp.where(pole, 1 - z, z + m), jnp.where(pole, 1 - z - m, z)
    ratio = jnp.exp(gammaln(above) - gammaln(below))
    ratio = jnp.where(ratio == 0, 0, ratio * gammasgn(above) * gammasgn(below))
    return jnp.where(pole, jnp.where(m == jnp.floor(m), ratio * (1 - 2 * (m % 2)), 0), ratio)


def i0(x: Any) -> Array:
    return jnp.exp(jnp.abs(x)) * i0e(x)


def i1(x: Any) -> Array:
    return jnp.exp(jnp.abs(x)) * i1e(x)


def kl_div(p: Any, q: Any) -> Array:
    return rel_entr(p, q) - p + q


def _power_transform(logarithm: Array, lmbda: Any) -> Array:
    product = logarithm * lmbda
    limit = logarithm + jnp.where(jnp.isfinite(logarithm), product * logarithm / 2, 0)
    return jnp.where(jnp.equal(lmbda, 0), limit, jnp.expm1(product) / lmbda)


def boxcox(x: Any, lmbda: Any) -> Array:
    return _power_transform(jnp.log(x), lmbda)


def boxcox1p(x: Any, lmbda: Any) -> Array:
    return _power_transform(jnp.log1p(x), lmbda)
