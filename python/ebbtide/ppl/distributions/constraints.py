"""Sets of values: the supports of distributions, and the domains of their parameters."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._ext import dist
from ebbtide.ppl._arrays import broadcast_against, operand, shape_of
from ebbtide.ppl._structure import Structured, are_equal
from ebbtide.ppl.distributions._bijections import biject_to

__all__ = [
    "Constraint",
    "boolean",
    "cat",
    "circular",
    "corr_cholesky",
    "corr_matrix",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "independent",
    "integer",
    "integer_greater_than",
    "integer_interval",
    "interval",
    "is_dependent",
    "l1_ball",
    "less_than",
    "less_than_eq",
    "lower_cholesky",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "open_interval",
    "ordered_vector",
    "positive",
    "positive_definite",
    "positive_definite_circulant_vector",
    "positive_integer",
    "positive_ordered_vector",
    "positive_semidefinite",
    "real",
    "real_matrix",
    "real_vector",
    "scaled_unit_lower_cholesky",
    "simplex",
    "softplus_lower_cholesky",
    "softplus_positive",
    "sphere",
    "unit_interval",
    "zero_sum",
]


class Constraint(Structured):
    """Calling one tells, for each event of `event_dim` axes, whether it is in the set."""

    is_discrete = False
    event_dim = 0

    # A value outside it makes any density NaN, so inference need not check for one.
    _shows_in_density = False
    _source: Any = None  # A set and a map of it, whose image is the part of this one that counts.

    def __call__(self, x: Any) -> Any:
        raise NotImplementedError

    def check(self, value: Any) -> Any:
        return self(value)

    def feasible_like(self, prototype: Any) -> Any:
        """A member of the set, with the shape of `prototype`."""
        transform = biject_to(self)
        return transform(jnp.zeros(transform.inverse_shape(shape_of(prototype))))

    def eq(self, other: object, static: bool = False) -> Any:
        """Whether it is the same set. Unless `static`, bounds may be traced, and the answer too."""
        return are_equal(self, other, static=static)

    def _constant_name(self) -> str | None:
        return next((name for name in __all__ if globals()[name] is self), None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy of one of this module's constants is that constant."""
        return self._constant_name() or super().__reduce_ex__(protocol)

    def tree_flatten(self) -> tuple[Any, Any]:
        name = self._constant_name()
        return ([], name) if name else super().tree_flatten()

    @classmethod
    def tree_unflatten(cls, layout: Any, children: Any) -> Any:
        return (
            globals()[layout]
            if isinstance(layout, str)
            else super().tree_unflatten(layout, children)
        )

    def __repr__(self) -> str:
        return type(self).__name__.lstrip("_")


class _Listed(Constraint):
    """A row of the table in src/dist/supports.c."""

    def __init__(self, name: str, *bounds: Any) -> None:
        self._name, self._bounds = name, tuple(map(operand, bounds))
        self._bijector, self.event_dim, discrete, shows = dist.describe_support(name)
        self.is_discrete, self._shows_in_density = bool(discrete), bool(shows)

    def __call__(self, x: Any) -> Any:
        return dist.contains(self._name, self._bounds, x)

    def feasible_like(self, prototype: Any) -> Any:
        if not self.is_discrete:
            return super().feasible_like(prototype)
        return broadcast_against(getattr(self, "lower_bound", 0), shape_of(prototype))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Listed)
            and (self._name, self.event_dim) == (other._name, other.event_dim)
            and all(a is b or jnp.array_equal(a, b) for a, b in zip(self._bounds, other._bounds))
        )

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        shown = [str(bound) if not shape_of(bound) else "..." for bound in self._bounds]
        return f"{self._name}({', '.join(shown)})" if shown else self._name


class _Below(_Listed):
    @property
    def lower_bound(self) -> Any:
        return self._bounds[0]


class _Above(_Listed):
    @property
    def upper_bound(self) -> Any:
        return self._bounds[-1]


class greater_than(_Below):
    """Values above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        super().__init__("greater_than", lower_bound)


class greater_than_eq(greater_than):
    """Values at or above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        _Listed.__init__(self, "greater_than_eq", lower_bound)


class integer_greater_than(_Below):
    """The bound itself is included."""

    def __init__(self, lower_bound: Any) -> None:
        super().__init__("integer_greater_than", lower_bound)


class less_than(_Above):
    """Values below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        super().__init__("less_than", upper_bound)


class less_than_eq(less_than):
    """Values at or below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        _Listed.__init__(self, "less_than_eq", upper_bound)


