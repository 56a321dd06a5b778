"""Sparse processes, from a distribution over the values at inducing points."""

from typing import Any

from ebbtide import linop
from ebbtide._core import Array, is_tracing
from ebbtide._tensors.calls import defer
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.errors import ShapeError
from ebbtide.gp import _numerics as numerics
from ebbtide.gp import settings
from ebbtide.gp._checks import as_points, is_inherited, joined_points, require_finite, same_values
from ebbtide.gp._keeping import Keeper, keeper_of
from ebbtide.gp._sparse import Sparse
from ebbtide.gp.distributions import MultivariateNormal, kl_divergence
from ebbtide.gp.module import Module
from ebbtide.gp.variational._distributions import (
    DeltaVariationalDistribution,
    _Point,
    _VariationalDistribution,
)

# GPyTorch's jitter for an unwhitened prior that no other points have been predicted from.
_AT_INDUCING_POINTS = 1e-3


class VariationalStrategy(Module):
    """The whitened sparse process of Hensman, Matthews and Ghahramani (2015)."""

    def __init__(
        self,
        model: Module,
        inducing_points: Any,
        variational_distribution: _VariationalDistribution,
        learn_inducing_locations: bool = True,
        jitter_val: float | None = None,
    ) -> None:
        points = require_finite("inducing points", as_points(inducing_points))
        if points.shape[-2] != variational_distribution.num_inducing_points:
            raise ShapeError(
                f"there are {points.shape[-2]} inducing points, but the variational distribution "
                f"is over {variational_distribution.num_inducing_points}"
            )
        self._model = (model,)  # Wrapped, so that it does not count as a submodule.
        if learn_inducing_locations:
            self.inducing_points = Parameter(points.array)
        else:
            self.register_buffer("inducing_points", points.array)
        self._variational_distribution, self._jitter_val = variational_distribution, jitter_val
        self._keeper = Keeper()
        self.register_buffer("variational_params_initialized", 0)
        self.register_buffer("updated_strategy", True)  # So that GPyTorch's states load.

    @property
    def model(self) -> Any:
        return self._model[0]

    @property
    def jitter_val(self) -> float:
        if self._jitter_val is None:
            return settings.variational_cholesky_jitter.value(self.inducing_points.dtype)
        return self._jitter_val

    @jitter_val.setter
    def jitter_val(self, value: float) -> None:
        self._jitter_val = value

    @property
    def prior_distribution(self) -> MultivariateNormal:
        return self._variational_distribution._standard(self.inducing_points.dtype)

    @property
    def variational_distribution(self) -> MultivariateNormal:
        return self._variational_distribution()

    def _start(self) -> None:
        self._variational_distribution.initialize_variational_distribution(self.prior_distribution)

    def _start_once(self) -> None:
        if not self.variational_params_initialized.item() and not is_tracing():
            self._start()
            self.variational_params_initialized.fill_(1)

    def _whitened(self, q: Any = None) -> Any:
        return self.variational_distribution if q is None else q

    def kl_divergence(self) -> Tensor:
        if not is_inherited(self, "prior_distribution"):
            return kl_divergence(self.variational_distribution, self.prior_distribution)
        q = self._whitened()
        return defer(lambda *parts: numerics.kl(numerics.Normal(*parts)), q.mean, q._covariance)

    def __call__(self, x: Any, prior: bool = False, **kwargs: Any) -> MultivariateNormal:
        x = require_finite("inputs", as_points(x))
        if prior:
            return self._prior_at(x, kwargs)
        self._start_once()
        if is_inherited(self, "forward"):
            q = self._whitened()
            return self._predict(x, self.inducing_points, q.mean, q._covariance, kwargs)
        given = self.variational_distribution
        return self.forward(x, self.inducing_points, given.mean, given._covariance, **kwargs)

    def forward(
        self,
        x: Tensor,
        inducing_points: Tensor,
        inducing_values: Tensor,
        variational_inducing_covar: Any = None,
        **kwargs: Any,
    ) -> MultivariateNormal:
        """The process at x, given the mean and covariance of the variational distribution."""
        covariance = variational_inducing_covar
        q = (
            _Point(inducing_values)
            if covariance is None
            else MultivariateNormal(inducing_values, covariance)
        )
        q = self._whitened(q)
        return self._predict(x, inducing_points, q.mean, q._covariance, kwargs)

    def get_fantasy_model(self, inputs: Any, targets: Any, **modules: Any) -> Any:
        """See the model's method."""
        return self.model.get_fantasy_model(inputs, targets, **modules)

    def _prior_at(self, x: Tensor, kwargs: dict[str, Any]) -> MultivariateNormal:
        return self.model.forward(x, **kwargs)

    def _predict(
        self, x: Tensor, points: Tensor, mean: Tensor, covariance: Any, kwargs: dict[str, Any]
    ) -> MultivariateNormal:
        joint = self.model.forward(joined_points("inducing points", points, x), **kwargs)
        if not isinstance(joint, MultivariateNormal) or len(joint.event_shape) > 1:
            raise TypeError(f"forward() must return a MultivariateNormal, not {joint!r}")
        # As they are now, even if they are parameters: a bound reads them later.
        prior_mean, mean = Tensor._of(joint.mean._node), Tensor._of(mean._node)
        sparse = Sparse(prior_mean, joint._covariance, mean, covariance, self.jitter_val)
        if self.training:
            keeper_of(self).clear()
            return sparse.predict()
        return sparse.predict_from(keeper_of(self), self.model.forward(points, **kwargs))


