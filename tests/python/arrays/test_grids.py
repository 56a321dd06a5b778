"""Convolution and interpolation over several axes, against SciPy."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import scipy.ndimage
import scipy.signal

import ebbtide
from ebbtide import lax
from ebbtide.errors import ShapeError
from ebbtide.scipy import fft, interpolate, ndimage, signal
from ebbtide.test_util import check_grads


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "shapes", [((9,), (4,)), ((5, 6), (2, 3)), ((2, 4), (5, 7)), ((9, 8), (6, 7)), ((4,) * 3,) * 2]
)
def test_signal(agrees, mode, shapes):
    x, y = normal(*shapes[0]), normal(*shapes[1]) + 1
    names = ["convolve", "correlate", "fftconvolve"] + ["convolve2d", "correlate2d"] * (x.ndim == 2)
    for name in names:
        ours, theirs = getattr(signal, name), getattr(scipy.signal, name)
        agrees(
            lambda _, x, y, f=ours: f(x, y, mode),
            x,
            y,
            reference=lambda x, y, f=theirs: f(x, y, mode),
        )


@pytest.mark.parametrize("widths", [(2, 3), (6, 6)])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (3, 1), (1, 2), (2, 2)])
def test_general_convolution(widths, channels, groups):
    x, weights = normal(2, 13, 9, channels * groups), normal(*widths, channels, 4)

    def convolved(x, weights):
        layouts = "NHWC", "HWIO", "NCHW"
        margins = [(1, -1), (0, 2)]
        return lax.conv_general_dilated(
            x, weights, (1, 3), margins, (1, 2), (2, 1), layouts, groups
        )

    wide = np.zeros((2, 13, 19, channels * groups))
    wide[:, 1:, :17:2] = x[:, :-1]
    spread = np.zeros((2 * widths[0] - 1, widths[1], channels, 4))
    spread[::2] = weights
    found = convolved(x, weights)
    for member, feature in itertools.product(range(2), range(4)):
        first = feature * groups // 4 * channels
        seen = wide[member, ..., first : first + channels]
        wanted = scipy.signal.correlate(seen, spread[..., feature], "valid")[:, ::3, 0]
        np.testing.assert_allclose(found[member, feature], wanted, atol=1e-12)
    check_grads(convolved, (x, weights), 1)


def test_named_padding_and_bad_shapes():
    x, weights = np.arange(5.0)[None, None], np.ones((1, 1, 2))
    assert lax.conv(x, weights, (2,), "SAME").ravel().tolist() == [1, 5, 4]
    assert lax.conv(x, weights, (2,), "SAME_LOWER").ravel().tolist() == [0, 3, 7]
    assert lax.conv(weights, x, (1,), "VALID").shape == (1, 1, 0)
    with pytest.raises(ShapeError, match="do not suit"):
        lax.conv(x, np.ones((1, 2, 2)), (1,), "SAME")
    with pytest.raises(ShapeError, match="must hold the other"):
        signal.convolve(np.ones((2, 3)), np.ones((3, 2)), "valid")


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", ["constant", "nearest", "mirror", "reflect", "wrap"])
def test_map_coordinates(agrees, order, mode):
    theirs = {"constant": "grid-constant", "wrap": "grid-wrap"}.get(mode, mode)
    agrees(
        lambda _, x, at: ndimage.map_coordinates(x, at, order, mode, 2.5),
        normal(4, 5),
        4 * normal(2, 6, 7),
        reference=lambda x, at: scipy.ndimage.map_coordinates(x, at, None, order, theirs, 2.5),
    )


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("fill", [np.nan, None, 3.0])
def test_regular_grid(method, fill):
    given = ([-1, 0, 0.3, 2], [1.5, 0, -2]), normal(4, 3, 2), method, False, fill
    ours = interpolate.RegularGridInterpolator(*given)
    theirs = scipy.interpolate.RegularGridInterpolator(*given)
    for points in (normal(5, 6, 2), normal(2), (normal(3, 1), normal(4))):
        found = ebbtide.jit(lambda f, x: f(x))(ours, points)
        np.testing.assert_allclose(found, theirs(points), atol=1e-13)


def test_interpolation_has_derivatives_in_values_and_places():
    def read(values, at):
        f = interpolate.RegularGridInterpolator((np.arange(4.0) ** 2, np.arange(5)), values)
        return f(at.T) + ndimage.map_coordinates(values, at, 1)

    check_grads(read, (normal(4, 5), np.array([[0.3, 2.6], [1.2, 3.9]])), 2)
    with pytest.raises(ShapeError, match="do not match axis 0"):
        interpolate.RegularGridInterpolator(([0, 1],), [1, 2, 3])([0.5])


@pytest.mark.parametrize("norm", [None, "ortho"])
@pytest.mark.parametrize("name", ["dct", "idct", "dctn", "idctn"])
def test_cosine_transforms(name, norm):
    for options in ((), (2, (3, 8), (1, 0)) if name.endswith("n") else (2, 1, 0)):
        found, wanted = (
            getattr(m, name)(normal(5, 6), *options, norm=norm) for m in (fft, scipy.fft)
        )
        np.testing.assert_allclose(found, wanted, atol=1e-13)


@pytest.mark.parametrize("options", [(), (0, "constant"), (1, "linear", [1, 4])])
def test_detrend(options):
    x = normal(3, 9)
    wanted = scipy.signal.detrend(x, *options)
    np.testing.assert_allclose(signal.detrend(x, *options), wanted, atol=1e-13)


def test_reduce_window():
    x = normal(7, 8)
    peaks = lax.reduce_window(x, -np.inf, lax.max, (3, 5), (1, 1), "SAME")
    np.testing.assert_array_equal(peaks, scipy.ndimage.maximum_filter(x, (3, 5)))

    def pooled(x):
        return lax.reduce_window(x, 0.0, lax.add, (2, 2), (3, 2), window_dilation=(2, 1))

    np.testing.assert_allclose(pooled(x), (x[:4:3] + x[2::3]).reshape(2, 4, 2).sum(2))
    check_grads(pooled, (x,), 1)


def test_coordinates_far_outside():
    assert ndimage.map_coordinates(np.ones(3), [[-1e30, 1e30]], 1, cval=4).tolist() == [4, 4]
