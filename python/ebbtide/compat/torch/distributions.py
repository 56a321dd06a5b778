"""Distributions, for likelihoods and for making data."""

from typing import Any

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._tensors.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Cauchy,
    Chi2,
    Dirichlet,
    Distribution,
    Exponential,
    Gamma,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    Laplace,
    LogNormal,
    NegativeBinomial,
    Normal,
    Pareto,
    Poisson,
    StudentT,
    Uniform,
    Weibull,
    kl_of_normals,
)
from ebbtide.gp import Tensor
from ebbtide.gp import distributions as _normals

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Kumaraswamy",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "Poisson",
    "StudentT",
    "Uniform",
    "Weibull",
    "kl_divergence",
]


class MultivariateNormal(_normals.MultivariateNormal):
    """From exactly one of a covariance, its inverse and its lower triangular factor."""

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: Any = None,
    ) -> None:
        super().__init__(
            loc, _normals.covariance_from(covariance_matrix, precision_matrix, scale_tril)
        )


class Independent:
    """Takes the last batch axes of another distribution as one event."""

    def __init__(self, base_distribution: Any, reinterpreted_batch_ndims: int) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        shape = base_distribution.batch_shape
        kept = len(shape) - reinterpreted_batch_ndims
        self.batch_shape, self.event_shape = (
            shape[:kept],
            shape[kept:] + base_distribution.event_shape,
        )

    def __getattr__(self, name: str) -> Any:
        if name not in ("mean", "variance", "stddev", "sample", "rsample"):
            raise AttributeError(f"Independent has no attribute {name!r} in Ebbtide")
        return getattr(self.base_dist, name)

    def _summed(self, terms: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return terms.flatten(-count).sum(-1) if count else terms

    def log_prob(self, value: Any) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())


def kl_divergence(p: Any, q: Any) -> Tensor:
    """KL(p || q), between two normals or two multivariate normals."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        return kl_of_normals(p, q)
    if not isinstance(q, _normals.MultivariateNormal):
        raise NotImplementedError(f"there is no divergence to a {type(q).__name__}")
    return _normals.kl_divergence(p, q)


_publish(__name__)
