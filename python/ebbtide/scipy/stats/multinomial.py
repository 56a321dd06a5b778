"""The multinomial distribution, whose counts lie along the last axis."""

import math
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide.scipy.special import gammaln, xlogy
from ebbtide.scipy.stats._family import as_floats

__all__ = ["logpmf", "pmf"]


def logpmf(x: Any, n: Any, p: Any) -> Array:
    x, n, p = as_floats(x, n, p)
    mass = gammaln(n + 1) + (xlogy(x, p) - gammaln(x + 1)).sum(-1)
    return jnp.where(x.sum(-1) == n, mass, -math.inf)


def pmf(x: Any, n: Any, p: Any) -> Array:
    return jnp.exp(logpmf(x, n, p))
