"""The output of a sparse model, kept in a form that lets sums over its rows stream."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._core import Array
from ebbtide._tensors.calls import array_type, defer_as
from ebbtide._tensors.deferred import MatrixType
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp._keeping import Keeper
from ebbtide.gp._prediction import predict
from ebbtide.gp.distributions import MultitaskMultivariateNormal, MultivariateNormal
from ebbtide.gp.module import Module, frozen


def task_weights(coefficients: Array, tasks: Array) -> Array:
    """From (..., latents, tasks), the weights at each point's own task: (..., latents, points).

    `tasks` broadcasts against that.
    """
    chosen = tasks[..., None, :] == jnp.arange(coefficients.shape[-1])[:, None]
    return jnp.where(chosen, coefficients[..., None], 0).sum(-2)


def mixed(values: Array, coefficients: Array, tasks: Array | None) -> Array:
    """From (..., latents, points) to (..., points, tasks); or, given `tasks`, to (..., points)."""
    if tasks is None:
        return values.mT @ coefficients
    return (values * task_weights(coefficients, tasks)).sum(-2)


class Mixing(NamedTuple):
    coefficients: Tensor
    tasks: Tensor | None
    jitter: float


def _independent(mean: Array, variance: Array, multitask: bool) -> MultivariateNormal:
    if not multitask:
        return MultivariateNormal(mean, linop.DiagLinearOperator(variance))
    flat = variance.reshape(*variance.shape[:-2], -1)
    return MultitaskMultivariateNormal(mean, linop.DiagLinearOperator(flat))


class Sparse(NamedTuple):
    """The prior at the inducing points and then the data, and q over whitened inducing values."""

    prior_mean: Tensor
    prior_covariance: LazyMatrix
    whitened_mean: Tensor
    whitened_covariance: LazyMatrix | None
    nugget: float
    mixing: Mixing | None = None

    def _call(self, function: Callable[..., Any], *args: Any, like: Any = None) -> Any:
        def on_arrays(*parts: Any) -> Any:
            return function(numerics.Normal(*parts[:2]), numerics.Normal(*parts[2:4]), *parts[4:])

        return defer_as(like, on_arrays, *self[:5], *args)

    def _unbatched_type(self, *shape: int) -> Any:
        means = self.prior_mean, self.whitened_mean  # They have their covariances' batch axes.
        return array_type([shape], means) if means[0].ndim == means[1].ndim == 1 else None

    def predict(self) -> MultivariateNormal:
        rows = self.prior_mean.shape[-1] - self.whitened_mean.shape[-1]
        mean = self._unbatched_type(rows)
        like = None if mean is None else [mean, MatrixType((rows, rows), mean.dtype)]
        normal = MultivariateNormal(*self._call(numerics.sparse_predict, like=like))
        normal._sparse = self
        return normal

    def predict_from(self, keeper: Keeper, inducing: MultivariateNormal) -> MultivariateNormal:
        """The same, with what the prior at the inducing points gives kept between calls."""
        nugget, q = self.nugget, [x for x in self[2:4] if x is not None]

        def fit(mean: Array, covariance: Any, _: Array, q_mean: Array, q_spread: Any = None) -> Any:
            return numerics.sparse_fit(mean, covariance, q_mean, q_spread, nugget)

        # The nugget is an operand only so that it is among what the fit came from.
        kept = keeper.fit(
            fit, inducing.mean, inducing._covariance, as_tensor(nugget, "float64"), *q
        )
        mean, covariance = predict(kept, *self[:2], inducing.event_shape[0])
        normal = MultivariateNormal(mean, covariance.add_jitter(nugget))
        normal._sparse = self
        return normal

    def gaussian_sum(self, y: Tensor, noise: Tensor) -> Tensor:
        is_plain = y.ndim == noise.ndim == 1 and noise.dtype == y.dtype
        like = self._unbatched_type() if is_plain else None
        return self._call(numerics.sparse_gaussian_sum, y, noise, like=like)

    def sum(self, likelihood: Module, method: str, y: Tensor) -> Tensor:
        """The sum over all rows of `likelihood.method(y, f)`."""
        coefficients, tasks, jitter = self.mixing or (None, None, 0.0)
        multitask = self.mixing is not None and tasks is None
        tensors, rebuild = frozen(likelihood)

        def total(
            joint: Any, q: Any, nugget: float, y: Array, weights: Any, tasks: Any, *arrays: Array
        ) -> Array:
            terms = getattr(rebuild(*arrays), method)

            def block(mean: Array, variance: Array, y: Array, tasks: Any = None) -> Array:
                if weights is not None:
                    mean, variance = (
                        mixed(mean, weights, tasks),
                        mixed(variance, weights**2, tasks) + jitter,
                    )
                f = _independent(mean, variance, multitask)
                return terms(as_tensor(y.mT if multitask else y), f).array.sum(-1)

            data = [y.mT if multitask else y, *([] if tasks is None else [tasks])]
            return numerics.sparse_sum(joint, q, nugget, block, *data)

        return self._call(total, y, coefficients, tasks, *tensors)
