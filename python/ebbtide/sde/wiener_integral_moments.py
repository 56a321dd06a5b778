"""Moments of iterated Itô integrals, as polynomials in time.

In a multi-index, 0 stands for time and a positive number for that component of the Wiener process.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

__all__ = ["E2", "E"]

Index = tuple[int, ...]


def _degree(alpha: Index, beta: Index) -> int:
    """Brownian scaling makes every moment a single power of time."""
    return sum(1 if part else 2 for part in alpha + beta) // 2


def E2(alpha: Sequence[int], beta: Sequence[int] | None = None) -> Any:
    """The mean of I_alpha I_beta, or of I_alpha squared."""

    @functools.cache
    def coefficient(left: Index, right: Index) -> Fraction:
        """Itô's product rule gives the derivative in time, from the outermost integrals."""
        if not left or not right:
            return Fraction(not any(left + right), math.factorial(len(left + right)))
        rate = Fraction(0)
        if left[-1] == 0:
            rate += coefficient(left[:-1], right)
        if right[-1] == 0:
            rate += coefficient(left, right[:-1])
        if left[-1] == right[-1] != 0:
            rate += coefficient(left[:-1], right[:-1])
        return rate / _degree(left, right)

    first, second = (tuple(map(int, index)) for index in (alpha, alpha if beta is None else beta))
    terms = [0.0] * _degree(first, second) + [float(coefficient(first, second))]
    return np.polynomial.Polynomial(terms).trim()


def E(alpha: Sequence[int]) -> Any:
    """The mean of I_alpha."""
    return E2(alpha, ())
