"""Invertible maps with their Jacobians, and `biject_to`, which finds one for a constraint."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ebbtide import ShapeDtypeStruct, eval_shape
from ebbtide import numpy as jnp
from ebbtide._core import Array, try_concrete
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import dist
from ebbtide.ppl._arrays import (
    Shape,
    as_shape,
    broadcast_against,
    broadcast_shapes,
    operand,
    shape_of,
    sum_rightmost,
    without_last,
)
from ebbtide.ppl._structure import are_equal
from ebbtide.ppl.distributions import constraints
from ebbtide.ppl.distributions._bijections import biject_to
from ebbtide.ppl.distributions._sequence_maps import (
    CatTransform,
    DiscreteCosineTransform,
    HaarTransform,
    RecursiveLinearTransform,
    UnpackTransform,
)
from ebbtide.ppl.distributions._transform import Transform
from ebbtide.ppl.distributions._transform import _Inverse as _Inverse
from ebbtide.ppl.distributions.constraints import Constraint, _elementary, _ends, _widened

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "CholeskyTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CorrMatrixCholeskyTransform",
    "DiscreteCosineTransform",
    "ExpTransform",
    "HaarTransform",
    "IdentityTransform",
    "IndependentTransform",
    "L1BallTransform",
    "LowerCholeskyAffine",
    "LowerCholeskyTransform",
    "OrderedTransform",
    "ParameterFreeTransform",
    "PermuteTransform",
    "PowerTransform",
    "RecursiveLinearTransform",
    "ReshapeTransform",
    "ScaledUnitLowerCholeskyTransform",
    "SigmoidTransform",
    "SimplexToOrderedTransform",
    "SoftplusLowerCholeskyTransform",
    "SoftplusTransform",
    "StickBreakingTransform",
    "Transform",
    "UnpackTransform",
    "ZeroSumTransform",
    "biject_to",
]


ParameterFreeTransform = Transform


class _Listed(Transform):
    """A row of the table in src/dist/supports.c."""

    _name: str
    _parameters: tuple[Any, ...] = ()

    def _is_parameter(self, name: str) -> bool:
        return name == "_parameters" and bool(self._parameters)

    def __call__(self, x: Any) -> Any:
        return dist.transform(self._name, self._parameters, x, False)

    def _inverse(self, y: Any) -> Any:
        return dist.transform(self._name, self._parameters, y, True)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        log_det = dist.log_det(self._name, self._parameters, x, y)
        return broadcast_against(log_det, without_last(shape_of(y), self.codomain.event_dim))

    @property
    def sign(self) -> Any:
        return -1 if self._name == "under" else 1

    def forward_shape(self, shape: Shape) -> Shape:
        return eval_shape(self, ShapeDtypeStruct(shape, float)).shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return dist.input_shape(self._name, shape)


class _Elementwise(_Listed):
    def forward_shape(self, shape: Shape) -> Shape:
        for parameter in self._parameters:
            shape = broadcast_shapes(shape, shape_of(parameter))
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        log_det = dist.log_det(self._name, self._parameters, x, y)
        return sum_rightmost(broadcast_against(log_det, shape_of(y)), self.domain.event_dim)


class _Onto(_Listed):
    """The map that the table of supports names for `codomain`."""

    def __init__(self, codomain: Any, name: str | None = None) -> None:
        self._name = name or codomain._bijector
        self._parameters, self.codomain = codomain._bounds, codomain
        self.domain = _widened(constraints.real, min(codomain.event_dim, 1))


class IdentityTransform(_Elementwise):
    """x itself."""

    _name = "identity"

    def __call__(self, x: Any) -> Any:
        return x


def _image(transform: Any, rising: bool = True) -> Constraint | None:
    """The set that a monotonic map makes of its domain, if the domain has bounds."""
    low, high = (None if end is None else transform(end) for end in _ends(transform.domain))
    if low is not None and high is not None:
        return constraints.interval(jnp.minimum(low, high), jnp.maximum(low, high))
    if low is None and high is None:
        return None
    end = high if low is None else low
    above = (low is not None) == rising
    return constraints.greater_than_eq(end) if above else constraints.less_than_eq(end)


def _reached(around: Constraint, start: Constraint, part: Transform) -> Constraint:
    """A new set `around` the image of `start`, marked so that `biject_to` goes by way of that. It
    then reaches the image alone, and a value that rounds to its end still has its preimage."""
    around._source = _elementary(start), part
    return _widened(around, start.event_dim)


def _by_way_of(start: Constraint, part: Transform) -> Transform:
    """After an affine map, the unconstrained values are those that the bounds alone would give."""
    steps = [biject_to(start), part]
    if isinstance(part, AffineTransform):
        if any(end is None for end in _ends(start)):
            steps.insert(0, AffineTransform(-part.log_abs_det_jacobian(0.0, 0.0), 1.0))
        else:
            steps.insert(0, AffineTransform(0.0, part.sign))
    return ComposeTransform(steps)


class AffineTransform(_Elementwise):
    """loc + scale * x"""

    _name = "affine"

    def __init__(self, loc: Any, scale: Any, domain: Constraint = constraints.real) -> None:
        self._parameters, self.domain = (operand(loc), operand(scale)), domain

    @property
    def loc(self) -> Any:
        return self._parameters[0]

    @property
    def scale(self) -> Any:
        return self._parameters[1]

    @property
    def sign(self) -> Any:
        return jnp.sign(self.scale)

    @property
    def codomain(self) -> Any:
        ends = [end is not None for end in _ends(self.domain)]
        if not any(ends):
            is_real = _elementary(self.domain) is constraints.real
            return self.domain if is_real else _widened(constraints.real, self.domain.event_dim)
        rises, falls = (try_concrete(jnp.all(side * self.scale > 0)) for side in (1, -1))
        image = _image(self, rising=not falls) if all(ends) or rises or falls else None
        part = AffineTransform(self.loc, self.scale)
        return _reached(image or constraints._Real(), self.domain, part)


class ExpTransform(_Elementwise):
    """`exp(x)`."""

    _name = "exp"

    def __init__(self, domain: Constraint = constraints.real) -> None:
        self.domain = domain

    @property
    def codomain(self) -> Any:
        if self.domain is constraints.ordered_vector:
            return constraints.positive_ordered_vector
        high = getattr(self.domain, "upper_bound", None)
        if high is not None and not hasattr(self.domain, "lower_bound"):
            return constraints.interval(0.0, self(high))
        return _widened(_image(self) or constraints.positive, self.domain.event_dim)


class PowerTransform(_Elementwise):
    """`x ** exponent`, for positive x."""

    _name, domain, codomain = "power", constraints.positive, constraints.positive

    def __init__(self, exponent: Any) -> None:
        self._parameters = (operand(exponent),)

    @property
    def exponent(self) -> Any:
        return self._parameters[0]

    @property
    def sign(self) -> Any:
        return jnp.sign(self.exponent)


class SigmoidTransform(_Elementwise):
    """`1 / (1 + exp(-x))`."""

    _name, codomain = "sigmoid", constraints.unit_interval


class SoftplusTransform(_Elementwise):
    """`log(1 + exp(x))`."""

    _name, codomain = "softplus", constraints.softplus_positive


class AbsTransform(Transform):
    """Not invertible: its inverse gives the positive branch."""

    codomain = constraints.positive

    def __call__(self, x: Any) -> Any:
        return jnp.abs(x)

    def _inverse(self, y: Any) -> Any:
        return y


class _OfVectors(_Listed):
    domain: Any = constraints.real_vector


class OrderedTransform(_OfVectors):
    """From a real vector to a rising one."""

    _name, codomain = "ordered", constraints.ordered_vector


class StickBreakingTransform(_OfVectors):
    """From a real vector to positive shares that sum to 1, with one element more."""

    _name, codomain = "stick_breaking", constraints.simplex


class L1BallTransform(_OfVectors):
    """From a real vector to one whose magnitudes sum to less than 1."""

    _name, codomain = "l1_ball", constraints.l1_ball


class ZeroSumTransform(_OfVectors):
    """From a real array to one that is longer by 1, and sums to 0, along its last axes."""

    _name = "zero_sum"

    def __init__(self, transform_ndims: int = 1) -> None:
        self.domain = _widened(constraints.real, transform_ndims)
        self.codomain = constraints.zero_sum(transform_ndims)

    def _on_each_axis(self, along_last: Callable[[Any], Any], x: Any) -> Any:
        for axis in range(-self.codomain.event_dim, 0):
            x = jnp.moveaxis(along_last(jnp.moveaxis(x, axis, -1)), -1, axis)
        return x

    def __call__(self, x: Any) -> Any:
        return self._on_each_axis(super().__call__, x)

    def _inverse(self, y: Any) -> Any:
        return self._on_each_axis(super()._inverse, y)

    def inverse_shape(self, shape: Shape) -> Shape:
        batch = without_last(shape, self.codomain.event_dim)
        return batch + tuple(size - 1 for size in shape[len(batch) :])


class LowerCholeskyTransform(_OfVectors):
    """From a real vector to a lower triangular matrix, with exponentials on its diagonal."""

    _name, codomain = "lower_cholesky", constraints.lower_cholesky


class SoftplusLowerCholeskyTransform(_OfVectors):
    """From a real vector to a lower triangular matrix, with softplus on its diagonal."""

    _name, codomain = "softplus_lower_cholesky", constraints.softplus_lower_cholesky


class ScaledUnitLowerCholeskyTransform(_OfVectors):
    """From a real vector to a positive diagonal times a unit lower triangular matrix."""

    _name, codomain = "scaled_unit_lower_cholesky", constraints.scaled_unit_lower_cholesky


class CorrCholeskyTransform(_OfVectors):
    """From a real vector to the Cholesky factor of a correlation matrix."""

    _name, codomain = "corr_cholesky", constraints.corr_cholesky


class CholeskyTransform(_Listed):
    """From a positive definite matrix to its lower Cholesky factor."""

    _name, domain, codomain = "cholesky", constraints.positive_definite, constraints.lower_cholesky


class CorrMatrixCholeskyTransform(CholeskyTransform):
    """From a correlation matrix to its lower Cholesky factor."""

    _name = "corr_matrix_cholesky"
    domain, codomain = constraints.corr_matrix, constraints.corr_cholesky


class SimplexToOrderedTransform(_Listed):
    """From the probabilities of ordered categories to the cutpoints that give them."""

    _name, domain, codomain = "simplex_to_ordered", constraints.simplex, constraints.ordered_vector

    def __init__(self, anchor_point: Any = 0.0) -> None:
        self._parameters = (operand(anchor_point),)


class LowerCholeskyAffine(_OfVectors):
    """loc + scale_tril @ x"""

    _name, codomain = "lower_cholesky_affine", constraints.real_vector

    def __init__(self, loc: Any, scale_tril: Any) -> None:
        self._parameters = (operand(loc), operand(scale_tril))

    @property
    def loc(self) -> Any:
        return self._parameters[0]

    @property
    def scale_tril(self) -> Any:
        return self._parameters[1]


class PermuteTransform(Transform):
    """Reorders the last axis."""

    domain = codomain = constraints.real_vector

    def __init__(self, permutation: Any) -> None:
        self.permutation = operand(permutation)

    def __call__(self, x: Any) -> Any:
        return jnp.asarray(x)[..., self.permutation]

    def _inverse(self, y: Any) -> Any:
        return jnp.asarray(y)[..., jnp.argsort(self.permutation)]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.zeros(shape_of(x)[:-1])


class ReshapeTransform(Transform):
    """Gives the last axes a new shape."""

    def __init__(self, forward_shape: Sequence[int], inverse_shape: Sequence[int]) -> None:
        self._after, self._before = as_shape(forward_shape), as_shape(inverse_shape)
        if math.prod(self._after) != math.prod(self._before):
            raise ValueError(f"cannot reshape {self._before} to {self._after}")
        self.domain = _widened(constraints.real, len(self._before))
        self.codomain = _widened(constraints.real, len(self._after))

    def forward_shape(self, shape: Shape) -> Shape:
        return without_last(shape, len(self._before)) + self._after

    def inverse_shape(self, shape: Shape) -> Shape:
        return without_last(shape, len(self._after)) + self._before

    def __call__(self, x: Any) -> Any:
        return jnp.reshape(x, self.forward_shape(shape_of(x)))

    def _inverse(self, y: Any) -> Any:
        return jnp.reshape(y, self.inverse_shape(shape_of(y)))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.zeros(without_last(shape_of(x), len(self._before)))


class IndependentTransform(Transform):
    """`base_transform`, with more of the last axes taken as one event."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int) -> None:
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    @property
    def domain(self) -> Any:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @property
    def codomain(self) -> Any:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    def __call__(self, x: Any) -> Any:
        return self.base_transform(x)

    def _inverse(self, y: Any) -> Any:
        return self.base_transform._inverse(y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        log_det = self.base_transform.log_abs_det_jacobian(x, y, intermediates)
        return sum_rightmost(log_det, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class ComposeTransform(Transform):
    """Applies `parts` from first to last."""

    def __init__(self, parts: Sequence[Transform]) -> None:
        self.parts = list(parts)
        self._input_dim = self._growth = 0
        for part in self.parts:
            self._input_dim = max(self._input_dim, part.domain.event_dim - self._growth)
            self._growth += part.codomain.event_dim - part.domain.event_dim

    @property
    def domain(self) -> Any:
        return _widened(self.parts[0].domain if self.parts else constraints.real, self._input_dim)

    @property
    def codomain(self) -> Any:
        return _widened(self._reach(self.domain), self._input_dim + self._growth)

    def _reach(self, start: Constraint) -> Constraint:
        """Where values from `start` end up. Maps of the whole line carry bounds along."""
        for part in self.parts:
            if type(part) is AffineTransform and part.domain is constraints.real:
                start = AffineTransform(part.loc, part.scale, start).codomain
            elif type(part) is ExpTransform and part.domain is constraints.real:
                start = ExpTransform(start).codomain
            elif type(part) is SigmoidTransform and _has_own_bounds(start, part):
                start = _reached(constraints.interval(0.0, 1.0), start, part)
            elif type(part) in (SoftplusTransform, PowerTransform) and _has_own_bounds(start, part):
                start = _reached(constraints.greater_than(0.0), start, part)
            elif type(part) is not IdentityTransform:
                start = part.codomain
        return start

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def __call__(self, x: Any) -> Any:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Any) -> Any:
        for part in reversed(self.parts):
            y = part._inverse(y)
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        total, event_dim = 0.0, self._input_dim
        for place, part in enumerate(self.parts, 1):
            after = y if place == len(self.parts) else part(x)
            log_det = part.log_abs_det_jacobian(x, after)
            total = total + sum_rightmost(log_det, event_dim - part.domain.event_dim)
            event_dim += part.codomain.event_dim - part.domain.event_dim
            x = after
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


def _has_own_bounds(start: Constraint, part: Transform) -> bool:
    return not are_equal(_ends(start), _ends(part.domain), static=True)


def _listed_transform(constraint: Any) -> Transform:
    if constraint._source:
        return _by_way_of(*constraint._source)
    if (
        constraint._bijector is None
        and not constraint.is_discrete
        and isinstance(constraint, constraints.interval)
    ):
        return biject_to(constraints.interval(constraint.lower_bound, constraint.upper_bound))
    if constraint._bijector is None:
        raise NotImplementedError(f"no transform maps the real line onto {constraint!r}")
    if constraint._name.endswith("interval") and constraint._bounds:
        low, high = (_is_infinite(bound) for bound in constraint._bounds)
        if low or high:
            below = constraints.real if high else constraints.less_than(constraint.upper_bound)
            return biject_to(below if low else constraints.greater_than(constraint.lower_bound))
        if any(map(_holds_infinity, constraint._bounds)):
            return _Onto(constraint, "between_or_beyond")
    return _Onto(constraint)


def _holds_infinity(bound: Any) -> bool:
    known = try_concrete(bound) if isinstance(bound, Array) else None
    return known is not None and bool(np.isinf(np.asarray(known)).any())


def _is_infinite(bound: Any) -> bool:
    return isinstance(bound, float) and math.isinf(bound)


biject_to.register(constraints._Listed, _listed_transform)
biject_to.register(
    constraints.real, lambda c: _by_way_of(*c._source) if c._source else IdentityTransform()
)
biject_to.register(constraints.zero_sum(), lambda c: ZeroSumTransform(c.event_dim))
biject_to.register(constraints.positive, lambda _: ExpTransform())
biject_to.register(constraints.unit_interval, lambda _: SigmoidTransform())
biject_to.register(
    constraints.independent,
    lambda c: IndependentTransform(biject_to(c.base_constraint), c.reinterpreted_batch_ndims),
)
biject_to.register(
    constraints.cat, lambda c: CatTransform(list(map(biject_to, c.cseq)), c.dim, c.lengths)
)

_publish(__name__)
