"""The process of Wu, Pleiss and Cunningham (2022), where each value depends on its neighbours."""

from typing import Any

import numpy as np

import ebbtide
from ebbtide import linop
from ebbtide._tensors.creation import drawn, randn
from ebbtide._tensors.modes import no_grad
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.errors import ShapeError
from ebbtide.gp._checks import as_points, joined_points, require_finite
from ebbtide.gp.distributions import MultivariateNormal, independent, kl_divergence
from ebbtide.gp.module import Module
from ebbtide.gp.variational._distributions import MeanFieldVariationalDistribution
from ebbtide.gp.variational._strategies import UnwhitenedVariationalStrategy

__all__ = ["NNVariationalStrategy"]

_BLOCK = 1024  # Points are compared in pairs within a block, and through a tree with earlier ones.
_FIRST_SPREAD = 0.01

Numbers = np.ndarray[Any, Any]


def _tree(points: Numbers) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points)


def _earlier_neighbours(points: Numbers, k: int) -> Numbers:
    """For each point after the first k, the nearest k of those before it."""
    from scipy.spatial.distance import cdist

    found = []
    for start in range(k, len(points), _BLOCK):
        block = points[start : start + _BLOCK]
        distances, before = _tree(points[:start]).query(block, range(1, k + 1))
        within = np.where(np.tri(len(block), k=-1), cdist(block, block), np.inf)
        places = np.hstack([before, np.broadcast_to(start + np.arange(len(block)), within.shape)])
        nearest = np.argpartition(np.hstack([distances, within]), k - 1)[:, :k]
        found.append(np.take_along_axis(places, nearest, 1))
    return np.concatenate(found)


