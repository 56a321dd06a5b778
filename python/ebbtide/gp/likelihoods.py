"""How observations depend on the values of a process."""

import math
import warnings
from typing import Any

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import _gp_numerics as numerics
from ebbtide import linop
from ebbtide._core import Array
from ebbtide.errors import ShapeError
from ebbtide.gp import settings
from ebbtide.gp._checks import as_targets, require_finite
from ebbtide.gp._families import Bernoulli, Normal
from ebbtide.gp._making import randn
from ebbtide.gp._matrix import LazyMatrix
from ebbtide.gp._modes import is_grad_enabled
from ebbtide.gp._tensor import Parameter, Tensor, apply, as_tensor, defer
from ebbtide.gp.constraints import GreaterThan
from ebbtide.gp.distributions import MultivariateNormal
from ebbtide.gp.module import Constrained, Module

__all__ = [
    "BernoulliLikelihood",
    "FixedNoiseGaussianLikelihood",
    "GaussianLikelihood",
    "Likelihood",
    "MultitaskGaussianLikelihood",
    "_OneDimensionalLikelihood",
]

_LEAST_NOISE = 1e-4


def _per_point(terms: Tensor, function_dist: MultivariateNormal) -> Tensor:
    return terms.sum(-1) if len(function_dist.event_shape) > 1 else terms


