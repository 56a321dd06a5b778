"""A pytree as one vector."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import PyTreeDef
from ebbtide._engine.tracing import flatten_arrays
from ebbtide.errors import ShapeError

__all__ = ["ravel_pytree"]


@dataclasses.dataclass(unsafe_hash=True)
class _Unravel:
    """Equal for trees that are alike, since libraries keep it in static data that loops compare."""

    tree: PyTreeDef
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]

    __name__ = "unravel"

    def _compared_parts(self) -> tuple[Any, ...]:
        return self.tree.nodes, self.shapes, self.dtypes

    def __call__(self, flat: Any) -> PyTree:
        flat, edges = as_array(flat), [0, *itertools.accumulate(map(math.prod, self.shapes))]
        if flat.shape != (edges[-1],):
            raise ShapeError(f"expected a vector of shape ({edges[-1]},), but got {flat.shape}")
        spans = zip(itertools.pairwise(edges), self.shapes)
        parts = [flat[a:b].reshape(shape) for (a, b), shape in spans]
        if len(set(self.dtypes)) > 1:
            parts = [part.astype(dtype) for part, dtype in zip(parts, self.dtypes)]
        return self.tree.unflatten(parts)


def ravel_pytree(pytree: PyTree) -> tuple[Array, Callable[[Any], PyTree]]:
    """All the leaves' elements in order, and the function that turns such a vector back."""
    leaves, tree = flatten_arrays(pytree)
    unravel = _Unravel(tree, tuple(x.shape for x in leaves), tuple(x.dtype for x in leaves))
    if not leaves:
        return jnp.zeros(0, jnp.float32), unravel
    return jnp.concatenate([leaf.ravel() for leaf in leaves]), unravel
