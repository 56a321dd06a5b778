"""Special functions of complex numbers, and spherical harmonics, against SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
import scipy.special as reference
from numpy.testing import assert_allclose

from ebbtide import grad, jit
from ebbtide.scipy import special
from ebbtide.test_util import check_grads

SIZES = np.array([1e-9, 0.03, 0.4, 0.6, 1.3, 5.5, 13.9, 15.1])
BOTH = np.concatenate([SIZES, -SIZES])
PLANE = BOTH[:, None] + 1j * BOTH


@pytest.mark.parametrize("name", ["loggamma", "gamma", "digamma", "erf", "erfc", "erfcx"])
def test_in_the_plane(name):
    ours, theirs = getattr(special, name), getattr(reference, name)
    assert_allclose(ours(PLANE), theirs(PLANE), 2e-12)
    single = jit(ours)(np.complex64([0.3 + 1j, -2.5 - 0.5j]))
    assert single.dtype == np.complex64
    assert_allclose(single, theirs([0.3 + 1j, -2.5 - 0.5j]), 1e-5)
    check_grads(ours, (np.array([0.2 + 0.1j, -1.4 - 0.7j, 2 + 1j]),), 1 if "erf" in name else 3)


def test_loggamma_keeps_its_branch_far_out_and_on_the_cut():
    z = np.array([-1e7 + 0.3 + 2j, 1e9 - 1e9j, -3.5 + 0j, complex(-3.5, -0.0), 2 + 0j, -40.2 + 90j])
    assert_allclose(special.loggamma(z), reference.loggamma(z), 1e-13, 1e-13)
    assert np.isnan(special.loggamma(np.array([0j, -2 + 0j, np.nan]))).all()
    assert_allclose(special.loggamma([0.5, 4, -0.5]), reference.loggamma([0.5, 4, -0.5]))
    slope = grad(grad(special.digamma, holomorphic=True), holomorphic=True)(-7.3 + 0.2j)
    assert_allclose(slope, complex(mpmath.psi(2, -7.3 + 0.2j)), 1e-12)


def harmonic(n, m, theta, phi):
    return complex(mpmath.spherharm(n, m, theta, phi)) if abs(m) <= n else 0


def test_spherical_harmonics():
    n, m, theta = np.meshgrid([0, 1, 2, 7], [-7, -2, -1, 0, 1, 3], [0, 0.4, 2.0, np.pi])
    wanted = np.vectorize(harmonic, [complex])(n, m, theta, 0.7)
    assert_allclose(jit(special.sph_harm_y)(n, m, theta, 0.7), wanted, 1e-12, 1e-14)
    check_grads(lambda a, b: special.sph_harm_y(n, m, a, b), (theta, 0.7), 2)


def test_harmonics_of_a_high_degree_obey_the_addition_theorem():
    total = (abs(special.sph_harm_y(3000, np.arange(-3000, 3001), 0.4, 1.0)) ** 2).sum()
    assert_allclose(total, 6001 / (4 * np.pi), 1e-10)


def test_bernoulli():
    assert_allclose(special.bernoulli(6), [1, -1 / 2, 1 / 6, 0, -1 / 30, 0, 1 / 42])