class interval(_Below, _Above):
    """Values between two bounds, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        super().__init__("interval", lower_bound, upper_bound)


class open_interval(interval):
    """Values strictly between two bounds."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        _Listed.__init__(self, "open_interval", lower_bound, upper_bound)


class integer_interval(_Below, _Above):
    """Whole numbers between two bounds, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        super().__init__("integer_interval", lower_bound, upper_bound)


class _Fixed(_Listed):
    """A set whose bounds are part of its definition."""

    _row: str

    def __init__(self) -> None:
        _Listed.__init__(self, self._row)


class _Positive(_Fixed, greater_than):
    """Values above 0."""

    _row, lower_bound = "positive", 0.0


class _Nonnegative(_Fixed, greater_than_eq):
    """Values at or above 0."""

    _row, lower_bound = "nonnegative", 0.0


class _SoftplusPositive(_Fixed, greater_than):
    """Values above 0, which are reached by softplus and not by the exponential."""

    _row, lower_bound = "softplus_positive", 0.0


class _UnitInterval(_Fixed, interval):
    """Values from 0 to 1."""

    _row, lower_bound, upper_bound = "unit_interval", 0.0, 1.0


class _OpenUnitInterval(_Fixed, open_interval):
    _row, lower_bound, upper_bound = "open_unit_interval", 0.0, 1.0


class _OpenCorrelation(_Fixed, open_interval):
    _row, lower_bound, upper_bound = "open_correlation", -1.0, 1.0


class _Circular(_Fixed, interval):
    """Angles from minus pi to pi."""

    _row, lower_bound, upper_bound = "circular", -math.pi, math.pi


class _Boolean(_Fixed):
    """0 or 1."""

    _row, lower_bound, upper_bound = "boolean", 0, 1


class _IntegerNonnegative(_Fixed, integer_greater_than):
    """Whole numbers from 0 up."""

    _row, lower_bound = "nonnegative_integer", 0


class _IntegerPositive(_Fixed, integer_greater_than):
    """Whole numbers from 1 up."""

    _row, lower_bound = "positive_integer", 1


class _Real(_Fixed):
    """Any finite value."""

    _row = "real"


class _Simplex(_Fixed):
    """Vectors of shares that are not negative, and sum to 1."""

    _row = "simplex"


class _PositiveDefiniteCirculantVector(Constraint):
    """First rows of symmetric circulant matrices that are positive definite."""

    event_dim = 1

    def __call__(self, x: Any) -> Any:
        x = jnp.asarray(x)
        is_symmetric = abs(x[..., 1:] - x[..., :0:-1]) <= 1e-5 * abs(x[..., :1])
        return is_symmetric.all(-1) & (jnp.fft.rfft(x).real > 0).all(-1)

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.zeros_like(prototype).at[..., 0].set(1)


class multinomial(_Above):
    """Vectors of counts that add up to `upper_bound`."""

    def __init__(self, upper_bound: Any) -> None:
        super().__init__("multinomial", upper_bound)

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.zeros_like(prototype).at[..., 0].set(self.upper_bound)


class zero_sum(_Listed):
    """Arrays that sum to 0 along each of their last `event_dim` axes."""

    def __init__(self, event_dim: int = 1) -> None:
        super().__init__("zero_sum")
        self.event_dim = event_dim

    def __call__(self, x: Any) -> Any:
        others, holds = tuple(range(1 - self.event_dim, 0)), jnp.asarray(True)
        for axis in range(-self.event_dim, 0):
            holds &= jnp.all(super().__call__(jnp.moveaxis(x, axis, -1)), others)
        return holds


class independent(Constraint):
    """`base_constraint`, with more of the last axes taken as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if isinstance(base_constraint, independent):
            reinterpreted_batch_ndims += base_constraint.reinterpreted_batch_ndims
            base_constraint = base_constraint.base_constraint
        self.base_constraint: Constraint = base_constraint
        self.reinterpreted_batch_ndims: int = reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self._shows_in_density = base_constraint._shows_in_density

    def __call__(self, x: Any) -> Any:
        holds = self.base_constraint(x)
        count = min(self.reinterpreted_batch_ndims, len(shape_of(holds)))
        return jnp.all(holds, tuple(range(-count, 0))) if count else holds

    def feasible_like(self, prototype: Any) -> Any:
        return self.base_constraint.feasible_like(prototype)

    def __eq__(self, other: object) -> bool:
        return bool(self.eq(other, static=True))

    def __hash__(self) -> int:
        return hash(self.event_dim)

    def __repr__(self) -> str:
        return f"independent({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


