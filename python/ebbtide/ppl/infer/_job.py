"""Driving the sampler in C through one call of `MCMC`."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ebbtide import vmap
from ebbtide._ext import ppl_mcmc
from ebbtide._tracing import cache_for, flatten, is_traced, is_tracing
from ebbtide._types import PyTree
from ebbtide.ppl.infer._kernel import Kernel, Start, of_chain
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._results import Results, Selection
from ebbtide.ppl.infer._starts import NOT_TRACEABLE, start_chain

if TYPE_CHECKING:
    from ebbtide.ppl.infer.mcmc import MCMC


class Job:
    """Open it, start or restore it, and finish it. Its programs and scratch go with it."""

    def __init__(
        self,
        mcmc: "MCMC",
        kernel: Kernel,
        call: tuple[tuple[Any, ...], Mapping[str, Any]],
        extra_fields: Iterable[str],
        init_params: PyTree,
        state: Any,
    ) -> None:
        self.mcmc, self.kernel, self.state, self.init_params = mcmc, kernel, state, init_params
        args, kwargs = call
        self.num_warmup = mcmc.num_warmup if state is None else 0
        if is_tracing() and any(map(is_traced, flatten((args, dict(kwargs), init_params))[0])):
            raise NotImplementedError(NOT_TRACEABLE)
        self.posterior = self._trace(args, kwargs)
        mcmc._args, mcmc._kwargs = args, kwargs
        keep_sites = mcmc.keep_sites if mcmc.postprocess_fn is None else ()
        self.selection = Selection(self.kernel, self.posterior, keep_sites, extra_fields)
        if mcmc.postprocess_fn is not None:
            self.selection.fields += self.kernel._readings["z"].fields

    def _trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Posterior:
        if self.kernel.model is not None:
            return Posterior.of_model(self.kernel.model, args, kwargs, self.kernel._sums_out)
        example = self.init_params if self.state is None else self.state.z
        if example is None:
            raise ValueError("a potential_fn needs init_params")
        example = of_chain(example, 0, self.mcmc.num_chains)
        self.structure = flatten(example)[1]
        return Posterior.of_potential(self.kernel._potential_fn, example)

    def open(self, seed: int, num_samples: int, keep_warmup: bool) -> None:
        mcmc, kernel = self.mcmc, self.kernel
        self.total = self.num_warmup + num_samples
        self.progress = None
        if mcmc.progress_bar:
            from ebbtide.ppl.infer._progress import Progress

            self.progress = Progress(mcmc.num_chains, self.num_warmup, self.total)
        if mcmc.stream_to is not None:
            os.makedirs(mcmc.stream_to, exist_ok=True)
        self.handle = ppl_mcmc.open(
            self.posterior.handle,
            cache_for(kernel._potential_fn if kernel.model is None else kernel.model),
            self.progress,
            list(self.selection.sites.values()),
            self.selection.fields,
            folder=None if mcmc.stream_to is None else os.fspath(mcmc.stream_to),
            seed=seed,
            num_chains=mcmc.num_chains,
            num_warmup=self.num_warmup,
            num_samples=num_samples,
            max_threads=int(mcmc.chain_method == "sequential"),
            thinning=mcmc.thinning,
            keep_warmup=bool(keep_warmup),
            **kernel._options(self.posterior),
        )

    def start(self, seeds: list[int]) -> None:
        kernel, posterior, num_chains = self.kernel, self.posterior, self.mcmc.num_chains
        settings = kernel._first_settings(posterior)
        for chain in range(num_chains):
            if len(seeds) > 1:
                ppl_mcmc.seed(self.handle, chain, seeds[chain])
            if self.state is None:
                start = Start(of_chain(self.init_params, chain, num_chains), settings)
            else:
                start = kernel._start_from(posterior, of_chain(self.state, chain, num_chains))
            start_chain(
                self.handle,
                chain,
                posterior,
                start,
                kernel._init_strategy,
                seeds[chain % len(seeds)],
            )

    def _advance(self, step: int) -> None:
        mcmc = self.mcmc
        end = self.total if mcmc.stop_at is None else max(step, min(mcmc.stop_at, self.total))
        every = mcmc.checkpoint_every or end + 1
        # Saving before the first step finds a path that cannot be written while little is lost.
        first = (
            [step] if mcmc.checkpoint is not None and not os.path.exists(mcmc.checkpoint) else []
        )
        for until in (*first, *range(step + every - step % every, end, every), end):
            ppl_mcmc.run_until(self.handle, until)
            if mcmc.checkpoint is not None:
                ppl_mcmc.save(self.handle, os.fspath(mcmc.checkpoint))

    def finish(self) -> Results:
        step = ppl_mcmc.step(self.handle)
        if self.progress is None:
            self._advance(step)
        else:
            self.progress.open(step)
            try:
                self._advance(step)
                self.progress(ppl_mcmc.step(self.handle) * self.mcmc.num_chains)
            finally:
                self.progress.close()
        earlier_steps = 0 if self.state is None else self.kernel._steps_taken(self.state)
        results = Results(self.handle, self.kernel, self.posterior, self.selection, earlier_steps)
        if self.mcmc.postprocess_fn is not None:
            results.samples = vmap(vmap(self.mcmc.postprocess_fn))(results.unconstrained())
        elif self.kernel.model is None:
            results.samples = self.structure.unflatten(list(results.sites.values()))
        return results
