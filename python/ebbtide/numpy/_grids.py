"""The objects that build arrays from slices: mgrid, ogrid, r_ and c_."""

from typing import Any

import numpy as np

from ebbtide._core import Array, as_array
from ebbtide._ext import arrays
from ebbtide.numpy._creation import arange, linspace, meshgrid

__all__ = ["c_", "index_exp", "mgrid", "ogrid", "r_", "s_"]

s_, index_exp = np.s_, np.index_exp


def _line(span: slice) -> Array:
    """An imaginary step is a count of points, with the end included."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return linspace(start, span.stop, int(abs(span.step)))
    return arange(start, span.stop, span.step)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, spans: slice | tuple[slice, ...]) -> Any:
        if isinstance(spans, slice):
            return _line(spans)
        grids = meshgrid(*map(_line, spans), sparse=self._sparse, indexing="ij")
        return grids if self._sparse else arrays.stack(grids, 0)


class _Joiner:
    """A leading string gives "axis,ndmin,place", as in NumPy."""

    def __init__(self, *defaults: int) -> None:
        self._defaults = defaults

    def __getitem__(self, items: Any) -> Array:
        items = items if isinstance(items, tuple) else (items,)
        given: list[int] = []
        if isinstance(items[0], str):
            given, items = [int(number) for number in items[0].split(",")], items[1:]
        axis, ndmin, place = (*given, *self._defaults[len(given) :])
        parts = []
        for item in items:
            part = _line(item) if isinstance(item, slice) else as_array(item)
            missing = max(ndmin - part.ndim, 0)
            before = min(place if place >= 0 else place + missing + 1, missing)
            shape = (1,) * before + part.shape + (1,) * (missing - before)
            parts.append(arrays.reshape(part, shape))
        return arrays.concatenate(parts, axis)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Joiner(0, 1, -1), _Joiner(-1, 2, 0)
