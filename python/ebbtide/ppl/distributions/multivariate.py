"""Distributions of real vectors and matrices."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide.ppl._arrays import (
    Shape,
    add_last_axes,
    as_shape,
    broadcast_against,
    broadcast_shapes,
    default_float,
    operand,
    rule,
    shape_of,
)
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution
from ebbtide.ppl.distributions._family import Family, exactly_one
from ebbtide.ppl.distributions._transformed import TransformedDistribution
from ebbtide.ppl.distributions.continuous import Normal
from ebbtide.ppl.distributions.transforms import ZeroSumTransform

__all__ = [
    "CAR",
    "LKJ",
    "Dirichlet",
    "GaussianRandomWalk",
    "InverseWishart",
    "InverseWishartCholesky",
    "LKJCholesky",
    "LowRankMultivariateNormal",
    "MatrixNormal",
    "MultivariateNormal",
    "MultivariateStudentT",
    "Wishart",
    "WishartCholesky",
    "ZeroSumNormal",
]

_INVERSES = ("precision_matrix", "rate_matrix")


class Dirichlet(Family, row="dirichlet"):
    """Positive shares that sum to 1, with a concentration for each."""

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
        return rule("factor_of_precision" if name in _INVERSES else "factor_of_covariance", matrix)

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
        for name, domain in self._domains.items():
            value = vars(self)[name]
            if name == "scale_tril" and self._given_name != name:
                name, value, domain = self._given_name, self._given, constraints.positive_definite
            found += self._condition(name, domain, value, thorough)
        return found

    def get_args(self) -> dict[str, Any]:
        return dict(zip(self._domains, self._values()))

    def _fields_of(self, name: str) -> tuple[str, ...]:
        return ("_given", "scale_tril") if name == self._given_name else (name,)

    def _with_batch_axes(self, matrix: Any) -> Any:
        axes = (1,) * (len(self.batch_shape) + 2)
        return broadcast_against(matrix.astype(self.scale_tril.dtype), axes)

    @property
    def covariance_matrix(self) -> Any:
        if self._given_name in ("covariance_matrix", "scale_matrix"):
            return self._with_batch_axes(self._given)
        return self._with_batch_axes(rule("covariance_of_factor", self.scale_tril))

    @property
    def precision_matrix(self) -> Any:
        if self._given_name in _INVERSES:
            return self._with_batch_axes(self._given)
        return self._with_batch_axes(rule("precision_of_factor", self.scale_tril))


class MultivariateNormal(_Factored, row="multivariate_normal"):
    """Normal vectors, given one of the covariance, the precision and the Cholesky factor."""

    _other_forms = dict.fromkeys(
        ("covariance_matrix", "precision_matrix"), constraints.positive_definite
    )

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
    """Heavy-tailed vectors, given the Cholesky factor of their scale matrix."""

    def __init__(
        self, df: Any, loc: Any = 0.0, scale_tril: Any = None, validate_args: bool | None = None
    ) -> None:
        factor = self._factor(scale_tril=scale_tril)
        loc = self._located(loc, factor)
        self._bind(validate_args, df, loc, factor, event_shape=factor.shape[-1:])


class _OfScaleMatrix(_Factored):
    _other_forms = {
        "concentration": constraints.dependent,
        "scale_matrix": constraints.positive_definite,
        "rate_matrix": constraints.positive_definite,
    }
    concentration: Any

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

    def _own_conditions(self, thorough: bool) -> list[Condition]:
        enough = constraints.greater_than(self.event_shape[0] - 1)
        return super()._own_conditions(thorough) + self._condition(
            "concentration", enough, self.concentration, thorough
        )

    scale_matrix, rate_matrix = _Factored.covariance_matrix, _Factored.precision_matrix


class Wishart(_OfScaleMatrix, row="wishart"):
    """The sum of `concentration` outer products of normal vectors."""


class WishartCholesky(_OfScaleMatrix, row="wishart_cholesky"):
    """The Cholesky factor of a Wishart matrix."""


class InverseWishart(_OfScaleMatrix, row="inverse_wishart"):
    """The inverse of a Wishart matrix, whose own scale is the inverse of `scale_matrix`."""


class InverseWishartCholesky(_OfScaleMatrix, row="inverse_wishart_cholesky"):
    """The Cholesky factor of an InverseWishart matrix."""


class MatrixNormal(Distribution):
    """The covariance of its elements is the Kronecker product of its rows' and its columns'."""

    arg_constraints = {
        "loc": constraints.real_matrix,
        "scale_tril_row": constraints.lower_cholesky,
        "scale_tril_column": constraints.lower_cholesky,
    }
    reparametrized_params = list(arg_constraints)
    support = constraints.real_matrix

    def __init__(
        self,
        loc: Any,
        scale_tril_row: Any,
        scale_tril_column: Any,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale_tril_row = operand(loc), operand(scale_tril_row)
        self.scale_tril_column = operand(scale_tril_column)
        shape = broadcast_shapes(shape_of(self.loc), self._spread().shape)
        super().__init__(shape[:-2], shape[-2:], validate_args=validate_args)

    @classmethod
    def infer_shapes(
        cls, loc: Shape, scale_tril_row: Shape, scale_tril_column: Shape
    ) -> tuple[Shape, Shape]:  # type: ignore[override]
        rows, columns = (
            (*scale_tril_row[:-1], 1),
            (*scale_tril_column[:-2], 1, scale_tril_column[-1]),
        )
        shape = broadcast_shapes(loc, broadcast_shapes(rows, columns))
        return shape[:-2], shape[-2:]

    def _rule(self, name: str, *values: Any) -> Any:
        return rule(name, self.scale_tril_row, self.scale_tril_column, *values)

    def _spread(self) -> Any:
        return self._rule("matrix_normal_variance")

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        noise = random.normal(key, self.shape(sample_shape), default_float())
        return self.loc + self._rule("matrix_normal_draw", noise)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        return self._rule("matrix_normal_log_prob", value - self.loc)

    @property
    def mean(self) -> Any:
        return broadcast_against(self.loc, self.shape())

    @property
    def variance(self) -> Any:
        return broadcast_against(self._spread(), self.shape())


class CAR(Family, row="car"):
    """A conditional autoregression on a graph. A sparse `adj_matrix` is made dense."""

    def __init__(
        self,
        loc: Any,
        correlation: Any,
        conditional_precision: Any,
        adj_matrix: Any,
        *,
        is_sparse: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        matrix = operand(adj_matrix.toarray() if hasattr(adj_matrix, "toarray") else adj_matrix)
        event_shape, self.is_sparse = shape_of(matrix)[-1:], is_sparse
        loc = broadcast_against(operand(loc), event_shape)
        self._bind(
            validate_args, loc, correlation, conditional_precision, matrix, event_shape=event_shape
        )

    @property
    def precision_matrix(self) -> Any:
        return rule("car_precision", *self._values()[1:])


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

    @property
    def precision_matrix(self) -> Any:
        return rule("precision_of_factor", self.scale_tril)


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


class _ZeroSumArray(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}

    def __init__(self, scale: Any, event_shape: Shape, validate_args: bool | None) -> None:
        self.scale, rank = operand(scale), len(event_shape)
        free = Normal(0.0, add_last_axes(self.scale, rank), validate_args=validate_args)
        free_shape = shape_of(self.scale) + tuple(size - 1 for size in event_shape)
        super().__init__(
            free.expand(free_shape), ZeroSumTransform(rank), validate_args=validate_args
        )

    def _fields_of(self, name: str) -> tuple[str, ...]:
        return name, "base_dist"

    @property
    def mean(self) -> Any:
        return jnp.zeros(self.shape())

    @property
    def variance(self) -> Any:
        share = math.prod(1 - 1 / size for size in self.event_shape)
        return broadcast_against(
            share * add_last_axes(self.scale, self.event_dim) ** 2, self.shape()
        )


class ZeroSumNormal(Family, row="zero_sum_normal"):
    """Its sum along each axis of `event_shape` is zero."""

    def __new__(
        cls,
        scale: Any = None,
        event_shape: Sequence[int] = (),
        *,
        validate_args: bool | None = None,
    ) -> Any:
        if len(event_shape) > 1:
            return _ZeroSumArray(scale, as_shape(event_shape), validate_args)
        return super().__new__(cls)

    def __init__(
        self, scale: Any, event_shape: Sequence[int], *, validate_args: bool | None = None
    ) -> None:
        if not event_shape:
            raise ValueError("ZeroSumNormal needs an event_shape of one axis or more")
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
