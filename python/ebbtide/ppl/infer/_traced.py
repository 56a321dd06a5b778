"""A run inside `jit` or `vmap`: the model is traced once, and the program calls back to fit it."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ebbtide._core import Array, as_array, try_concrete
from ebbtide._engine.array_types import PyTree, ShapeDtypeStruct
from ebbtide._engine.tracing import flatten, is_traced
from ebbtide._transforms.callbacks import pure_callback
from ebbtide._transforms.custom_batching import custom_vmap
from ebbtide.ppl._arrays import Shape
from ebbtide.ppl.infer._blueprint import Arguments, Blueprint
from ebbtide.ppl.infer._health import warn_if_troubled
from ebbtide.ppl.infer._job import Job
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._posterior import as_in_model
from ebbtide.ppl.infer._results import Draws, Results
from ebbtide.ppl.infer._settings import RunSettings
from ebbtide.ppl.infer._together import Threads
from ebbtide.tree_util import tree_map

_FIELD_TYPES = {
    "diverging": np.bool_,
    "num_steps": np.int64,
    **dict.fromkeys(
        ["accept_prob", "mean_accept_prob", "energy", "potential_energy", "adapt_state.step_size"],
        np.float64,
    ),
}


def _sample_types(mcmc: RunSettings, blueprint: Blueprint) -> PyTree:
    density = blueprint.density
    sites = [site for site in density.sites if site.kind != "observed"]
    types = {site.name: ShapeDtypeStruct(site.shape, site.dtype) for site in sites}
    if density.tree is not None:
        return density.tree.unflatten(list(types.values()))
    whole = as_in_model(sites, types)
    return {n: x for n, x in whole.items() if mcmc.keep_sites is None or n in mcmc.keep_sites}


def run_traced(
    mcmc: RunSettings,
    kernel: Kernel,
    key: Any,
    arguments: Arguments,
    extra_fields: Iterable[str],
    init_params: PyTree,
) -> Draws | Results:
    """Where nothing turns out to be unknown, it is an ordinary run, made at once."""
    state = mcmc.post_warmup_state
    given = init_params if state is None else state.z
    example = (
        given if kernel.model else tree_map(lambda x: x[0] if mcmc.num_chains > 1 else x, given)
    )
    unknowns: list[Array] = []
    blueprint = Blueprint(kernel, arguments, example, unknowns)
    is_key_known = all(try_concrete(as_array(leaf)) is not None for leaf in flatten(key)[0])
    if is_key_known and not unknowns and not any(map(is_traced, flatten(given)[0])):
        return Job(mcmc, *blueprint.bind([]), extra_fields, init_params, state).run(key)

    names = [*kernel.default_fields[1:], *extra_fields]
    for name in names:
        if name not in _FIELD_TYPES:
            raise NotImplementedError(f"inside jit or vmap, the fields are {sorted(_FIELD_TYPES)}")
    mcmc._refuse("inside jit or vmap", "postprocess_fn", "post_warmup_state")
    plain = mcmc._settings_alone()
    leading = mcmc.num_chains, mcmc.num_samples // mcmc.thinning
    fields = {name: ShapeDtypeStruct((), _FIELD_TYPES[name]) for name in names}
    types = tree_map(
        lambda t: ShapeDtypeStruct(leading + t.shape, t.dtype),
        (_sample_types(mcmc, blueprint), fields),
    )

    has_open_indices = bool(blueprint.indexing(unknowns))
    leaves, tree = flatten((unknowns, key, init_params))

    def start(own: list[Any], count: int, threads: Threads) -> Job:
        values, own_key, first = tree.unflatten(own)
        bound = blueprint.bind(values)
        if has_open_indices:
            bound[1].check_indices()
        job = Job(copy.copy(plain), *bound, names, first, None, None, threads.watch, count)
        return job.begun(own_key)

    return Draws(*_fits(start, types, ())(*leaves))


_Start = Callable[[list[Any], int, Threads], Job]


def _fits(start: _Start, types: PyTree, shape: Shape) -> Callable[..., PyTree]:
    """A callback for a whole array of fits. Its arguments' first axes broadcast to that `shape`."""
    stacked = tree_map(lambda t: ShapeDtypeStruct(shape + t.shape, t.dtype), types)
    run = functools.partial(_run_members, start, stacked, shape)
    fits = custom_vmap(lambda *leaves: pure_callback(run, stacked, *leaves))

    @fits.def_vmap
    def rule(size: int, batched: Sequence[bool], *leaves: Array) -> tuple[PyTree, bool]:
        own = [x if is_batched else x[None] for x, is_batched in zip(leaves, batched)]
        return _fits(start, types, (size, *shape))(*own), True

    return fits


def _run_members(start: _Start, stacked: PyTree, shape: Shape, *leaves: Array) -> PyTree:
    members, threads = list(np.ndindex(shape)), Threads()
    arrays = [np.broadcast_to(x, shape + x.shape[len(shape) :]) for x in map(np.asarray, leaves)]
    draws = tree_map(lambda t: np.empty(t.shape, t.dtype), stacked)
    healths = {}

    def start_at(place: int) -> Job:
        return start([as_array(x[(*members[place], ...)]) for x in arrays], len(members), threads)

    def finish(place: int, results: Callable[[], Results]) -> None:
        found = results()
        healths[place] = found.health
        for whole, part in zip(flatten(draws)[0], flatten((found.samples, found.extra_fields))[0]):
            whole[members[place]] = part

    threads.run(len(members), start_at, finish)
    for place in sorted(healths):
        warn_if_troubled(healths[place])
    return draws
