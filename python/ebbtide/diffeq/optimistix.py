"""The norms of Optimistix, and its root finders as settings for events and implicit solvers."""

from collections.abc import Callable
from typing import Any

import ebbtide.numpy as xp
from ebbtide._core import Array
from ebbtide._types import PyTree
from ebbtide.module import Module
from ebbtide.tree_util import tree_leaves

__all__ = [
    "AbstractRootFinder",
    "Bisection",
    "Chord",
    "Newton",
    "max_norm",
    "rms_norm",
    "two_norm",
]


def two_norm(x: PyTree) -> Array:
    return xp.sqrt(sum(xp.sum(xp.square(leaf)) for leaf in tree_leaves(x)))


def rms_norm(x: PyTree) -> Array:
    return two_norm(x) / max(sum(xp.size(leaf) for leaf in tree_leaves(x)), 1) ** 0.5


def max_norm(x: PyTree) -> Array:
    return xp.max(xp.stack([xp.max(xp.abs(leaf)) for leaf in tree_leaves(x)]))


class AbstractRootFinder(Module):
    """Tolerances. An event is always located to rounding, and a stage by the chord method."""

    rtol: Any
    atol: Any
    norm: Callable[[PyTree], Any] = max_norm


class Newton(AbstractRootFinder):
    linear_solver: Any = None
    cauchy_termination: bool = True


class Chord(AbstractRootFinder):
    linear_solver: Any = None
    cauchy_termination: bool = True


class Bisection(AbstractRootFinder):
    flip: bool | str = "detect"
    expand_if_necessary: bool = False


def __getattr__(name: str) -> Any:
    raise AttributeError(f"Ebbtide does not have optimistix.{name}")