def _pieces(x: Any, dim: int, lengths: Sequence[int]) -> Sequence[Any]:
    if shape_of(x)[dim] != sum(lengths):
        raise ValueError(f"axis {dim} of shape {shape_of(x)} does not have length {sum(lengths)}")
    return jnp.split(x, list(itertools.accumulate(lengths[:-1])), dim)


class cat(Constraint):
    """Consecutive slices along `dim`, of the given `lengths`, are in the sets of `cseq`."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = tuple(cseq), dim
        self.lengths = (1,) * len(cseq) if lengths is None else tuple(lengths)
        if len(self.lengths) != len(cseq) or len({part.event_dim for part in cseq}) != 1:
            raise ValueError("each part needs a length, and all need the same event_dim")
        self.event_dim = cseq[0].event_dim
        self.is_discrete = any(part.is_discrete for part in cseq)
        if -self.event_dim <= dim < 0:
            raise ValueError(f"axis {dim} is inside the parts' events")

    def __call__(self, x: Any) -> Any:
        holds = [part(y) for part, y in zip(self.cseq, _pieces(x, self.dim, self.lengths))]
        return jnp.concatenate(holds, self.dim + self.event_dim * (self.dim < 0))


def _widened(constraint: Constraint, event_dim: int) -> Constraint:
    """The same set, with events of at least `event_dim` axes."""
    extra = event_dim - constraint.event_dim
    return independent(constraint, extra) if extra > 0 else constraint


def _elementary(constraint: Constraint) -> Constraint:
    return constraint.base_constraint if isinstance(constraint, independent) else constraint


def _ends(constraint: Constraint) -> tuple[Any, Any]:
    """Its bounds, each None if it has none."""
    constraint = _elementary(constraint)
    return getattr(constraint, "lower_bound", None), getattr(constraint, "upper_bound", None)


def _unsourced(constraint: Constraint) -> Constraint:
    """All of the set, for a distribution that may reach any of it."""
    whole = _elementary(constraint)
    if whole._source:
        whole = copy.copy(whole)
        whole._source = None
    return _widened(whole, constraint.event_dim)


class _Dependent(Constraint):
    """Stands for a set that depends on other values, and so cannot be checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, x: Any = None, **traits: Any) -> Any:
        if x is not None:
            raise ValueError("a dependent constraint cannot be checked")
        return _Dependent(**traits)


class dependent_property(property):
    """A property whose value is a constraint; with keywords, a decorator that makes one."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        super().__init__(fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Any) -> "dependent_property":
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Any) -> bool:
    """Whether a constraint stands in for one that depends on other parameters."""
    return isinstance(constraint, _Dependent | dependent_property)


dependent = _Dependent()
real = _Real()
positive = _Positive()
nonnegative = _Nonnegative()
softplus_positive = _SoftplusPositive()
unit_interval = _UnitInterval()
circular = _Circular()
boolean = _Boolean()
integer = _Listed("integer")
nonnegative_integer = _IntegerNonnegative()
positive_integer = _IntegerPositive()
real_vector = independent(real, 1)
real_matrix = independent(real, 2)
simplex = _Simplex()
sphere = _Listed("sphere")
ordered_vector = _Listed("ordered_vector")
positive_ordered_vector = _Listed("positive_ordered_vector")
l1_ball = _Listed("l1_ball")
lower_cholesky = _Listed("lower_cholesky")
softplus_lower_cholesky = _Listed("softplus_lower_cholesky")
scaled_unit_lower_cholesky = _Listed("scaled_unit_lower_cholesky")
corr_cholesky = _Listed("corr_cholesky")
corr_matrix = _Listed("corr_matrix")
positive_definite = _Listed("positive_definite")
positive_semidefinite = _Listed("positive_semidefinite")
positive_definite_circulant_vector = _PositiveDefiniteCirculantVector()

# Scripts test and subclass these by NumPyro's names.
_GreaterThan, _GreaterThanEq, _LessThan, _LessThanEq = (
    greater_than,
    greater_than_eq,
    less_than,
    less_than_eq,
)
_Interval, _OpenInterval, _IntegerInterval = interval, open_interval, integer_interval
_IntegerGreaterThan, _IndependentConstraint = integer_greater_than, independent
_Multinomial, _ZeroSum, _Cat = multinomial, zero_sum, cat
ParameterFreeConstraint = _SingletonConstraint = Constraint


def _named(name: str) -> Any:
    """What the C tables mean by `name`: a constraint, or a class that takes its bounds."""
    special = {
        "zero_sum": zero_sum(),
        "positive_vector": independent(positive, 1),
        "open_unit_interval": _OpenUnitInterval(),
        "open_correlation": _OpenCorrelation(),
    }
    return special.get(name) or globals().get(name) or _Listed(name)
