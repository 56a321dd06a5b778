"""Distributions as arguments and results of `vmap`."""

import copy
import functools
import inspect
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ebbtide.ppl._arrays import broadcast_shapes, shape_of, without_last
from ebbtide.ppl.distributions import (
    continuous,
    copula,
    directional,
    discrete,
    hurdle,
    mixtures,
    multivariate,
    series,
    truncated,
)
from ebbtide.ppl.distributions._degenerate import Unit
from ebbtide.ppl.distributions._distribution import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
)
from ebbtide.ppl.distributions._family import Family

__all__ = ["promote_batch_shape", "vmap_over"]


@functools.singledispatch
def vmap_over(d: Any, **axes: Any) -> Any:
    """The `in_axes` or `out_axes` that map the named parameters of `d` along the given axes."""
    return _with_axes(d, axes)


def _with_axes(d: Any, axes: Mapping[str, Any]) -> Any:
    fields: dict[str, Any] = {}
    for name, axis in axes.items():
        name = name if name in vars(d) else name.lstrip("_")
        own = d._fields_of(name) if isinstance(d, Distribution) else (name,)
        if axis is not None and not all(field in vars(d) for field in own):
            raise ValueError(f"{type(d).__name__} has no parameter {name!r} to map")
        fields |= {field: axis for field in own if axis is not None}
    # A wrapper may show its base's parameters as its own.
    for inner in ("base_dist", "marginal_dist"):
        shown = {
            name: axis
            for name, axis in fields.items()
            if name in getattr(vars(d).get(inner), "arg_constraints", ())
        }
        if shown and inner not in fields:
            fields[inner] = vmap_over(vars(d)[inner], **shown)
    arrays = d.tree_flatten()[1][0]
    names = tuple(name for name in vars(d) if name in arrays or name in fields)
    made = copy.copy(d)
    vars(made).update({name: fields.get(name) for name in names}, _children=names)
    return made


class _OverFamily:
    """`vmap_over` for one class, whose signature names the constructor's arrays."""

    def __init__(self, family: type[Distribution]) -> None:
        self._family = family

    def __call__(self, d: Distribution, **axes: Any) -> Any:
        return _with_axes(d, axes)

    @property
    def __signature__(self) -> inspect.Signature:
        own = inspect.signature(self._family.__init__).parameters.values()
        arrays = (p for p in own if p.name == "self" or p.name in self._family.arg_constraints)
        return inspect.Signature([p.replace(default=None) for p in arrays])


def _register(*modules: ModuleType) -> None:
    for found in (getattr(module, name) for module in modules for name in module.__all__):
        if isinstance(found, type):
            vmap_over.register(found, _OverFamily(found))


_register(
    continuous, copula, directional, discrete, hurdle, mixtures, multivariate, series, truncated
)


@functools.singledispatch
def promote_batch_shape(d: Distribution) -> Distribution:
    """A copy of a result of `vmap` or `scan`, whose batch shape has the axes that they added."""
    if isinstance(d, Independent):
        return promote_batch_shape(d.base_dist).to_event(d.reinterpreted_batch_ndims)
    if isinstance(d, MaskedDistribution):
        return promote_batch_shape(d.base_dist).mask(d._mask)
    if isinstance(d, Unit):
        return Unit(d.log_factor)
    base = d.base_dist if isinstance(d, ExpandedDistribution) else d
    if not isinstance(base, Family):
        raise NotImplementedError(f"cannot find the batch shape of a {type(base).__name__}")
    made, rank = copy.copy(base), len(d.batch_shape)
    made._batch_shape = (1,) * rank
    for (name, event_rank), own in zip(base._ranks.items(), base._batch_ranks):
        shape = shape_of(vars(base)[name])
        if own < rank and (added := without_last(shape, own + event_rank)):
            shape = added + (1,) * (rank - own) + shape[len(added) :]
            vars(made)[name] = vars(base)[name].reshape(shape)
        made._batch_shape = broadcast_shapes(made.batch_shape, without_last(shape, event_rank))
    made._batch_ranks = tuple(len(shape_of(vars(made)[n])) - r for n, r in base._ranks.items())
    return made.expand(broadcast_shapes(made.batch_shape, d.batch_shape))
