"""Models whose posterior comes from a variational strategy."""

import copy
from typing import Any

from ebbtide.gp.likelihoods import GaussianLikelihood
from ebbtide.gp.models._base import GP
from ebbtide.gp.models._exact import ExactGP
from ebbtide.gp.module import Module
from ebbtide.gp.variational import (
    CholeskyVariationalDistribution,
    UnwhitenedVariationalStrategy,
    VariationalStrategy,
)


class _Updated(ExactGP):
    """Its prior is a variational model's posterior."""

    def __init__(self, model: "ApproximateGP", inputs: Any, targets: Any) -> None:
        super().__init__(inputs, targets, model.likelihood)
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)

    @property
    def mean_module(self) -> Any:
        return self.model.mean_module

    @property
    def covar_module(self) -> Any:
        return self.model.covar_module


class ApproximateGP(GP):
    """A process whose posterior comes from a variational strategy."""

    def __init__(self, variational_strategy: Module) -> None:
        self.variational_strategy = variational_strategy

    def __call__(self, inputs: Any, prior: bool = False, **kwargs: Any) -> Any:
        return self.variational_strategy(inputs, prior=prior, **kwargs)

    def get_fantasy_model(self, inputs: Any, targets: Any, **modules: Any) -> ExactGP:
        """An exact model: the posterior now, conditioned on more observations.

        This model needs a Gaussian `likelihood` among its attributes.
        """
        strategy, likelihood = self.variational_strategy, getattr(self, "likelihood", None)
        is_plain = type(strategy) in (VariationalStrategy, UnwhitenedVariationalStrategy)
        if not (
            is_plain
            and isinstance(strategy._variational_distribution, CholeskyVariationalDistribution)
        ):
            raise NotImplementedError(
                "a fantasy needs a plain strategy with a Cholesky distribution"
            )
        if not isinstance(likelihood, GaussianLikelihood):
            raise NotImplementedError("a fantasy needs a GaussianLikelihood as model.likelihood")
        own = {None, *self.modules()}
        if others := [name for name, module in modules.items() if module not in own]:
            raise NotImplementedError(
                f"a fantasy keeps the model's own prior, so takes no other {others[0]}"
            )
        return _Updated(copy.deepcopy(self), inputs, targets).eval()
