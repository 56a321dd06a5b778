"""Latent variable models, whose inputs are learned (Titsias and Lawrence, 2010)."""

from typing import Any

import ebbtide
from ebbtide._tensors.calls import apply
from ebbtide._tensors.creation import randn
from ebbtide._tensors.distributions import Normal
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.gp.mlls import KLGaussianAddedLossTerm
from ebbtide.gp.models._approximate import ApproximateGP
from ebbtide.gp.module import Module

__all__ = [
    "BayesianGPLVM",
    "LatentVariable",
    "MAPLatentVariable",
    "PointLatentVariable",
    "VariationalLatentVariable",
]


class LatentVariable(Module):
    """A call gives `n` points of `dim` dimensions."""

    def __init__(self, n: int, dim: int) -> None:
        self.n, self.latent_dim = n, dim


class PointLatentVariable(LatentVariable):
    """The points are the parameter `X_init`."""

    def __init__(self, n: int, latent_dim: int, X_init: Parameter) -> None:
        super().__init__(n, latent_dim)
        self.register_parameter("X", X_init)

    def forward(self) -> Tensor:
        return self.X


class MAPLatentVariable(PointLatentVariable):
    """The same, under a prior."""

    def __init__(self, n: int, latent_dim: int, X_init: Parameter, prior_x: Any) -> None:
        super().__init__(n, latent_dim, X_init)
        self.register_prior("prior_x", prior_x, "X")


class VariationalLatentVariable(LatentVariable):
    """The points are drawn from independent normals, whose divergence joins the objective."""

    def __init__(self, n: int, data_dim: int, latent_dim: int, X_init: Any, prior_x: Any) -> None:
        super().__init__(n, latent_dim)
        self.data_dim, self.prior_x = data_dim, prior_x
        self.q_mu, self.q_log_sigma = Parameter(X_init), Parameter(randn((n, latent_dim)))
        self.register_added_loss_term("x_kl")

    def forward(self) -> Tensor:
        q = Normal(self.q_mu, apply(ebbtide.nn.softplus, self.q_log_sigma))
        term = KLGaussianAddedLossTerm(q, self.prior_x, self.n, self.data_dim)
        self.update_added_loss_term("x_kl", term)
        return q.loc + q.scale * randn(q.loc.shape, q.loc.dtype)


class BayesianGPLVM(ApproximateGP):
    """A sparse process on the latent variable `X`."""

    def __init__(self, X: LatentVariable, variational_strategy: Module) -> None:
        super().__init__(variational_strategy)
        self.X = X

    def sample_latent_variable(self) -> Tensor:
        return self.X()
