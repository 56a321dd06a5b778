"""Distributions of real numbers."""

from typing import Any

from ebbtide.ppl.distributions._family import Family

__all__ = [
    "AsymmetricLaplace",
    "AsymmetricLaplaceQuantile",
    "Beta",
    "BetaProportion",
    "Cauchy",
    "Chi2",
    "Exponential",
    "Gamma",
    "Gompertz",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "Kumaraswamy",
    "Laplace",
    "Levy",
    "LogNormal",
    "LogUniform",
    "Logistic",
    "Normal",
    "Pareto",
    "SoftLaplace",
    "StudentT",
    "Uniform",
    "VonMises",
    "Weibull",
]


class Normal(Family, row="normal"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class HalfNormal(Family, row="half_normal"):
    def __init__(self, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, scale)


class LogNormal(Family, row="log_normal"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class Cauchy(Family, row="cauchy"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class HalfCauchy(Family, row="half_cauchy"):
    def __init__(self, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, scale)


class StudentT(Family, row="student_t"):
    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, df, loc, scale)


class Laplace(Family, row="laplace"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class AsymmetricLaplace(Family, row="asymmetric_laplace"):
    def __init__(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        asymmetry: Any = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(validate_args, loc, scale, asymmetry)


class AsymmetricLaplaceQuantile(Family, row="asymmetric_laplace_quantile"):
    """`loc` is its quantile of level `quantile`."""

    def __init__(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        quantile: Any = 0.5,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(validate_args, loc, scale, quantile)


class Levy(Family, row="levy"):
    def __init__(self, loc: Any, scale: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, loc, scale)


class SoftLaplace(Family, row="soft_laplace"):
    """The hyperbolic secant distribution: smooth, with the tails of a Laplace."""

    def __init__(self, loc: Any, scale: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, loc, scale)


class Logistic(Family, row="logistic"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class Gumbel(Family, row="gumbel"):
    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc, scale)


class Uniform(Family, row="uniform"):
    def __init__(
        self, low: Any = 0.0, high: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, low, high)


class LogUniform(Family, row="log_uniform"):
    def __init__(self, low: Any, high: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, low, high)


class Exponential(Family, row="exponential"):
    def __init__(self, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, rate)


class Gamma(Family, row="gamma"):
    def __init__(
        self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration, rate)


class Chi2(Family, row="chi2"):
    def __init__(self, df: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, df)


class InverseGamma(Family, row="inverse_gamma"):
    """The reciprocal of a Gamma with these parameters."""

    def __init__(
        self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration, rate)


class Weibull(Family, row="weibull"):
    def __init__(
        self, scale: Any, concentration: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, scale, concentration)


class Gompertz(Family, row="gompertz"):
    def __init__(
        self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration, rate)


class Pareto(Family, row="pareto"):
    def __init__(self, scale: Any, alpha: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, scale, alpha)


class Beta(Family, row="beta"):
    def __init__(
        self, concentration1: Any, concentration0: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration1, concentration0)


class BetaProportion(Family, row="beta_proportion"):
    def __init__(self, mean: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, mean, concentration)


class Kumaraswamy(Family, row="kumaraswamy"):
    def __init__(
        self, concentration1: Any, concentration0: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration1, concentration0)


class VonMises(Family, row="von_mises"):
    def __init__(self, loc: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, loc, concentration)
