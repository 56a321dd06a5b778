"""Seeding the chains of a run, and finding where they start."""

from typing import Any

import numpy as np

from ebbtide._core import as_array, try_concrete
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.tracing import flatten
from ebbtide._ext import ppl_mcmc
from ebbtide._ext.enums import Field
from ebbtide.ppl.infer._kernel import Start
from ebbtide.ppl.infer._posterior import Posterior

NOT_TRACEABLE = "inside jit or vmap MCMC can `run`, but not `warmup` or `resume`"

_TRIES = 100
_STRIDE = 0x9E3779B9  # Odd, so that chains and tries get different keys.


def seeds_of(rng_key: Any, num_chains: int) -> list[int]:
    """One seed for the run, or one for each chain; signed, as C takes them."""
    leaves = flatten(rng_key)[0]
    data = try_concrete(as_array(leaves[0] if len(leaves) == 1 else 0))
    if data is None:
        raise NotImplementedError(NOT_TRACEABLE)
    words = np.asarray(data)
    if words.dtype != np.uint32 or words.shape not in ((2,), (num_chains, 2)):
        raise TypeError(
            f"rng_key must be a PRNG key, such as random.key(0), or a batch of {num_chains} keys"
        )
    return [((high ^ 2**31) << 32 | low) - 2**63 for high, low in words.reshape(-1, 2).tolist()]


def _key(seed: int, chain: int, attempt: int) -> Any:
    words = (seed >> 32) + _STRIDE * (chain + 1), seed + _STRIDE * attempt
    return as_array(np.array([word % 2**32 for word in words], np.uint32))


def _given_choices(posterior: Posterior, values: PyTree) -> dict[int, list[int]]:
    """By offset, for the discrete sites that have a value."""
    given = {}
    for site in posterior.sites:
        if site.kind == "discrete" and site.name in values:
            part = np.asarray(values[site.name]).ravel()
            if part.size != site.size or not np.all(
                (site.low <= part) & (part <= site.high) & (part % 1 == 0)
            ):
                raise ValueError(
                    f"site '{site.name}' must start at whole numbers from {site.low} to "
                    f"{site.high}, in the shape {site.shape}"
                )
            given[site.offset] = part.astype(int).tolist()
    return given


def _start_at_values(
    run: Any, chain: int, posterior: Posterior, values: PyTree, strategy: Any, seed: int
) -> bool:
    position = posterior.flatten(values).tolist()
    given = _given_choices(posterior, values)
    complete = sum(map(len, given.values())) == posterior.nchoices
    for attempt in range(1 if complete else _TRIES):
        choices = [0] * posterior.nchoices
        if not complete:
            choices = posterior.initial_point(strategy, _key(seed, chain, attempt))[1].tolist()
        for offset, part in given.items():
            choices[offset : offset + len(part)] = part
        if ppl_mcmc.start_at(run, chain, position, choices):
            return True
    return False


def _start_by_strategy(
    run: Any, chain: int, posterior: Posterior, strategy: Any, seed: int
) -> bool:
    radius = posterior.uniform_radius(strategy)
    if radius is not None:
        found = ppl_mcmc.start_within(run, chain, radius)
        if (
            found or not posterior.nchoices
        ):  # Uniform choices may all be ruled out; the prior's not.
            return found
    for attempt in range(_TRIES):
        position, choices = posterior.initial_point(strategy, _key(seed, chain, attempt))
        if ppl_mcmc.start_at(run, chain, position.tolist(), choices.tolist()):
            return True
    return False


def start_chain(
    run: Any, chain: int, posterior: Posterior, start: Start, strategy: Any, seed: int
) -> None:
    if start.values is None:
        found = _start_by_strategy(run, chain, posterior, strategy, seed)
    else:
        found = _start_at_values(run, chain, posterior, start.values, strategy, seed)
    if not found:
        point = (ppl_mcmc.get_field(run, field) for field in (Field.POSITION, Field.CHOICES))
        posterior.fail_to_start(*(np.asarray(part)[chain] for part in point))
    for field, value in start.settings.items():
        if ppl_mcmc.get_field(run, field).size:  # The run may have no use for directions.
            ppl_mcmc.set_field(run, chain, field, np.asarray(value, np.float64).ravel().tolist())
