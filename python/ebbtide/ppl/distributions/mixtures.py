"""Finite mixtures, and counts with extra zeros."""

from collections.abc import Callable, Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import Array
from ebbtide.ppl._arrays import Shape, broadcast_against, broadcast_shapes, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition, deeper
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._family import exactly_one
from ebbtide.ppl.distributions._tails import Derived, log_tail
from ebbtide.ppl.distributions.discrete import (
    BernoulliProbs,
    CategoricalLogits,
    CategoricalProbs,
    NegativeBinomial2,
    Poisson,
)

__all__ = [
    "Mixture",
    "MixtureGeneral",
    "MixtureSameFamily",
    "ZeroInflatedDistribution",
    "ZeroInflatedLogits",
    "ZeroInflatedNegativeBinomial2",
    "ZeroInflatedPoisson",
    "ZeroInflatedProbs",
]

# By whether it is discrete, has a lower bound, and has an upper one.
_BOUNDED: dict[tuple[bool, bool, bool], Callable[..., Any]] = {
    (False, True, False): constraints.greater_than_eq,
    (False, False, True): constraints.less_than_eq,
    (False, True, True): constraints.interval,
    (True, True, False): constraints.integer_greater_than,
    (True, True, True): constraints.integer_interval,
}


class _Mixture(Derived):
    """Subclasses lay their components along the last axis, after any event axes."""

    has_rsample = False

    def _mix(self, mixing_distribution: Any, count: int) -> None:
        if not isinstance(mixing_distribution, CategoricalProbs | CategoricalLogits):
            raise ValueError("the mixing distribution must be a Categorical")
        self.mixing_distribution = mixing_distribution
        self.mixture_size = mixing_distribution.support.upper_bound + 1
        if self.mixture_size != count:
            raise ValueError(f"there are {self.mixture_size} weights for {count} components")

    @property
    def mixture_dim(self) -> int:
        return -1 - self.event_dim

    def _gathered(self, of_component: Callable[[Distribution], Any]) -> Any:
        raise NotImplementedError

    def _log_probs(self, value: Any) -> Any:
        raise NotImplementedError

    def _log_tails(self, value: Any, upper: bool) -> Any:
        raise NotImplementedError

    def _draws(self, key: Any, sample_shape: Shape) -> Any:
        raise NotImplementedError

    def _weights(self) -> Any:
        probs = self.mixing_distribution.probs
        return jnp.reshape(probs, probs.shape[:-1] + (1,) * self.event_dim + probs.shape[-1:])

    def _log_weights(self) -> Any:
        logits = self.mixing_distribution.logits
        is_normalised = isinstance(self.mixing_distribution, CategoricalProbs)
        return logits if is_normalised else rule("category_log_probs", logits)

    def component_log_probs(self, value: Any) -> Any:
        """The log of each component's weight times its density."""
        return self._log_weights() + self._log_probs(value)

    def component_cdf(self, samples: Any) -> Any:
        return jnp.exp(self._log_tails(samples, False))

    def _mixed(self, logs: Any) -> Any:
        if isinstance(self.mixing_distribution, CategoricalProbs):
            return rule("mixture_log_prob_by_weights", self.mixing_distribution.probs, logs)
        return rule("mixture_log_prob", self._log_weights(), logs)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        log_probs = self._log_probs(value)
        if self.is_discrete and not checked:
            log_probs = rule("if_possible", log_probs)
        return self._mixed(log_probs)

    def sample_with_intermediates(
        self, key: Any, sample_shape: Shape = ()
    ) -> tuple[Any, list[Any]]:
        component_key, mixing_key = random.split(key)
        picks = self.mixing_distribution.expand(self.batch_shape).sample(mixing_key, sample_shape)
        draws = self._draws(component_key, sample_shape)
        places = jnp.reshape(picks, picks.shape + (1,) * (self.event_dim + 1))
        return jnp.take_along_axis(draws, places, -1, mode="clip")[..., 0], [picks]

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return _Mixture.sample_with_intermediates(self, key, sample_shape)[0]

    def component_sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return jnp.moveaxis(self._draws(key, sample_shape), -1, self.mixture_dim)

    @property
    def component_mean(self) -> Any:
        return jnp.moveaxis(self._gathered(lambda d: d.mean), -1, self.mixture_dim)

    @property
    def component_variance(self) -> Any:
        return jnp.moveaxis(self._gathered(lambda d: d.variance), -1, self.mixture_dim)

    @property
    def mean(self) -> Any:
        return rule("mixture_average", self._weights(), self._gathered(lambda d: d.mean))

    @property
    def variance(self) -> Any:
        means, variances = self._gathered(lambda d: d.mean), self._gathered(lambda d: d.variance)
        return rule("mixture_variance", self._weights(), means, variances)

    def _log_tail(self, value: Any, upper: bool) -> Any:
        part, rest = (self._mixed(self._log_tails(value, side)) for side in (upper, not upper))
        return rule("log_share", part, rest, 0.0)


