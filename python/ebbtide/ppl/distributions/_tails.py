"""Tail probabilities, for distributions that are made of others."""

import math
from typing import Any, TypeGuard

from ebbtide import numpy as jnp
from ebbtide._ext import dist
from ebbtide.ppl._arrays import operand, rule
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._family import Family


class Derived(Distribution):
    """Its four tails come from `_log_tail`, and its quantiles from `_quantile`."""

    def _log_tail(self, value: Any, upper: bool) -> Any:
        raise self._lacks("cdf")

    def cdf(self, value: Any) -> Any:
        return jnp.exp(self.log_cdf(value))

    def sf(self, value: Any) -> Any:
        return jnp.exp(self.log_sf(value))

    def log_cdf(self, value: Any) -> Any:
        return self._log_tail(operand(value), False)

    def log_sf(self, value: Any) -> Any:
        return self._log_tail(operand(value), True)

    def icdf(self, q: Any) -> Any:
        return self.inverse_log_cdf(jnp.log(q))

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        raise self._lacks("icdf")


def _has_row_tails(d: Distribution) -> TypeGuard[Family]:
    return type(d).log_cdf is Family.log_cdf and type(d).log_sf is Family.log_sf


def log_tail(d: Distribution, value: Any, upper: Any) -> Any:
    """`upper` may be an array, which chooses a side for each value."""
    if isinstance(upper, bool):
        return d.log_sf(value) if upper else d.log_cdf(value)
    if _has_row_tails(d):
        return dist.log_tail(d._row, d._values(), None, value, upper)
    return jnp.where(upper, d.log_sf(value), d.log_cdf(value))


def log_tails(d: Distribution, value: Any) -> tuple[Any, Any]:
    return d.log_cdf(value), d.log_sf(value)


def is_high(d: Distribution, value: Any) -> Any:
    """Whether the upper tail is the smaller there, and so has the more digits."""
    if _has_row_tails(d):
        return dist.is_high(d._row, d._values(), None, value)
    return d.log_sf(value) < d.log_cdf(value)


def log_between(d: Distribution, low: Any, high: Any) -> Any:
    """The log probability of more than `low` and at most `high`."""
    upper = is_high(d, low)
    near, far = jnp.where(upper, low, high), jnp.where(upper, high, low)
    return log_between_tails(d, low, high, log_tail(d, near, upper), log_tail(d, far, upper))


def log_between_tails(d: Distribution, low: Any, high: Any, whole: Any, part: Any) -> Any:
    """The same, from the log tails on one side of the two."""
    width = math.nan if d.is_discrete else high - low
    return rule("log_between", whole, part, width, density(d, low + (high - low) / 2, True))
