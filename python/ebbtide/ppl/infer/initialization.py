"""Where inference starts. A strategy takes a site and gives its value, or None to draw it from its
prior. Called with options alone, each of these gives a strategy."""

import functools
from collections.abc import Mapping
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.ppl._arrays import broadcast_against, default_float
from ebbtide.ppl._stack import Message
from ebbtide.ppl.infer._latents import is_latent, transform_of

__all__ = [
    "init_to_feasible",
    "init_to_mean",
    "init_to_median",
    "init_to_sample",
    "init_to_uniform",
    "init_to_value",
]


def _is_open(site: Message) -> bool:
    return is_latent(site) and site["value"] is None and not site["fn"].is_discrete


def init_to_uniform(site: Message | None = None, radius: float = 2) -> Any:
    """Uniform within `radius` of zero, in unconstrained space."""
    if site is None:
        return functools.partial(init_to_uniform, radius=radius)
    if not _is_open(site):
        return None
    transform, options = transform_of(site), site["kwargs"]
    shape = transform.inverse_shape(site["fn"].shape(options["sample_shape"]))
    return transform(random.uniform(options["rng_key"], shape, default_float(), -radius, radius))


def init_to_feasible(site: Message | None = None) -> Any:
    """Zero, in unconstrained space."""
    return init_to_uniform(site, radius=0)


def init_to_median(site: Message | None = None, num_samples: int = 15) -> Any:
    """The median, in unconstrained space, of draws from the prior; uniform if it has no sampler."""
    if site is None:
        return functools.partial(init_to_median, num_samples=num_samples)
    if not _is_open(site):
        return None
    options = site["kwargs"]
    try:
        draws = site["fn"].sample(options["rng_key"], (num_samples, *options["sample_shape"]))
    except NotImplementedError:
        return init_to_uniform(site)
    if num_samples == 1:
        return draws[0]
    transform = transform_of(site)
    return transform(jnp.median(transform.inv(draws), axis=0))


def init_to_sample(site: Message | None = None) -> Any:
    """A draw from the prior."""
    return init_to_median(site, num_samples=1)


def init_to_mean(site: Message | None = None) -> Any:
    """The prior's mean, or where it has none, as `init_to_median`."""
    if site is None:
        return init_to_mean
    if not _is_open(site):
        return None
    try:
        mean = broadcast_against(site["fn"].mean, site["fn"].shape(site["kwargs"]["sample_shape"]))
    except NotImplementedError:
        return init_to_median(site)
    return jnp.where(jnp.isfinite(mean), mean, init_to_median(site))


def init_to_value(site: Message | None = None, values: Mapping[str, Any] | None = None) -> Any:
    """The given values; other sites as `init_to_uniform`."""
    if site is None:
        return functools.partial(init_to_value, values=values)
    if is_latent(site) and values and site["name"] in values:
        return values[site["name"]]
    return init_to_uniform(site)
