"""The base class of distributions, and the wrappers that its methods return."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from ebbtide import numpy as jnp
from ebbtide._core import as_array, is_traced, try_concrete
from ebbtide.ppl._arrays import (
    Shape,
    add_last_axes,
    as_shape,
    broadcast_against,
    broadcast_shapes,
    operand,
    rule,
    shape_of,
    sum_rightmost,
    without_last,
)
from ebbtide.ppl._stack import state
from ebbtide.ppl._structure import Structured
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._conditions import Condition, deeper, refuse
from ebbtide.ppl.distributions.constraints import Constraint, _elementary, _widened

_FOLLOWERS = {
    "cdf": ("sf", "log_cdf", "log_sf"),
    "icdf": ("isf", "_quantile"),
    "sample": ("sample_with_intermediates",),
}


class Distribution(Structured):
    """A batch of distributions over arrays of `event_shape`.

    A subclass sets `support` and `arg_constraints`, and defines `log_prob` and `sample`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    reparametrized_params: Any = ()
    support: Any = None
    has_enumerate_support: Any = False
    _validate_args = True
    _checks_when_made = False
    _needs_key: Any = True

    def __init_subclass__(cls, **options: Any) -> None:
        """What follows from a method that a subclass redefines is no longer inherited."""
        super().__init_subclass__(**options)
        for source, names in _FOLLOWERS.items():
            for name in names if source in vars(cls) else ():
                if name not in vars(cls):
                    setattr(cls, name, vars(Distribution)[name])

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        # Inside a model, the check waits for the site, so that the error can name it.
        if (self._checks_when_made if validate_args is None else validate_args) and not state.stack:
            self.validate_args(strict=False)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = Distribution._checks_when_made = bool(value)

    def validate_args(self, strict: bool = True) -> None:
        """Raises ValueError for a bad parameter; if `strict`, RuntimeError for a traced one."""
        conditions = self._own_conditions(thorough=True)
        refuse(conditions)
        if strict and any(try_concrete(as_array(c.holds)) is None for c in conditions):
            raise RuntimeError("Cannot validate arguments that are traced, unless strict is False")

    @classmethod
    def infer_shapes(cls, *args: Any, **kwargs: Any) -> tuple[Shape, Shape]:
        """The batch and event shapes, from the shapes of the constructor's arguments."""
        given = dict(zip(list(inspect.signature(cls.__init__).parameters)[1:], args)) | kwargs
        batch: Shape = ()
        sizes = []
        for name, shape in given.items():
            if name not in cls.arg_constraints:
                raise NotImplementedError(f"the shapes of {cls.__name__} depend on its {name}")
            if shape is not None:
                rank = cls.arg_constraints[name].event_dim
                batch = broadcast_shapes(batch, without_last(tuple(shape), rank))
                sizes += [shape[-rank]] if 0 < rank <= len(shape) else []
        event_dim = cls._event_rank()
        if event_dim and not sizes:
            raise NotImplementedError(f"the event shape of {cls.__name__} is not in its arguments")
        return batch, (max(sizes, default=0),) * event_dim

    @classmethod
    def _event_rank(cls) -> int:
        return getattr(cls.support, "event_dim", 0)

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return self._event_shape

    @property
    def event_dim(self) -> int:
        return len(self.event_shape)

    @property
    def is_discrete(self) -> bool:
        return bool(getattr(self.support, "is_discrete", False))

    @property
    def has_rsample(self) -> bool:
        return set(self.reparametrized_params) == set(self.arg_constraints)

    def shape(self, sample_shape: Sequence[int] = ()) -> Shape:
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        raise self._lacks("sampler")

    def rsample(self, key: Any, sample_shape: Shape = ()) -> Any:
        if not self.has_rsample:
            raise self._lacks("differentiable sampler")
        return self.sample(key, sample_shape)

    def sample_with_intermediates(
        self, key: Any, sample_shape: Shape = ()
    ) -> tuple[Any, list[Any]]:
        return self.sample(key, sample_shape), []

    def __call__(
        self, *, rng_key: Any, sample_shape: Shape = (), sample_intermediates: bool = False
    ) -> Any:
        draw = self.sample_with_intermediates if sample_intermediates else self.sample
        return draw(rng_key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        """Minus infinity outside the support, unless validation is off."""
        value = operand(value)
        if vars(self).get("_validate_args", self._checks_when_made) and not state.stack:
            self._validate_sample(value)
        if intermediates:
            return self._log_prob_by(intermediates, value, self._validate_args)
        return self._log_prob(value, self._validate_args)

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        return self._log_prob(value, checked)

    def _validate_sample(self, value: Any) -> Any:
        """Where `value` is in the support. Warns if some of it is known not to be."""
        if self.support is None or constraints.is_dependent(self.support):
            return True
        holds = _widened(self.support, self.event_dim)(value)
        if (known := try_concrete(jnp.all(holds))) is not None and not known:
            message = f"Out-of-support values were given to {type(self).__name__}.log_prob"
            warnings.warn(message, stacklevel=3)
        return holds

    def _log_prob(self, value: Any, checked: bool) -> Any:
        """Unless `checked`, the caller answers for the support. Call this through `density`."""
        raise self._lacks("density")

    @property
    def mean(self) -> Any:
        raise self._lacks("mean")

    @property
    def variance(self) -> Any:
        raise self._lacks("variance")

    def entropy(self) -> Any:
        raise self._lacks("entropy")

    def cdf(self, value: Any) -> Any:
        raise self._lacks("cdf")

    def sf(self, value: Any) -> Any:
        """The survival function: the probability of more than `value`."""
        return jnp.exp(self.log_sf(value)) if self._overrides("log_sf") else 1 - self.cdf(value)

    def log_cdf(self, value: Any) -> Any:
        """The logarithm of `cdf`. That of a built-in family is right where `cdf` underflows."""
        return jnp.log(self.cdf(value))

    def log_sf(self, value: Any) -> Any:
        """The logarithm of `sf`, likewise."""
        return jnp.log(self.sf(value) if self._overrides("sf") else 1 - self.cdf(value))

    def icdf(self, q: Any) -> Any:
        raise self._lacks("icdf")

    def isf(self, q: Any) -> Any:
        """The inverse of `sf`."""
        return self.inverse_log_sf(jnp.log(q))

    def inverse_log_cdf(self, log_q: Any) -> Any:
        """The inverse of `log_cdf`."""
        return self._quantile(log_q, rule("log_complement", log_q))

    def inverse_log_sf(self, log_q: Any) -> Any:
        """The inverse of `log_sf`."""
        return self._quantile(rule("log_complement", log_q), log_q)

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        """The value with these log probabilities on its two sides. The lesser is the more exact."""
        is_upper = log_above < log_below
        if self._overrides("inverse_log_cdf"):
            lower = self.inverse_log_cdf(log_below)
        else:
            lower = self.icdf(jnp.exp(log_below))
        if self._overrides("inverse_log_sf") or self._overrides("isf"):
            by_log = self._overrides("inverse_log_sf")
            upper = self.inverse_log_sf(log_above) if by_log else self.isf(jnp.exp(log_above))
            return jnp.where(is_upper, upper, lower)
        # So near to 1, a probability has too few digits left to tell one value from another.
        is_lost = (log_above < -30) & (log_above > -jnp.inf)
        return lower if self._overrides("inverse_log_cdf") else jnp.where(is_lost, jnp.nan, lower)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Distribution, method)

    def enumerate_support(self, expand: bool = True) -> Any:
        """Every value, along a new first axis."""
        if not self.has_enumerate_support:
            raise self._lacks("finite support")
        low, high = (jnp.ravel(self.support.lower_bound), jnp.ravel(self.support.upper_bound))
        if jnp.any(low != low[0]) or jnp.any(high != high[0]):
            raise NotImplementedError("the members of the batch have different supports")
        values = add_last_axes(jnp.arange(int(low[0]), int(high[0]) + 1), len(self.batch_shape))
        return broadcast_against(values, self.batch_shape) if expand else values

    def expand(self, batch_shape: Sequence[int]) -> "Distribution":
        """Independent copies, to fill `batch_shape`."""
        shape = as_shape(batch_shape)
        return self if shape == self.batch_shape else ExpandedDistribution(self, shape)

    def expand_by(self, sample_shape: Sequence[int]) -> "Distribution":
        return self.expand((*sample_shape, *self.batch_shape))

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> "Distribution":
        """Takes the last batch axes, by default all, into the event."""
        count = reinterpreted_batch_ndims
        count = len(self.batch_shape) if count is None else count
        return Independent(self, count) if count else self

    def mask(self, mask: Any) -> "Distribution":
        """The density is 0 wherever `mask` is false."""
        return self if mask is True else MaskedDistribution(self, mask)

    def get_args(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.arg_constraints}

    def _is_parameter(self, name: str) -> bool:
        return name in self.arg_constraints or name in getattr(self, "pytree_data_fields", ())

    def _fields_of(self, name: str) -> tuple[str, ...]:
        """The attributes that hold, or are made from, an argument of the constructor."""
        return (name,)

    def _condition(self, what: str, constraint: Any, value: Any, thorough: bool) -> list[Condition]:
        if not isinstance(constraint, Constraint) or constraints.is_dependent(constraint):
            return []
        if constraint._shows_in_density and not thorough:
            return []
        base = _elementary(constraint)
        subject = f"the {what} of {type(self).__name__}"
        inner_dims = constraint.event_dim - base.event_dim
        name = repr(base) if thorough else ""
        return [Condition(subject, name, base.event_dim, value, base(value), inner_dims)]

    def _own_conditions(self, thorough: bool) -> list[Condition]:
        found = []
        for name, constraint in self.arg_constraints.items():
            value = vars(self).get(name)
            if constraint is constraints.nonnegative_integer and _is_latent_real(value):
                constraint = constraints.nonnegative  # The density is smooth in such a total.
            if value is not None:
                found += self._condition(name, constraint, value, thorough)
        return found

    def _value_conditions(self, value: Any, thorough: bool) -> list[Condition]:
        if value is None:
            return []
        return self._condition(
            "observation",
            _widened(self.support, self.event_dim) if self.support else None,
            value,
            thorough,
        )

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        """On the parameters, and on `value` unless it is None. Unless `thorough`, those are left
        out whose failure makes the density NaN anyway."""
        if not self._validate_args:
            return []
        return self._own_conditions(thorough) + self._value_conditions(value, thorough)

    def _rule_out(self, value: Any, log_prob: Any) -> Any:
        """`log_prob`, or minus infinity where `value` is outside the support."""
        support = self.support
        if support is None or constraints.is_dependent(support) or support._shows_in_density:
            return log_prob
        return jnp.where(_widened(support, self.event_dim)(value), log_prob, -jnp.inf)

    def __repr__(self) -> str:
        shapes = f"batch_shape={self.batch_shape}, event_shape={self.event_shape}"
        return f"{type(self).__name__}({shapes})"


