"""Distributions of angles and directions."""

from typing import Any

from ebbtide import random
from ebbtide.ppl._arrays import Shape, broadcast_against, broadcast_shapes, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.ppl.distributions._family import Family
from ebbtide.ppl.distributions.continuous import VonMises

__all__ = ["ProjectedNormal", "SineSkewed", "VonMises"]


class ProjectedNormal(Family, row="projected_normal"):
    """The direction of a standard normal vector about `concentration`. So is its `mean`."""

    concentration: Any

    def __init__(self, concentration: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, concentration, event_shape=shape_of(concentration)[-1:])

    @property
    def mode(self) -> Any:
        return self.mean


class SineSkewed(Distribution):
    """Skews a distribution of vectors of angles that is symmetric about its mean."""

    arg_constraints = {"skewness": constraints.l1_ball}
    support = constraints.independent(constraints.circular, 1)

    def __init__(
        self, base_dist: Distribution, skewness: Any, *, validate_args: bool | None = None
    ) -> None:
        self.base_dist, self.skewness = base_dist, operand(skewness)
        if base_dist.event_dim != 1 or base_dist.event_shape != shape_of(self.skewness)[-1:]:
            raise ValueError("the skewness needs one element for each angle of the base's event")
        batch_shape = broadcast_shapes(base_dist.batch_shape, self.skewness.shape[:-1])
        super().__init__(batch_shape, base_dist.event_shape, validate_args=validate_args)

    @property
    def mean(self) -> Any:
        """The centre of the base."""
        return broadcast_against(self.base_dist.mean, self.shape())

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        base_key, side_key = random.split(key)
        draws = self.base_dist.expand(self.batch_shape).sample(base_key, sample_shape)
        uniform = random.uniform(side_key, draws.shape[:-1], draws.dtype)
        return rule("skew_draw", self.skewness, self.mean, uniform, draws)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        skew = rule("skew_log_factor", self.skewness, value - self.mean)
        return density(self.base_dist, value, checked) + skew

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(None, thorough) + super()._conditions(value, thorough)
