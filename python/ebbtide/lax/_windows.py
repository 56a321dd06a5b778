"""Sliding windows in the terms of `jax.lax`: reductions, and convolutions that reverse nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._engine.tracing import staged
from ebbtide._ext import scipy as ops
from ebbtide._transforms.control import fori_loop
from ebbtide._transforms.linear import vjp
from ebbtide.errors import ShapeError
from ebbtide.lax._shapes import dynamic_slice, pad
from ebbtide.numpy._arguments import cast, option

Padding = str | Sequence[Sequence[int]]


class ConvDimensionNumbers(NamedTuple):
    """The axes of the members or output features, of the features, and then of space."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """From None, or from layouts such as ("NHWC", "HWIO", "NHWC")."""
    rank = len(lhs_shape)
    if rank != len(rhs_shape) or rank < 2:
        raise ShapeError(f"cannot convolve the shapes {tuple(lhs_shape)} and {tuple(rhs_shape)}")
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        return dimension_numbers
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    space = "".join(letter for letter in dimension_numbers[1] if letter not in "OI")
    specs = []
    for layout, first in zip(dimension_numbers, ("NC", "OI", "NC"), strict=True):
        if len(set(layout)) != rank or sorted(layout) != sorted(first + space):
            raise ValueError(f"{dimension_numbers} are not layouts of arrays with {rank} axes")
        specs.append(tuple(map(layout.index, first + space)))
    return ConvDimensionNumbers(*specs)


def margins(padding: str, size: int, reach: int, stride: int) -> tuple[int, int]:
    total = max((size - 1) // stride * stride + reach - size, 0)
    low, high = total // 2, total - total // 2
    kinds = {"VALID": (0, 0), "SAME": (low, high), "SAME_LOWER": (high, low)}
    return option("padding", padding.upper(), kinds)


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding before and after each axis that "SAME", "SAME_LOWER" or "VALID" stands for."""
    return [margins(padding, *axis) for axis in zip(in_shape, window_shape, window_strides)]


def _padded(
    x: Array,
    filler: Any,
    padding: Padding,
    reaches: list[int],
    strides: Sequence[int],
    gaps: Sequence[int],
    first: int = 0,
) -> Array:
    """Axes of x from `first` on, one for each of `reaches`, spread out by `gaps` and padded."""
    count = len(reaches)
    if min((*strides, *gaps), default=1) < 1:
        raise ValueError("strides and dilations must be positive")
    if isinstance(padding, str):
        if any(gap != 1 for gap in gaps):
            raise ValueError("with a dilated input, give the padding as numbers")
        sizes = x.shape[first : first + count]
        padding = padtype_to_pads(sizes, reaches, strides, padding)
    if not len(padding) == len(strides) == len(gaps) == count:
        raise ShapeError(f"padding, strides and dilations must each cover {count} axes")
    changes: list[Sequence[int]] = [(0, 0, 0)] * x.ndim
    changes[first : first + count] = [(*ends, gap - 1) for ends, gap in zip(padding, gaps)]
    return pad(x, filler, changes)


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Array:
    """Folds each window with an elementwise `computation`, whose identity is `init_value`."""
    x, widths = as_array(operand), tuple(window_dimensions)
    if len(widths) != x.ndim or min(widths, default=1) < 1:
        raise ShapeError(f"a window of shape {widths} does not suit the shape {x.shape}")
    strides, gaps, spacings = (
        [1] * x.ndim if given is None else given
        for given in (window_strides, base_dilation, window_dilation)
    )
    reaches = [(width - 1) * spacing + 1 for width, spacing in zip(widths, spacings, strict=True)]

    def build() -> Array:
        padded = _padded(x, init_value, padding, reaches, strides, gaps)
        spans = [max(size - reach + 1, 0) for size, reach in zip(padded.shape, reaches)]
        every = tuple(slice(None, None, stride) for stride in strides)
        first = jnp.full(spans, init_value, x.dtype)[every]

        def fold(place: Any, total: Array) -> Any:
            starts = [i * gap for i, gap in zip(place, spacings)]
            return computation(total, dynamic_slice(padded, starts, spans)[every])

        def fold_tap(tap: Array, total: Array) -> Any:
            return fold(jnp.unravel_index(tap, widths), total)

        if first.size and math.prod(widths) > 32:
            return as_array(fori_loop(0, math.prod(widths), fold_tap, first))
        for place in itertools.product(*map(range, widths)) if first.size else ():
            first = as_array(fold(place, first))  # So few are one fused loop.
        return first

    return staged(computation, build)


