"""Strategies with more inducing points: for the mean alone, or on a grid."""

import math
from typing import Any

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array, is_tracing
from ebbtide._tensors.calls import apply, defer
from ebbtide._tensors.matrix import as_matrix
from ebbtide._tensors.modes import get_default_dtype
from ebbtide._tensors.tensor import Tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._checks import as_points, joined_points
from ebbtide.gp.distributions import MultivariateNormal, kl_divergence
from ebbtide.gp.module import Module
from ebbtide.gp.utils.grid import create_data_from_grid, create_grid
from ebbtide.gp.variational._distributions import (
    DeltaVariationalDistribution,
    _VariationalDistribution,
)
from ebbtide.gp.variational._strategies import VariationalStrategy


class OrthogonallyDecoupledVariationalStrategy(VariationalStrategy):
    """Adds to another strategy's mean a term on further points (Salimbeni and others, 2018)."""

    def __init__(
        self,
        covar_variational_strategy: VariationalStrategy,
        inducing_points: Any,
        variational_distribution: DeltaVariationalDistribution,
        jitter_val: float | None = None,
    ) -> None:
        if not isinstance(variational_distribution, DeltaVariationalDistribution):
            raise NotImplementedError("the mean's own points take a DeltaVariationalDistribution")
        base = covar_variational_strategy
        super().__init__(base, inducing_points, variational_distribution, jitter_val=jitter_val)
        self.base_variational_strategy = base

    @property
    def prior_distribution(self) -> MultivariateNormal:
        return self.model(self.inducing_points).add_jitter(self.jitter_val)

    def _start(self) -> None:
        q = self._variational_distribution
        q.initialize_variational_distribution(q._standard())

    def _prior_at(self, x: Tensor, kwargs: dict[str, Any]) -> MultivariateNormal:
        return self.model(x, prior=True, **kwargs)

    def _predict(
        self, x: Tensor, points: Tensor, mean: Tensor, covariance: Any, kwargs: dict[str, Any]
    ) -> MultivariateNormal:
        count = points.shape[-2]
        joint = self.model(joined_points("inducing points", points, x), **kwargs)
        cross = joint.lazy_covariance_matrix[..., count:, :count]
        return joint[..., count:] + (cross @ mean.unsqueeze(-1)).squeeze(-1)

    def kl_divergence(self) -> Tensor:
        weights = self.variational_distribution.mean.unsqueeze(-1)
        spread = self.prior_distribution.lazy_covariance_matrix
        return self.model.kl_divergence() + (weights * (spread @ weights)).sum((-2, -1)) / 2


class BatchDecoupledVariationalStrategy(VariationalStrategy):
    """The mean and the covariance each have their own inducing points and hyperparameters, along a
    batch axis of size 2 (Jankowiak, Pleiss and Gardner, 2020)."""

    def __init__(
        self,
        model: Module,
        inducing_points: Any,
        variational_distribution: _VariationalDistribution,
        learn_inducing_locations: bool = True,
        mean_var_batch_dim: int | None = None,
        jitter_val: float | None = None,
    ) -> None:
        if isinstance(variational_distribution, DeltaVariationalDistribution):
            raise NotImplementedError(
                "a DeltaVariationalDistribution has no covariance to decouple"
            )
        if mean_var_batch_dim is not None and mean_var_batch_dim >= 0:
            raise ValueError(f"mean_var_batch_dim must be negative, not {mean_var_batch_dim}")
        self.mean_var_batch_dim, axis = mean_var_batch_dim, (mean_var_batch_dim or -1) - 2
        points = as_points(inducing_points).unsqueeze(axis).repeat_interleave(2, axis)
        super().__init__(
            model, points, variational_distribution, learn_inducing_locations, jitter_val
        )

    def _predict(
        self, x: Tensor, points: Tensor, mean: Tensor, covariance: Any, kwargs: dict[str, Any]
    ) -> MultivariateNormal:
        dim = self.mean_var_batch_dim or -1

        def for_both(values: Tensor, own_axes: int) -> Tensor:
            return values.unsqueeze(dim - own_axes) if values.ndim >= own_axes - dim else values

        spread = as_matrix(for_both(covariance.to_dense(), 2))
        both = super()._predict(for_both(x, 2), points, for_both(mean, 1), spread, kwargs)
        second = (..., 1, *[slice(None)] * (1 - dim))
        matrix = both.lazy_covariance_matrix[second].with_diagonal(both.variance.select(dim - 1, 1))
        return MultivariateNormal(both.mean.select(dim - 1, 0), matrix)

    def kl_divergence(self) -> Tensor:
        """As in GPyTorch, the mean counts by its log density, which adds a constant."""
        count = self._variational_distribution.num_inducing_points
        return super().kl_divergence() + count * math.log(2 * math.pi) / 2


def _interpolated(x: Array, grid: Array, mean: Array, covariance: Any) -> tuple[Array, Any]:
    sizes = (len(grid),) * x.shape[-1]
    # The inducing points' first dimension varies fastest.
    rows, lines = x.reshape(-1, x.shape[-1])[:, ::-1], grid[:, ::-1]
    weights = numerics.interpolation(
        rows, lines[0], (lines[-1] - lines[0]) / (len(grid) - 1), sizes
    )
    if x.ndim > 2:
        weights = linop.DenseLinearOperator(weights.to_dense().reshape(*x.shape[:-1], -1))
    return (weights @ mean[..., None])[..., 0], weights @ (covariance @ weights.mT)


class GridInterpolationVariationalStrategy(VariationalStrategy):
    """The process is interpolated from its values on a grid (Wilson and others, 2016)."""

    def __init__(
        self,
        model: Module,
        grid_size: int,
        grid_bounds: Any,
        variational_distribution: _VariationalDistribution,
    ) -> None:
        lines = create_grid([grid_size] * len(grid_bounds), grid_bounds, dtype=get_default_dtype())
        super().__init__(model, create_data_from_grid(lines), variational_distribution, False)
        self.register_buffer("grid", apply(lambda *lines: jnp.stack(lines, -1), *lines))
        self.register_buffer("updated_strategy", None)

    @property
    def prior_distribution(self) -> MultivariateNormal:
        return self.model.forward(self.inducing_points).add_jitter(1e-3)

    def kl_divergence(self) -> Tensor:
        return kl_divergence(self.variational_distribution, self.prior_distribution)

    def _predict(
        self, x: Tensor, points: Tensor, mean: Tensor, covariance: Any, kwargs: dict[str, Any]
    ) -> MultivariateNormal:
        if covariance is None:
            raise RuntimeError("interpolation needs a variational distribution with a covariance")
        if not is_tracing() and ((x < self.grid[0]) | (x > self.grid[-1])).any():
            raise RuntimeError(
                f"some points are outside the grid, from {self.grid[0]} to {self.grid[-1]}"
            )
        return MultivariateNormal(*defer(_interpolated, x, self.grid, mean, covariance))
