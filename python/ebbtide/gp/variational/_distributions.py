"""Distributions over inducing values."""

from typing import Any, NamedTuple

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._tensors.calls import defer
from ebbtide._tensors.creation import full, identities, randn
from ebbtide._tensors.descriptions import Size
from ebbtide._tensors.modes import no_grad
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp.distributions import MultivariateNormal
from ebbtide.gp.module import Module, as_batch_shape


class _VariationalDistribution(Module):
    """Over whitened inducing values, whose prior is the standard normal."""

    def __init__(
        self, num_inducing_points: int, batch_shape: Any = (), mean_init_std: float = 1e-3
    ) -> None:
        self.num_inducing_points, self.mean_init_std = num_inducing_points, mean_init_std
        self.batch_shape = as_batch_shape(batch_shape)
        for name, value in self._parameters_for(self._standard()).items():
            self.register_parameter(name, Parameter(value.array))

    def shape(self) -> Size:
        return self.batch_shape + (self.num_inducing_points,)

    def _standard(self, dtype: Any = None) -> MultivariateNormal:
        ones = full(self.shape(), 1, dtype)
        return MultivariateNormal(ones * 0, defer(linop.DiagLinearOperator, ones))

    def _parameters_for(self, normal: MultivariateNormal) -> dict[str, Tensor]:
        raise NotImplementedError

    def initialize_variational_distribution(self, prior_dist: MultivariateNormal) -> None:
        """Becomes as near as it can to this distribution, with a little noise in its mean."""
        with no_grad():
            start = prior_dist + randn(self.shape()) * self.mean_init_std
            for name, value in self._parameters_for(start).items():
                vars(self)[name].copy_(value)

    def _own_variational(self) -> list[tuple[str, Tensor]]:
        return self._own_parameters()


class CholeskyVariationalDistribution(_VariationalDistribution):
    """A normal over the inducing values, with a full covariance."""

    def _parameters_for(self, normal: MultivariateNormal) -> dict[str, Tensor]:
        return {"variational_mean": normal.mean, "chol_variational_covar": normal.scale_tril}

    def forward(self) -> MultivariateNormal:
        covariance = defer(
            lambda root: linop.CholLinearOperator(jnp.tril(root)), self.chol_variational_covar
        )
        return MultivariateNormal(self.variational_mean, covariance)


class MeanFieldVariationalDistribution(_VariationalDistribution):
    """Independent normals over the inducing values."""

    def _parameters_for(self, normal: MultivariateNormal) -> dict[str, Tensor]:
        return {"variational_mean": normal.mean, "_variational_stddev": normal.stddev}

    @property
    def variational_stddev(self) -> Tensor:
        return self._variational_stddev.abs()

    def forward(self) -> MultivariateNormal:
        covariance = defer(
            lambda spread: linop.DiagLinearOperator(spread**2), self._variational_stddev
        )
        return MultivariateNormal(self.variational_mean, covariance)


class _Point(NamedTuple):
    mean: Tensor

    @property
    def loc(self) -> Tensor:
        return self.mean

    @property
    def _covariance(self) -> None:
        return None


class DeltaVariationalDistribution(_VariationalDistribution):
    """One value for each inducing point, so that training finds their mode."""

    def _parameters_for(self, normal: MultivariateNormal) -> dict[str, Tensor]:
        return {"variational_mean": normal.mean}

    def forward(self) -> _Point:
        return _Point(self.variational_mean)


class NaturalVariationalDistribution(_VariationalDistribution):
    """Its parameters' gradients are natural gradients, for `optim.NGD`."""

    def _parameters_for(self, normal: MultivariateNormal) -> dict[str, Tensor]:
        unit = identities((), self.num_inducing_points, normal.mean.dtype)
        precision = normal.lazy_covariance_matrix.solve(unit)
        vector = (precision @ normal.mean.unsqueeze(-1)).squeeze(-1)
        return {"natural_vec": vector, "natural_mat": precision * -0.5}

    def forward(self) -> MultivariateNormal:
        return MultivariateNormal(*defer(numerics.from_natural, self.natural_vec, self.natural_mat))
