"""Convolution and interpolation over several axes, against SciPy."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.ndimage
import scipy.signal

import ebbtide
from ebbtide.scipy import interpolate, ndimage, signal

rng = np.random.default_rng(0)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "shapes", [(7, 4), (3, 8), (90, 60), ((5, 6), (2, 3)), ((2, 3), (5, 6)), ((9, 9), (8, 7))]
)
def test_convolution(mode, shapes):
    x, kernel = (rng.normal(size=shape) for shape in shapes)
    for name in ["convolve", "correlate"] + ["convolve2d", "correlate2d"] * (x.ndim == 2):
        wanted = getattr(scipy.signal, name)(x, kernel, mode)
        np.testing.assert_allclose(getattr(signal, name)(x, kernel, mode), wanted, atol=1e-12)
    slope = ebbtide.grad(lambda k: signal.convolve(x, k, mode).sum())(kernel)
    assert np.vdot(slope, kernel) == pytest.approx(scipy.signal.convolve(x, kernel, mode).sum())


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", ["grid-constant", "grid-wrap", "nearest", "mirror", "reflect"])
def test_map_coordinates(order, mode):
    x, places = rng.normal(size=(4, 5)), rng.uniform(-7, 11, (2, 200))
    wanted = scipy.ndimage.map_coordinates(x, places, order=order, mode=mode, cval=3)
    got = ndimage.map_coordinates(x, places, order, mode.removeprefix("grid-"), 3)
    np.testing.assert_allclose(got, wanted, atol=1e-12)


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("fill", [np.nan, None])
def test_a_regular_grid(method, fill):
    arguments = (
        (np.array([0, 1, 3.0]), np.arange(4.0)),
        rng.normal(size=(3, 4, 2)),
        method,
        False,
        fill,
    )
    ours = interpolate.RegularGridInterpolator(*arguments)
    theirs = scipy.interpolate.RegularGridInterpolator(*arguments)
    for places in (
        rng.uniform(-1, 4, (5, 6, 2)),
        np.array([1.2, 3]),
        (0.3, np.arange(3.0)),
        (1.0, 2.0),
    ):
        got = ebbtide.jit(lambda f, x: f(x))(ours, places)
        np.testing.assert_allclose(got, theirs(places), atol=1e-12, strict=True)
