"""Gibbs updates of some sites, between steps of HMC or NUTS."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import as_array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.tracing import function_name
from ebbtide._ext.enums import DiscreteUpdate, Field
from ebbtide.ppl import handlers
from ebbtide.ppl.infer import hmc
from ebbtide.ppl.infer._kernel import Kernel, MCMCKernel, Reading, Start
from ebbtide.ppl.infer._latents import Call, Initialised, Model, is_latent
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.ppl.infer._stepping import BuiltInKernel
from ebbtide.ppl.infer.hmc import HMC, HMCState
from ebbtide.ppl.infer.initialization import init_to_sample
from ebbtide.ppl.infer.util import unconstrain_fn
from ebbtide.ppl.util import identity

__all__ = ["DiscreteHMCGibbs", "HMCGibbs", "HMCGibbsState"]


class HMCGibbsState(NamedTuple):
    """`z` holds every latent site, and `hmc_state` those that HMC moves."""

    z: Any
    hmc_state: HMCState
    rng_key: Any


def _all_latents(kernel: Kernel, posterior: Posterior, position: Any, choices: Any) -> Any:
    values = posterior.unflatten(position)
    for site in posterior.sites:
        if site.kind == "discrete":
            part = choices[..., site.offset : site.offset + site.size]
            values[site.name] = as_array(
                part.reshape(part.shape[:-1] + site.shape).astype(site.dtype)
            )
    return values


def _of_inner(reading: Reading) -> Reading:
    return Reading(
        reading.fields, lambda kernel, *rest: reading.convert(kernel.inner_kernel, *rest)
    )


def _around(readings: Mapping[str, Reading]) -> dict[str, Reading]:
    inner = {name: _of_inner(reading) for name, reading in readings.items()}
    return {
        **inner,
        **{f"hmc_state.{name}": reading for name, reading in inner.items()},
        "z": Reading((Field.POSITION, Field.CHOICES), _all_latents),
    }


_READINGS, _LOW_RANK_READINGS = _around(hmc._READINGS), _around(hmc._LOW_RANK_READINGS)


class DiscreteHMCGibbs(BuiltInKernel):
    """Draws each discrete element from its conditional, or with `random_walk` proposes a value
    uniformly. With `modified`, the present value is never proposed (Liu, 1996)."""

    _sums_out = False

    def __init__(
        self, inner_kernel: HMC, *, random_walk: bool = False, modified: bool = False
    ) -> None:
        if not isinstance(inner_kernel, HMC) or inner_kernel.model is None:
            raise ValueError("inner_kernel must be HMC or NUTS, made from a model")
        if inner_kernel._is_overridden():
            raise NotImplementedError(
                "the inner kernel runs in C, which would not call a subclass's methods: "
                f"override those of {type(self).__name__}"
            )
        super().__init__(inner_kernel.model, None, inner_kernel._init_strategy)
        self.inner_kernel = inner_kernel
        update = "RANDOM_WALK" if random_walk else "GIBBS"
        self._update = getattr(DiscreteUpdate, f"MODIFIED_{update}" if modified else update)

    @property
    def _readings(self) -> Mapping[str, Reading]:
        return _LOW_RANK_READINGS if self.inner_kernel._rank else _READINGS

    def _options(self, posterior: Posterior) -> dict[str, Any]:
        return {**self.inner_kernel._options(posterior), "discrete": self._update}

    def _first_settings(self, posterior: Posterior) -> Mapping[int, Any]:
        return self.inner_kernel._first_settings(posterior)

    def _state(self, read: Callable[[str], Any], estimates: Any = None) -> Any:
        inner = self.inner_kernel._state(lambda name: read(f"hmc_state.{name}"), estimates)
        return HMCGibbsState(read("z"), inner, inner.rng_key)

    def _start_from(self, posterior: Posterior, state: Any) -> Start:
        return self.inner_kernel._start_from(posterior, state.hmc_state)._replace(values=state.z)


class GivenSites:
    """The model, conditioned on the values in one more keyword argument."""

    def __init__(self, model: Model) -> None:
        self._model, self.__name__ = model, function_name(model)

    def __call__(self, *args: Any, _gibbs_sites: Any = None, **kwargs: Any) -> Any:
        given = _gibbs_sites or {}
        with handlers.condition(data=given), handlers.substitute(data=given):
            return self._model(*args, **kwargs)


class HMCGibbs(MCMCKernel):
    """Alternates your own update of `gibbs_sites` with a step of HMC or NUTS on the other sites.

    `gibbs_fn(rng_key, gibbs_sites, hmc_sites)` gets dicts of the present values, and returns a dict
    of draws from the Gibbs sites' conditional distribution. It is traced.
    """

    sample_field = "z"

    def __init__(
        self, inner_kernel: HMC, gibbs_fn: Callable[..., Any], gibbs_sites: Collection[str]
    ) -> None:
        if not isinstance(inner_kernel, HMC) or inner_kernel.model is None:
            raise ValueError("inner_kernel must be HMC or NUTS, made from a model")
        if not callable(gibbs_fn):
            raise ValueError("gibbs_fn must be callable")
        self.inner_kernel = inner_kernel._mapped(identity, GivenSites(inner_kernel.model))
        self._gibbs_fn = gibbs_fn
        self._gibbs_sites = [gibbs_sites] if isinstance(gibbs_sites, str) else list(gibbs_sites)

    @property
    def model(self) -> Any:
        return self.inner_kernel.model

    def _given(self, z: Mapping[str, Any], kwargs: Any) -> dict[str, Any]:
        return {**(kwargs or {}), "_gibbs_sites": {name: z[name] for name in self._gibbs_sites}}

    def _others(self, z: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in z.items() if name not in self._gibbs_sites}

    def init(
        self,
        rng_key: Any,
        num_warmup: int,
        init_params: PyTree = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> HMCGibbsState:
        """The first state. A Gibbs site starts at a draw from its prior, unless it is given."""
        key, prior_key, inner_key = random.split(rng_key, 3)
        given = dict(init_params or {})
        sites = Call(self.model, tuple(model_args), model_kwargs or {}).sites(
            handlers.seed(rng_seed=prior_key), Initialised(init_to_sample)
        )
        for name in self._gibbs_sites:
            if name not in sites or not is_latent(sites[name]):
                raise ValueError(f"the model has no latent site '{name}' for gibbs_fn to update")
        drawn = {name: sites[name]["value"] for name in self._gibbs_sites}
        first = {name: jnp.asarray(given.get(name, x), x.dtype) for name, x in drawn.items()}
        inner = self.inner_kernel.init(
            inner_key,
            num_warmup,
            self._others(given) or None,
            model_args,
            self._given(first, model_kwargs),
        )
        return HMCGibbsState(first | inner.z, inner, key)

    def sample(self, state: Any, model_args: Any = (), model_kwargs: Any = None) -> HMCGibbsState:
        """The state after one call of `gibbs_fn` and one step of the inner kernel."""
        key, own_key = random.split(state.rng_key)
        before = self._given(state.z, model_kwargs)
        others = self.inner_kernel.postprocess_fn(model_args, before)(self._others(state.z))
        old = before["_gibbs_sites"]
        drawn = self._gibbs_fn(rng_key=own_key, gibbs_sites=dict(old), hmc_sites=others)
        if set(drawn) != set(old):
            raise ValueError(f"gibbs_fn must return the sites {sorted(old)}, not {sorted(drawn)}")
        new = {name: jnp.asarray(drawn[name], x.dtype).reshape(x.shape) for name, x in old.items()}
        after = self._given(new, model_kwargs)
        # The other sites keep their values even where their supports have moved. Elsewhere they
        # are spared the rounding of the way there and back.
        values = {name: others[name] for name in state.hmc_state.z}
        then, now = (unconstrain_fn(self.model, model_args, k, values) for k in (before, after))
        z = {
            name: jnp.where(jnp.isclose(now[name], then[name], 0, 0, equal_nan=True), x, now[name])
            for name, x in state.hmc_state.z.items()
        }
        inner = self.inner_kernel.sample(state.hmc_state._replace(z=z), model_args, after)
        return HMCGibbsState(new | inner.z, inner, key)

    def postprocess_fn(
        self, model_args: Any = (), model_kwargs: Any = None
    ) -> Callable[[PyTree], PyTree]:
        """The function from a state's `z` to the latent and deterministic sites."""

        def sites_at(z: Mapping[str, Any]) -> dict[str, Any]:
            kwargs = self._given(z, model_kwargs)
            others = self.inner_kernel.postprocess_fn(model_args, kwargs)(self._others(z))
            return kwargs["_gibbs_sites"] | others

        return sites_at