def _is_latent_real(value: Any) -> bool:
    return is_traced(value) and value.dtype.kind == "f" and try_concrete(value) is None


def density(d: Distribution, value: Any, checked: bool, intermediates: Any = None) -> Any:
    """The log density, by a user's own `log_prob` if there is one."""
    if type(d).log_prob is Distribution.log_prob:
        checked = checked and d._validate_args
        if intermediates:
            return d._log_prob_by(intermediates, value, checked)
        return d._log_prob(value, checked)
    if intermediates and not d.sample_with_intermediates.__module__.startswith("ebbtide."):
        return d.log_prob(value, intermediates)
    return d.log_prob(value)


def enable_validation(is_validate: bool = True) -> None:
    """Sites are checked by default. True also checks distributions outside models, as they are
    made, and False turns every check off."""
    Distribution.set_default_validate_args(is_validate)


@contextlib.contextmanager
def validation_enabled(is_validate: bool = True) -> Iterator[None]:
    """A context within which distributions check their arguments, or do not."""
    before = Distribution._validate_args, Distribution._checks_when_made
    enable_validation(is_validate)
    try:
        yield
    finally:
        Distribution._validate_args, Distribution._checks_when_made = before


class _Wrapper(Distribution):
    """Has the values of `base_dist`, arranged or weighed differently."""

    def __init__(self, base_dist: Distribution, batch_shape: Shape, event_shape: Shape) -> None:
        self.base_dist, self._batch_shape, self._event_shape = base_dist, batch_shape, event_shape

    @property
    def support(self) -> Any:
        return self.base_dist.support

    @property
    def is_discrete(self) -> bool:
        return self.base_dist.is_discrete

    @property
    def has_rsample(self) -> bool:
        return self.base_dist.has_rsample

    @property
    def _needs_key(self) -> Any:
        return self.base_dist._needs_key

    @property
    def has_enumerate_support(self) -> Any:
        return self.base_dist.has_enumerate_support and self.event_dim == self.base_dist.event_dim

    @property
    def mean(self) -> Any:
        return jnp.broadcast_to(self.base_dist.mean, self.shape())

    @property
    def variance(self) -> Any:
        return jnp.broadcast_to(self.base_dist.variance, self.shape())

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return self.base_dist.sample(key, sample_shape)

    def sample_with_intermediates(
        self, key: Any, sample_shape: Shape = ()
    ) -> tuple[Any, list[Any]]:
        return self.base_dist.sample_with_intermediates(key, sample_shape)

    def _log_prob(self, value: Any, checked: bool) -> Any:
        return self._log_prob_by(None, value, checked)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return self.base_dist._conditions(value, thorough)