class MixtureSameFamily(_Mixture):
    """The last batch axis of `component_distribution` runs over the components."""

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distribution: Distribution,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.component_distribution = component = component_distribution
        self._mix(mixing_distribution, component.batch_shape[-1] if component.batch_shape else 0)
        batch_shape = broadcast_shapes(mixing_distribution.batch_shape, component.batch_shape[:-1])
        super().__init__(batch_shape, component.event_shape, validate_args=validate_args)

    @property
    def support(self) -> Any:
        own = self.component_distribution.support
        along = lambda bound: broadcast_against(bound, (1,) * -self.mixture_dim)
        return _hull([own], lambda extreme, ends: extreme(along(ends[0]), self.mixture_dim))

    def _gathered(self, of_component: Callable[[Distribution], Any]) -> Any:
        return jnp.moveaxis(of_component(self.component_distribution), self.mixture_dim, -1)

    def _log_probs(self, value: Any) -> Any:
        return density(self.component_distribution, jnp.expand_dims(value, self.mixture_dim), True)

    def _log_tails(self, value: Any, upper: bool) -> Any:
        return log_tail(self.component_distribution, jnp.expand_dims(value, -1), upper)

    def _draws(self, key: Any, sample_shape: Shape) -> Any:
        shape = (*self.batch_shape, self.mixture_size)
        return self._gathered(lambda d: d.expand(shape).sample(key, sample_shape))

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return (
            self.mixing_distribution._conditions(None, thorough)
            + deeper(self.component_distribution._conditions(None, thorough), 1)
            + super()._conditions(value, thorough)
        )


class MixtureGeneral(_Mixture):
    """Components of any families. Where their supports differ in kind, give `support`."""

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distributions: Sequence[Distribution],
        *,
        support: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.component_distributions = components = list(component_distributions)
        self._mix(mixing_distribution, len(components))
        first, batch_shape = components[0], mixing_distribution.batch_shape
        for component in components:
            if component.event_shape != first.event_shape:
                raise ValueError("the components have different event shapes")
            if support is None and _kind(component.support) != _kind(first.support):
                raise ValueError("the components have different supports: give `support`")
            batch_shape = broadcast_shapes(batch_shape, component.batch_shape)
        among = lambda extreme, ends: extreme(jnp.stack(jnp.broadcast_arrays(*ends)), 0)
        self.support = support or _hull([component.support for component in components], among)
        super().__init__(batch_shape, first.event_shape, validate_args=validate_args)

    def _gathered(self, of_component: Callable[[Distribution], Any]) -> Any:
        return jnp.stack(jnp.broadcast_arrays(*map(of_component, self.component_distributions)), -1)

    def _log_probs(self, value: Any) -> Any:
        return self._gathered(lambda d: density(d, value, True))

    def _log_tails(self, value: Any, upper: bool) -> Any:
        return self._gathered(lambda d: log_tail(d, value, upper))

    def _draws(self, key: Any, sample_shape: Shape) -> Any:
        keys = iter(random.split(key, self.mixture_size))
        return self._gathered(lambda d: d.expand(self.batch_shape).sample(next(keys), sample_shape))

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        parts = [self.mixing_distribution, *self.component_distributions]
        found = [condition for part in parts for condition in part._conditions(None, thorough)]
        return found + super()._conditions(value, thorough)


def _kind(support: Any) -> Any:
    """Supports of one kind differ at most in where their bounds are."""
    support = constraints._elementary(support)
    has_ends = [end is not None for end in constraints._ends(support)]
    if any(has_ends) and not support.event_dim:
        return support.is_discrete, *has_ends
    return getattr(support, "_bijector", None) or getattr(support, "_name", type(support))


