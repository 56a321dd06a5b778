"""Guides made from a model. They work in unconstrained space, and follow supports that move."""

import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import ebbtide
from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import is_traced
from ebbtide._engine.tracing import staged
from ebbtide.ppl import handlers
from ebbtide.ppl._arrays import Shape, add_last_axes, rule
from ebbtide.ppl._stack import only_under, state
from ebbtide.ppl.distributions import (
    Delta,
    Distribution,
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    TransformedDistribution,
    biject_to,
    constraints,
)
from ebbtide.ppl.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    IndependentTransform,
    LowerCholeskyAffine,
    Transform,
)
from ebbtide.ppl.infer._latents import (
    Call,
    Constrained,
    LatentSketch,
    Model,
    Sites,
    derived,
    holds_traced,
    sketch,
    support_of,
)
from ebbtide.ppl.infer.initialization import init_to_median, init_to_uniform
from ebbtide.ppl.infer.util import find_valid_initial_params, potential_energy, refuse_start
from ebbtide.ppl.primitives import get_mask, param, plate, prng_key, sample
from ebbtide.ppl.util import soft_vmap

__all__ = [
    "AutoContinuous",
    "AutoDelta",
    "AutoDiagonalNormal",
    "AutoGuide",
    "AutoGuideList",
    "AutoLaplaceApproximation",
    "AutoLowRankMultivariateNormal",
    "AutoMultivariateNormal",
    "AutoNormal",
]

Values = dict[str, Any]
Params = Mapping[str, Any]
Start = Callable[[], Values]