class ExpandedDistribution(_Wrapper):
    """Independent copies of a distribution, over a larger batch shape."""

    def __init__(self, base_dist: Distribution, batch_shape: Sequence[int] = ()) -> None:
        own, shape = base_dist.batch_shape, as_shape(batch_shape)
        loses_axes = isinstance(base_dist, ExpandedDistribution) and len(shape) < len(own)
        if loses_axes or any(m != n and 1 not in (m, n) for m, n in zip(own[::-1], shape[::-1])):
            raise ValueError(
                f"the batch shape {own} does not fit {shape}: "
                "a batch cannot expand to other sizes or to fewer axes"
            )
        shape = broadcast_shapes(shape, own)
        if isinstance(base_dist, ExpandedDistribution):
            base_dist = base_dist.base_dist
        super().__init__(base_dist, shape, base_dist.event_shape)

    def sample(self, key: Any, sample_shape: Shape = ()) -> Any:
        return ExpandedDistribution.sample_with_intermediates(self, key, sample_shape)[0]

    def sample_with_intermediates(
        self, key: Any, sample_shape: Shape = ()
    ) -> tuple[Any, list[Any]]:
        own, shape = self.base_dist.batch_shape, self.shape(sample_shape)
        start = len(shape) - self.event_dim - len(own)
        grown = [start + axis for axis, size in enumerate(own) if size != shape[start + axis]]
        if not grown:
            return self.base_dist.sample_with_intermediates(key, shape[:start])
        draws = self.base_dist.sample(key, shape[:start] + tuple(shape[axis] for axis in grown))
        # An axis that grew from 1 was drawn in front, and trades places with the one it grew from.
        for place, axis in enumerate(grown):
            draws = jnp.swapaxes(draws, start + place, axis + len(grown))
        return jnp.reshape(draws, shape), []

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        log_prob = density(self.base_dist, value, checked, intermediates)
        return broadcast_against(log_prob, self.batch_shape)

    def entropy(self) -> Any:
        return broadcast_against(self.base_dist.entropy(), self.batch_shape)

    def cdf(self, value: Any) -> Any:
        return broadcast_against(self.base_dist.cdf(value), self.batch_shape)

    def sf(self, value: Any) -> Any:
        return broadcast_against(self.base_dist.sf(value), self.batch_shape)

    def log_cdf(self, value: Any) -> Any:
        return broadcast_against(self.base_dist.log_cdf(value), self.batch_shape)

    def log_sf(self, value: Any) -> Any:
        return broadcast_against(self.base_dist.log_sf(value), self.batch_shape)

    def icdf(self, q: Any) -> Any:
        return broadcast_against(self.base_dist.icdf(q), self.batch_shape)

    def _quantile(self, log_below: Any, log_above: Any) -> Any:
        return broadcast_against(self.base_dist._quantile(log_below, log_above), self.batch_shape)


