"""Brownian motion, as a control."""

from typing import Any

from ebbtide import random
from ebbtide._core import Array, canonical_dtype, is_traced
from ebbtide._ext import diffeq
from ebbtide._types import PyTree, ShapeDtypeStruct
from ebbtide.diffeq._paths import AbstractPath
from ebbtide.module import Module, field
from ebbtide.tree_util import tree_flatten, tree_leaves


class BrownianIncrement(Module):
    dt: Any
    W: PyTree


def _structs(shape: Any, levy_area: type) -> PyTree:
    if levy_area is not BrownianIncrement:
        raise NotImplementedError("Ebbtide's Brownian paths give increments, but no Levy areas")
    if isinstance(shape, tuple) and all(hasattr(size, "__index__") for size in shape):
        return ShapeDtypeStruct(shape, canonical_dtype(float))
    if not all(hasattr(leaf, "dtype") and leaf.dtype.kind == "f" for leaf in tree_leaves(shape)):
        raise ValueError(
            "the shape of a Brownian path must be a tuple of sizes, or a pytree of floating-point "
            f"ShapeDtypeStructs, not {shape!r}"
        )
    return shape


class AbstractBrownianPath(AbstractPath):
    shape: PyTree = field(static=True)
    key: Any

    def _rise(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> Array:
        raise NotImplementedError

    def evaluate(
        self, t0: Any, t1: Any = None, left: bool = True, use_levy: bool = False
    ) -> PyTree:
        """W(t1) - W(t0); or, given one time, W there."""
        start, end = (None, t0) if t1 is None else (t0, t1)
        structs, tree = tree_flatten(self.shape)
        keys = random.split(self.key, len(structs))
        rise = tree.unflatten([self._rise(*pair, start, end) for pair in zip(keys, structs)])
        if not use_levy:
            return rise
        return BrownianIncrement(end - (getattr(self, "t0", 0) if start is None else start), rise)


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
    ) -> None:
        if not any(map(is_traced, (t0, t1, tol))) and not (t0 < t1 and tol > 0):
            raise ValueError(f"a Brownian tree needs t0 < t1 and tol > 0, not {t0}, {t1} and {tol}")
        self.t0, self.t1, self.tol = t0, t1, tol
        self.shape, self.key = _structs(shape, levy_area), key

    def _rise(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> Array:
        at = lambda t: diffeq.brownian_tree(key, like, self.t0, self.t1, self.tol, t)
        return at(end) if start is None else at(end) - at(start)


class UnsafeBrownianPath(AbstractBrownianPath):
    """A fresh increment for each interval: fast, and only for steps that are not adaptive."""

    def __init__(self, shape: PyTree, key: Any, levy_area: type = BrownianIncrement) -> None:
        self.shape, self.key = _structs(shape, levy_area), key

    def _rise(self, key: Any, like: ShapeDtypeStruct, start: Any, end: Any) -> Array:
        return diffeq.brownian_increment(key, like, 0.0 if start is None else start, end)