class AutoGuide:
    """Keeps the shapes of the model's sites and its arguments, but no value of any trace."""

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Any = init_to_uniform,
        create_plates: Model | None = None,
        forward_mode_differentiation: bool = False,
    ) -> None:
        self.model, self.prefix, self.init_loc_fn = model, prefix, init_loc_fn
        self.create_plates, self._forward = create_plates, forward_mode_differentiation
        self._latents: dict[str, LatentSketch] | None = None
        self._call: Call | None = None

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        call = Call(self.model, args, kwargs)
        latents, self._deterministic = sketch(self._first_subsample(call))[:2]
        for name, latent in latents.items():
            if latent.is_discrete:
                raise ValueError(f"site '{name}' is discrete, and an autoguide covers none such")
        self._latents = dict(sorted(latents.items()))
        self._call = None if holds_traced((args, kwargs)) else call

    def _first_subsample(self, call: Call) -> Call:
        """The model may leave it to `create_plates` to say how many members to pick."""
        if self.create_plates is None:
            return call
        with only_under([handlers.seed(rng_seed=0)]):
            return _on_members(call, _members(self._created_plates(call)))

    def _created_plates(self, call: Call) -> dict[str, plate]:
        made = self.create_plates(*call.args, **call.kwargs) if self.create_plates else []
        return {each.name: each for each in ([made] if isinstance(made, plate) else made)}

    @property
    def _sites(self) -> dict[str, LatentSketch]:
        if self._latents is None:
            raise RuntimeError("the guide has not seen the model yet: call SVI's init or run first")
        return self._latents

    @property
    def prototype_trace(self) -> Sites | None:
        """The model's sites at a feasible point. None until the guide has seen known arguments."""
        if self._call is None:
            return None
        free = {name: jnp.zeros(latent.shape) for name, latent in self._sites.items()}
        return self._first_subsample(self._call).sites(Constrained(free), handlers.seed(rng_seed=0))

    @property
    def _supports_move(self) -> bool:
        return any(latent.support is None for latent in self._sites.values())

    def _start(self, call: Call) -> Values:
        found, _ = find_valid_initial_params(
            prng_key(),
            call.model,
            init_strategy=self.init_loc_fn,
            model_args=call.args,
            model_kwargs=call.kwargs,
            forward_mode_differentiation=self._forward,
        )
        return found.z

    def _centre(self, params: Params) -> Values:
        """The unconstrained median."""
        raise NotImplementedError(f"{type(self).__name__} has no median")

    def _draw(self, start: Start, plates: Mapping[str, plate]) -> tuple[Values, Values]:
        """Unconstrained values, and log densities for their sites: 0 if absent."""
        raise NotImplementedError

    def _refuse_bad_start(self, params: Params) -> None:
        if self._call is not None and not any(x.subsampled for x in self._sites.values()):
            model, args, kwargs = self._call
            free = self._centre(params)
            energy = potential_energy(
                handlers.seed(handlers.substitute(model, params), 0), args, kwargs, free
            )
            refuse_start(self._call, free, jnp.isfinite(energy))

    def _constrained(
        self, free: Values, call: Call | None, with_deterministic: bool
    ) -> tuple[Values, Values]:
        """The sites' values, and the log Jacobians of the latent ones."""
        if not self._supports_move and not (with_deterministic and self._deterministic and call):
            maps = {name: biject_to(latent.support) for name, latent in self._sites.items()}
            values = {name: maps[name](x) for name, x in free.items()}
            return values, {n: maps[n].log_abs_det_jacobian(x, values[n]) for n, x in free.items()}
        if call is None:
            raise ValueError("the supports depend on the model's arguments, so pass those too")
        sites = _model_sites(call, free)
        wanted = [*free, *(self._deterministic if with_deterministic else ())]
        log_dets = {name: derived(sites[name], "log_det") for name in free}
        return {name: sites[name]["value"] for name in wanted}, {
            n: 0.0 if x is None else x for n, x in log_dets.items()
        }

    def _plates(self, call: Call) -> dict[str, plate]:
        plates = self._created_plates(call)
        for latent in self._sites.values():
            for name, size, count, dim in latent.subsampled:
                if name not in plates:
                    plates[name] = plate(name, size, count, dim)
        return plates

    @contextlib.contextmanager
    def _within(self, name: str, plates: Mapping[str, plate]) -> Iterator[None]:
        with contextlib.ExitStack() as entered:
            for plate_name, *_ in self._sites[name].subsampled:
                entered.enter_context(plates[plate_name])
            yield

    def _site(self, name: str, value: Any, log_density: Any, log_det: Any) -> Distribution:
        return Delta(value, log_density - log_det, self._sites[name].event_dim)

    def __call__(self, *args: Any, **kwargs: Any) -> Values:
        if self._latents is None:
            with _without_given_values():
                self._setup_prototype(*args, **kwargs)
        call = Call(self.model, args, kwargs)
        plates = self._plates(call)
        if self._call is not None and self._supports_move and not plates and get_mask() is False:
            call = self._call  # To predict for new data must not move what was fitted.
        call = _on_members(call, _members(plates))
        return self._sample_sites(call, functools.cache(lambda: self._start(call)), plates)

    def _sample_sites(self, call: Call, start: Start, plates: Mapping[str, plate]) -> Values:
        free, log_densities = self._draw(start, plates)
        values, log_dets = self._constrained(free, call, with_deterministic=False)
        for name, value in values.items():
            fn = self._site(name, value, log_densities.get(name, 0.0), log_dets[name])
            with self._within(name, plates):
                values[name] = sample(name, fn)
        return values

    def _report(
        self,
        params: Params,
        free: Values,
        batch_ndims: int,
        args: Any = (),
        kwargs: Any = None,
        deterministic: bool = True,
    ) -> Values:
        """The sites' values for a batch of unconstrained ones."""
        call = Call(self.model, args, kwargs or {}) if args or kwargs else self._call
        sizes = {name: size for x in self._sites.values() for name, size, *_ in x.subsampled}
        if call is not None:
            call = _on_members(call, {name: jnp.arange(size) for name, size in sizes.items()})
        deterministic &= not sizes
        one = handlers.substitute(lambda x: self._constrained(x, call, deterministic)[0], params)
        return staged(self.model, lambda: soft_vmap(one, free, batch_ndims))

    def _sample_free(self, key: Any, params: Params, sample_shape: Shape) -> Values:
        raise NotImplementedError

    def _free_quantiles(self, params: Params, quantiles: Any) -> Values:
        raise NotImplementedError(f"{type(self).__name__} has no quantiles")

    def sample_posterior(
        self, rng_key: Any, params: Params, *args: Any, sample_shape: Shape = (), **kwargs: Any
    ) -> Values:
        """Draws of the latent and deterministic sites, for these arguments or those of the fit."""
        shape = tuple(sample_shape)
        return self._report(
            params, self._sample_free(rng_key, params, shape), len(shape), args, kwargs
        )

    def median(self, params: Params) -> Values:
        return self._report(
            params, self._centre(params), 0, deterministic=not isinstance(self, AutoDelta)
        )

    def quantiles(self, params: Params, quantiles: Any) -> Values:
        """The images of the unconstrained quantiles, along a new first axis."""
        levels = jnp.asarray(quantiles, float)
        free = self._free_quantiles(params, levels)
        return self._report(params, free, levels.ndim)


