"""Running Markov chains, and reading their draws."""

import copyreg
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._engine.tracing import flatten, is_traced, is_tracing
from ebbtide._ext import ppl_mcmc
from ebbtide.ppl import diagnostics
from ebbtide.ppl.infer._blueprint import Arguments
from ebbtide.ppl.infer._custom import run_custom
from ebbtide.ppl.infer._fit import Fit, by_name
from ebbtide.ppl.infer._health import Health, warn_if_troubled
from ebbtide.ppl.infer._job import Job
from ebbtide.ppl.infer._kernel import Kernel, MCMCKernel, checked_count, of_chain
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._results import Draws, Results, join_chains
from ebbtide.ppl.infer._settings import RunSettings
from ebbtide.ppl.infer._starts import NOT_TRACEABLE
from ebbtide.ppl.infer._stepping import BuiltInKernel
from ebbtide.ppl.infer._traced import run_traced
from ebbtide.tree_util import tree_map

__all__ = ["MCMC", "MCMCKernel"]

_Path = str | os.PathLike[str]


class MCMC(RunSettings):
    """Runs chains of a kernel, on threads unless `chain_method` is "sequential".

    The last six arguments are for long runs:

    keep_sites: the only sites whose draws are kept.
    stream_to: a folder where draws go as .npy files, instead of staying in memory.
    checkpoint: a file for `resume`, written every `checkpoint_every` steps and at the end.
    stop_at: the step, counting warm-up, at which to stop early.
    overwrite: whether those may replace files that are not this run's.
    """

    def __init__(
        self,
        sampler: MCMCKernel,
        num_warmup: int,
        num_samples: int,
        num_chains: int = 1,
        thinning: int = 1,
        *,
        postprocess_fn: Callable[[PyTree], PyTree] | None = None,
        chain_method: str | Callable[..., Any] = "parallel",
        progress_bar: bool = True,
        progress_rate: int | None = None,
        jit_model_args: bool = False,
        keep_sites: Collection[str] | None = None,
        stream_to: _Path | None = None,
        checkpoint: _Path | None = None,
        checkpoint_every: int | None = None,
        stop_at: int | None = None,
        overwrite: bool = False,
    ) -> None:
        if not isinstance(sampler, MCMCKernel):
            raise TypeError(
                "the sampler must be NUTS, HMC, SA, DiscreteHMCGibbs or an MCMCKernel, "
                f"not {type(sampler).__name__}"
            )
        if chain_method not in ("parallel", "sequential", "vectorized") and not callable(
            chain_method
        ):
            raise ValueError(
                "chain_method must be 'parallel', 'sequential' or 'vectorized', "
                f"not {chain_method!r}"
            )
        if checkpoint_every is not None and checkpoint is None:
            raise ValueError("checkpoint_every needs a checkpoint file to write")
        self.sampler = sampler
        self.num_warmup = checked_count("num_warmup", num_warmup, 0)
        self.num_samples = checked_count("num_samples", num_samples, 0)
        self.num_chains = checked_count("num_chains", num_chains, 1)
        self.thinning = checked_count("thinning", thinning, 1)
        self.postprocess_fn, self.chain_method, self.progress_bar = (
            postprocess_fn,
            chain_method,
            progress_bar,
        )
        self.keep_sites = [keep_sites] if isinstance(keep_sites, str) else keep_sites
        self.stream_to, self.checkpoint, self.overwrite = stream_to, checkpoint, overwrite
        self.checkpoint_every = (
            None
            if checkpoint_every is None
            else checked_count("checkpoint_every", checkpoint_every, 1)
        )
        self.stop_at = None if stop_at is None else checked_count("stop_at", stop_at, 0)
        self.post_warmup_state: Any = None  # If set, `run` goes on from it with no warm-up.
        self._results: Results | Draws | None = None
        self._args: tuple[Any, ...] = ()  # ArviZ reads these two.
        self._kwargs: Mapping[str, Any] = {}

    def run(
        self,
        rng_key: Any,
        *args: Any,
        extra_fields: Iterable[str] = (),
        init_params: PyTree = None,
        **kwargs: Any,
    ) -> None:
        """Warms up and samples. `args` and `kwargs` go to the model.

        `extra_fields` names parts of the kernel's state to keep; "z.a" is site a unconstrained, and
        "~z.a" leaves it out of the draws. `init_params` are unconstrained values, with a first axis
        for chains if there are several.
        """
        kernel, state = self._kernel_in_c(), self.post_warmup_state
        request = (args, kwargs), _names(extra_fields), init_params
        if kernel is None:
            first = self.num_warmup if state is None else 0
            kept = range(first, first + self.num_samples)
            self._keep(self._run_custom(rng_key, request, kept, state))
        elif is_tracing():
            self._keep(run_traced(self, kernel, rng_key, *request))
        else:
            self._keep(self._job(kernel, *request, state).run(rng_key))

    def warmup(
        self,
        rng_key: Any,
        *args: Any,
        extra_fields: Iterable[str] = (),
        collect_warmup: bool = False,
        init_params: PyTree = None,
        **kwargs: Any,
    ) -> None:
        """Only warms up, and sets `post_warmup_state`."""
        kernel, request = self._kernel_in_c(), ((args, kwargs), _names(extra_fields), init_params)
        if kernel is None:
            kept = range(0 if collect_warmup else self.num_warmup, self.num_warmup)
            self._results = self._run_custom(rng_key, request, kept, None)._replace(health=None)
        else:
            self._results = self._job(kernel, *request, None).run(rng_key, True, collect_warmup)
        self.post_warmup_state = self.last_state

    def resume(
        self,
        checkpoint: _Path,
        /,
        *args: Any,
        extra_fields: Iterable[str] = (),
        init_params: PyTree = None,
        **kwargs: Any,
    ) -> None:
        """Goes on with the `run` that wrote `checkpoint`, given the same arguments but the key."""
        kernel = self._kernel_in_c()
        if kernel is None:
            raise NotImplementedError("your own kernel has no checkpoints")
        request = (args, kwargs), _names(extra_fields), init_params
        job = self._job(kernel, *request, self.post_warmup_state, os.fspath(checkpoint))
        with job.opened(0, self.num_samples, keep_warmup=False):
            ppl_mcmc.restore(job.handle, os.fspath(checkpoint))
            results = job.finish()
        self._keep(results)

    def _kernel_in_c(self) -> Kernel | None:
        kernel = self.sampler
        return kernel if isinstance(kernel, BuiltInKernel) and not kernel._is_overridden() else None

    def _job(
        self,
        kernel: Kernel,
        arguments: Arguments,
        extra_fields: Iterable[str],
        init_params: PyTree,
        state: Any,
        resumes: str | None = None,
    ) -> Job:
        if is_tracing() and any(map(is_traced, flatten((arguments, init_params))[0])):
            raise NotImplementedError(NOT_TRACEABLE)
        given = init_params if state is None else state.z
        example = of_chain(given, 0, self.num_chains) if kernel.model is None else None
        posterior = Posterior(kernel._density(*arguments, example))
        self._args, self._kwargs = arguments
        return Job(self, kernel, posterior, extra_fields, init_params, state, resumes)

    def _run_custom(
        self, key: Any, request: tuple[Arguments, Iterable[str], PyTree], kept: range, state: Any
    ) -> Draws:
        self._refuse("for your own kernel", "keep_sites")
        if not is_tracing():
            self._args, self._kwargs = request[0]
        return run_custom(self, self.sampler, key, *request, kept, state)

    def _keep(self, results: Results | Draws) -> None:
        self._results = results  # First, as a warning may have been made an error.
        if results.health is not None:
            warn_if_troubled(results.health)

    def _finished(self) -> Results | Draws:
        if self._results is None:
            raise RuntimeError("there are no draws yet: call `run` first")
        return self._results

    @property
    def last_state(self) -> Any:
        return None if self._results is None else self._results.last_state

    @property
    def num_failures(self) -> int:
        """Proposals, warm-up included, that were rejected as the model failed or was not finite."""
        return self._finished().num_failures

    @property
    def health(self) -> Health | None:
        """The diagnostics behind the run's warning. None inside `jit`."""
        return self._finished().health

    def to_fit(self) -> Fit:
        """The draws, extra fields and diagnostics as plain data, which `Fit.save` can store."""
        return Fit(
            by_name(self.get_samples(True)), by_name(self.get_extra_fields(True)), self.health
        )

    def get_samples(self, group_by_chain: bool = False) -> PyTree:
        """Each site's draws, with a first axis for chains if `group_by_chain`."""
        return _grouped(self._finished().samples, group_by_chain)

    def get_extra_fields(self, group_by_chain: bool = False) -> PyTree:
        return _grouped(self._finished().extra_fields, group_by_chain)

    def print_summary(self, prob: float = 0.9, exclude_deterministic: bool = True) -> None:
        results = self._finished()
        samples = results.samples
        if exclude_deterministic and isinstance(samples, dict):
            samples = {name: x for name, x in samples.items() if name not in results.deterministic}
        diagnostics.print_summary(samples, prob)
        if "diverging" in results.extra_fields:
            print(f"Number of divergences: {np.asarray(results.extra_fields['diverging']).sum()}")

    def transfer_states_to_host(self) -> None:
        """Does nothing: they are there already."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """ArviZ takes an object for a fit by the module that this names."""
        return _AsNumPyroNamesIt if type(self) is MCMC else type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg._reconstructor, (type(self), object, None), self.__getstate__()  # type: ignore[attr-defined]


_AsNumPyroNamesIt = type("MCMC", (MCMC,), {"__module__": "numpyro.infer.mcmc"})


def _names(fields: Iterable[str]) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)


def _grouped(draws: PyTree, by_chain: bool) -> PyTree:
    return tree_map((lambda x: x) if by_chain else join_chains, draws)


_publish(__name__)
