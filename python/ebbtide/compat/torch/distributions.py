"""Elementwise distributions, for likelihoods and for making data."""

from ebbtide.gp._families import (
    Bernoulli,
    Beta,
    Distribution,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    Laplace,
    LogNormal,
    Normal,
    Poisson,
    StudentT,
    Uniform,
)
from ebbtide.gp.distributions import MultivariateNormal, kl_divergence

__all__ = [
    "Bernoulli",
    "Beta",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "StudentT",
    "Uniform",
    "kl_divergence",
]
