"""Summaries of samples."""

import math
from typing import Any, NamedTuple

from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide._ext import dist, ufuncs
from ebbtide.numpy._arguments import flat_unless, option


class ModeResult(NamedTuple):
    mode: Array
    count: Array  # type: ignore[assignment]


def sem(
    a: Any,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean."""
    omits = option("nan_policy", nan_policy, {"propagate": False, "omit": True})
    count = jnp.sum(~jnp.isnan(a), axis, keepdims=keepdims) if omits else jnp.size(a, axis)
    variance = (jnp.nanvar if omits else jnp.var)(a, axis, ddof=ddof, keepdims=keepdims)
    return dist.rule("standard_error", (variance, count)).astype(variance.dtype)


def _runs(a: Array, axis: int, nan_policy: str) -> tuple[Array, Array]:
    """For each element, how many along the axis are less, and how many are no greater."""
    option("nan_policy", nan_policy, {"propagate": None})

    def places(line: Array) -> Array:
        ranked = jnp.sort(line)
        return jnp.stack([jnp.searchsorted(ranked, line, side) for side in ("left", "right")])

    before, through = jnp.moveaxis(jnp.apply_along_axis(places, axis, a), axis, 0)
    return before, through


def rankdata(
    a: Any, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """Ranks from 1, as floats. `method` says what equal elements get."""
    a, axis = flat_unless(a, axis)
    before, through = _runs(a, axis, nan_policy)
    ordinal = jnp.argsort(jnp.argsort(a, axis), axis)
    distinct = jnp.cumsum(jnp.sort(before, axis) == jnp.sort(ordinal, axis), axis)
    ranks = {
        "average": (before + through + 1).astype(float) / 2,
        "min": before + 1,
        "max": through,
        "dense": jnp.take_along_axis(distinct, ordinal, axis),
        "ordinal": ordinal + 1,
    }
    chosen = option("method", method, ranks).astype(float)
    return ufuncs.where(jnp.isnan(a).any(axis, keepdims=True), math.nan, chosen)


def mode(
    a: Any, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value, or the least of several, and its count."""
    a = jnp.atleast_1d(a)
    shape = jnp.shape(jnp.any(a, axis, keepdims=keepdims))
    lines, axis = flat_unless(a, axis)
    ranked = jnp.sort(lines, axis)
    before, through = _runs(ranked, axis, nan_policy)
    best = jnp.argmax(through - before, axis, keepdims=True)
    found = (jnp.take_along_axis(x, best, axis).reshape(shape) for x in (ranked, through - before))
    return ModeResult(*found)