class Independent(_Wrapper):
    """A distribution whose last batch axes count as part of one event."""

    def __init__(
        self,
        base_dist: Distribution,
        reinterpreted_batch_ndims: int,
        *,
        validate_args: bool | None = None,
    ) -> None:
        kept = len(base_dist.batch_shape) - reinterpreted_batch_ndims
        if kept < 0 or reinterpreted_batch_ndims < 0:
            raise ValueError(
                f"cannot take {reinterpreted_batch_ndims} axes of batch shape "
                f"{base_dist.batch_shape} into the event"
            )
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        if validate_args is not None:
            self._validate_args = validate_args
        super().__init__(base_dist, base_dist.batch_shape[:kept], base_dist.shape()[kept:])

    @property
    def support(self) -> Any:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        log_prob = density(self.base_dist, value, checked, intermediates)
        return sum_rightmost(log_prob, self.reinterpreted_batch_ndims)

    def entropy(self) -> Any:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def expand(self, batch_shape: Sequence[int]) -> Distribution:
        count = self.reinterpreted_batch_ndims
        return self.base_dist.expand(as_shape(batch_shape) + self.event_shape[:count]).to_event(
            count
        )

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        return deeper(self.base_dist._conditions(value, thorough), self.reinterpreted_batch_ndims)


