"""Distributions cut off below, above, or both."""

import math
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.ppl._arrays import Shape, add_last_axes, broadcast_shapes, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._family import Family
from ebbtide.ppl.distributions._tails import Derived, log_between, log_tail, log_tails
from ebbtide.ppl.distributions.continuous import (
    Cauchy,
    Chi2,
    Exponential,
    Gamma,
    HalfNormal,
    Laplace,
    Logistic,
    Normal,
)
from ebbtide.scipy.special import log_expit
from ebbtide.tree_util import tree_leaves

__all__ = [
    "DoublyTruncatedPowerLaw",
    "LeftTruncatedDistribution",
    "LeftTruncatedGamma",
    "LowerTruncatedPowerLaw",
    "RightTruncatedDistribution",
    "RightTruncatedGamma",
    "TruncatedCauchy",
    "TruncatedDistribution",
    "TruncatedGamma",
    "TruncatedNormal",
    "TwoSidedTruncatedDistribution",
    "TwoSidedTruncatedGamma",
]

_LIGHT_TAILED = (Chi2, Exponential, Gamma, HalfNormal, Laplace, Logistic)


class _CutNormal(Family):
    """A truncated normal has a row of its own, which is faster and has moments."""

    def __init__(self, *values: Any) -> None:
        self._bind(False, *values)
        self._validate_args = True

    @property
    def base_dist(self) -> Normal:
        return Normal(*self._values()[:2])


class _TwoSidedNormal(_CutNormal, row="truncated_normal"):
    pass


class _LeftNormal(_CutNormal, row="left_truncated_normal"):
    pass


class _RightNormal(_CutNormal, row="right_truncated_normal"):
    pass


def _is_open(end: Any, side: int) -> bool:
    return end is None or (isinstance(end, float) and end == side * math.inf)


def _inner(end: Any, bound: Any, side: int) -> Any:
    """Whichever of a cut and the base's own bound lies further in."""
    if _is_open(end, side) or _is_open(bound, side):
        return end if _is_open(bound, side) else bound
    is_inside = end <= bound if side > 0 else end >= bound
    return (
        (end if is_inside else bound)
        if isinstance(is_inside, bool)
        else jnp.where(is_inside, end, bound)
    )


