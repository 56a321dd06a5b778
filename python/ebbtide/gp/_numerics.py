"""The numerics of Gaussian processes, on arrays and operators, as in include/ebbtide/gp.h."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ebbtide._core import Array
from ebbtide._ext import gp
from ebbtide._ext.enums import GpFamily
from ebbtide.linop._operator import LinearOperator, operator_of, received, value_of
from ebbtide.numpy._arguments import option

_FAMILIES = {name.lower().replace("_", ""): number for name, number in vars(GpFamily).items()}
_FAMILIES["rq"] = _FAMILIES.pop("rationalquadratic")

distance, quadrature = gp.distance, gp.quadrature
piecewise_polynomial, spectral_mixture = gp.piecewise_polynomial, gp.spectral_mixture
symmetrised_divergence, expected_robust = gp.symmetrised_divergence, gp.expected_robust
expected_gaussian, expected_probit = gp.expected_gaussian, gp.expected_probit


class Normal(NamedTuple):
    mean: Array
    covariance: LinearOperator | None


def kernel(
    family: str, x1: Any, x2: Any, diag: bool, lengthscale: Any = None, shape: Any = None
) -> Array:
    return gp.kernel(option("family", family, _FAMILIES), x1, x2, diag, lengthscale, shape)


def operator(family: str, x1: Any, x2: Any, lengthscale: Any) -> LinearOperator:
    return operator_of(gp.operator(_FAMILIES[family], x1, x2, lengthscale))


def interpolation(x: Any, origin: Any, step: Any, sizes: tuple[int, ...]) -> LinearOperator:
    return operator_of(gp.interpolation(x, origin, step, sizes))


def fit(mean: Any, covariance: Any, y: Any, to_keep: bool = False) -> tuple[Array, LinearOperator]:
    return received(gp.fit(mean, covariance, y, to_keep))


def sparse_fit(
    mean: Any, covariance: Any, q_mean: Any, q_covariance: Any, nugget: float
) -> tuple[Array, LinearOperator]:
    return received(gp.sparse_fit(mean, covariance, q_mean, q_covariance, nugget))


def predict(weights: Any, spread: Any, mean: Any, covariance: Any, seen: int) -> Normal:
    return Normal(*received(gp.predict(weights, spread, mean, covariance, seen)))


def fit_factor(weights: Array, spread: LinearOperator) -> LinearOperator | None:
    return operator_of(gp.fit_factor(weights, spread))


def extend_factor(lower: LinearOperator, covariance: LinearOperator) -> LinearOperator:
    """The covariance, as its factor times the transpose."""
    return operator_of(gp.extend_factor(lower, covariance))


def log_density(normal: Normal, y: Any) -> Array:
    return value_of(gp.log_density(*normal, y))


def variance(normal: Normal) -> Array:
    return value_of(gp.variance(*normal))


def condition(joint: Normal, noise: LinearOperator, y: Any) -> Normal:
    return Normal(*received(gp.condition(*joint, noise, y)))


def kl(q: Normal, p: Normal | None = None) -> Array:
    return value_of(gp.kl(*q, None, None) if p is None else gp.kl(*q, *p))


def from_natural(vector: Any, matrix: Any) -> Normal:
    return Normal(*received(gp.from_natural(vector, matrix)))


def sparse_predict(joint: Normal, whitened: Normal, nugget: float) -> Normal:
    return Normal(*received(gp.sparse_predict(*joint, *whitened, nugget)))


def sparse_sum(
    joint: Normal, whitened: Normal, nugget: float, term: Callable[..., Any], *data: Any
) -> Array:
    return value_of(gp.sparse_sum(*joint, *whitened, nugget, lambda *args: (term(*args),), data))


def sparse_gaussian_sum(
    joint: Normal, whitened: Normal, nugget: float, y: Any, noise: Any
) -> Array:
    return value_of(gp.sparse_gaussian_sum(*joint, *whitened, nugget, y, noise))
