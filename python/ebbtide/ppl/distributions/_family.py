"""Distributions whose formulas are a row of the tables in src/dist."""

import inspect
import sys
from typing import Any, ClassVar

from ebbtide._ext import dist
from ebbtide.ppl._arrays import Shape, as_shape, broadcast_shapes, operand, shape_of, without_last
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition
from ebbtide.ppl.distributions._distribution import Distribution


class Family(Distribution):
    """`class Normal(Family, row="normal")` takes its parameters and support from that row."""

    _row: ClassVar[str]
    _ranks: ClassVar[dict[str, int]]  # The parameters, in order, with the axes of their events.
    _domains: ClassVar[dict[str, Any]]
    _other_forms: ClassVar[dict[str, Any]] = {}  # Constraints besides, or in place of, the row's.
    _bounded_support: ClassVar[Any]
    _bounds: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, row: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if row is None:
            return
        parameters, support, *bounds = dist.describe_family(row)
        pairs = (parameter.split(":") for parameter in parameters.split())
        cls._row = row
        cls._domains = {name: constraints._named(domain) for name, domain in pairs}
        cls._ranks = {name: domain.event_dim for name, domain in cls._domains.items()}
        cls.arg_constraints = cls._domains | cls._other_forms
        cls._bounds = tuple(bound for bound in bounds if bound is not None)
        cls._bounded_support = constraints._named(support)
        cls.support = property(cls._support_now) if cls._bounds else cls._bounded_support
        cls.has_enumerate_support = support in ("boolean", "integer_interval")
        discrete = bool(dist.describe_support(support)[2])
        cls.is_discrete = discrete  # type: ignore[assignment]
        if discrete or row == "von_mises":
            cls.reparametrized_params = []
        else:
            arguments = inspect.signature(cls.__init__).parameters
            named = [name for name in arguments if name in cls.arg_constraints]
            cls.reparametrized_params = named or list(cls._ranks)

    def _bind(self, validate_args: bool | None, *values: Any, event_shape: Shape = ()) -> None:
        batch_shape: Shape = ()
        own, batch_ranks = vars(self), []
        for (name, rank), value in zip(self._ranks.items(), values):
            if value is None:
                raise ValueError(f"{type(self).__name__} needs {name}")
            own[name] = value = operand(value)
            shape = shape_of(value)
            if len(shape) < rank:
                raise ValueError(f"the {name} of {type(self).__name__} needs {rank} or more axes")
            batch_ranks.append(len(shape) - rank)
            try:
                batch_shape = broadcast_shapes(batch_shape, without_last(shape, rank))
            except ValueError:
                raise ValueError(
                    f"the {name} of {type(self).__name__} has shape {shape}, which does not "
                    f"broadcast with the batch shape {batch_shape} of the parameters before it"
                ) from None
        self._batch_ranks = tuple(batch_ranks)  # So that axes which `vmap` adds can be told apart.
        Distribution.__init__(self, batch_shape, event_shape, validate_args=validate_args)

    @classmethod
    def _event_rank(cls) -> int:
        return dist.describe_support(dist.describe_family(cls._row)[1])[1]

    def _values(self) -> list[Any]:
        own = vars(self)
        return [own[name] for name in self._ranks]

    def _bound(self, formula: str) -> Any:
        return int(formula) if formula.isdigit() else vars(self)[formula]

    def _support_now(self) -> Any:
        return self._bounded_support(*map(self._bound, self._bounds))

    def _own_conditions(self, thorough: bool) -> list[Condition]:
        found = super()._own_conditions(thorough)
        for name, form in self._other_forms.items():
            if constraints.is_dependent(form):
                found += self._condition(name, self._domains[name], vars(self)[name], thorough)
        if thorough and self._bounds == ("low", "high"):
            above = constraints.greater_than_eq if self.is_discrete else constraints.greater_than
            found += self._condition("high", above(self._bound("low")), self._bound("high"), True)
        return found

    def _log_prob(self, value: Any, checked: bool) -> Any:
        compute = dist.log_prob if checked else dist.log_prob_inside
        return compute(
            self._row, self._values(), self.shape() if self._event_shape else None, value
        )

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        if key is None:
            raise ValueError(f"{type(self).__name__}.sample needs a key")
        return dist.sample(self._row, self._values(), self.shape(as_shape(sample_shape)), key)

    @property
    def mean(self) -> Any:
        return dist.mean(self._row, self._values(), self.shape())

    @property
    def variance(self) -> Any:
        return dist.variance(self._row, self._values(), self.shape())

    def entropy(self) -> Any:
        return dist.entropy(self._row, self._values(), self.shape())

    def cdf(self, value: Any) -> Any:
        return dist.cdf(self._row, self._values(), None, value)

    def sf(self, value: Any) -> Any:
        return dist.sf(self._row, self._values(), None, value)

    def log_cdf(self, value: Any) -> Any:
        return dist.log_cdf(self._row, self._values(), None, value)

    def log_sf(self, value: Any) -> Any:
        return dist.log_sf(self._row, self._values(), None, value)

    def icdf(self, q: Any) -> Any:
        if self.is_discrete:
            raise self._lacks("icdf")
        return dist.icdf(self._row, self._values(), None, q)

    def isf(self, q: Any) -> Any:
        return dist.isf(self._row, self._values(), None, q)

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        return dist.quantile(self._row, self._values(), None, log_below, log_above)


def exactly_one(name: str, **choices: Any) -> str:
    """Which of several alternative parameters was given."""
    given = [choice for choice, value in choices.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"{name} takes exactly one of {' and '.join(choices)}")
    return given[0]


def from_package(module: str, name: str) -> Any:
    """NumPyro keeps in `continuous` and `discrete` much that has other modules here."""
    package = sys.modules[module.rpartition(".")[0]]
    if name not in getattr(package, "__all__", ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(package, name)
