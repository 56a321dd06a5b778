"""`init` and `sample` for the samplers in C, which take one step of one chain at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import Array, as_array, is_tracing
from ebbtide._engine.array_types import PyTree
from ebbtide._ext import ppl_mcmc
from ebbtide._ext.enums import MassAdaptation
from ebbtide._transforms.callbacks import pure_callback
from ebbtide.ppl.infer._blueprint import Blueprint
from ebbtide.ppl.infer._enumeration import marginalised
from ebbtide.ppl.infer._kernel import Kernel, MCMCKernel, Start
from ebbtide.ppl.infer._latents import Call, sketch
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._starts import seeds_of, start_chain
from ebbtide.ppl.infer.util import constrain_fn
from ebbtide.ppl.util import identity
from ebbtide.tree_util import tree_map

_STEPPING_METHODS = ("init", "sample", "postprocess_fn", "sample_field")


class _Chain:
    """A run that keeps no draws, and whose one chain is loaded from a state before each step.

    A state's `estimates` are words: the length of warm-up, and then the chain's bytes.
    """

    def __init__(self, kernel: Kernel, posterior: Posterior, num_warmup: int) -> None:
        self._kernel, self._posterior, self.num_warmup = kernel, posterior, num_warmup
        options = {"sites": [], "num_warmup": num_warmup, "num_samples": 0}
        options |= kernel._options(posterior)
        # Its history would be copied at each step, and the data may change between them.
        if options.get("mass_adaptation") == MassAdaptation.AUTOMATIC:
            options["mass_adaptation"] = MassAdaptation.FROM_DRAWS
        self._run = ppl_mcmc.open(posterior.handle, posterior.cache, None, options)

    def state(self) -> Any:
        def read(name: str) -> Any:
            reading = self._kernel._readings[name]
            values = (np.asarray(ppl_mcmc.get_field(self._run, f))[0, ...] for f in reading.fields)
            return reading.convert(self._kernel, self._posterior, *values)

        words = np.frombuffer(ppl_mcmc.get_chain(self._run), np.uint32)
        estimates = as_array(np.concatenate([np.array([self.num_warmup], np.uint32), words]))
        return self._kernel._state(read, estimates)

    def _start(self, key: Any, start: Start) -> None:
        seed = seeds_of(key, 1)[0]
        ppl_mcmc.seed(self._run, 0, seed)
        start_chain(self._run, 0, self._posterior, start, self._kernel._init_strategy, seed)

    def begin(self, key: Any, init_params: PyTree) -> Any:
        self._start(key, Start(init_params, self._kernel._first_settings(self._posterior)))
        return self.state()

    def advance(self, state: Any) -> Any:
        kernel = self._kernel
        estimates = kernel._continuous(state).adapt_state.estimates
        if estimates is not None:
            ppl_mcmc.set_chain(self._run, np.asarray(estimates)[1:].tobytes())
        self._start(state.rng_key, kernel._start_from(self._posterior, state))
        ppl_mcmc.step_chain(self._run)
        return self.state()


def _warmup_of(kernel: Kernel, state: Any) -> int:
    estimates = kernel._continuous(state).adapt_state.estimates
    return 0 if estimates is None else int(np.asarray(estimates)[0])


def _like(found: Any, given: Any, kernel: Kernel) -> Any:
    """The next state, in the form of the given one. That of a whole run has no estimates."""
    inner, before = kernel._continuous(found), kernel._continuous(given)
    inner = inner._replace(i=as_array(np.asarray(before.i) + 1))
    tuned = inner.adapt_state
    if before.adapt_state.estimates is None:
        tuned = tuned._replace(estimates=None)
    if hasattr(tuned, "correction"):
        tuned = tuned._replace(correction=before.adapt_state.correction)
    inner = inner._replace(adapt_state=tuned)
    return found._replace(hmc_state=inner) if hasattr(found, "hmc_state") else inner


def _with_plain_keys(state: Any) -> Any:
    state = state._replace(rng_key=random.key_data(state.rng_key))
    if hasattr(state, "hmc_state"):
        return state._replace(hmc_state=_with_plain_keys(state.hmc_state))
    return state


def _with_keys_like(state: Any, given: Any) -> Any:
    if given.rng_key.shape == ():
        state = state._replace(rng_key=random.wrap_key_data(state.rng_key))
    if hasattr(state, "hmc_state"):
        return state._replace(hmc_state=_with_keys_like(state.hmc_state, given.hmc_state))
    return state


class BuiltInKernel(Kernel, MCMCKernel):
    """`MCMC` runs it wholly in C, unless a subclass has a method of its own to be called."""

    def _is_overridden(self) -> bool:
        own = type(self)
        return any(
            name in vars(self) or getattr(own, name) is not getattr(BuiltInKernel, name)
            for name in _STEPPING_METHODS
        )

    def init(
        self,
        rng_key: Any,
        num_warmup: int,
        init_params: PyTree = None,
        model_args: Sequence[Any] = (),
        model_kwargs: Any = None,
    ) -> Any:
        """The first state of one chain, whose first `num_warmup` steps will tune it."""
        arguments = tuple(model_args), model_kwargs or {}
        key = random.key_data(rng_key)
        if key.ndim > 1:
            raise NotImplementedError("init takes the key of one chain: use vmap for several")
        if not is_tracing():
            posterior = Posterior(self._density(*arguments, init_params))
            return _Chain(self, posterior, num_warmup).begin(key, init_params)
        unknowns: list[Array] = []
        blueprint = Blueprint(self, arguments, init_params, unknowns)
        stand_ins = [as_array(np.full(x.shape, 0.5).astype(x.dtype)) for x in unknowns]
        types = _Chain(*blueprint.bind(stand_ins), num_warmup).state()

        def begin(values: list[Array], own_key: Array, start: PyTree) -> Any:
            return _Chain(*blueprint.bind(values), num_warmup).begin(own_key, start)

        return pure_callback(begin, types, unknowns, key, init_params)

    def sample(self, state: Any, model_args: Sequence[Any] = (), model_kwargs: Any = None) -> Any:
        """The next state. It starts from `state.z`, and computes the potential there afresh."""
        arguments = tuple(model_args), model_kwargs or {}
        plain = _with_plain_keys(state)
        if not is_tracing():
            posterior = Posterior(self._density(*arguments, state.z))
            found = _Chain(self, posterior, _warmup_of(self, plain)).advance(plain)
            return _with_keys_like(_like(found, plain, self), state)
        unknowns: list[Array] = []
        blueprint = Blueprint(self, arguments, state.z, unknowns)
        idle: dict[int, _Chain] = {}  # Where nothing is unknown, one run serves every step.

        def advance(values: list[Array], before: Any) -> Any:
            num_warmup = _warmup_of(blueprint.kernel, before)
            chain = idle.pop(num_warmup, None) or _Chain(*blueprint.bind(values), num_warmup)
            after = _like(chain.advance(before), before, blueprint.kernel)
            if not values:
                idle.clear()
                idle[num_warmup] = chain
            return after

        plain = tree_map(jnp.asarray, plain)
        return _with_keys_like(pure_callback(advance, plain, unknowns, plain), state)

    def postprocess_fn(
        self, model_args: Sequence[Any] = (), model_kwargs: Any = None
    ) -> Callable[[PyTree], PyTree]:
        """The function from a state's `z` to the latent and deterministic sites."""
        if self.model is None:
            return identity
        model, args, kwargs = self.model, tuple(model_args), model_kwargs or {}
        latents = sketch(Call(model, args, kwargs)).latents.values()
        if self._sums_out and len({latent.is_discrete for latent in latents}) > 1:
            model = marginalised(model)
        return lambda z: constrain_fn(model, args, kwargs, z, return_deterministic=True)