def _hull(supports: list[Any], over_components: Callable[[Any, Sequence[Any]], Any]) -> Any:
    """The least set of their kind that holds them all."""
    first, ends = supports[0], [constraints._ends(support) for support in supports]
    are_numbers = not any(isinstance(end, Array) for own in ends for end in own)
    if constraints._elementary(first).event_dim or (are_numbers and len(set(ends)) == 1):
        return constraints._unsourced(first)
    bounds = [
        over_components(extreme, each)
        for extreme, each in zip((jnp.min, jnp.max), zip(*ends))
        if each[0] is not None
    ]
    return constraints._widened(_BOUNDED[_kind(first)](*bounds), first.event_dim)


def Mixture(
    mixing_distribution: Distribution,
    component_distributions: Any,
    *,
    validate_args: bool | None = None,
) -> Distribution:
    """A `MixtureGeneral` for a list of components, and otherwise a `MixtureSameFamily`."""
    kind = (
        MixtureSameFamily if isinstance(component_distributions, Distribution) else MixtureGeneral
    )
    return kind(mixing_distribution, component_distributions, validate_args=validate_args)


class ZeroInflatedDistribution(Derived):
    """0 with probability `gate`, and otherwise a draw of the discrete `base_dist`."""

    arg_constraints = {"gate": constraints.unit_interval}

    def __init__(
        self,
        base_dist: Distribution,
        *,
        gate: Any = None,
        gate_logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if base_dist.event_shape or not base_dist.is_discrete:
            raise ValueError("only a discrete distribution of scalars can be zero-inflated")
        exactly_one(type(self).__name__, gate=gate, gate_logits=gate_logits)
        self.gate_logits = None if gate_logits is None else operand(gate_logits)
        self.gate = rule("probs_from_logits", self.gate_logits) if gate is None else operand(gate)
        self.base_dist = base_dist.expand(
            broadcast_shapes(shape_of(self.gate), base_dist.batch_shape)
        )
        super().__init__(self.base_dist.batch_shape, validate_args=validate_args)

    @property
    def support(self) -> Any:
        return self.base_dist.support

    @property
    def has_enumerate_support(self) -> Any:
        return self.base_dist.has_enumerate_support

    def _fields_of(self, name: str) -> tuple[str, ...]:
        return (name, "gate") if name == "gate_logits" else (name,)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        gate_key, base_key = random.split(key)
        closed = BernoulliProbs(self.gate).expand(self.batch_shape).sample(gate_key, sample_shape)
        return jnp.where(closed == 1, 0, self.base_dist.sample(base_key, sample_shape))

    def _log_prob(self, value: Any, checked: bool) -> Any:
        log_prob = density(self.base_dist, value, checked)
        if self.gate_logits is None:
            return rule("inflated_log_prob", self.gate, log_prob, value)
        return rule("inflated_log_prob_by_logits", self.gate_logits, log_prob, value)

    def _log_tail(self, value: Any, upper: bool) -> Any:
        return rule(
            "inflated_log_tail", self.gate, upper, value, log_tail(self.base_dist, value, upper)
        )

    @property
    def mean(self) -> Any:
        return rule("inflated_mean", self.gate, self.base_dist.mean)

    @property
    def variance(self) -> Any:
        return rule("inflated_variance", self.gate, self.base_dist.mean, self.base_dist.variance)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)


class ZeroInflatedProbs(ZeroInflatedDistribution):
    """With the gate as a probability."""

    def __init__(
        self, base_dist: Distribution, gate: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, gate=gate, validate_args=validate_args)


class ZeroInflatedLogits(ZeroInflatedDistribution):
    """With the gate as its logit."""

    arg_constraints = {"gate_logits": constraints.real}

    def __init__(
        self, base_dist: Distribution, gate_logits: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, gate_logits=gate_logits, validate_args=validate_args)


class ZeroInflatedPoisson(ZeroInflatedProbs):
    """0 with probability `gate`, and otherwise a Poisson count."""

    arg_constraints = {"gate": constraints.unit_interval, "rate": constraints.nonnegative}

    def __init__(self, gate: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        self.rate = operand(rate)
        base = Poisson(self.rate, validate_args=validate_args)
        super().__init__(base, gate, validate_args=validate_args)


def ZeroInflatedNegativeBinomial2(
    mean: Any,
    concentration: Any,
    *,
    gate: Any = None,
    gate_logits: Any = None,
    validate_args: bool | None = None,
) -> Distribution:
    """0 with probability `gate`, and otherwise a `NegativeBinomial2` count."""
    base = NegativeBinomial2(mean, concentration, validate_args=validate_args)
    return ZeroInflatedDistribution(
        base, gate=gate, gate_logits=gate_logits, validate_args=validate_args
    )
