"""Distributions cut off below, above, or both."""

import math
from typing import Any

from ebbtide import random
from ebbtide.ppl._arrays import Shape, broadcast_shapes, default_float, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._family import Family
from ebbtide.ppl.distributions.continuous import (
    Cauchy,
    Laplace,
    Logistic,
    Normal,
    SoftLaplace,
    StudentT,
)
from ebbtide.ppl.distributions.distribution import Distribution, density

__all__ = [
    "LeftTruncatedDistribution",
    "RightTruncatedDistribution",
    "TruncatedCauchy",
    "TruncatedDistribution",
    "TruncatedNormal",
    "TwoSidedTruncatedDistribution",
]

_SYMMETRIC = (Cauchy, Laplace, Logistic, Normal, SoftLaplace, StudentT)


class _CutNormal(Family):
    loc: Any
    scale: Any

    def __init__(self, *values: Any, validate_args: bool | None) -> None:
        self._bind(validate_args, *values)

    @property
    def base_dist(self) -> Normal:
        return Normal(self.loc, self.scale)


class _TwoSidedNormal(_CutNormal, row="truncated_normal"):
    pass


class _LeftNormal(_CutNormal, row="left_truncated_normal"):
    pass


class _RightNormal(_CutNormal, row="right_truncated_normal"):
    pass


for _cut in (_TwoSidedNormal, _LeftNormal, _RightNormal):
    _cut.__name__ = "TruncatedNormal"  # As errors should call them.


class _Truncated(Distribution):
    """Any distribution of real scalars that has a `cdf`, and an `icdf` for sampling."""

    def __init__(
        self, base_dist: Distribution, low: Any, high: Any, validate_args: bool | None
    ) -> None:
        if base_dist.event_shape or base_dist.is_discrete:
            raise ValueError("only a continuous distribution of scalars can be truncated")
        self.base_dist = base_dist
        self.low, self.high = (
            operand(getattr(base_dist.support, name, default) if end is None else end)
            for end, name, default in (
                (low, "lower_bound", -math.inf),
                (high, "upper_bound", math.inf),
            )
        )
        self.support = constraints.interval(self.low, self.high)
        ends = broadcast_shapes(shape_of(self.low), shape_of(self.high))
        super().__init__(broadcast_shapes(base_dist.batch_shape, ends), validate_args=validate_args)

    @property
    def has_rsample(self) -> bool:
        return self.base_dist.has_rsample

    def _mirrored(self, x: Any) -> Any:
        if not isinstance(self.base_dist, _SYMMETRIC):
            return x
        return rule("mirrored", self.base_dist.get_args()["loc"], self.low, x)

    def _ends(self) -> list[Any]:
        return [self.base_dist.cdf(self._mirrored(end)) for end in (self.low, self.high)]

    def _log_prob(self, value: Any, checked: bool) -> Any:
        log_prob = rule(
            "truncated_log_prob", *self._ends(), density(self.base_dist, value, checked)
        )
        return self._rule_out(value, log_prob) if checked else log_prob

    def cdf(self, value: Any) -> Any:
        return rule("truncated_cdf", *self._ends(), self.base_dist.cdf(self._mirrored(value)))

    def icdf(self, q: Any) -> Any:
        x = self._mirrored(self.base_dist.icdf(rule("truncated_probability", *self._ends(), q)))
        return x.clip(self.low, self.high)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return self.icdf(random.uniform(key, self.shape(sample_shape), default_float()))

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)


def TruncatedDistribution(
    base_dist: Distribution, low: Any = None, high: Any = None, *, validate_args: bool | None = None
) -> Distribution:
    low, high = (None if isinstance(x, float) and math.isinf(x) else x for x in (low, high))
    if low is None and high is None:
        return base_dist
    if type(base_dist) is not Normal:
        return _Truncated(base_dist, low, high, validate_args)
    kind = _RightNormal if low is None else _LeftNormal if high is None else _TwoSidedNormal
    ends = [end for end in (low, high) if end is not None]
    return kind(*base_dist._values(), *ends, validate_args=validate_args)


def LeftTruncatedDistribution(
    base_dist: Distribution, low: Any = 0.0, *, validate_args: bool | None = None
) -> Distribution:
    return TruncatedDistribution(base_dist, low=low, validate_args=validate_args)


def RightTruncatedDistribution(
    base_dist: Distribution, high: Any = 0.0, *, validate_args: bool | None = None
) -> Distribution:
    return TruncatedDistribution(base_dist, high=high, validate_args=validate_args)


def TwoSidedTruncatedDistribution(
    base_dist: Distribution, low: Any = 0.0, high: Any = 1.0, *, validate_args: bool | None = None
) -> Distribution:
    return TruncatedDistribution(base_dist, low, high, validate_args=validate_args)


def TruncatedNormal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    low: Any = None,
    high: Any = None,
    validate_args: bool | None = None,
) -> Distribution:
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
    base = Cauchy(loc, scale, validate_args=validate_args)
    return TruncatedDistribution(base, low, high, validate_args=validate_args)