class MaskedDistribution(_Wrapper):
    """A distribution whose log density is 0 for the members where the mask is false."""

    def __init__(self, base_dist: Distribution, mask: Any) -> None:
        self._mask = mask if isinstance(mask, bool) else jnp.asarray(mask, bool)
        base_dist = base_dist.expand(broadcast_shapes(shape_of(self._mask), base_dist.batch_shape))
        super().__init__(base_dist, base_dist.batch_shape, base_dist.event_shape)

    def _log_prob_by(self, intermediates: Any, value: Any, checked: bool) -> Any:
        if self._mask is False:
            shape = without_last(shape_of(value), self.event_dim)
            return jnp.zeros(broadcast_shapes(shape, self.batch_shape))
        if self.event_dim and self._mask is not True:
            # A NaN that went through a matrix product would reach the gradient.
            with contextlib.suppress(NotImplementedError):
                spare = self.support.feasible_like(value)
                value = jnp.where(add_last_axes(self._mask, self.event_dim), value, spare)
        return jnp.where(self._mask, density(self.base_dist, value, checked, intermediates), 0.0)

    def _conditions(self, value: Any, thorough: bool) -> list[Condition]:
        if self._mask is False:
            return []
        ignored = jnp.logical_not(self._mask)
        return [
            c._replace(holds=c.holds | add_last_axes(ignored, c.inner_dims))
            for c in self.base_dist._conditions(value, thorough)
        ]
