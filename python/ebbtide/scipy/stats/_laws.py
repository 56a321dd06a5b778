"""The distributions of one variable, with SciPy's names for their shapes."""

import math

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._ext.special import log1mexp, log_ndtr_between
from ebbtide.scipy.special import (
    betainc,
    betaln,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    i0e,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from ebbtide.scipy.stats._family import Law

LOG_2PI = math.log(2 * math.pi)


def _log_bell(z: Array) -> Array:
    return -(z * z + LOG_2PI) / 2


def _log_gamma_density(z: Array, a: Array) -> Array:
    return xlogy(a - 1, z) - z - gammaln(a)


def _log_choose(n: Array, k: Array) -> Array:
    return -jnp.log1p(n) - betaln(n - k + 1, k + 1)


def _cauchy_ppf(q: Array) -> Array:
    tails = jnp.sign(q - 0.5) / jnp.tan(math.pi * jnp.minimum(q, 1 - q))
    return jnp.where(abs(q - 0.5) < 0.25, jnp.tan(math.pi * (q - 0.5)), tails)


def _laplace_cdf(z: Array) -> Array:
    return jnp.where(z < 0, jnp.exp(z) / 2, 1 - jnp.exp(-z) / 2)


def _laplace_logcdf(z: Array) -> Array:
    return jnp.where(z < 0, z - math.log(2), jnp.log1p(-jnp.exp(-z) / 2))


def _gennorm_cdf(z: Array, beta: Array) -> Array:
    tail = gammaincc(1 / beta, abs(z) ** beta) / 2
    # The tails' form has no derivatives at 0, so there the start of the series stands in.
    zero = jnp.where(z == 0, z, 0)
    rise = zero - zero ** (beta + 1) / (beta + 1) + zero ** (2 * beta + 1) / (4 * beta + 2)
    series = 0.5 + rise * jnp.exp(-gammaln(1 + 1 / beta)) / 2
    return jnp.where(z == 0, series, jnp.where(z < 0, tail, 1 - tail))


def _t_cdf(z: Array, df: Array) -> Array:
    """The tails' form rounds small z away, and the middle's has no slope at 0."""
    square, middle = z * z, z * z < jnp.minimum(df, 1)
    a, b = jnp.where(middle, 0.5, df / 2), jnp.where(middle, df / 2, 0.5)
    half = betainc(a, b, jnp.where(middle, square, df) / (df + square)) / 2
    tail = jnp.where(middle, 0.5 - half, half)
    bend = square * (df + 1) / df
    series = 0.5 + z * (1 - bend / 6) * jnp.exp(-betaln(df / 2, 0.5)) / jnp.sqrt(df)
    return jnp.where(bend < 1e-7, series, jnp.where(z < 0, tail, 1 - tail))


LAWS = {
    "norm": Law(
        _log_bell,
        cdf=ndtr,
        sf=lambda z: ndtr(-z),
        logcdf=log_ndtr,
        logsf=lambda z: log_ndtr(-z),
        ppf=ndtri,
        isf=lambda q: -ndtri(q),
    ),
    "truncnorm": Law(
        lambda z, a, b: _log_bell(z) - log_ndtr_between(a, b),
        logcdf=lambda z, a, b: log_ndtr_between(a, z) - log_ndtr_between(a, b),
        logsf=lambda z, a, b: log_ndtr_between(z, b) - log_ndtr_between(a, b),
        low=lambda a, b: a,
        high=lambda a, b: b,
    ),
    "uniform": Law(
        lambda z: 0 * z,
        cdf=lambda z: z,
        sf=lambda z: 1 - z,
        ppf=lambda q: q,
        isf=lambda q: 1 - q,
        low=0,
        high=1,
    ),
    "expon": Law(
        lambda z: -z,
        logcdf=log1mexp,
        logsf=lambda z: -z,
        ppf=lambda q: -jnp.log1p(-q),
        isf=lambda q: -jnp.log(q),
        low=0,
    ),
    "gamma": Law(
        _log_gamma_density, cdf=lambda z, a: gammainc(a, z), sf=lambda z, a: gammaincc(a, z), low=0
    ),
    "chi2": Law(
        lambda z, df: _log_gamma_density(z / 2, df / 2) - math.log(2),
        cdf=lambda z, df: gammainc(df / 2, z / 2),
        sf=lambda z, df: gammaincc(df / 2, z / 2),
        low=0,
    ),
    "beta": Law(
        lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
        cdf=lambda z, a, b: betainc(a, b, z),
        sf=lambda z, a, b: betainc(b, a, 1 - z),
        low=0,
        high=1,
    ),
    "t": Law(
        lambda z, df: -((df + 1) * jnp.log1p(z * z / df) + jnp.log(df)) / 2 - betaln(df / 2, 0.5),
        cdf=_t_cdf,
        sf=lambda z, df: _t_cdf(-z, df),
    ),
    "cauchy": Law(
        lambda z: -jnp.log1p(z * z) - math.log(math.pi),
        cdf=lambda z: jnp.arctan2(1, -z) / math.pi,
        sf=lambda z: jnp.arctan2(1, z) / math.pi,
        ppf=_cauchy_ppf,
        isf=lambda q: -_cauchy_ppf(q),
    ),
    "laplace": Law(
        lambda z: -abs(z) - math.log(2),
        cdf=_laplace_cdf,
        sf=lambda z: _laplace_cdf(-z),
        logcdf=_laplace_logcdf,
        logsf=lambda z: _laplace_logcdf(-z),
    ),
    "logistic": Law(
        lambda z: log_expit(z) + log_expit(-z),
        cdf=expit,
        sf=lambda z: expit(-z),
        logcdf=log_expit,
        logsf=lambda z: log_expit(-z),
        ppf=logit,
        isf=lambda q: -logit(q),
    ),
    "gumbel_r": Law(
        lambda z: -z - jnp.exp(-z),
        logcdf=lambda z: -jnp.exp(-z),
        logsf=lambda z: log1mexp(jnp.exp(-z)),
        ppf=lambda q: -jnp.log(-jnp.log(q)),
    ),
    "gumbel_l": Law(
        lambda z: z - jnp.exp(z),
        logcdf=lambda z: log1mexp(jnp.exp(z)),
        logsf=lambda z: -jnp.exp(z),
        ppf=lambda q: jnp.log(-jnp.log1p(-q)),
    ),
    "pareto": Law(
        lambda z, b: jnp.log(b) - (b + 1) * jnp.log(z),
        logcdf=lambda z, b: log1mexp(b * jnp.log(z)),
        logsf=lambda z, b: -b * jnp.log(z),
        ppf=lambda q, b: jnp.exp(-jnp.log1p(-q) / b),
        low=1,
    ),
    "gennorm": Law(
        lambda z, beta: jnp.log(beta / 2) - gammaln(1 / beta) - abs(z) ** beta,
        cdf=_gennorm_cdf,
        sf=lambda z, beta: _gennorm_cdf(-z, beta),
    ),
    "vonmises": Law(
        lambda z, kappa: -2 * kappa * jnp.sin(z / 2) ** 2 - jnp.log(i0e(kappa)) - LOG_2PI
    ),
    "wrapcauchy": Law(
        lambda z, c: jnp.log((1 - c * c) / (1 + c * c - 2 * c * jnp.cos(z))) - LOG_2PI,
        low=0,
        high=2 * math.pi,
    ),
    "bernoulli": Law(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        ppf=lambda q, p: q > 1 - p,
        low=0,
        high=1,
        discrete=True,
    ),
    "poisson": Law(
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        cdf=lambda k, mu: gammaincc(k + 1, mu),
        sf=lambda k, mu: gammainc(k + 1, mu),
        low=0,
        discrete=True,
    ),
    "binom": Law(
        lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
        cdf=lambda k, n, p: betainc(n - k, k + 1, 1 - p),
        sf=lambda k, n, p: betainc(k + 1, n - k, p),
        low=0,
        high=lambda n, p: n,
        discrete=True,
    ),
    "nbinom": Law(
        lambda k, n, p: xlogy(n, p) + xlog1py(k, -p) - jnp.log(n + k) - betaln(n, k + 1),
        cdf=lambda k, n, p: betainc(n, k + 1, p),
        sf=lambda k, n, p: betainc(k + 1, n, 1 - p),
        low=0,
        discrete=True,
    ),
    "betabinom": Law(
        lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        low=0,
        high=lambda n, a, b: n,
        discrete=True,
    ),
    "geom": Law(
        lambda k, p: xlog1py(k - 1, -p) + jnp.log(p),
        logcdf=lambda k, p: log1mexp(-xlog1py(k, -p)),
        logsf=lambda k, p: xlog1py(k, -p),
        low=1,
        discrete=True,
    ),
}