class _Truncated(Derived):
    """Any distribution of real scalars that has a `cdf`, and an `icdf` for sampling."""

    def __init__(
        self, base_dist: Distribution, low: Any, high: Any, validate_args: bool | None
    ) -> None:
        if base_dist.event_shape or base_dist.is_discrete:
            raise ValueError("only a continuous distribution of scalars can be truncated")
        self.base_dist, self.low, self.high = base_dist, operand(low), operand(high)
        ends = broadcast_shapes(shape_of(self.low), shape_of(self.high))
        super().__init__(broadcast_shapes(base_dist.batch_shape, ends), validate_args=validate_args)

    @property
    def loc(self) -> Any:
        return self.base_dist.loc  # type: ignore[attr-defined]

    @property
    def scale(self) -> Any:
        return self.base_dist.scale  # type: ignore[attr-defined]

    def _ends(self) -> tuple[Any, Any]:
        low, high = constraints._ends(self.base_dist.support)
        return _inner(self.low, low, -1), _inner(self.high, high, 1)

    @property
    def support(self) -> Any:
        low, high = self._ends()
        if _is_open(high, 1):
            return constraints.real if _is_open(low, -1) else constraints.greater_than_eq(low)
        return (
            constraints.less_than_eq(high) if _is_open(low, -1) else constraints.interval(low, high)
        )

    @property
    def has_rsample(self) -> bool:
        return self.base_dist.has_rsample

    def _normal(self) -> Family | None:
        if type(self.base_dist) is not Normal:
            return None
        if _is_open(self.high, 1):
            return _LeftNormal(self.loc, self.scale, self.low)
        if _is_open(self.low, -1):
            return _RightNormal(self.loc, self.scale, self.high)
        return _TwoSidedNormal(self.loc, self.scale, self.low, self.high)

    def _float_type(self, *values: Any) -> Any:
        return jnp.result_type(float, self.low, self.high, *tree_leaves(self.base_dist), *values)

    def _wide_ends(self) -> list[Any]:
        """Differences of tails need more digits than their results."""
        return [rule("widened", end) for end in self._ends()]

    def _log_prob(self, value: Any, checked: bool) -> Any:
        if normal := self._normal():
            return normal._log_prob(value, checked)
        base = self.base_dist
        log_prob = density(base, value, checked)
        if _is_open(self.high, 1):
            mass = base.log_sf(self.low)
        elif _is_open(self.low, -1):
            mass = base.log_cdf(self.high)
        else:
            mass = log_between(base, *self._wide_ends()).astype(log_prob.dtype)
        log_prob = rule("log_ratio", log_prob, mass)
        return self._rule_out(value, log_prob) if checked else log_prob

    def _log_tail(self, value: Any, upper: bool) -> Any:
        if normal := self._normal():
            return log_tail(normal, value, upper)
        base, (low, high), x = self.base_dist, self._wide_ends(), rule("widened", value)
        sides = log_between(base, low, x), log_between(base, x, high)
        share = rule("log_share", sides[upper], sides[not upper], log_between(base, low, high))
        before, after = (0.0, -math.inf) if upper else (-math.inf, 0.0)
        share = jnp.where(x <= low, before, jnp.where(x >= high, after, share))
        return share.astype(self._float_type(value))

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        if normal := self._normal():
            return normal._quantile(log_below, log_above)
        return self._wide_quantile(log_below, log_above).astype(self._float_type(log_below))

    def _wide_quantile(self, log_below: Any, log_above: Any) -> Any:
        base, (low, high) = self.base_dist, self._wide_ends()
        mass = log_between(base, low, high)
        below = rule("truncated_level", base.log_cdf(low), log_below, mass)
        x = base._quantile(below, rule("truncated_level", base.log_sf(high), log_above, mass))
        for end, side, level in ((low, 1, log_below), (high, -1, log_above)):
            there = *log_tails(base, end), level, mass, density(base, end, True)
            x = rule("truncated_near_end", end, side, *there, x)
        x = jnp.where(x < low, low, jnp.where(x > high, high, x))
        return jnp.where(mass > -math.inf, x, math.nan)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        if normal := self._normal():
            return normal.sample(key, sample_shape)
        uniform = random.uniform(key, self.shape(sample_shape), self._float_type())
        return self.icdf(rule("off_zero", uniform))

    def _moment(self, name: str) -> Any:
        """But for a normal's, by quadrature over the quantiles, which a heavy tail would defeat."""
        if normal := self._normal():
            return getattr(normal, name)
        low, high = self._ends()
        if _is_open(low, -1) or _is_open(high, 1):
            if type(self.base_dist) is Cauchy:
                return jnp.full(self.batch_shape, math.nan)
            if type(self.base_dist) not in _LIGHT_TAILED:
                raise self._lacks(name)
        logits = add_last_axes(rule("node_logits", rule("widened", 0.0)), len(self.batch_shape))
        values = self._wide_quantile(log_expit(logits), log_expit(-logits))
        return rule(f"{name}_at_nodes", jnp.moveaxis(values, 0, -1)).astype(self._float_type())

    @property
    def mean(self) -> Any:
        return self._moment("mean")

    @property
    def variance(self) -> Any:
        return self._moment("variance")

    def entropy(self) -> Any:
        normal = self._normal()
        return normal.entropy() if normal else super().entropy()

    def _own_conditions(self, thorough: bool) -> list[Condition]:
        found = super()._own_conditions(thorough)
        if thorough and not (_is_open(self.low, -1) or _is_open(self.high, 1)):
            found += self._condition("high", constraints.greater_than(self.low), self.high, True)
        return found

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)


