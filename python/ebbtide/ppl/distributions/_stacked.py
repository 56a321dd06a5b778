"""The distribution of a site inside a scan, over all the steps."""

from collections.abc import Callable, Sequence
from typing import Any

import ebbtide
from ebbtide import random
from ebbtide.ppl._arrays import Shape, broadcast_against, shape_of
from ebbtide.ppl.distributions._bijections import biject_to
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution, density
from ebbtide.tree_util import PyTreeDef, tree_flatten


class Stacked(Distribution):
    """One step's distribution, flattened. The `varying` leaves have a row for each step."""

    def __init__(
        self,
        tree: PyTreeDef,
        leaves: list[Any],
        varying: Sequence[int],
        length: int,
        batch_shape: Shape,
        event_shape: Shape,
    ) -> None:
        self._tree, self._leaves, self._varying = tree, leaves, varying
        self._batch_shape, self._event_shape = (length, *batch_shape), event_shape

    def _step(self, rows: Sequence[Any]) -> Distribution:
        leaves = list(self._leaves)
        for place, row in zip(self._varying, rows):
            leaves[place] = row
        return self._tree.unflatten(leaves)

    def _each_step(self, function: Callable[..., Any], *rows: Any) -> Any:
        varying = [self._leaves[place] for place in self._varying]
        mapped = lambda own, *others: function(self._step(own), *others)
        return ebbtide.vmap(mapped, axis_size=self.batch_shape[0])(varying, *rows)

    def _first_step(self) -> Distribution:
        return self._step(
            [
                self._leaves[place].sum(0) if not self.batch_shape[0] else self._leaves[place][0]
                for place in self._varying
            ]
        )

    def _aligned(self, x: Any, inner_dims: int) -> Any:
        """One step's array, with as many axes as its batch, so that the steps go before them."""
        return broadcast_against(x, (1,) * (len(self.batch_shape) - 1 + inner_dims))

    @property
    def is_discrete(self) -> bool:
        return self._first_step().is_discrete

    @property
    def has_rsample(self) -> bool:
        return self._first_step().has_rsample

    @property
    def support(self) -> Any:
        support = self._first_step().support
        bounds, tree = tree_flatten(support)
        if not bounds:
            return support
        of_step = lambda d: [self._aligned(b, self.event_dim) for b in tree_flatten(d.support)[0]]
        return tree.unflatten(self._each_step(of_step))

    @property
    def mean(self) -> Any:
        return self._each_step(lambda d: d.mean)

    @property
    def variance(self) -> Any:
        return self._each_step(lambda d: d.variance)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        keys = random.split(key, self.batch_shape[0])
        draws = self._each_step(lambda d, k: d.sample(k, sample_shape), keys)
        return ebbtide.numpy.moveaxis(draws, 0, len(sample_shape))

    def _rows(self, value: Any) -> Any:
        missing = len(shape_of(value)) < len(self.shape())
        return broadcast_against(value, self.shape()) if missing else value

    def _log_prob(self, value: Any, checked: bool) -> Any:
        return self._each_step(lambda d, x: density(d, x, checked), self._rows(value))

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        """From the unconstrained values, since those that left the scan may have rounded to an end
        of the support, and no longer show how they were made."""
        of_step = lambda d, free: density(d, biject_to(d.support)(free), checked)
        return self._each_step(of_step, *intermediates)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        found: list[Condition] = []

        def of_step(d: Distribution, x: Any) -> list[tuple[Any, Any]]:
            conditions = d._conditions(x, thorough)
            found[:] = [c._replace(value=None, holds=None) for c in conditions]
            return [
                (
                    broadcast_against(
                        self._aligned(c.value, c.inner_dims + c.event_dim),
                        shape_of(c.holds) + (1,) * c.event_dim,
                    )
                    if thorough
                    else None,
                    self._aligned(c.holds, c.inner_dims),
                )
                for c in conditions
            ]

        arrays = self._each_step(of_step, None if value is None else self._rows(value))
        return [c._replace(value=x, holds=holds) for c, (x, holds) in zip(found, arrays)]
