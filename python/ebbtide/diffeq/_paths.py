"""Paths, and those that interpolate data."""

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

import ebbtide
import ebbtide.numpy as xp
from ebbtide._core import Array, as_array, is_traced
from ebbtide._engine.array_types import PyTree
from ebbtide._ext import diffeq
from ebbtide.module import Module
from ebbtide.tree_util import tree_flatten, tree_leaves, tree_map


class AbstractPath(Module):
    """A function of time. Given two times, `evaluate` gives the change between them."""

    def __class_getitem__(cls, parameters: Any) -> Any:
        return cls

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define evaluate")

    def derivative(self, t: Any, left: bool = True) -> PyTree:
        t = t * 1.0
        return ebbtide.jvp(lambda t: self.evaluate(t, left=left), (t,), (xp.ones_like(t),))[1]


class AbstractGlobalInterpolation(AbstractPath):
    """A polynomial between each pair of neighbouring times `ts`."""

    ts: Any

    def _at(self, t: Any, left: bool, derivative: bool) -> PyTree:
        raise NotImplementedError

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        start = self._at(t0, left, False)
        return start if t1 is None else tree_map(operator.sub, self._at(t1, left, False), start)

    def derivative(self, t: Any, left: bool = True) -> PyTree:
        return self._at(t, left, True)

    @property
    def t0(self) -> Any:
        return self.ts[0]

    @property
    def t1(self) -> Any:
        return self.ts[-1]


class AbstractLocalInterpolation(AbstractPath):
    """The solution within one step."""


def _fraction(t: Any, start: Any, end: Any) -> Array:
    """How far t is through a step, which may be empty or run backwards."""
    is_empty = xp.equal(start, end)
    return xp.where(is_empty, 0, xp.subtract(t, start)) / xp.where(is_empty, 1, end - start)


class LocalLinearInterpolation(AbstractLocalInterpolation):
    """The straight line from `y0` at `t0` to `y1` at `t1`."""

    t0: Any
    t1: Any
    y0: PyTree
    y1: PyTree

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        if t1 is not None:
            return tree_map(operator.sub, self.evaluate(t1), self.evaluate(t0))
        s = _fraction(t0, self.t0, self.t1)
        return tree_map(lambda y0, y1: y0 + s * (y1 - y0), self.y0, self.y1)


class ThirdOrderHermitePolynomialInterpolation(AbstractLocalInterpolation):
    """The cubic with the slopes `k0` and `k1`, in change per step, at its ends."""

    t0: Any
    t1: Any
    y0: PyTree
    y1: PyTree
    k0: PyTree
    k1: PyTree

    @classmethod
    def from_k(cls, *, t0: Any, t1: Any, y0: PyTree, y1: PyTree, k: PyTree) -> Self:
        """From a row of `k` for each stage."""
        first, last = (tree_map(operator.itemgetter(row), k) for row in (0, -1))
        return cls(t0, t1, y0, y1, first, last)

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        if t1 is not None:
            return tree_map(operator.sub, self.evaluate(t1), self.evaluate(t0))
        s = _fraction(t0, self.t0, self.t1)

        def cubic(y0: Any, y1: Any, k0: Any, k1: Any) -> Any:
            rise = y1 - y0
            return y0 + s * (rise + (1 - s) * ((1 - s) * (k0 - rise) - s * (k1 - rise)))

        return tree_map(cubic, self.y0, self.y1, self.k0, self.k1)


class StepInterpolation(AbstractLocalInterpolation):
    """A built-in solver's polynomial over one step."""

    t0: Any
    t1: Any
    y0: PyTree
    y1: PyTree
    dense: "DenseInterpolation"

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        return self.dense.evaluate(t0, t1)


def _is_table(node: Any) -> bool:
    """Nested lists of scalars, which have no rows as a pytree and so must mean an array."""
    is_scalar = lambda leaf: np.isscalar(leaf) or getattr(leaf, "ndim", None) == 0
    is_filled = isinstance(node, list) and len(node) > 0
    return is_filled and all(is_scalar(entry) or _is_table(entry) for entry in node)


def _checked_data(ts: Any, data: PyTree, fewer: int = 0) -> PyTree:
    """`data` as arrays with a row for each time, less `fewer`."""
    ts, data = as_array(ts), tree_map(as_array, data, is_leaf=_is_table)
    if ts.ndim != 1:
        raise ValueError(f"ts must be one-dimensional, not of shape {ts.shape}")
    if not is_traced(ts):
        times = np.asarray(ts)
        for i in np.flatnonzero(times[1:] < times[:-1])[:1].tolist():
            raise ValueError(
                f"ts must be increasing, but ts[{i + 1}] = {times[i + 1]} follows {times[i]}"
            )
    for leaf in tree_leaves(data):
        if xp.shape(leaf)[:1] != (len(ts) - fewer,):
            raise ValueError(
                f"{len(ts)} times need {len(ts) - fewer} rows, not an array of shape "
                f"{xp.shape(leaf)}"
            )
    return data