class _Sliding(NamedTuple):
    strides: Sequence[int]
    padding: Any
    gaps: Sequence[int]
    spacings: Sequence[int]
    has_adjacent_channels: bool

    def reaches(self, weights: Array) -> list[int]:
        return [(width - 1) * gap + 1 for width, gap in zip(weights.shape[3:], self.spacings)]


def _correlated(x: Array, weights: Array, how: _Sliding) -> Array:
    """Of (members, channels, space...) and (groups, features, channels, widths...)."""
    groups, features, channels = weights.shape[:3]
    # Vectors run along the channels where those are many and adjacent, or rows are short.
    last = groups == 1 and channels >= 8 and (how.has_adjacent_channels or x.shape[-1] < 16)
    x = jnp.moveaxis(x, 1, -1) if last else x
    x = _padded(x, 0, how.padding, how.reaches(weights), how.strides, how.gaps, 2 - last)
    x = x[None] if last else x.reshape(len(x), groups, channels, *x.shape[2:]).swapaxes(0, 1)
    y = ops.slide(x, weights, how.strides, how.spacings, last)
    if last:
        return jnp.moveaxis(y[0], -1, 1)
    return y.swapaxes(0, 1).reshape(x.shape[1], groups * features, *y.shape[3:])


def _spread_sizes(x: Array, weights: Array, how: _Sliding) -> list[int]:
    axes = zip(x.shape[2:], how.gaps, how.padding, how.reaches(weights))
    return [(size - 1) * gap + sum(ends) + 2 - reach for size, gap, ends, reach in axes]


def _only_spreads(x: Array, weights: Array, how: _Sliding) -> bool:
    """Whether it is the transpose of a strided convolution."""
    return (
        not isinstance(how.padding, str)
        and len(how.padding) == len(how.gaps) == len(how.spacings) == x.ndim - 2
        and list(how.strides) == [1] * (x.ndim - 2)
        and max(how.gaps, default=1) > 1
        and jnp.issubdtype(jnp.result_type(x, weights), jnp.floating)
        and min(x.dtype.itemsize, weights.dtype.itemsize) >= 4  # Or each tap would be rounded.
        and min(x.size, weights.size, *how.spacings, *_spread_sizes(x, weights, how)) > 0
    )


