"""How far a fitted guide is from the posterior, by the tail of its importance weights."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide._engine.tracing import staged
from ebbtide.ppl._arrays import rule
from ebbtide.ppl.infer._latents import Call, Model, total_log_prob
from ebbtide.ppl.infer._particles import paired_sites

__all__ = ["psis_diagnostic"]

_FEWEST_IN_TAIL = 5


def psis_diagnostic(
    rng_key: Any,
    param_map: Mapping[str, Any],
    model: Model,
    guide: Model,
    *args: Any,
    num_particles: int = 1000,
    chunk_size: int | None = None,
    **kwargs: Any,
) -> float:
    """The shape of a generalised Pareto fitted to the largest weights (Vehtari and others, 2024).
    Below 0.5 the guide is close, and above 0.7 it is not to be trusted.

    `chunk_size` particles are weighed at once; by default, a few on each thread.
    """
    if num_particles < 2:
        raise ValueError(f"num_particles must be at least 2, not {num_particles}")
    calls = Call(model, args, kwargs), Call(guide, args, kwargs)

    def log_weight(key: Any) -> Any:
        sites, guided = paired_sites(key, param_map, *calls)
        return total_log_prob(sites) - total_log_prob(guided)

    keys = random.split(rng_key, num_particles)
    weights = jnp.sort(staged(model, lambda: lax.map(log_weight, keys, batch_size=chunk_size)))
    if jnp.isnan(weights).any():
        return math.nan
    cutoff = weights[-1 - math.ceil(min(num_particles / 5, 3 * math.sqrt(num_particles)))]
    tail = weights[weights > cutoff]
    if len(tail) < _FEWEST_IN_TAIL:
        warnings.warn(f"only {len(tail)} weights stand out: too few to fit a tail", stacklevel=2)
        return math.inf
    quartile = tail[(len(tail) + 2) // 4 - 1]
    return float(rule("pareto_shape", tail, cutoff, quartile, 30 + math.isqrt(len(tail))))
