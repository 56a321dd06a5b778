"""The distribution of a site inside a cond, over both branches."""

import copy
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._engine.array_types import PyTree
from ebbtide.ppl._arrays import Shape
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.tree_util import tree_map


def choose(pred: Any, first: PyTree, second: PyTree) -> PyTree:
    return tree_map(lambda x, y: x if x is y else jnp.where(pred, x, y), first, second)


class Either(Distribution):
    def __init__(self, site: str, pred: Any, first: Distribution, second: Distribution) -> None:
        supports: list[Any] = [constraints._elementary(d.support) for d in (first, second)]
        if {id(x) for x in supports} == {id(constraints.positive), id(constraints.nonnegative)}:
            supports = [constraints.nonnegative] * 2
        kinds = [getattr(support, "_name", type(support)) for support in supports]
        if first.shape() != second.shape() or kinds[0] != kinds[1]:
            raise ValueError(
                f"site '{site}' must have one shape and one kind of support in both branches of "
                f"the cond, not {first!r} on {supports[0]!r} and {second!r} on {supports[1]!r}"
            )
        support: Any = constraints._unsourced(supports[0])
        if getattr(support, "_bounds", ()):
            support = copy.copy(support)
            support._bounds = choose(pred, *(each._bounds for each in supports))
        self.support = constraints._widened(support, first.event_dim)
        self._pred, self._first, self._second = pred, first, second
        self._batch_shape, self._event_shape = first.batch_shape, first.event_shape

    @property
    def has_rsample(self) -> bool:
        return self._first.has_rsample and self._second.has_rsample

    def _masked(self) -> tuple[Distribution, Distribution]:
        return self._first.mask(self._pred), self._second.mask(~self._pred)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return choose(self._pred, *(d.sample(key, sample_shape) for d in self._masked()))

    def _log_prob(self, value: Any, checked: bool) -> Any:
        first, second = (density(d, value, checked) for d in self._masked())
        return first + second

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return [condition for d in self._masked() for condition in d._conditions(value, thorough)]