def _spread_out(x: Array, weights: Array, how: _Sliding) -> Array:
    """As that transpose, it does no work on the zeros between the elements of x."""
    axes = zip(how.padding, how.reaches(weights))
    padding = [[reach - 1 - end for end in ends] for ends, reach in axes]
    strided = how._replace(strides=how.gaps, padding=padding, gaps=how.strides)
    turned = jnp.flip(weights, range(3, weights.ndim)).swapaxes(1, 2)
    shape = len(x), len(weights) * weights.shape[1], *_spread_sizes(x, weights, how)
    result = jnp.zeros(shape, jnp.result_type(x, weights))
    pullback = vjp(lambda y: _correlated(y, turned, strided), result)[1]
    return as_array(pullback(x.astype(result.dtype))[0])


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """A convolution with any strides, padding, dilations, groups and order of axes."""
    if batch_group_count != 1:
        raise NotImplementedError("conv_general_dilated does not support batch_group_count")
    lhs, rhs, groups = as_array(lhs), as_array(rhs), feature_group_count
    layout = conv_dimension_numbers(lhs.shape, rhs.shape, dimension_numbers)
    ones = [1] * (lhs.ndim - 2)
    gaps, spacings = (ones if given is None else given for given in (lhs_dilation, rhs_dilation))

    def build() -> Array:
        x = cast(lhs, preferred_element_type).transpose(layout.lhs_spec)
        weights = cast(rhs, preferred_element_type).transpose(layout.rhs_spec)
        features, channels, *widths = weights.shape
        if groups < 1 or x.shape[1] != groups * channels or features % groups:
            raise ShapeError(
                f"weights from {channels} features to {features}, in {groups} group(s), do not "
                f"suit an input with {x.shape[1]}"
            )
        weights = weights.reshape(groups, features // groups, channels, *widths)
        sliding = _Sliding(window_strides, padding, gaps, spacings, layout.lhs_spec[1] > 1)
        y = (_spread_out if _only_spreads(x, weights, sliding) else _correlated)(
            x, weights, sliding
        )
        return jnp.moveaxis(y, tuple(range(y.ndim)), tuple(layout.out_spec))

    return staged(conv_general_dilated, build)


def conv_general_dilated_patches(
    lhs: Any,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The windows that a convolution would see. Each feature becomes one for each place in them."""
    x = cast(lhs, preferred_element_type)
    layout = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    ones = [1] * len(filter_shape)
    gaps, spacings = (ones if given is None else given for given in (lhs_dilation, rhs_dilation))
    reaches = [(width - 1) * spacing + 1 for width, spacing in zip(filter_shape, spacings)]
    x = _padded(x.transpose(layout.lhs_spec), 0, padding, reaches, window_strides, gaps, 2)
    for axis, (reach, stride, spacing) in enumerate(zip(reaches, window_strides, spacings), 2):
        starts = np.arange(0, x.shape[axis] - reach + 1, stride)
        x = jnp.take(x, np.arange(0, reach, spacing)[:, None] + starts, axis)
        x = jnp.moveaxis(x, axis, 2)
        x = x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:])
    return jnp.moveaxis(x, tuple(range(x.ndim)), tuple(layout.out_spec))


def conv_general_dilated_local(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
) -> Array:
    """A convolution with weights of its own for each place in the result."""
    layout = conv_dimension_numbers(jnp.shape(lhs), jnp.shape(rhs), dimension_numbers)
    patches = conv_general_dilated_patches(
        lhs, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, layout
    )
    operands = patches.transpose(layout.out_spec), jnp.transpose(rhs, layout.rhs_spec)
    y = jnp.einsum("ni...,oi...->no...", *operands)
    return jnp.moveaxis(y, tuple(range(y.ndim)), tuple(layout.out_spec))


def conv_transpose(
    lhs: Any,
    rhs: Any,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """A convolution of the input spread out by `strides`. Features come last by default."""
    lhs, rhs = cast(lhs, preferred_element_type), cast(rhs, preferred_element_type)
    space = "HWD"[: lhs.ndim - 2]
    names = dimension_numbers or (f"N{space}C", f"{space}IO", f"N{space}C")
    layout = conv_dimension_numbers(lhs.shape, rhs.shape, names)
    outputs, inputs, *window = layout.rhs_spec
    spacings = rhs_dilation or [1] * len(window)
    if isinstance(padding, str):
        is_same = option("padding", padding.upper(), {"SAME": True, "VALID": False})
        ends = []
        for axis, spacing, stride in zip(window, spacings, strides):
            reach = (rhs.shape[axis] - 1) * spacing + 1
            total = reach + stride - 2 + (0 if is_same else max(reach - stride, 0))
            before = (total + 1) // 2 if is_same and stride < reach else reach - 1
            ends.append((before, total - before))
        padding = ends
    if transpose_kernel:
        rhs = jnp.flip(rhs, tuple(window)).swapaxes(outputs, inputs)
    return conv_general_dilated(lhs, rhs, [1] * len(window), padding, strides, spacings, layout)


def conv_with_general_padding(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """As `conv`, with explicit padding and dilations."""
    lhs, rhs = cast(lhs, preferred_element_type), cast(rhs, preferred_element_type)
    return conv_general_dilated(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation)


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Padding,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """A convolution whose axes are batch, feature and then space, with no flip of the kernel."""
    lhs, rhs = cast(lhs, preferred_element_type), cast(rhs, preferred_element_type)
    return conv_general_dilated(lhs, rhs, window_strides, padding)