class LeftTruncatedDistribution(_Truncated):
    """`base_dist`, given that its value is at least `low`."""

    arg_constraints = {"low": constraints._named("extended")}
    reparametrized_params = ["low"]

    def __init__(
        self, base_dist: Distribution, low: Any = 0.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, low, math.inf, validate_args)


class RightTruncatedDistribution(_Truncated):
    """`base_dist`, given that its value is at most `high`."""

    arg_constraints = {"high": constraints._named("extended")}
    reparametrized_params = ["high"]

    def __init__(
        self, base_dist: Distribution, high: Any = 0.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, -math.inf, high, validate_args)


class TwoSidedTruncatedDistribution(_Truncated):
    """`base_dist`, given that its value is from `low` to `high`."""

    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    reparametrized_params = ["low", "high"]

    def __init__(
        self,
        base_dist: Distribution,
        low: Any = 0.0,
        high: Any = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(base_dist, low, high, validate_args)


class LeftTruncatedGamma(LeftTruncatedDistribution):
    """A Gamma, given that its value is at least `low`."""


class RightTruncatedGamma(RightTruncatedDistribution):
    """A Gamma, given that its value is at most `high`."""


class TwoSidedTruncatedGamma(TwoSidedTruncatedDistribution):
    """A Gamma, given that its value is from `low` to `high`."""


def TruncatedDistribution(
    base_dist: Distribution, low: Any = None, high: Any = None, *, validate_args: bool | None = None
) -> Distribution:
    """`base_dist` cut at whichever bounds are given."""
    is_gamma = isinstance(base_dist, Gamma)
    if _is_open(high, 1):
        left = LeftTruncatedGamma if is_gamma else LeftTruncatedDistribution
        return base_dist if _is_open(low, -1) else left(base_dist, low, validate_args=validate_args)
    if _is_open(low, -1):
        right = RightTruncatedGamma if is_gamma else RightTruncatedDistribution
        return right(base_dist, high, validate_args=validate_args)
    both = TwoSidedTruncatedGamma if is_gamma else TwoSidedTruncatedDistribution
    return both(base_dist, low, high, validate_args=validate_args)


def TruncatedNormal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    low: Any = None,
    high: Any = None,
    validate_args: bool | None = None,
) -> Distribution:
    """A Normal cut at whichever bounds are given."""
    base = Normal(loc, scale, validate_args=validate_args)
    return TruncatedDistribution(base, low, high, validate_args=validate_args)


def TruncatedCauchy(
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    low: Any = None,
    high: Any = None,
    validate_args: bool | None = None,
) -> Distribution:
    """A Cauchy cut at whichever bounds are given."""
    base = Cauchy(loc, scale, validate_args=validate_args)
    return TruncatedDistribution(base, low, high, validate_args=validate_args)


def TruncatedGamma(
    concentration: Any = 1.0,
    rate: Any = 1.0,
    *,
    low: Any = None,
    high: Any = None,
    validate_args: bool | None = None,
) -> Distribution:
    """A Gamma cut at whichever bounds are given."""
    base = Gamma(concentration, rate, validate_args=validate_args)
    return TruncatedDistribution(base, low, high, validate_args=validate_args)


class LowerTruncatedPowerLaw(Family, row="lower_truncated_power_law"):
    """Its density is proportional to x ** alpha from `low` on."""

    _other_forms = {"alpha": constraints.less_than(-1.0)}

    def __init__(self, alpha: Any, low: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, alpha, low)


class DoublyTruncatedPowerLaw(Family, row="doubly_truncated_power_law"):
    """Its density is proportional to x ** alpha from `low` to `high`."""

    _other_forms = {"low": constraints.dependent, "high": constraints.dependent}

    def __init__(
        self, alpha: Any, low: Any, high: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, alpha, low, high)
