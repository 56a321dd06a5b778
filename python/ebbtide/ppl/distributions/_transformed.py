"""Distributions of a function of another's draws."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide.ppl._arrays import (
    Shape,
    rule,
    sum_rightmost,
    without_last,
)
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._tails import Derived, log_between, log_tail
from ebbtide.ppl.distributions.constraints import _widened
from ebbtide.ppl.distributions.transforms import AbsTransform, ComposeTransform, Transform
from ebbtide.tree_util import tree_leaves


class TransformedDistribution(Derived):
    """The distribution of `transforms` applied, in order, to draws of `base_distribution`."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.transforms: list[Transform] = (
            [transforms] if isinstance(transforms, Transform) else list(transforms)
        )
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError("transforms must be a Transform or a list of them")
        base = base_distribution
        if type(base) is TransformedDistribution:
            self.transforms = base.transforms + self.transforms
            base = base.base_dist
        whole = ComposeTransform(self.transforms)
        if len(base.shape()) < whole._input_dim:
            raise ValueError(
                f"the transforms need {whole._input_dim} axes, but draws have shape {base.shape()}"
            )
        shape = whole.forward_shape(base.shape())
        base = base.expand(without_last(whole.inverse_shape(shape), base.event_dim))
        self.base_dist: Distribution = base.to_event(max(whole._input_dim - base.event_dim, 0))
        batch_shape = without_last(shape, self.base_dist.event_dim + whole._growth)
        super().__init__(batch_shape, shape[len(batch_shape) :], validate_args=validate_args)

    @property
    def support(self) -> Any:
        reached = ComposeTransform(self.transforms)._reach(self.base_dist.support)
        return _widened(reached, self.event_dim)

    @property
    def has_rsample(self) -> bool:
        return self.base_dist.has_rsample

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return ComposeTransform(self.transforms)(self.base_dist.sample(key, sample_shape))

    def sample_with_intermediates(
        self, key: Any, sample_shape: Shape = ()
    ) -> tuple[Any, list[Any]]:
        """With each transform's input and by-products, which spare `log_prob` the inverses."""
        x, steps = self.base_dist.sample(key, sample_shape), []
        for transform in self.transforms:
            y, kept = transform.call_with_intermediates(x)
            steps.append([x, kept])
            x = y
        return x, steps

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        return self._log_prob(value, checked, intermediates)

    def _log_prob(self, value: Any, checked: bool, steps: Any = None) -> Any:
        y, event_dim, log_det = value, self.event_dim, 0.0
        for place, transform in reversed(list(enumerate(self.transforms))):
            x, kept = steps[place] if steps else (transform.inv(y), None)
            event_dim += transform.domain.event_dim - transform.codomain.event_dim
            part = transform.log_abs_det_jacobian(x, y, *([] if kept is None else [kept]))
            log_det = log_det + sum_rightmost(part, event_dim - transform.domain.event_dim)
            y = x
        # The support may be wider than the image of the base's, so the base checks for itself.
        log_prob = density(self.base_dist, y, True)
        log_prob = log_prob if self.base_dist.is_discrete else log_prob - log_det
        return self._rule_out(value, log_prob) if checked else log_prob

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)

    def _log_tail(self, value: Any, upper: bool) -> Any:
        whole = ComposeTransform(self.transforms)
        sign, x = whole.sign, whole.inv(value)
        # A falling map makes "at most" into "at least", which for a count is more than one less.
        points = x, jnp.ceil(x) - 1 if self.base_dist.is_discrete else x
        found = _by_sign(
            sign, lambda falls: log_tail(self.base_dist, points[falls], upper != falls)
        )
        low = getattr(self.support, "lower_bound", -math.inf)
        high = getattr(self.support, "upper_bound", math.inf)
        before, after = (0.0, -math.inf) if upper else (-math.inf, 0.0)
        is_before = value < low if self.base_dist.is_discrete else value <= low
        return jnp.where(is_before, before, jnp.where(value >= high, after, found))

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        whole, levels = ComposeTransform(self.transforms), (log_below, log_above)
        below = _by_sign(whole.sign, lambda falls: levels[falls])
        above = _by_sign(whole.sign, lambda falls: levels[not falls])
        return whole(self.base_dist._quantile(below, above))


def _by_sign(sign: Any, compute: Callable[[bool], Any]) -> Any:
    """`compute` is told whether the map falls."""
    if isinstance(sign, int):
        return compute(sign < 0)
    return jnp.where(sign < 0, compute(True), compute(False))


class FoldedDistribution(TransformedDistribution):
    """The absolute value of a scalar."""

    support = constraints.nonnegative

    def __init__(self, base_dist: Distribution, *, validate_args: bool | None = None) -> None:
        if base_dist.event_shape:
            raise ValueError("only a distribution of scalars can be folded")
        super().__init__(base_dist, AbsTransform(), validate_args=validate_args)

    def _log_prob(self, value: Any, checked: bool, steps: Any = None) -> Any:
        sides = (density(self.base_dist, side, True) for side in (value, -value))
        log_prob = rule("folded_log_prob", *sides)
        return self._rule_out(value, log_prob) if checked else log_prob

    def _log_tail(self, value: Any, upper: bool) -> Any:
        base, size = self.base_dist, rule("widened", jnp.where(value < 0, 0.0, value))
        outside = rule("folded_log_prob", base.log_sf(size), base.log_cdf(-size))
        sides = log_between(base, -size, size), outside
        share = rule("log_share", sides[upper], sides[not upper], 0.0)
        return share.astype(jnp.result_type(float, value, *tree_leaves(base)))
