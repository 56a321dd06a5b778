"""Gaussian processes, with the interface of GPyTorch."""

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._tensors.backward import grad
from ebbtide._tensors.calls import apply
from ebbtide._tensors.descriptions import Size
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.modes import get_default_dtype, manual_seed, no_grad, set_default_dtype
from ebbtide._tensors.storage import load, save
from ebbtide._tensors.tensor import Parameter, Tensor, as_tensor
from ebbtide.gp import (
    constraints,
    distributions,
    functions,
    kernels,
    lazy,
    likelihoods,
    means,
    metrics,
    mlls,
    models,
    optim,
    priors,
    settings,
    utils,
    variational,
)
from ebbtide.gp.functions import *  # noqa: F403
from ebbtide.gp.mlls import ExactMarginalLogLikelihood, VariationalELBO
from ebbtide.gp.module import Module

__all__ = [
    "ExactMarginalLogLikelihood",
    "LazyMatrix",
    "Module",
    "Parameter",
    "Size",
    "Tensor",
    "VariationalELBO",
    "apply",
    "as_tensor",
    "constraints",
    "distributions",
    "functions",
    "get_default_dtype",
    "grad",
    "kernels",
    "lazy",
    "likelihoods",
    "load",
    "manual_seed",
    "means",
    "metrics",
    "mlls",
    "models",
    "no_grad",
    "optim",
    "priors",
    "save",
    "set_default_dtype",
    "settings",
    "utils",
    "variational",
]
__all__ += functions.__all__


_publish(__name__)