class AutoGuideList(AutoGuide):
    """Guides for different sites, each made from a model whose other sites are blocked."""

    def __init__(self, model: Model, **options: Any) -> None:
        super().__init__(model, **options)
        self._parts: list[Any] = []

    def append(self, part: Model) -> None:
        self._parts.append(part)

    def __getitem__(self, index: int) -> Any:
        return self._parts[index]

    def __len__(self) -> int:
        return len(self._parts)

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        for part in self._parts:
            if isinstance(part, AutoGuide):
                part._setup_prototype(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Values:
        return _merged(part(*args, **kwargs) or {} for part in self._parts)

    def sample_posterior(self, rng_key: Any, params: Params, *args: Any, **kwargs: Any) -> Values:
        pairs = zip(self._parts, random.split(rng_key, len(self)))
        return _merged(part.sample_posterior(key, params, *args, **kwargs) for part, key in pairs)

    def median(self, params: Params) -> Values:
        return _merged(part.median(params) for part in self._parts)

    def quantiles(self, params: Params, quantiles: Any) -> Values:
        return _merged(part.quantiles(params, quantiles) for part in self._parts)


def _merged(parts: Iterable[Values]) -> Values:
    return {name: value for part in parts for name, value in part.items()}


def _members(plates: Mapping[str, plate]) -> Values:
    return {name: each._indices for name, each in plates.items()}


def _on_members(call: Call, members: Values) -> Call:
    """The model with these indices for its plates."""
    if not members:
        return call
    picked = lambda site: members.get(site["name"]) if site["type"] == "plate" else None
    return call._replace(model=handlers.substitute(call.model, substitute_fn=picked))


def _model_sites(call: Call, free: Values) -> Sites:
    shared = handlers.substitute(substitute_fn=_outer_param(state.stack))
    with _without_given_values():
        return call.sites(Constrained(free), shared, handlers.seed(rng_seed=0))


def _without_given_values() -> contextlib.AbstractContextManager[None]:
    """Values that are given to a guide's sites are not meant for its own runs of the model."""
    givers = handlers.substitute | handlers.replay
    return only_under([h for h in state.stack if not isinstance(h, givers)])


def _outer_param(outer: list[handlers.Messenger]) -> Callable[[dict[str, Any]], Any]:
    """Looks the model's params up under the handlers that are around the guide."""

    def value_of(site: dict[str, Any]) -> Any:
        if site["type"] != "param":
            return None
        with only_under(outer):
            return param(site["name"], *site["args"], **site["kwargs"])

    return value_of


class _SiteBySite(AutoGuide):
    def _name(self, site: str, role: str) -> str:
        return f"{site}_{self.prefix}_{role}"

    def _free_dims(self, name: str) -> int:
        latent = self._sites[name]
        return (
            latent.event_dim
            if latent.support is None
            else biject_to(latent.support).domain.event_dim
        )

    def _for_all_members(self, name: str, free: Any) -> Any:
        """An initial value for a subsample, repeated to fill its plates."""
        for _, size, count, dim in self._sites[name].subsampled:
            free = jnp.take(free, jnp.arange(size) % count, dim - self._free_dims(name))
        return free


def _positive_scale(init_scale: float) -> float:
    if init_scale <= 0:
        raise ValueError(f"init_scale must be positive, not {init_scale}")
    return init_scale


class AutoNormal(_SiteBySite):
    """Independent normals, with a loc and a scale param for each site."""

    scale_constraint = constraints.softplus_positive

    def __init__(self, model: Model, *, init_scale: float = 0.1, **options: Any) -> None:
        super().__init__(model, **options)
        self._init_scale = _positive_scale(init_scale)

    def _declare(self, name: str, start: Start, plates: Mapping[str, plate]) -> Distribution:
        dims = self._free_dims(name)
        spread = self._for_all_members(name, jnp.full(self._sites[name].shape, self._init_scale))
        centre = lambda _: self._for_all_members(name, start()[name])
        with self._within(name, plates):
            loc = param(self._name(name, "loc"), centre, event_dim=dims)
            scale = param(
                self._name(name, "scale"), spread, constraint=self.scale_constraint, event_dim=dims
            )
        return Normal(loc, scale).to_event(dims)

    def _draw(self, start: Start, plates: Mapping[str, plate]) -> tuple[Values, Values]:
        normals = {name: self._declare(name, start, plates) for name in self._sites}
        free = {name: normal.sample(prng_key()) for name, normal in normals.items()}
        return free, {name: normal.log_prob(free[name]) for name, normal in normals.items()}

    def _sample_sites(self, call: Call, start: Start, plates: Mapping[str, plate]) -> Values:
        """Unless a support depends on a site, each site has a density at any value it is given."""
        supports = {name: latent.support for name, latent in self._sites.items()}
        if not all(latent.support or latent.known_support for latent in self._sites.values()):
            return super()._sample_sites(call, start, plates)
        normals = {name: self._declare(name, start, plates) for name in self._sites}
        if self._supports_move:
            sites = _model_sites(call, {name: normal.mean for name, normal in normals.items()})
            supports = {name: support_of(sites[name]) for name in supports}
        values = {}
        for name, fn in normals.items():
            if constraints._elementary(supports[name]) is not constraints.real:
                fn = TransformedDistribution(fn, biject_to(supports[name]), validate_args=False)
            with self._within(name, plates):
                values[name] = sample(name, fn)
        return values

    def _normals(self, params: Params) -> dict[str, Normal]:
        return {
            n: Normal(params[self._name(n, "loc")], params[self._name(n, "scale")])
            for n in self._sites
        }

    def _centre(self, params: Params) -> Values:
        return {name: params[self._name(name, "loc")] for name in self._sites}

    def _sample_free(self, key: Any, params: Params, sample_shape: Shape) -> Values:
        keys = random.split(key, len(self._sites))
        return {
            name: d.sample(k, sample_shape)
            for k, (name, d) in zip(keys, self._normals(params).items())
        }

    def _free_quantiles(self, params: Params, quantiles: Any) -> Values:
        return {
            n: d.icdf(add_last_axes(quantiles, len(d.batch_shape)))
            for n, d in self._normals(params).items()
        }


class AutoDelta(_SiteBySite):
    """A point: the mode of the posterior. A site's param is its value, or its unconstrained value
    if its support depends on other sites."""

    def __init__(self, model: Model, *, init_loc_fn: Any = init_to_median, **options: Any) -> None:
        super().__init__(model, init_loc_fn=init_loc_fn, **options)

    def _constraint(self, name: str) -> Any:
        latent = self._sites[name]
        return latent.support or latent.known_support or constraints.real

    def _draw(self, start: Start, plates: Mapping[str, plate]) -> tuple[Values, Values]:
        free = {}
        for name, latent in self._sites.items():
            transform = biject_to(self._constraint(name))
            initial = lambda _, n=name, t=transform: t(self._for_all_members(n, start()[n]))
            with self._within(name, plates):
                value = param(
                    self._name(name, "loc"),
                    initial,
                    constraint=self._constraint(name),
                    event_dim=latent.event_dim,
                )
            free[name] = transform.inv(value)
        return free, {}

    def _site(self, name: str, value: Any, log_density: Any, log_det: Any) -> Distribution:
        return Delta(value, event_dim=self._sites[name].event_dim)

    def _centre(self, params: Params) -> Values:
        return {
            n: biject_to(self._constraint(n)).inv(params[self._name(n, "loc")]) for n in self._sites
        }

    def _sample_free(self, key: Any, params: Params, sample_shape: Shape) -> Values:
        return {
            n: jnp.broadcast_to(x, sample_shape + x.shape) for n, x in self._centre(params).items()
        }


class AutoContinuous(AutoGuide):
    """One distribution over all unconstrained values, joined in the order of the sites' names.

    A subclass defines `_get_posterior`, which declares params and gives that distribution.
    """

    _starts_at: Start | None = None

    @property
    def latent_dim(self) -> int:
        return sum(math.prod(latent.shape) for latent in self._sites.values())

    def _setup_prototype(self, *args: Any, **kwargs: Any) -> None:
        super()._setup_prototype(*args, **kwargs)
        if not self._sites:
            raise RuntimeError("the model has no latent sites")
        for name, latent in self._sites.items():
            if latent.subsampled:
                raise ValueError(f"site '{name}' is in a subsampled plate: use AutoNormal")

    def _unpack_latent(self, flat: Any) -> Values:
        free, end = {}, 0
        for name, latent in self._sites.items():
            start, end = end, end + math.prod(latent.shape)
            free[name] = flat[..., start:end].reshape(flat.shape[:-1] + latent.shape)
        return free

    @property
    def _init_latent(self) -> Any:
        """The unconstrained start, joined."""
        if self._starts_at is None:
            raise AttributeError("_init_latent is known only inside _get_posterior")
        return jnp.concatenate([self._starts_at()[name].ravel() for name in self._sites])

    def _get_posterior(self) -> Distribution:
        raise NotImplementedError(f"{type(self).__name__} must define `_get_posterior`")

    def _posterior_from(self, start: Start) -> Distribution:
        started = copy.copy(self)  # The guide itself keeps nothing of a trace.
        started._starts_at = start
        return started._get_posterior()

    def _draw(self, start: Start, plates: Mapping[str, plate]) -> tuple[Values, Values]:
        name, fn = f"_{self.prefix}_latent", self._posterior_from(start)
        return self._unpack_latent(sample(name, fn, infer={"is_auxiliary": True})), {}

    def get_posterior(self, params: Params) -> Distribution:
        """Over the joined unconstrained values."""
        unused = lambda: self._unpack_latent(jnp.zeros(self.latent_dim))
        return handlers.substitute(self._posterior_from, params)(unused)

    def get_base_dist(self) -> Distribution:
        return Normal(jnp.zeros(self.latent_dim), 1.0).to_event(1)

    def get_transform(self, params: Params) -> Transform:
        """From `get_base_dist` to `get_posterior`."""
        posterior: Any = self.get_posterior(params)
        if isinstance(posterior, TransformedDistribution):
            return ComposeTransform(posterior.transforms)
        return LowerCholeskyAffine(posterior.loc, posterior.scale_tril)

    def _sample_free(self, key: Any, params: Params, sample_shape: Shape) -> Values:
        return self._unpack_latent(self.get_posterior(params).sample(key, sample_shape))


class _Centred(AutoContinuous):
    """A normal about a param."""

    def _loc(self) -> Any:
        return param(f"{self.prefix}_loc", lambda _: self._init_latent)

    def _centre(self, params: Params) -> Values:
        return self._unpack_latent(jnp.asarray(params[f"{self.prefix}_loc"]))

    def _free_quantiles(self, params: Params, quantiles: Any) -> Values:
        posterior = self.get_posterior(params)
        margins = Normal(posterior.mean, jnp.sqrt(posterior.variance), validate_args=False)
        return self._unpack_latent(margins.icdf(add_last_axes(quantiles, 1)))


class _Gaussian(_Centred):
    scale_constraint = constraints.softplus_positive

    def __init__(self, model: Model, *, init_scale: float = 0.1, **options: Any) -> None:
        super().__init__(model, **options)
        self._init_scale = _positive_scale(init_scale)

    def _scale(self) -> Any:
        initial = jnp.full(self.latent_dim, self._init_scale)
        return param(f"{self.prefix}_scale", initial, constraint=self.scale_constraint)


class AutoDiagonalNormal(_Gaussian):
    """Independent normals over one vector of all the unconstrained values."""

    def _get_posterior(self) -> Distribution:
        return Normal(self._loc(), self._scale()).to_event(1)

    def get_posterior(self, params: Params) -> Distribution:
        whole = super().get_posterior(params)
        return whole.base_dist if isinstance(whole, Independent) else whole

    def get_transform(self, params: Params) -> Transform:
        return IndependentTransform(
            AffineTransform(*self.get_posterior(params).get_args().values()), 1
        )


class AutoMultivariateNormal(_Gaussian):
    """One normal with a full covariance, over all the unconstrained values."""

    scale_tril_constraint = constraints.scaled_unit_lower_cholesky

    def _get_posterior(self) -> Distribution:
        loc, initial = self._loc(), jnp.eye(self.latent_dim) * self._init_scale
        factor = param(f"{self.prefix}_scale_tril", initial, constraint=self.scale_tril_constraint)
        return MultivariateNormal(loc, scale_tril=factor)


class AutoLowRankMultivariateNormal(_Gaussian):
    """`rank` is by default the square root of the number of unconstrained values."""

    def __init__(self, model: Model, *, rank: int | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        self.rank = rank

    def _get_posterior(self) -> Distribution:
        loc = self._loc()
        rank = round(math.sqrt(self.latent_dim)) if self.rank is None else self.rank
        factor = param(f"{self.prefix}_cov_factor", jnp.zeros((self.latent_dim, rank)))
        scale = self._scale()
        return LowRankMultivariateNormal(loc, factor * scale[:, None], scale**2)


class AutoLaplaceApproximation(_Centred):
    """Fits the mode in unconstrained space, and takes the normal with the curvature there."""

    def __init__(
        self, model: Model, *, hessian_fn: Callable[[Any, Any], Any] | None = None, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._hessian_fn = hessian_fn or (lambda f, x: ebbtide.hessian(f)(x))

    def _get_posterior(self) -> Distribution:
        return Delta(self._loc(), event_dim=1)

    def get_posterior(self, params: Params) -> Distribution:
        if self._call is None:
            raise RuntimeError("the curvature needs a fit whose arguments were not traced")
        model, args, kwargs = self._call
        fitted = handlers.seed(handlers.substitute(model, params), 0)
        potential = lambda flat: potential_energy(fitted, args, kwargs, self._unpack_latent(flat))
        loc = params[f"{self.prefix}_loc"]
        hessian = staged(model, lambda: self._hessian_fn(potential, loc))
        factor = rule("factor_of_precision", hessian)
        # Rounding in the Hessian reaches a variance magnified by this much.
        inflation = jnp.sum(factor**2, -1) * jnp.diagonal(hessian)
        sound = jnp.all(inflation * jnp.finfo(factor.dtype).eps < 0.1)
        if not is_traced(sound) and not sound:
            warnings.warn(
                "the Hessian at the fitted point is not positive definite, so it is not a mode or "
                "needs 64-bit floats; every draw will equal that point",
                stacklevel=2,
            )
        return MultivariateNormal(
            loc, scale_tril=jnp.where(sound, factor, 0.0), validate_args=False
        )
