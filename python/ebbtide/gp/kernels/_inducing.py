"""The low-rank kernel of sparse regression, whose evidence is the bound of Titsias (2009)."""

import operator
from typing import Any

import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._tensors.calls import defer
from ebbtide._tensors.matrix import LazyMatrix, as_matrix
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.gp._checks import as_points, require_finite
from ebbtide.gp.kernels._base import Kernel, StructuredKernel
from ebbtide.gp.likelihoods import MultitaskGaussianLikelihood
from ebbtide.gp.mlls import AddedLossTerm


class _UnexplainedVariance(AddedLossTerm):
    def __init__(self, variances: Tensor, likelihood: Any) -> None:
        self.variances, self.likelihood = variances, likelihood

    def loss(self, *params: Any) -> Tensor:
        likelihood, variances = self.likelihood, self.variances
        if isinstance(likelihood, MultitaskGaussianLikelihood):
            noise = likelihood._variances((variances.shape[-1], likelihood.num_tasks), *params)
            return (variances[..., None] / noise).sum((-2, -1)) / -2
        return (variances / likelihood._variances(variances.shape[-1:], *params)).sum(-1) / -2


class InducingPointKernel(StructuredKernel):
    """What the inducing points explain of `base_kernel`. The variance that they leave is a penalty
    in training, and is added to the diagonal in prediction."""

    def __init__(
        self, base_kernel: Kernel, inducing_points: Any, likelihood: Any, active_dims: Any = None
    ) -> None:
        super().__init__(active_dims=active_dims)
        self.base_kernel, self.likelihood = base_kernel, likelihood
        self.inducing_points = Parameter(
            require_finite("inducing points", as_points(inducing_points)).array
        )
        self.register_added_loss_term("inducing_point_loss_term")

    def _features(self, x: Tensor, params: dict[str, Any]) -> LazyMatrix:
        inducing = self.base_kernel(self.inducing_points, **params)
        cross = self.base_kernel(self.inducing_points, x, **params)
        return as_matrix(defer(lambda a, b: a.cholesky().solve(b).mT, inducing, cross))

    def _matrix(self, x1: Tensor, x2: Tensor, params: dict[str, Any]) -> LazyMatrix:
        if x1 is not x2:
            return self._features(x1, params) @ self._features(x2, params).mT
        explained = defer(linop.RootLinearOperator, self._features(x1, params))
        left = defer(operator.sub, self.base_kernel(x1, diag=True, **params), explained.diagonal())
        if not self.training:
            return explained.add_diagonal(defer(jnp.maximum, left, 0))
        term = _UnexplainedVariance(left, self.likelihood)
        self.update_added_loss_term("inducing_point_loss_term", term)
        return explained