class NNVariationalStrategy(UnwhitenedVariationalStrategy):
    """The inducing points are the training inputs. Each call in training mode moves on to another
    batch of them, `current_training_indices`, which stands for x=None and estimates the divergence.
    """

    def __init__(
        self,
        model: Module,
        inducing_points: Any,
        variational_distribution: MeanFieldVariationalDistribution,
        k: int,
        training_batch_size: int | None = None,
        jitter_val: float | None = 1e-3,
        compute_full_kl: bool = False,
    ) -> None:
        if not isinstance(variational_distribution, MeanFieldVariationalDistribution):
            raise NotImplementedError("neighbours need a MeanFieldVariationalDistribution")
        super().__init__(model, inducing_points, variational_distribution, False, jitter_val)
        if self.inducing_points.ndim > 2:
            raise NotImplementedError("neighbours are found in one set of points, not in a batch")
        self.M, self.D = self.inducing_points.shape
        if not 0 < k < self.M:
            raise ValueError(f"k must be from 1 to {self.M - 1}, not {k}")
        self.k, self.compute_full_kl = k, compute_full_kl
        self.training_batch_size = training_batch_size or self.M
        self.current_training_indices: Tensor | None = None
        self._searched: Numbers | None = None
        self._waiting = self._shuffled_batches()
        self._total_training_batches = len(self._waiting)

    def _shuffled_batches(self) -> list[Numbers]:
        if self.training_batch_size == self.M:
            return [np.arange(self.M)]
        order = drawn(lambda key, _: ebbtide.random.permutation(key, self.M - self.k)).numpy()
        cuts = range(self.training_batch_size, len(order), self.training_batch_size)
        return [np.arange(self.k), *np.split(order + self.k, cuts)]

    def _search(self) -> None:
        points = np.asarray(self.inducing_points.array)
        if self._searched is None or not np.array_equal(points, self._searched):
            self._searched, self._all = np.array(points), _tree(np.array(points))
            self._earlier = _earlier_neighbours(points, self.k)

    def _start(self) -> None:
        q = self._variational_distribution
        with no_grad():
            prior = self.model.forward(self.inducing_points)
            q.variational_mean.copy_(prior.mean + q.mean_init_std * randn(q.shape()))
            q._variational_stddev.fill_(_FIRST_SPREAD)

    def _marginals(self, places: Numbers) -> tuple[Tensor, Tensor]:
        q = self._variational_distribution
        return q.variational_mean[..., places], q._variational_stddev[..., places] ** 2

    def _given(self, x: Tensor, places: Numbers, **kwargs: Any) -> tuple[Tensor, Tensor, Tensor]:
        """At each point, given its neighbours: the mean, the variance that they leave, and the
        variance that they pass on. The points go first, ahead of the model's own batch axes."""
        k, (values, variances) = self.k, self._marginals(places)
        groups = joined_points("inducing points", self.inducing_points[places], x.unsqueeze(-2))
        groups = groups[(None,) * (values.ndim + 1 - groups.ndim)].movedim(-3, 0)
        prior = self.model.forward(groups, **kwargs)
        level, matrix = prior.mean.movedim(0, -2), prior.covariance_matrix.movedim(0, -3)
        cross = matrix[..., :k, k]
        near = linop.to_linear_operator(matrix[..., :k, :k]).add_jitter(self.jitter_val)
        weights = near.solve(cross.unsqueeze(-1)).squeeze(-1)
        mean = level[..., k] + (weights * (values - level[..., :k])).sum(-1)
        return mean, matrix[..., k, k] - (weights * cross).sum(-1), (weights**2 * variances).sum(-1)

    def _divergence_of_first(self) -> Tensor:
        prior = self.model.forward(self.inducing_points[: self.k]).add_jitter(self.jitter_val)
        return kl_divergence(independent(*self._marginals(np.arange(self.k))), prior)

    def _divergence_of_later(self, places: Numbers) -> Tensor:
        mean, left, passed = self._given(
            self.inducing_points[places], self._earlier[places - self.k]
        )
        (value, variance), left = self._marginals(places), left + self.jitter_val
        misfit = (variance + passed + (value - mean) ** 2) / left
        return ((left / variance).log() + misfit - 1).sum(-1) / 2

    def kl_divergence(self) -> Tensor:
        self._search()
        batch = self.current_training_indices
        if self.compute_full_kl or not self.training or batch is None or len(batch) == self.M:
            later = np.arange(self.k, self.M)
            blocks = np.split(later, range(_BLOCK, len(later), _BLOCK))
            return sum(map(self._divergence_of_later, blocks), self._divergence_of_first())
        is_first = batch[0] < self.k
        part = self._divergence_of_first() if is_first else self._divergence_of_later(batch.numpy())
        return part * (self.M / len(batch))

    def __call__(self, x: Any, prior: bool = False, **kwargs: Any) -> MultivariateNormal:
        if prior:
            return self._prior_at(as_points(x), kwargs)
        self._start_once()
        if self.training:
            self._waiting = self._waiting or self._shuffled_batches()
            batch = self._waiting.pop(0)
            self.current_training_indices = as_tensor(batch)
            if x is None:
                return independent(*self._marginals(batch))
        if x is None:
            raise ValueError("only in training mode does x=None stand for the next batch")
        return self.forward(require_finite("inputs", as_points(x)), **kwargs)

    def forward(self, x: Tensor, **kwargs: Any) -> MultivariateNormal:  # type: ignore[override]
        """Independent marginals. In training, the training inputs have those of q itself."""
        if x.shape[-1] != self.D:
            raise ShapeError(f"the inducing points have {self.D} dimensions, not {x.shape[-1]}")
        self._search()
        rows = np.asarray(x.array)
        if self.training and x.ndim == 2:
            distances, places = self._all.query(rows)
            if not distances.any():
                return independent(*self._marginals(places))
        batch = self._variational_distribution.batch_shape
        if x.ndim > 2 and batch:
            raise NotImplementedError("a batch of models takes one set of points")
        mean, left, passed = self._given(
            x, self._all.query(rows, range(1, self.k + 1))[1], **kwargs
        )
        return independent(mean, left + passed)