class LinearInterpolation(AbstractGlobalInterpolation):
    """Straight lines through `ys` at the rising times `ts`."""

    ys: PyTree

    def __init__(self, ts: Any, ys: PyTree) -> None:
        self.ts = as_array(ts)
        self.ys = _checked_data(self.ts, ys)

    def _at(self, t: Any, left: bool, derivative: bool) -> PyTree:
        return tree_map(lambda ys: diffeq.path_linear(self.ts, ys, t, left, derivative), self.ys)


class CubicInterpolation(AbstractGlobalInterpolation):
    """Cubics with the four `coeffs`, such as `backward_hermite_coefficients` gives."""

    coeffs: tuple[PyTree, ...]

    def __init__(self, ts: Any, coeffs: tuple[PyTree, ...]) -> None:
        if len(coeffs) != 4:
            raise ValueError(f"a cubic has four coefficients, not {len(coeffs)}")
        self.ts = as_array(ts)
        self.coeffs = _checked_data(self.ts, tuple(coeffs), 1)

    def _at(self, t: Any, left: bool, derivative: bool) -> PyTree:
        piece = lambda d, c, b, a: diffeq.path_cubic(self.ts, d, c, b, a, t, left, derivative)
        return tree_map(piece, *self.coeffs)


class DenseInterpolation(AbstractGlobalInterpolation):
    """The solver's own interpolant over every accepted step; NaN outside them."""

    steps: Array
    coefficients: PyTree

    def _at(self, t: Any, left: bool, derivative: bool) -> PyTree:
        piece = lambda rows: diffeq.dense_evaluate(self.ts, self.steps, rows, t, left, derivative)
        return tree_map(piece, self.coefficients)

    @property
    def t1(self) -> Any:
        return self.ts[self.steps]


def _each_series(function: Callable[..., Any], ys: PyTree, *options: PyTree) -> list[Any]:
    """`function` of each array of ys, and its part of each option that is not None."""
    leaves, tree = tree_flatten(ys)
    columns = [[None] * len(leaves) if x is None else tree.flatten_up_to(x) for x in options]
    return [function(*row) for row in zip(leaves, *columns)]


def linear_interpolation(
    ts: Any,
    ys: PyTree,
    *,
    fill_forward_nans_at_end: bool = False,
    replace_nans_at_start: PyTree = None,
) -> PyTree:
    """`ys` with its NaNs filled in along straight lines."""
    ys = _checked_data(ts, ys)

    def fill(series: Any, first: Any) -> Array:
        return diffeq.fill_linear(ts, diffeq.fill_ends(series, first, fill_forward_nans_at_end))

    return tree_flatten(ys)[1].unflatten(_each_series(fill, ys, replace_nans_at_start))


def rectilinear_interpolation(
    ts: Any, ys: PyTree, replace_nans_at_start: PyTree = None
) -> tuple[Array, PyTree]:
    """Times and values that move in turn, holding each value until the next is seen."""
    ys = _checked_data(ts, ys)

    def hold(series: Any, first: Any) -> Array:
        filled = diffeq.fill_forward(diffeq.fill_ends(series, first, False))
        return xp.repeat(filled, 2, axis=0)[:-1]

    held = tree_flatten(ys)[1].unflatten(_each_series(hold, ys, replace_nans_at_start))
    return xp.repeat(ts, 2)[1:], held


def backward_hermite_coefficients(
    ts: Any,
    ys: PyTree,
    *,
    deriv0: PyTree = None,
    replace_nans_at_start: PyTree = None,
    fill_forward_nans_at_end: bool = False,
) -> tuple[PyTree, ...]:
    """The `coeffs` of a CubicInterpolation whose slopes are backward differences."""
    ys = _checked_data(ts, ys)

    def fit(series: Any, slope: Any, first: Any) -> tuple[Array, ...]:
        return diffeq.hermite(ts, diffeq.fill_ends(series, first, fill_forward_nans_at_end), slope)

    fits, tree = _each_series(fit, ys, deriv0, replace_nans_at_start), tree_flatten(ys)[1]
    return tuple(tree.unflatten([terms[power] for terms in fits]) for power in range(4))
