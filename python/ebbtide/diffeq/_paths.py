"""Paths, and those that interpolate data."""

import operator
from collections.abc import Callable
from typing import Any

import ebbtide
import ebbtide.numpy as xp
from ebbtide._core import Array, as_array
from ebbtide._ext import diffeq
from ebbtide._types import PyTree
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


class LocalLinearInterpolation(AbstractLocalInterpolation):
    t0: Any
    t1: Any
    y0: PyTree
    y1: PyTree

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        ends = tree_map(lambda *pair: xp.stack(pair), self.y0, self.y1)
        return LinearInterpolation(xp.stack([self.t0, self.t1]), ends).evaluate(t0, t1)


class StepInterpolation(AbstractLocalInterpolation):
    """A built-in solver's polynomial over one step."""

    t0: Any
    t1: Any
    y0: PyTree
    y1: PyTree
    dense: "DenseInterpolation"

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        return self.dense.evaluate(t0, t1)


def _require_rows(ts: Any, data: PyTree, fewer: int) -> None:
    if xp.ndim(ts) != 1:
        raise ValueError(f"ts must be one-dimensional, not of shape {xp.shape(ts)}")
    for leaf in tree_leaves(data):
        if xp.shape(leaf)[:1] != (len(ts) - fewer,):
            raise ValueError(
                f"{len(ts)} times need {len(ts) - fewer} rows, not an array of shape "
                f"{xp.shape(leaf)}"
            )


class LinearInterpolation(AbstractGlobalInterpolation):
    """Straight lines through `ys` at the rising times `ts`."""

    ys: PyTree

    def __init__(self, ts: Any, ys: PyTree) -> None:
        self.ts = as_array(ts)
        self.ys = tree_map(as_array, ys)
        _require_rows(self.ts, self.ys, 0)

    def _at(self, t: Any, left: bool, derivative: bool) -> PyTree:
        return tree_map(lambda ys: diffeq.path_linear(self.ts, ys, t, left, derivative), self.ys)


class CubicInterpolation(AbstractGlobalInterpolation):
    """Cubics with the four `coeffs`, such as `backward_hermite_coefficients` gives."""

    coeffs: tuple[PyTree, ...]

    def __init__(self, ts: Any, coeffs: tuple[PyTree, ...]) -> None:
        if len(coeffs) != 4:
            raise ValueError(f"a cubic has four coefficients, not {len(coeffs)}")
        self.ts = as_array(ts)
        self.coeffs = tree_map(as_array, tuple(coeffs))
        _require_rows(self.ts, self.coeffs, 1)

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

    def fill(series: Any, first: Any) -> Array:
        return diffeq.fill_linear(ts, diffeq.fill_ends(series, first, fill_forward_nans_at_end))

    return tree_flatten(ys)[1].unflatten(_each_series(fill, ys, replace_nans_at_start))


def rectilinear_interpolation(
    ts: Any, ys: PyTree, replace_nans_at_start: PyTree = None
) -> tuple[Array, PyTree]:
    """Times and values that move in turn, holding each value until the next is seen."""
    _require_rows(ts, ys, 0)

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

    def fit(series: Any, slope: Any, first: Any) -> tuple[Array, ...]:
        return diffeq.hermite(ts, diffeq.fill_ends(series, first, fill_forward_nans_at_end), slope)

    fits, tree = _each_series(fit, ys, deriv0, replace_nans_at_start), tree_flatten(ys)[1]
    return tuple(tree.unflatten([terms[power] for terms in fits]) for power in range(4))
