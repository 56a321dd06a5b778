"""Named matrices, Schur forms, spectra, images and jets, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial.transform
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import image, jit, lax, nn
from ebbtide.experimental.jet import jet
from ebbtide.scipy import linalg, signal
from ebbtide.scipy.cluster.vq import vq
from ebbtide.scipy.spatial.transform import Rotation, Slerp
from ebbtide.test_util import check_grads

RNG = np.random.default_rng(0)
V, A, B = RNG.normal(size=4), RNG.normal(size=(3, 3)), RNG.normal(size=(2, 2))
X, Y = RNG.normal(size=(2, 2, 70))


def assert_all_close(got, wanted):
    for x, y in zip(*(r if isinstance(r, tuple) else (r,) for r in (got, wanted)), strict=True):
        assert x.shape == y.shape
        assert_allclose(x, y, atol=1e-11)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.companion(V),
        lambda m: m.leslie(V, V[1:]),
        lambda m: m.fiedler(V),
        lambda m: tuple(
            m.convolution_matrix(V, n, mode) for n in (3, 6) for mode in ("full", "same", "valid")
        ),
        lambda m: m.dft(5, "sqrtn"),
        lambda m: m.hadamard(8),
        lambda m: (m.helmert(4), m.helmert(3, True)),
        lambda m: (m.pascal(4), m.pascal(4, "upper")),
        lambda m: m.schur(A),
        lambda m: m.schur(A, "complex"),
        lambda m: m.rsf2csf(*m.schur(A)),
        lambda m: m.hessenberg(A, calc_q=True),
        lambda m: m.solve_sylvester(A, B, A[:, :2]),
        lambda m: m.sqrtm(A @ A.T),
        lambda m: m.funm(A, lambda x: x**3),
    ],
)
def test_linear_algebra_agrees_with_scipy(call):
    assert_all_close(jit(lambda: call(linalg))(), call(scipy.linalg))


def test_derivatives_of_a_root_and_a_sylvester_solve():
    check_grads(lambda a: linalg.sqrtm(a).real, (A + 4 * np.eye(3),), 1)
    check_grads(linalg.solve_sylvester, (A, B, A[:, :2]), 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.stft(X, 2.0, nperseg=16),
        lambda m: m.stft(
            X.T, nperseg=9, noverlap=2, nfft=12, boundary="odd", detrend="linear", axis=0
        ),
        lambda m: m.stft(X, nperseg=8, boundary=None, padded=False, return_onesided=False),
        lambda m: m.istft(m.stft(X[0], nperseg=16)[2], 2.0),
        lambda m: m.istft(m.stft(X[0], nperseg=9)[2], nperseg=9),
        lambda m: m.welch(X, 3.0, nperseg=16),
        lambda m: m.welch(
            X.T, window="hamming", nperseg=9, scaling="spectrum", average="median", axis=0
        ),
        lambda m: m.csd(X, Y[:, :50], nperseg=16, nfft=21),
        lambda m: m.stft(X + 1j * Y, nperseg=8, return_onesided=False),
        lambda m: m.welch(X + 1j * Y, nperseg=16, return_onesided=False),
    ],
)
def test_spectra_agree_with_scipy(call):
    assert_all_close(call(signal), call(scipy.signal))


def test_resizing_interpolates_between_the_centres_of_cells():
    zoomed = scipy.ndimage.zoom(A, 2, order=1, mode="nearest", grid_mode=True)
    assert_allclose(image.resize(A, (6, 6), "bilinear"), zoomed)
    assert_allclose(image.resize(A, (6, 3), "nearest"), A.repeat(2, 0))
    ramp = image.resize(np.arange(20.0), (10,), "cubic")
    assert_allclose(ramp[2:-2], np.arange(4.5, 15, 2))


def test_a_jet_follows_faa_di_bruno():
    value, terms = jet(jnp.exp, (0.5,), ((2.0, 3.0, 5.0),))
    assert_allclose([value, *terms], np.exp(0.5) * np.array([1, 2, 3 + 4, 5 + 18 + 8]))
    terms = jet(jnp.exp, (0.0,), ((1.0, 0.0, 0.0),), factorial_scaled=False)[1]
    assert_allclose(terms, [1, 1 / 2, 1 / 6])


def test_attention_and_nearest_codes():
    q, k, v = RNG.normal(size=(3, 4, 1, 2))
    scores = np.where(np.tri(4), q[:, 0] @ k[:, 0].T / np.sqrt(2), -np.inf)
    got = nn.dot_product_attention(q, k, v, is_causal=True)
    assert_allclose(got[:, 0], scipy.special.softmax(scores, 1) @ v[:, 0])
    assert_all_close(vq(X.T, B), scipy.cluster.vq.vq(X.T, B))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_packed_bits_and_masked_places(axis):
    packed = np.packbits(X > 0, axis, "little")
    assert_array_equal(jnp.packbits(X > 0, axis, "little"), packed)
    assert_array_equal(jnp.unpackbits(packed, axis, -3), np.unpackbits(packed, axis, -3))
    np.place(wanted := X.copy(), Y > 0, V)
    assert_array_equal(jnp.place(X, Y > 0, V, inplace=False), wanted)
    assert_array_equal(jnp.mask_indices(3, jnp.triu, 1), np.mask_indices(3, np.triu, 1))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", ["xyz", "ZYX", "zxz", "YXY", "yxz"])
def test_rotations_agree_with_scipy(seq):
    angles = np.vstack([3 * A, np.zeros(3), [1, np.pi / 2, 2], [1, 0, 0.5], [1, np.pi, 0.5]])

    def results(kind):
        r = kind.from_euler(seq, angles)
        again = kind.from_matrix(r.as_matrix()) * kind.from_mrp(A[0]).inv()
        return r.as_euler(seq), again.as_rotvec(True), again.as_mrp(), r.apply(A[1]), r.magnitude()

    assert_all_close(results(Rotation), results(scipy.spatial.transform.Rotation))
    turn = jit(lambda r: r.apply(A[0]))
    assert_allclose(turn(Rotation.identity()), A[0])
    check_grads(lambda v: Rotation.from_rotvec(v).as_rotvec(), (np.zeros(3),), 1)


def test_unsigned_input_does_not_wrap():
    assert_all_close(vq(np.uint8([[1]]), np.uint8([[200], [2]])), (np.array([1]), np.array([1])))
    assert_allclose(linalg.companion(np.uint8([2, 4, 6])), scipy.linalg.companion([2, 4, 6]))


@pytest.mark.parametrize("x", [np.uint8([1, 0, 2]), np.int8([1, -128, 2]), np.array([1, -0.5, 2])])
def test_the_least_elements_include_the_least_of_the_type(x):
    values, places = lax.approx_min_k(x, 2)
    assert_array_equal(values, np.sort(x)[:2])
    assert_array_equal(places, [1, 0])


def test_weighted_quantiles_repeat_their_elements():
    counts, q = np.array([2, 0, 3]), [0, 0.3, 0.41, 1]
    wanted = np.quantile(np.repeat(A, counts, 0), q, 0, method="inverted_cdf")
    assert_allclose(jnp.quantile(A, q, 0, method="inverted_cdf", weights=counts), wanted)
    gap = {"a": [1, np.nan, 3], "q": 0.7, "method": "inverted_cdf", "weights": [1, 5, 1]}
    assert jnp.nanquantile(**gap) == 3
    assert np.isnan(jnp.quantile(**gap))
    with pytest.raises(ValueError, match="inverted_cdf"):
        jnp.quantile(V, 0.5, weights=V)


def test_keywords_and_helpers_of_numpy():
    assert_allclose(jnp.std(A, 0, ddof=1, mean=1.0), np.sqrt(((A - 1) ** 2).sum(0) / 2))
    assert_allclose(jnp.apply_over_axes(jnp.sum, A, [1]), np.apply_over_axes(np.sum, A, [1]))
    assert_array_equal(jnp.trim_zeros(np.pad(B, 1), "f", axis=1), np.pad(B, [(1, 1), (0, 1)]))
    assert jnp.einsum_path("ij,jk,k", A, A, V[:3])[0] == [(1, 2), (0, 1)]
    assert_allclose(jnp.fft.irfft(jnp.fft.rfft(V), np.uint16(2)), np.fft.irfft(np.fft.rfft(V), 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: jnp.full(2, 300, "u1"),
        lambda: jnp.full_like(np.int8(1), 128),
        lambda: jnp.zeros(2, "u1").at[0].set(300),
    ],
)
def test_a_python_integer_never_wraps(make):
    with pytest.raises(ValueError, match="does not fit"):
        make()


def test_more_factorisations():
    for ours, theirs in zip(
        jit(lambda a: linalg.qr(a, pivoting=True))(A),
        scipy.linalg.qr(A, pivoting=True),
        strict=True,
    ):
        assert_allclose(ours, theirs, atol=1e-14)
    assert_allclose(linalg.qr_multiply(A, V[:3])[0], scipy.linalg.qr_multiply(A, V[:3])[0])
    r = scipy.linalg.cholesky(A @ A.T)
    updated = scipy.linalg.cholesky(A @ A.T + np.outer(A[0], A[0]))
    assert_allclose(lax.linalg.cholesky_update(r, A[0]), updated)
    assert_allclose(linalg.invpascal(5), scipy.linalg.invpascal(5))
    assert_allclose(linalg.eigh(A + A.T, eigvals=(1, 2))[0], np.linalg.eigvalsh(A + A.T)[1:])


def test_patches_times_weights_are_a_convolution():
    x, weights = RNG.normal(size=(2, 7, 6, 3)), RNG.normal(size=(2, 3, 3, 4))
    window = (2, 1), "SAME", None, (2, 1), ("NHWC", "HWIO", "NHWC")
    wanted, flat = lax.conv_general_dilated(x, weights, *window), np.moveaxis(weights, 2, 0)
    flat = flat.reshape(18, 4)
    assert_allclose(lax.conv_general_dilated_patches(x, (2, 3), *window) @ flat, wanted)
    local = np.broadcast_to(flat, (4, 6, 18, 4))
    assert_allclose(
        lax.conv_general_dilated_local(x, local, *window[:2], (2, 3), *window[2:]), wanted
    )


def test_slerp_and_the_mean_rotation():
    ours, theirs = Rotation.from_rotvec(A), scipy.spatial.transform.Rotation.from_rotvec(A)
    times, at = [0, 1, 3], [0, 0.4, 2.5, 3]
    between = scipy.spatial.transform.Slerp(times, theirs)(at).as_matrix()
    assert_allclose(Slerp.init(times, ours)(at).as_matrix(), between, atol=1e-14)
    assert_allclose(ours.mean([1, 2, 3]).as_matrix(), theirs.mean([1, 2, 3]).as_matrix())


@pytest.mark.parametrize("name", ["union1d", "intersect1d", "setdiff1d", "setxor1d"])
@pytest.mark.parametrize("size", [2, 12])
def test_sets_of_a_given_size_can_be_traced(name, size):
    a, b = np.array([[7, 1, 4], [1, 9, 3]]), np.array([3, 8, 7, 8, 0, 1])
    found = ebbtide.jit(lambda a, b: getattr(jnp, name)(a, b, size=size, fill_value=-1))(a, b)
    assert found.tolist() == [*getattr(np, name)(a, b), *[-1] * size][:size]


def test_the_places_of_an_intersection_and_empty_sets():
    a, b = np.array([7, 1, 4, 1, 3]), np.array([3, 8, 7, 7, 1])
    np.testing.assert_array_equal(jnp.intersect1d(a, b, False, True), np.intersect1d(a, b, 0, 1))
    assert jnp.setdiff1d(a[:0], b).shape == jnp.intersect1d(a, b[:0]).shape == (0,)
    assert [int(x) for x in reversed(jnp.setdiff1d(b[:3], a[:2], True))] == [8, 3]


@pytest.mark.parametrize("name", ["lecun_uniform", "lecun_normal"])
def test_complex_weights_have_their_variance_in_every_direction(name):
    z = getattr(ebbtide.nn.initializers, name)()(ebbtide.random.key(0), (100, 400), complex)
    np.testing.assert_allclose(np.cov(z.real.ravel(), z.imag.ravel()), np.eye(2) / 200, atol=2e-4)