class Likelihood(Module):
    """A subclass defines `forward(function_samples)`, giving the observations' distribution."""

    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(input, MultivariateNormal):
            return self.marginal(input, *args, **kwargs)
        return self.forward(as_tensor(input), *args, **kwargs)

    def marginal(self, function_dist: MultivariateNormal, *args: Any, **kwargs: Any) -> Any:
        """By sampling, along a new first axis. In training, points are sampled independently."""
        source = (
            Normal(function_dist.mean, function_dist.stddev) if self.training else function_dist
        )
        samples = source.rsample([settings.num_likelihood_samples.value()])
        return self.forward(samples, *args, **kwargs)

    def expected_log_prob(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        sampled = Likelihood.marginal(self, function_dist, *args, **kwargs)
        return sampled.log_prob(observations).mean(0)

    def log_marginal(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        terms = Likelihood.marginal(self, function_dist, *args, **kwargs).log_prob(observations)
        return terms.logsumexp(0) - math.log(len(terms))


class _OneDimensionalLikelihood(Likelihood):
    """Each observation depends on one value, so expectations are taken by quadrature."""

    def _at_nodes(
        self, y: Any, function_dist: Any, args: Any, kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        count = settings.num_gauss_hermite_locs.value()
        points, weights = apply(
            numerics.quadrature, function_dist.mean, function_dist.variance, count
        )
        y = as_targets(y, function_dist.event_shape)
        return self.forward(points, *args, **kwargs).log_prob(y), weights

    def expected_log_prob(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        terms, weights = self._at_nodes(observations, function_dist, args, kwargs)
        return _per_point((terms * weights).sum(0), function_dist)

    def log_marginal(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        terms, weights = self._at_nodes(observations, function_dist, args, kwargs)
        return _per_point((terms + weights.log()).logsumexp(0), function_dist)


def _probit_margin(mean: Array, variance: Array) -> Array:
    return mean / jnp.sqrt(1 + variance)


class BernoulliLikelihood(_OneDimensionalLikelihood):
    """A label is positive with probability Phi(f); the other may be 0 or -1."""

    def forward(self, function_samples: Tensor) -> Any:
        return Bernoulli(probs=apply(ebbtide.scipy.special.ndtr, function_samples))

    def marginal(self, function_dist: MultivariateNormal, *args: Any, **kwargs: Any) -> Any:
        return self.forward(apply(_probit_margin, function_dist.mean, function_dist.variance))

    def expected_log_prob(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        y, mean = as_targets(observations, function_dist.event_shape), function_dist.mean
        terms = apply(numerics.expected_probit, y.to(mean.dtype), mean, function_dist.variance)
        return _per_point(terms, function_dist)

    def log_marginal(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        signs = (as_targets(observations, function_dist.event_shape) > 0) * 2 - 1
        margin = apply(_probit_margin, function_dist.mean, function_dist.variance)
        return _per_point(apply(ebbtide.scipy.special.log_ndtr, signs * margin), function_dist)


def _diagonal_noise(variances: Array, event_shape: tuple[int, ...], interleaved: bool) -> Any:
    full = jnp.broadcast_to(variances, jnp.broadcast_shapes(variances.shape, event_shape))
    batch = full.shape[: -len(event_shape)]
    return linop.DiagLinearOperator((full if interleaved else full.mT).reshape(*batch, -1))


class _GaussianLikelihoodBase(Likelihood):
    def _variances(self, event_shape: tuple[int, ...], **kwargs: Any) -> Tensor:
        """The noise variances, which broadcast against values of this shape."""
        raise NotImplementedError

    def _covariance(
        self, event_shape: tuple[int, ...], interleaved: bool = True, **kwargs: Any
    ) -> LazyMatrix:
        return defer(
            _diagonal_noise, self._variances(event_shape, **kwargs), tuple(event_shape), interleaved
        )

    def forward(self, function_samples: Tensor, *args: Any, **kwargs: Any) -> Any:
        return Normal(function_samples, self._variances(function_samples.shape, **kwargs).sqrt())

    def marginal(self, function_dist: Any, *args: Any, **kwargs: Any) -> Any:
        interleaved = getattr(function_dist, "_interleaved", True)
        noise = self._covariance(function_dist.event_shape, interleaved, **kwargs)
        return function_dist._like(function_dist.mean, function_dist._covariance + noise)

    def expected_log_prob(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        shape, mean = function_dist.event_shape, function_dist.mean
        y, noise = as_targets(observations, shape), self._variances(shape, **kwargs)
        terms = apply(
            numerics.expected_gaussian, y.to(mean.dtype), mean, function_dist.variance, noise
        )
        return _per_point(terms, function_dist)

    def log_marginal(
        self, observations: Any, function_dist: Any, *args: Any, **kwargs: Any
    ) -> Tensor:
        shape, mean = function_dist.event_shape, function_dist.mean
        y, spread = (
            as_targets(observations, shape),
            function_dist.variance + self._variances(shape, **kwargs),
        )
        return _per_point(
            apply(numerics.expected_gaussian, y.to(mean.dtype), mean, 0.0, spread), function_dist
        )


class HomoskedasticNoise(Module):
    noise = Constrained()

    def __init__(
        self, noise_prior: Any = None, noise_constraint: Any = None, batch_shape: Any = ()
    ) -> None:
        constraint = GreaterThan(_LEAST_NOISE) if noise_constraint is None else noise_constraint
        self._add_hyperparameter("noise", (*batch_shape, 1), constraint, noise_prior)


class GaussianLikelihood(_GaussianLikelihoodBase):
    def __init__(
        self, noise_prior: Any = None, noise_constraint: Any = None, batch_shape: Any = ()
    ) -> None:
        self.noise_covar = HomoskedasticNoise(noise_prior, noise_constraint, batch_shape)

    @property
    def noise(self) -> Tensor:
        return self.noise_covar.noise

    @noise.setter
    def noise(self, value: Any) -> None:
        self.noise_covar.noise = value

    @property
    def raw_noise(self) -> Tensor:
        return self.noise_covar.raw_noise

    @raw_noise.setter
    def raw_noise(self, value: Any) -> None:
        self.noise_covar.initialize(raw_noise=value)

    def _variances(self, event_shape: tuple[int, ...], **kwargs: Any) -> Tensor:
        return self.noise if kwargs.get("noise") is None else as_tensor(kwargs["noise"])


class FixedNoiseGaussianLikelihood(_GaussianLikelihoodBase):
    """Known variances for the training points. For any others, pass `noise=` in the call."""

    def __init__(
        self, noise: Any, learn_additional_noise: bool = False, batch_shape: Any = (), **kwargs: Any
    ) -> None:
        self.noise_covar = Module()
        self.noise = noise
        self.second_noise_covar = (
            HomoskedasticNoise(batch_shape=batch_shape, **kwargs)
            if learn_additional_noise
            else None
        )

    @property
    def noise(self) -> Tensor:
        return self.noise_covar.noise + self.second_noise

    @noise.setter
    def noise(self, value: Any) -> None:
        variances = require_finite("noise variances", as_tensor(value))
        if (variances < 0).any():
            raise ValueError(f"a noise variance cannot be {variances.min().item():g}")
        self.noise_covar.noise = variances

    @property
    def second_noise(self) -> Any:
        return 0.0 if self.second_noise_covar is None else self.second_noise_covar.noise

    @second_noise.setter
    def second_noise(self, value: Any) -> None:
        if self.second_noise_covar is None:
            raise RuntimeError("there is no second noise without learn_additional_noise=True")
        self.second_noise_covar.noise = value

    def _variances(self, event_shape: tuple[int, ...], **kwargs: Any) -> Tensor:
        if kwargs.get("noise") is not None:
            return as_tensor(kwargs["noise"]) + self.second_noise
        known = self.noise_covar.noise
        if known.shape[-1:] == event_shape[-1:]:
            return self.noise
        mismatch = f"there are {known.shape[-1]} fixed noise variances for {event_shape[-1]} points"
        if self.training and is_grad_enabled():
            raise ShapeError(f"{mismatch}; pass noise= for these points")
        warnings.warn(f"{mismatch}, so none is added; pass noise= for these points", stacklevel=2)
        return as_tensor([0.0], known.dtype) + self.second_noise


class MultitaskGaussianLikelihood(_GaussianLikelihoodBase):
    """A noise for all tasks, plus one for each; with `rank` above 0, those are correlated."""

    noise, task_noises = Constrained(), Constrained()

    def __init__(
        self,
        num_tasks: int,
        rank: int = 0,
        batch_shape: Any = (),
        task_prior: Any = None,
        noise_prior: Any = None,
        noise_constraint: Any = None,
        has_global_noise: bool = True,
        has_task_noise: bool = True,
    ) -> None:
        if not (has_global_noise or has_task_noise):
            raise ValueError("at least one of has_global_noise and has_task_noise must be true")
        if task_prior is not None:
            raise NotImplementedError("task_prior is not supported")
        self.num_tasks, self.rank = num_tasks, rank
        self.has_global_noise, self.has_task_noise = has_global_noise, has_task_noise
        constraint = GreaterThan(_LEAST_NOISE) if noise_constraint is None else noise_constraint
        if has_task_noise and rank > 0:
            self.task_noise_covar_factor = Parameter(randn((*batch_shape, num_tasks, rank)))
        for name, size, wanted in (
            ("task_noises", num_tasks, has_task_noise and rank == 0),
            ("noise", 1, has_global_noise),
        ):
            if wanted:
                self._add_hyperparameter(name, (*batch_shape, size), constraint, None)
                if noise_prior is not None:
                    self.register_prior(f"raw_{name}_prior", noise_prior, name)

    @property
    def task_noise_covar(self) -> Tensor:
        return self.task_noise_covar_factor @ self.task_noise_covar_factor.mT

    def _variances(self, event_shape: tuple[int, ...], **kwargs: Any) -> Tensor:
        if len(event_shape) < 2 or event_shape[-1] != self.num_tasks:
            raise ShapeError(
                f"values of shape {tuple(event_shape)} do not have {self.num_tasks} tasks"
            )
        if not self.has_task_noise:
            return self.noise.unsqueeze(-2)
        own = self.task_noise_covar_factor.square().sum(-1) if self.rank else self.task_noises
        return (own + self.noise if self.has_global_noise else own).unsqueeze(-2)

    def _covariance(
        self, event_shape: tuple[int, ...], interleaved: bool = True, **kwargs: Any
    ) -> LazyMatrix:
        if not (self.rank and self.has_task_noise):
            return super()._covariance(event_shape, interleaved)
        points = event_shape[0]

        def correlated(tasks: Array, shared: Any) -> Any:
            factors: list[Any] = [linop.DiagLinearOperator(jnp.ones(points, tasks.dtype))]
            factors.insert(interleaved, linop.DenseLinearOperator(tasks))
            return linop.KroneckerProductLinearOperator(*factors).add_diagonal(shared)

        return defer(
            correlated, self.task_noise_covar, self.noise if self.has_global_noise else 0.0
        )
