"""Observations that are known only to lie beyond a value, or between two.

The flags say how an observation is scored, and change nothing about draws.
"""

from typing import Any, ClassVar

from ebbtide import numpy as jnp
from ebbtide._core import try_concrete
from ebbtide.ppl._arrays import Shape, broadcast_shapes, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._tails import is_high, log_between_tails, log_tail

__all__ = ["IntervalCensoredDistribution", "LeftCensoredDistribution", "RightCensoredDistribution"]


class _Censored(Distribution):
    def _censor(
        self, base_dist: Distribution, event_shape: Shape, validate_args: bool | None, **flags: Any
    ) -> None:
        if base_dist.event_shape:
            raise ValueError("only a distribution of scalars can be censored")
        self.base_dist, batch_shape = base_dist, base_dist.batch_shape
        for name, flag in flags.items():
            setattr(self, name, operand(flag))
            batch_shape = broadcast_shapes(batch_shape, shape_of(flag))
        Distribution.__init__(self, batch_shape, event_shape, validate_args=validate_args)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return self.base_dist.expand(self.batch_shape).sample(key, sample_shape)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)


class _OneSided(_Censored):
    arg_constraints = {"censored": constraints.boolean}
    censored: Any
    _is_above: ClassVar[bool]

    def __init__(
        self, base_dist: Distribution, censored: Any = False, *, validate_args: bool | None = None
    ) -> None:
        self._censor(base_dist, (), validate_args, censored=censored)

    @property
    def support(self) -> Any:
        return self.base_dist.support

    def _value_conditions(self, value: Any, thorough: bool) -> list[Condition]:
        """A bound may be an end that the support leaves out, such as a time of 0."""
        found = super()._value_conditions(value, thorough)
        end = constraints._ends(self.support)[not self._is_above] if found else None
        if end is None:
            return found
        is_at_end = jnp.asarray(self.censored, bool) & (value == end)
        return [c._replace(holds=c.holds | is_at_end) for c in found]

    def _log_prob(self, value: Any, checked: bool) -> Any:
        beyond = log_tail(self.base_dist, value, self._is_above)
        return jnp.where(self.censored, beyond, density(self.base_dist, value, checked))


class LeftCensoredDistribution(_OneSided):
    """Where `censored`, the true value is at most the observation."""

    _is_above = False


class RightCensoredDistribution(_OneSided):
    """Where `censored`, the true value is above the observation."""

    _is_above = True


class IntervalCensoredDistribution(_Censored):
    """An observation is a pair (low, high), and the true value lies between. Where `left_censored`
    it is below high; where `right_censored`, above low; and where both, outside the pair."""

    arg_constraints = {"left_censored": constraints.boolean, "right_censored": constraints.boolean}
    support = constraints.dependent(event_dim=1)
    left_censored: Any
    right_censored: Any

    def __init__(
        self,
        base_dist: Distribution,
        left_censored: Any,
        right_censored: Any,
        *,
        validate_args: bool | None = None,
    ) -> None:
        flags = {"left_censored": left_censored, "right_censored": right_censored}
        self._censor(base_dist, (2,), validate_args, **flags)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        if shape_of(value)[-1:] != (2,):
            raise ValueError(f"an observation is a pair, but these have shape {shape_of(value)}")
        base, low, high = self.base_dist, value[..., 0], value[..., 1]
        left, right = jnp.asarray(self.left_censored, bool), jnp.asarray(self.right_censored, bool)
        # Two tails serve every case. The first is all that one flag alone needs.
        upper = jnp.where(left | right, right, is_high(base, low))
        near_is_low = upper & ~left
        near = log_tail(base, jnp.where(near_is_low, low, high), upper)
        far = log_tail(base, jnp.where(near_is_low, high, low), near_is_low)
        inside = log_between_tails(base, low, high, near, far)
        if _may_hold(low == high):
            inside = jnp.where(low == high, density(base, low, True), inside)
        if _may_hold(left & right):
            near = jnp.where(left & right, rule("folded_log_prob", near, far), near)
        return jnp.where(left | right, near, inside)


def is_censored(d: Distribution) -> bool:
    """Whether it is, within any wrappers."""
    while not isinstance(d, _Censored) and hasattr(d, "base_dist"):
        d = d.base_dist
    return isinstance(d, _Censored)


def _may_hold(flags: Any) -> bool:
    known = try_concrete(jnp.any(flags))
    return known is None or bool(known)