def _whiten(mean: Array, covariance: Any, prior_mean: Array, prior: Any) -> Any:
    """The prior's covariance is badly conditioned, so this is done in 64 bits."""
    lower = linop.DenseLinearOperator(prior.to_dense().astype("float64")).cholesky()
    offset = lower.solve((mean - prior_mean)[..., None])[..., 0].astype(mean.dtype)
    if covariance is None:
        return offset
    return offset, linop.CholLinearOperator(lower.solve(covariance.cholesky()).astype(mean.dtype))


class UnwhitenedVariationalStrategy(VariationalStrategy):
    """Its distribution is over the inducing values themselves, and starts as the prior."""

    _prior_jitter = _AT_INDUCING_POINTS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("updated_strategy", None)

    def _inducing_prior(self) -> MultivariateNormal:
        return self.model.forward(self.inducing_points).add_jitter(self._prior_jitter)

    @property
    def prior_distribution(self) -> MultivariateNormal:
        return self._inducing_prior()

    def _start(self) -> None:
        prior = self.model.forward(self.inducing_points).add_jitter(_AT_INDUCING_POINTS)
        self._variational_distribution.initialize_variational_distribution(prior)

    def _whitened(self, q: Any = None) -> Any:
        q, p = super()._whitened(q), self._inducing_prior()
        whitened = defer(_whiten, q.mean, q._covariance, p.mean, p._covariance)
        return _Point(whitened) if q._covariance is None else MultivariateNormal(*whitened)

    def kl_divergence(self) -> Tensor:
        q = self.variational_distribution
        return (
            kl_divergence(q, self.prior_distribution)
            if q._covariance is None
            else super().kl_divergence()
        )

    def __call__(self, x: Any, prior: bool = False, **kwargs: Any) -> MultivariateNormal:
        is_plain = is_inherited(self, "forward") and not isinstance(
            self._variational_distribution, DeltaVariationalDistribution
        )
        if (
            is_plain
            and not (prior or is_tracing())
            and same_values(as_points(x), self.inducing_points)
        ):
            self._start_once()
            self._prior_jitter = _AT_INDUCING_POINTS
            return self.variational_distribution
        self._prior_jitter = self.jitter_val
        return super().__call__(x, prior, **kwargs)
