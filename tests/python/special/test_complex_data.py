"""Functions that are mostly given real data, on complex data, against SciPy."""

import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import scipy.signal
import scipy.special
from numpy.testing import assert_allclose

from ebbtide import image, jit, nn
from ebbtide.scipy import fft, interpolate, signal, special
from ebbtide.test_util import check_grads

Z, W = np.random.default_rng(0).normal(size=(2, 3, 4, 2)) @ [1, 1j]


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [(Z, None), (Z + 900, W), (Z, W.real), (Z.real, W), (Z, np.array([1, 0, -2, 1])), (Z, 2)],
)
def test_logsumexp(a, b, return_sign):
    def f(a):
        return special.logsumexp(a, 1, b, return_sign=return_sign)

    assert_allclose(jit(f)(a), scipy.special.logsumexp(a, 1, b, return_sign=return_sign))
    check_grads(f, (a,), 1)


def test_softplus():
    assert_allclose(nn.softplus(Z), np.log1p(np.exp(Z)))
    assert_allclose(nn.log_sigmoid(Z), -np.log1p(np.exp(-Z)))
    assert_allclose(nn.softplus(Z / 2 + 900), Z / 2 + 900)
    check_grads(nn.softplus, (Z,), 2)


def test_linear_maps():
    assert_allclose(fft.dctn(Z), scipy.fft.dctn(Z))
    assert_allclose(fft.idct(Z, n=5, norm="ortho"), scipy.fft.idct(Z, n=5, norm="ortho"))
    assert_allclose(signal.detrend(Z), scipy.signal.detrend(Z))
    halved = image.resize(Z, (3, 2), "linear", antialias=False)
    assert_allclose(halved, Z.reshape(3, 2, 2).mean(-1))


@pytest.mark.parametrize("fill", [None, 2 - 1j, 0.0])
def test_interpolation(fill):
    made = (np.arange(3.0), np.arange(4.0)), Z, "linear", False, fill
    points = np.array([[0.3, 1.5], [1.9, 3.5]])
    wanted = scipy.interpolate.RegularGridInterpolator(*made)(points)
    assert_allclose(interpolate.RegularGridInterpolator(*made)(points), wanted)
