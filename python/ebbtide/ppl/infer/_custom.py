"""Kernels that users write, run as one compiled loop."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide import random, vmap
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.tracing import is_tracing
from ebbtide._ext import ppl_mcmc
from ebbtide.ppl.infer._fit import by_name
from ebbtide.ppl.infer._health import Health, health_of
from ebbtide.ppl.infer._kernel import MCMCKernel
from ebbtide.ppl.infer._results import Draws
from ebbtide.ppl.infer._settings import RunSettings
from ebbtide.ppl.util import fori_collect
from ebbtide.tree_util import tree_leaves, tree_map


def _first_states(
    mcmc: RunSettings, kernel: MCMCKernel, key: Any, init_params: PyTree, *arguments: Any
) -> Any:
    count = mcmc.num_chains
    if count == 1:
        return kernel.init(key, mcmc.num_warmup, init_params, *arguments)
    keys = key if random.key_data(key).ndim == 2 else random.split(key, count)
    if any(np.shape(leaf)[:1] != (count,) for leaf in tree_leaves(init_params)):
        raise ValueError(f"with {count} chains, initial values need a first axis of {count}")
    states = [
        kernel.init(
            keys[i], mcmc.num_warmup, tree_map(lambda x, i=i: x[i], init_params), *arguments
        )
        for i in range(count)
    ]
    return tree_map(lambda *parts: jnp.stack(parts), *states)


def _diverging(state: Any) -> Any:
    flag = getattr(getattr(state, "hmc_state", state), "diverging", None)
    return None if flag is None else jnp.any(flag)


def _health(samples: PyTree, latents: PyTree, diverging: Any) -> Health:
    """Of the continuous sites that the kernel moves, where its draws name them."""
    if (
        isinstance(samples, Mapping)
        and isinstance(latents, Mapping)
        and latents.keys() <= samples.keys()
    ):
        samples = {name: samples[name] for name in latents}
    named = {name: x for name, x in by_name(samples).items() if x.dtype.kind == "f"}
    return health_of(ppl_mcmc.check_draws(list(named.values()), diverging), named)


def run_custom(
    mcmc: RunSettings,
    kernel: MCMCKernel,
    key: Any,
    call: tuple[tuple[Any, ...], Mapping[str, Any]],
    extra_fields: Iterable[str],
    init_params: PyTree,
    kept: range,
    state: Any,
) -> Draws:
    """Steps from `state`, or if that is None from the start, and keeps the steps in `kept`."""
    if kernel.is_ensemble_kernel:
        raise NotImplementedError("ensemble kernels are not supported")
    names = dict.fromkeys([*kernel.default_fields, *extra_fields])
    names.pop(kernel.sample_field, None)

    def shown(state: Any) -> tuple[PyTree, dict[str, Any], Any]:
        postprocess = mcmc.postprocess_fn or kernel.postprocess_fn(*call)
        draw = postprocess(operator.attrgetter(kernel.sample_field)(state))
        return draw, {name: operator.attrgetter(name)(state) for name in names}, _diverging(state)

    def chain(first: Any) -> Any:
        return fori_collect(
            kept.start,
            kept.stop,
            lambda state: kernel.sample(state, *call),
            first,
            shown,
            return_last_val=True,
            thinning=mcmc.thinning,
        )

    if state is None:
        state = _first_states(mcmc, kernel, key, init_params, *call)
    elif hasattr(state, "rng_key") and hasattr(state, "_replace"):
        single = mcmc.num_chains == 1 or random.key_data(key).ndim == 2
        state = state._replace(rng_key=key if single else random.split(key, mcmc.num_chains))
    if mcmc.num_chains == 1:
        collected, last = chain(state)
        collected = tree_map(lambda x: x[None], collected)
    else:
        collected, last = vmap(chain)(state)
    samples, fields, diverging = collected
    if is_tracing():
        return Draws(samples, fields, last)
    latents = operator.attrgetter(kernel.sample_field)(last)
    return Draws(samples, fields, last, health=_health(samples, latents, diverging))
