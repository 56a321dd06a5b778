"""Distributions of counts and categories."""

from typing import Any

from ebbtide.ppl._arrays import rule, shape_of
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._family import Family, exactly_one, from_package

__all__ = [
    "Bernoulli",
    "BernoulliLogits",
    "BernoulliProbs",
    "BetaBinomial",
    "BetaNegativeBinomial",
    "Binomial",
    "BinomialLogits",
    "BinomialProbs",
    "Categorical",
    "CategoricalLogits",
    "CategoricalProbs",
    "DirichletMultinomial",
    "DiscreteUniform",
    "GammaPoisson",
    "Geometric",
    "GeometricLogits",
    "GeometricProbs",
    "Multinomial",
    "MultinomialLogits",
    "MultinomialProbs",
    "NegativeBinomial",
    "NegativeBinomial2",
    "NegativeBinomialLogits",
    "NegativeBinomialProbs",
    "OrderedLogistic",
    "Poisson",
]


def _to_probs_bernoulli(logits: Any) -> Any:
    """Scripts import this and the next from NumPyro."""
    return rule("probs_from_logits", logits)


def _to_probs_multinom(logits: Any) -> Any:
    return rule("category_probs", logits)


class _ByProbs(Family):
    probs: Any

    @property
    def logits(self) -> Any:
        return rule("logits_from_probs", self.probs)


class _ByLogits(Family):
    logits: Any

    @property
    def probs(self) -> Any:
        return _to_probs_bernoulli(self.logits)


class _ByCategoryProbs(Family):
    probs: Any

    @property
    def logits(self) -> Any:
        return rule("category_logits", self.probs)


class _ByCategoryLogits(Family):
    logits: Any

    @property
    def probs(self) -> Any:
        return _to_probs_multinom(self.logits)


class BernoulliProbs(_ByProbs, row="bernoulli_probs"):
    """0 or 1, given the probability of 1."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, probs)


class BernoulliLogits(_ByLogits, row="bernoulli_logits"):
    """0 or 1, given the log odds of 1."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, logits)


def Bernoulli(
    probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
) -> Family:
    """0 or 1, given either `probs` or `logits`."""
    if exactly_one("Bernoulli", probs=probs, logits=logits) == "probs":
        return BernoulliProbs(probs, validate_args=validate_args)
    return BernoulliLogits(logits, validate_args=validate_args)


class BinomialProbs(_ByProbs, row="binomial_probs"):
    """The successes in `total_count` trials, given the probability of each."""

    def __init__(
        self, probs: Any, total_count: Any = 1, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, probs, total_count)


class BinomialLogits(_ByLogits, row="binomial_logits"):
    """The successes in `total_count` trials, given the log odds of each."""

    def __init__(
        self, logits: Any, total_count: Any = 1, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, logits, total_count)


def Binomial(
    total_count: Any = 1,
    probs: Any = None,
    logits: Any = None,
    *,
    validate_args: bool | None = None,
) -> Family:
    """The successes in `total_count` trials, given either `probs` or `logits`."""
    if exactly_one("Binomial", probs=probs, logits=logits) == "probs":
        return BinomialProbs(probs, total_count, validate_args=validate_args)
    return BinomialLogits(logits, total_count, validate_args=validate_args)


