"""Driving the sampler in C through one call of `MCMC`."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from ebbtide import vmap
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.build import build_digest
from ebbtide._ext import ppl_mcmc
from ebbtide._ext.enums import Field
from ebbtide.ppl.infer._kernel import Kernel, Start, of_chain
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._results import Receipt, Results, Selection
from ebbtide.ppl.infer._settings import RunSettings
from ebbtide.ppl.infer._starts import seeds_of, start_chain


class Job:
    """Open it, start or restore it, and finish it. Its programs and scratch go with it."""

    def __init__(
        self,
        mcmc: RunSettings,
        kernel: Kernel,
        posterior: Posterior,
        extra_fields: Iterable[str],
        init_params: PyTree,
        state: Any,
        resumes: str | None = None,
        watch: Callable[[int], None] | None = None,
        num_fits: int = 1,
    ) -> None:
        """`watch` is called ten times a second where there is no bar, and may raise to stop it."""
        self.mcmc, self.kernel, self.state, self.init_params = mcmc, kernel, state, init_params
        self.posterior, self.resumes, self._watch = posterior, resumes, watch
        self._num_fits = num_fits
        follows = state is not None or (resumes is not None and ppl_mcmc.steps_before(resumes) > 0)
        self.num_warmup = 0 if follows else mcmc.num_warmup
        keep_sites = mcmc.keep_sites if mcmc.postprocess_fn is None else ()
        self.selection = Selection(self.kernel, self.posterior, keep_sites, extra_fields)
        if mcmc.postprocess_fn is not None:
            self.selection.fields += self.kernel._readings["z"].fields

    def run(self, rng_key: Any, warms_up_only: bool = False, keep_warmup: bool = False) -> Results:
        seeds = seeds_of(rng_key, self.mcmc.num_chains)
        with self.opened(seeds[0], 0 if warms_up_only else self.mcmc.num_samples, keep_warmup):
            self.start(seeds)
            return self.finish()

    def begun(self, rng_key: Any) -> Self:
        """Opened and started, for a job that has no files."""
        seeds = seeds_of(rng_key, self.mcmc.num_chains)
        self._open(seeds[0], self.mcmc.num_samples, False)
        self.start(seeds)
        return self

    @contextlib.contextmanager
    def opened(self, seed: int, num_samples: int, keep_warmup: bool) -> Iterator[None]:
        """The files are given up at the end, as a traceback may keep the job for long."""
        self._open(seed, num_samples, keep_warmup)
        try:
            yield
        finally:
            ppl_mcmc.release_files(self.handle)

    def _open(self, seed: int, num_samples: int, keep_warmup: bool) -> None:
        mcmc, kernel = self.mcmc, self.kernel
        self.checkpoint = _absolute(mcmc.checkpoint)
        self.total = self.num_warmup + num_samples
        self.progress = None
        if mcmc.progress_bar:
            from ebbtide.ppl.infer._progress import Progress

            self.progress = Progress(mcmc.num_chains, self.num_warmup, self.total)
        if mcmc.stream_to is not None:
            os.makedirs(mcmc.stream_to, exist_ok=True)
        options = {
            "sites": list(self.selection.sites.values()),
            "fields": self.selection.fields,
            "folder": _absolute(mcmc.stream_to),
            "seed": seed,
            "num_chains": mcmc.num_chains,
            "num_fits": self._num_fits,
            "num_warmup": self.num_warmup,
            "num_samples": num_samples,
            "max_threads": int(mcmc.chain_method == "sequential"),
            "thinning": mcmc.thinning,
            "keep_warmup": bool(keep_warmup),
            "tracer": self._tracer(),
            "overwrite": bool(mcmc.overwrite),
            **kernel._options(self.posterior),
        }
        report = self.progress or self._watch
        self.handle = ppl_mcmc.open(self.posterior.handle, self.posterior.cache, report, options)

    def _tracer(self) -> int:
        if self.checkpoint is None and not self.resumes:
            return 0
        return int.from_bytes(build_digest()[:8], signed=True)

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
        if self.state is not None:
            self._follow()

    def _follow(self) -> None:
        """A state from another `MCMC` object brings no receipt, but knows its own density."""
        mcmc = self.mcmc
        earlier = mcmc._receipt._replace(steps=self.kernel._steps_taken(self.state))
        has_files = self.checkpoint is not None or mcmc.stream_to is not None
        by_point = has_files and not (earlier.model or earlier.checkpoint)
        if by_point:
            then = self.kernel._continuous(self.state).potential_energy
            now = ppl_mcmc.get_field(self.handle, Field.POTENTIAL_ENERGY)
            rounding = max(1e-9, 8 * float(np.finfo(np.asarray(then).dtype).eps))
            by_point = np.allclose(now, then, rtol=rounding, atol=rounding)
        ppl_mcmc.follow(self.handle, earlier._asdict(), by_point)

    def _advance(self, step: int) -> None:
        mcmc = self.mcmc
        end = self.total if mcmc.stop_at is None else max(step, min(mcmc.stop_at, self.total))
        every = mcmc.checkpoint_every or end + 1
        # Saving before the first step takes the path, or finds that it cannot be had.
        first = [] if self.checkpoint is None else [step]
        for until in (*first, *range(step + every - step % every, end, every), end):
            if until > step or self.checkpoint is None:
                ppl_mcmc.run_until(self.handle, until)
            if self.checkpoint is not None:
                ppl_mcmc.save(self.handle, self.checkpoint)

    def finish(self, keeps_state: bool = True) -> Results:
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
        receipt = Receipt(*ppl_mcmc.receipt(self.handle))
        if self.state is not None and receipt.steps == ppl_mcmc.step(self.handle):
            # Checkpoints before version 3 do not count the earlier batches.
            receipt = receipt._replace(steps=receipt.steps + self.kernel._steps_taken(self.state))
        results = Results(
            self.handle, self.kernel, self.posterior, self.selection, receipt, keeps_state
        )
        self.mcmc._receipt = receipt
        if self.mcmc.postprocess_fn is not None:
            results.samples = vmap(vmap(self.mcmc.postprocess_fn))(results.unconstrained())
        elif self.posterior.tree is not None:
            results.samples = self.posterior.tree.unflatten(list(results.sites.values()))
        return results


def _absolute(path: str | os.PathLike[str] | None) -> str | None:
    """So that a change of directory during the run does not move its files."""
    return None if path is None else str(Path(os.fsdecode(path)).absolute())
