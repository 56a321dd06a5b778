"""Summing discrete variables out of a product of factors, plate by plate.

A factor is an array of log densities. Its last axes belong to plates, and each axis before those to
one variable; it depends on the variables along whose axes it is longer than 1.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ebbtide
from ebbtide import lax, random
from ebbtide import numpy as jnp
from ebbtide.ppl._arrays import broadcast_against, broadcast_shapes
from ebbtide.ppl.primitives import CondIndepStackFrame

Plates = frozenset[CondIndepStackFrame]


class Variable(NamedTuple):
    name: str
    dim: int
    size: int
    plates: Plates
    scale: Any  # It weighs the sum over the variable, not the terms of that sum.


def variables_of(factor: Any, variables: Iterable[Variable]) -> list[Variable]:
    return [v for v in variables if factor.ndim >= -v.dim and factor.shape[v.dim] > 1]


def _plates_of(variables: Iterable[Variable]) -> Plates:
    return frozenset().union(*(v.plates for v in variables))


def over_other_plates(factor: Any, variables: Iterable[Variable]) -> Any:
    """Multiplies together the members that share all the factor's variables."""
    own = variables_of(factor, variables)
    kept = {v.dim for v in own} | {plate.dim for plate in _plates_of(own)}
    axes = tuple(dim for dim in range(-factor.ndim, 0) if dim not in kept)
    return jnp.sum(factor, axes, keepdims=True)


def _summed(factor: Any, variable: Variable) -> Any:
    logsumexp = ebbtide.scipy.special.logsumexp
    if variable.scale is None:
        return logsumexp(factor, variable.dim, keepdims=True)
    return variable.scale * logsumexp(factor / variable.scale, variable.dim, keepdims=True)


def eliminate(
    factors: Sequence[Any], variables: Sequence[Variable], maximises: bool = False
) -> tuple[Any, list[tuple[Variable, Any]]]:
    """The log of the whole sum, or of its largest term; and each variable in its turn, with the
    factor that it left."""
    rest, turns = eliminate_some(factors, variables, (), maximises)
    return sum(map(jnp.sum, rest), jnp.zeros(())), turns


def eliminate_some(
    factors: Sequence[Any],
    variables: Sequence[Variable],
    kept: Sequence[Variable],
    maximises: bool = False,
) -> tuple[list[Any], list[tuple[Variable, Any]]]:
    """As `eliminate`, but it gives factors of the `kept` variables."""
    factors, left, turns = list(factors), list(variables), []

    def cost(variable: Variable) -> tuple[int, int]:
        shape: tuple[int, ...] = ()
        for factor in factors:
            if variables_of(factor, [variable]):
                shape = broadcast_shapes(shape, factor.shape)
        return -len(variable.plates), math.prod(shape)

    while left:
        variable = min(left, key=cost)
        joint = sum(f for f in factors if variables_of(f, [variable]))
        for other in variables_of(joint, [*left, *kept]):
            if not other.plates <= variable.plates:
                raise ValueError(
                    f"sites '{variable.name}' and '{other.name}' interact from plates that are not "
                    "nested, so they cannot be summed out: use DiscreteHMCGibbs"
                )
        turns.append((variable, joint))
        left = [v for v in left if v is not variable]
        factors = [f for f in factors if not variables_of(f, [variable])]
        rest = (
            jnp.max(joint, variable.dim, keepdims=True) if maximises else _summed(joint, variable)
        )
        factors.append(over_other_plates(rest, [*left, *kept]))
    return factors, turns


def choose(turns: Sequence[tuple[Variable, Any]], key: Any) -> Mapping[str, Any]:
    """A joint draw of the variables' positions, or with no key the likeliest."""
    chosen: dict[str, Any] = {}
    variables = [variable for variable, _ in turns]
    rank = max((-v.dim for v in variables), default=0)
    for number, (variable, joint) in enumerate(reversed(turns)):
        joint = broadcast_against(joint, (1,) * rank)
        for other in variables_of(joint, variables):
            if other is not variable:
                joint = jnp.take_along_axis(joint, chosen[other.name], other.dim, mode="clip")
        if key is not None:
            joint = joint if variable.scale is None else joint / variable.scale
            joint = joint + random.gumbel(random.fold_in(key, number), joint.shape, joint.dtype)
        chosen[variable.name] = jnp.argmax(joint, variable.dim, keepdims=True)
    return chosen


def along_chain(links: Any, before: Sequence[Variable], count: int, reverse: bool) -> Any:
    """The forward algorithm, which leaves a factor of the last steps' variables.

    Each row of `links` is a factor of one step's `count` variables and, on the axes just before
    theirs, of those of the steps `before`, oldest first. The result lies on the latter. The first
    row is the same all along them.
    """
    first = links.ndim - 1 + min(v.dim for v in before)
    sizes = (v.size for v in sorted(before, key=lambda v: v.dim))
    row = links.shape[1:]
    shape = (*row[:first], *sizes, *(1,) * count, *row[first + len(before) + count :])

    def step(message: Any, link: Any) -> tuple[Any, None]:
        joint = message + link
        for variable in before[:count]:
            joint = _summed(joint, variable)
        return joint.reshape(shape), None

    scale = 1 if before[0].scale is None else before[0].scale
    flat = jnp.full(shape, -scale * math.log(math.prod(v.size for v in before)), links.dtype)
    return lax.scan(step, flat, links, reverse=reverse)[0]
