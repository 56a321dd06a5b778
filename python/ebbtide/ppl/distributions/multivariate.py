"""Distributions of real vectors and matrices."""

import operator
from collections.abc import Sequence
from typing import Any

from ebbtide.ppl._arrays import as_shape, broadcast_against, operand, rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._family import Family, exactly_one

__all__ = [
    "LKJ",
    "Dirichlet",
    "GaussianRandomWalk",
    "LKJCholesky",
    "LowRankMultivariateNormal",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Wishart",
    "ZeroSumNormal",
]


class Dirichlet(Family, row="dirichlet"):
    def __init__(self, concentration: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, concentration, event_shape=shape_of(concentration)[-1:])


class _Factored(Family):
    """Has a positive definite matrix, held as its Cholesky factor."""

    scale_tril: Any

    def _factor(self, **forms: Any) -> Any:
        """`forms` are the matrix, its inverse and its factor, of which one is given."""
        name = exactly_one(type(self).__name__, **forms)
        matrix = operand(forms[name])
        shape = shape_of(matrix)
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"the {name} of {type(self).__name__} has shape {shape}: not square")
        self._given_name, self._given = name, matrix
        if name == "scale_tril":
            return matrix
        is_inverse = name in ("precision_matrix", "rate_matrix")
        return rule("factor_of_precision" if is_inverse else "factor_of_covariance", matrix)

    def _located(self, loc: Any, factor: Any) -> Any:
        try:
            return broadcast_against(operand(loc), factor.shape[-1:])
        except ValueError:
            raise ValueError(
                f"the loc of {type(self).__name__} has shape {shape_of(loc)}, "
                f"but its matrix has shape {factor.shape}"
            ) from None

    def _own_conditions(self, thorough: bool) -> list[Condition]:
        found = []
        for name, domain in self.arg_constraints.items():
            value = vars(self)[name]
            if name == "scale_tril" and self._given_name != name:
                name, value, domain = self._given_name, self._given, constraints.positive_definite
            found += self._condition(name, domain, value, thorough)
        return found

    @property
    def covariance_matrix(self) -> Any:
        return rule("covariance_of_factor", self.scale_tril)

    @property
    def precision_matrix(self) -> Any:
        return rule("precision_of_factor", self.scale_tril)


class MultivariateNormal(_Factored, row="multivariate_normal"):
    loc: Any

    def __init__(
        self,
        loc: Any = 0.0,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        factor = self._factor(
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self._bind(validate_args, self._located(loc, factor), factor, event_shape=factor.shape[-1:])


class MultivariateStudentT(_Factored, row="multivariate_student_t"):
    def __init__(
        self, df: Any, loc: Any = 0.0, scale_tril: Any = None, validate_args: bool | None = None
    ) -> None:
        factor = self._factor(scale_tril=scale_tril)
        loc = self._located(loc, factor)
        self._bind(validate_args, df, loc, factor, event_shape=factor.shape[-1:])


class Wishart(_Factored, row="wishart"):
    def __init__(
        self,
        concentration: Any,
        scale_matrix: Any = None,
        rate_matrix: Any = None,
        scale_tril: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        factor = self._factor(
            scale_matrix=scale_matrix, rate_matrix=rate_matrix, scale_tril=scale_tril
        )
        self._bind(validate_args, concentration, factor, event_shape=factor.shape[-2:])


class LowRankMultivariateNormal(Family, row="low_rank_multivariate_normal"):
    """Its covariance, cov_factor @ cov_factor.T + diag(cov_diag), is formed only on request."""

    cov_factor: Any
    cov_diag: Any

    def __init__(
        self, loc: Any, cov_factor: Any, cov_diag: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(
            validate_args, loc, cov_factor, cov_diag, event_shape=shape_of(cov_factor)[-2:-1]
        )

    @property
    def covariance_matrix(self) -> Any:
        return rule("low_rank_covariance", self.cov_factor, self.cov_diag)

    @property
    def scale_tril(self) -> Any:
        return rule("factor_of_covariance", self.covariance_matrix)


def _size(name: str, size: Any, least: int) -> int:
    if operator.index(size) < least:
        raise ValueError(f"{name} must be at least {least}, not {size}")
    return int(size)


class GaussianRandomWalk(Family, row="gaussian_random_walk"):
    """The running sum of `num_steps` normal steps."""

    def __init__(
        self, scale: Any = 1.0, num_steps: int = 1, *, validate_args: bool | None = None
    ) -> None:
        self.num_steps = _size("num_steps", num_steps, 1)
        self._bind(validate_args, scale, event_shape=(self.num_steps,))


class ZeroSumNormal(Family, row="zero_sum_normal"):
    def __init__(
        self, scale: Any, event_shape: Sequence[int], *, validate_args: bool | None = None
    ) -> None:
        if len(event_shape) != 1:
            raise NotImplementedError("ZeroSumNormal is implemented for one axis only")
        self._bind(validate_args, scale, event_shape=as_shape(event_shape))


class _Correlations(Family):
    """Both sample methods name the same distribution, and give the same draws."""

    def __init__(
        self,
        dimension: int,
        concentration: Any = 1.0,
        sample_method: str = "onion",
        *,
        validate_args: bool | None = None,
    ) -> None:
        if sample_method not in ("onion", "cvine"):
            raise ValueError(f"sample_method must be 'onion' or 'cvine', not {sample_method!r}")
        self.dimension = _size("dimension", dimension, 2)
        self._bind(validate_args, concentration, event_shape=(self.dimension,) * 2)


class LKJCholesky(_Correlations, row="lkj_cholesky"):
    """The Cholesky factor of an LKJ correlation matrix."""


class LKJ(_Correlations, row="lkj"):
    """Correlation matrices, with density proportional to det ** (concentration - 1)."""