class BetaBinomial(Family, row="beta_binomial"):
    """A binomial count whose probability is drawn from a beta distribution."""

    def __init__(
        self,
        concentration1: Any,
        concentration0: Any,
        total_count: Any = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(validate_args, concentration1, concentration0, total_count)


class BetaNegativeBinomial(Family, row="beta_negative_binomial"):
    """The successes before `n` failures, when their probability has a Beta distribution."""

    def __init__(
        self, concentration1: Any, concentration0: Any, n: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration1, concentration0, n)


class CategoricalProbs(_ByCategoryProbs, row="categorical_probs"):
    """A category's number, given the probabilities along the last axis."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, probs)

    def _support_now(self) -> Any:
        return constraints.integer_interval(0, self.probs.shape[-1] - 1)


class CategoricalLogits(_ByCategoryLogits, row="categorical_logits"):
    """A category's number, given log probabilities that need not be normalised."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, logits)

    def _support_now(self) -> Any:
        return constraints.integer_interval(0, self.logits.shape[-1] - 1)


def Categorical(
    probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
) -> Family:
    """A category's number, from 0, given either `probs` or `logits` along the last axis."""
    if exactly_one("Categorical", probs=probs, logits=logits) == "probs":
        return CategoricalProbs(probs, validate_args=validate_args)
    return CategoricalLogits(logits, validate_args=validate_args)


class OrderedLogistic(CategoricalProbs, row="ordered_logistic"):
    """How many of the rising cut points lie below the predictor plus logistic noise."""

    predictor: Any
    cutpoints: Any

    def __init__(
        self, predictor: Any, cutpoints: Any, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, predictor, cutpoints)

    def _support_now(self) -> Any:
        return constraints.integer_interval(0, self.cutpoints.shape[-1])

    probs = property(lambda self: rule("ordered_probs", self.predictor, self.cutpoints))


class DiscreteUniform(Family, row="discrete_uniform"):
    """Both bounds are included."""

    _other_forms = {"low": constraints.dependent, "high": constraints.dependent}

    def __init__(self, low: Any = 0, high: Any = 1, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, low, high)


class Poisson(Family, row="poisson"):
    """The count of independent events, given its mean `rate`.

    `is_sparse` only promises many zeros, and changes no result.
    """

    def __init__(
        self, rate: Any, *, is_sparse: bool = False, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, rate)


class GeometricProbs(_ByProbs, row="geometric_probs"):
    """The number of failures before the first success."""

    def __init__(self, probs: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, probs)


class GeometricLogits(_ByLogits, row="geometric_logits"):
    """The failures before the first success, given the log odds of success."""

    def __init__(self, logits: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, logits)


def Geometric(
    probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
) -> Family:
    """The failures before the first success, given either `probs` or `logits`."""
    if exactly_one("Geometric", probs=probs, logits=logits) == "probs":
        return GeometricProbs(probs, validate_args=validate_args)
    return GeometricLogits(logits, validate_args=validate_args)


class GammaPoisson(Family, row="gamma_poisson"):
    """A Poisson count whose rate is drawn from a gamma distribution."""

    def __init__(
        self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration, rate)


class NegativeBinomial2(Family, row="negative_binomial2"):
    """Counts with the given mean, and variance `mean + mean**2 / concentration`."""

    rate = property(lambda self: self.concentration / vars(self)["mean"])

    def __init__(self, mean: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, mean, concentration)


class NegativeBinomialProbs(_ByProbs, row="negative_binomial_probs"):
    """The number of successes before `total_count` failures."""

    def __init__(self, total_count: Any, probs: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, total_count, probs)


class NegativeBinomialLogits(_ByLogits, row="negative_binomial_logits"):
    """The successes before `total_count` failures, given the log odds of success."""

    def __init__(self, total_count: Any, logits: Any, *, validate_args: bool | None = None) -> None:
        self._bind(validate_args, total_count, logits)


def NegativeBinomial(
    total_count: Any, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
) -> Family:
    """The successes before `total_count` failures, given either `probs` or `logits`."""
    if exactly_one("NegativeBinomial", probs=probs, logits=logits) == "probs":
        return NegativeBinomialProbs(total_count, probs, validate_args=validate_args)
    return NegativeBinomialLogits(total_count, logits, validate_args=validate_args)


class MultinomialProbs(_ByCategoryProbs, row="multinomial_probs"):
    """The count of each category in `total_count` trials, given their probabilities."""

    def __init__(
        self,
        probs: Any,
        total_count: Any = 1,
        *,
        total_count_max: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(validate_args, probs, total_count, event_shape=shape_of(probs)[-1:])


class MultinomialLogits(_ByCategoryLogits, row="multinomial_logits"):
    """The count of each category in `total_count` trials, given their logits."""

    def __init__(
        self,
        logits: Any,
        total_count: Any = 1,
        *,
        total_count_max: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(validate_args, logits, total_count, event_shape=shape_of(logits)[-1:])


def Multinomial(
    total_count: Any = 1,
    probs: Any = None,
    logits: Any = None,
    *,
    total_count_max: int | None = None,
    validate_args: bool | None = None,
) -> Family:
    """The count of each category in `total_count` trials, given `probs` or `logits`."""
    if exactly_one("Multinomial", probs=probs, logits=logits) == "probs":
        return MultinomialProbs(probs, total_count, validate_args=validate_args)
    return MultinomialLogits(logits, total_count, validate_args=validate_args)


class DirichletMultinomial(Family, row="dirichlet_multinomial"):
    """Multinomial counts whose probabilities are drawn from a Dirichlet distribution."""

    def __init__(
        self,
        concentration: Any,
        total_count: Any = 1,
        *,
        total_count_max: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind(
            validate_args, concentration, total_count, event_shape=shape_of(concentration)[-1:]
        )


def __getattr__(name: str) -> Any:
    return from_package(__name__, name)
