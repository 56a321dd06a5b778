"""Brownian motion, as a control."""

import math
from typing import Any, ClassVar

import numpy as np

from ebbtide import random
from ebbtide._core import Array, canonical_dtype, is_traced
from ebbtide._engine.array_types import PyTree, ShapeDtypeStruct
from ebbtide._ext import diffeq
from ebbtide.diffeq._paths import AbstractPath
from ebbtide.module import Module, field
from ebbtide.tree_util import tree_flatten, tree_leaves


class AbstractBrownianIncrement(Module):
    """The change `W` of a Brownian path over a time `dt`."""

    dt: Any
    W: PyTree


class AbstractSpaceTimeLevyArea(AbstractBrownianIncrement):
    """An increment with its space-time Levy area `H`."""

    H: PyTree


class AbstractSpaceTimeTimeLevyArea(AbstractSpaceTimeLevyArea):
    """An increment that also has its space-time-time Levy area `K`."""

    K: PyTree


class BrownianIncrement(AbstractBrownianIncrement):
    """The change `W` over an interval of length `dt`."""


class SpaceTimeLevyArea(AbstractSpaceTimeLevyArea):
    """The change `W`, and the path's mean height `H` above its chord."""


class SpaceTimeTimeLevyArea(AbstractSpaceTimeTimeLevyArea):
    """`W` and `H`, and `K`: how much of that height comes early rather than late."""


_AREAS = BrownianIncrement, SpaceTimeLevyArea, SpaceTimeTimeLevyArea


def _structs(shape: Any, levy_area: type) -> PyTree:
    if levy_area not in _AREAS:
        raise ValueError(
            "levy_area must be BrownianIncrement, SpaceTimeLevyArea or SpaceTimeTimeLevyArea, "
            f"not {levy_area!r}"
        )
    if isinstance(shape, tuple) and all(hasattr(size, "__index__") for size in shape):
        return ShapeDtypeStruct(shape, canonical_dtype(float))
    if not all(hasattr(leaf, "dtype") and leaf.dtype.kind in "fc" for leaf in tree_leaves(shape)):
        raise ValueError(
            "the shape of a Brownian path must be a tuple of sizes, or a pytree of floating-point "
            f"ShapeDtypeStructs, not {shape!r}"
        )
    return shape


class AbstractBrownianPath(AbstractPath):
    """Brownian motion of this shape, which a key fixes."""

    shape: PyTree = field(static=True)
    levy_area: type = field(static=True)
    key: Any

    def _parts(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> tuple[Array, ...]:
        """The increment, and any areas that the path has."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate")

    def _drawn(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> tuple[Array, ...]:
        """A complex path has independent parts, each with half of the variance."""
        if like.dtype.kind != "c":
            return self._parts(key, like, start, end)
        pair = ShapeDtypeStruct((2, *like.shape), np.finfo(like.dtype).dtype)
        drawn = (part * math.sqrt(0.5) for part in self._parts(key, pair, start, end))
        return tuple((real + 1j * imaginary).astype(like.dtype) for real, imaginary in drawn)

    def evaluate(
        self, t0: Any, t1: Any = None, left: bool = True, use_levy: bool = False
    ) -> PyTree:
        """W(t1) - W(t0); or, given one time, W there."""
        start, end = (None, t0) if t1 is None else (t0, t1)
        structs, tree = tree_flatten(self.shape)
        keys = random.split(self.key, len(structs))
        parts = [self._drawn(*pair, start, end) for pair in zip(keys, structs)]
        if not use_levy:
            return tree.unflatten([part[0] for part in parts])
        origin = self.t0 if isinstance(self, VirtualBrownianTree) else 0
        dt = end - (origin if start is None else start)
        return self.levy_area(dt, *(tree.unflatten(list(leaves)) for leaves in zip(*parts)))


class VirtualBrownianTree(AbstractBrownianPath):
    """One path over [t0, t1], fixed by `key`, that any solver may query in any order."""

    t0: Any
    t1: Any
    tol: Any

    def __init__(
        self,
        t0: Any,
        t1: Any,
        tol: Any,
        shape: PyTree,
        key: Any,
        levy_area: type = BrownianIncrement,
        _spline: str = "sqrt",
    ) -> None:
        if _spline != "sqrt":
            raise NotImplementedError("within its leaves, a tree has only the right law: 'sqrt'")
        if not any(map(is_traced, (t0, t1, tol))) and not (t0 < t1 and tol > 0):
            raise ValueError(f"a Brownian tree needs t0 < t1 and tol > 0, not {t0}, {t1} and {tol}")
        self.t0, self.t1, self.tol = t0, t1, tol
        self.shape, self.key = _structs(shape, levy_area), key
        self.levy_area = levy_area

    def _parts(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> tuple[Array, ...]:
        tree = key, like, self.t0, self.t1, self.tol
        interval = self.t0 if start is None else start, end
        if self.levy_area is SpaceTimeLevyArea:
            return diffeq.brownian_tree_with_area(*tree, *interval)
        if self.levy_area is SpaceTimeTimeLevyArea:
            return diffeq.brownian_tree_with_skew(*tree, *interval)
        last = diffeq.brownian_tree(*tree, end)
        return (last if start is None else last - diffeq.brownian_tree(*tree, start),)


class UnsafeBrownianPath(AbstractBrownianPath):
    """A fresh increment for each interval: fast, and only for steps that are not adaptive."""

    t0: ClassVar[float] = -math.inf
    t1: ClassVar[float] = math.inf

    def __init__(self, shape: PyTree, key: Any, levy_area: type = BrownianIncrement) -> None:
        self.shape, self.key = _structs(shape, levy_area), key
        self.levy_area = levy_area

    def _parts(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> tuple[Array, ...]:
        interval = key, like, 0.0 if start is None else start, end
        draws = diffeq.brownian_increment, diffeq.brownian_area, diffeq.brownian_skew
        return tuple(draw(*interval) for draw in draws[: _AREAS.index(self.levy_area) + 1])
