"""Results that are easily spoilt by overflow, underflow or rounding on the way to them."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import grad, jit, lax, random, vmap
from ebbtide.scipy import linalg, special
from ebbtide.scipy.sparse.linalg import bicgstab, cg, gmres

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("power", [-2, -3, -2.0, -7, -12, -40, -1.5, -3.5])
def test_negative_powers_and_their_slopes_over_the_whole_range(dtype, power):
    limits = np.finfo(dtype)
    results = np.linspace(limits.minexp - limits.nmant, 0.55 * limits.maxexp, 300)
    x = np.exp2(results / power).astype(dtype)
    close = {"rtol": 8 * limits.eps, "atol": 40 * limits.smallest_subnormal}
    assert_allclose(jnp.asarray(x) ** power, [math.pow(v, power) for v in x], **close)
    slopes = [power * math.pow(v, power - 1) for v in x]
    assert_allclose(vmap(grad(lambda v: v**power))(x), slopes, **close)


def test_negative_powers_of_exact_numbers_are_exact():
    x = np.array([10.0, -2.0, 0.0, -0.0, np.inf])
    assert_array_equal(jit(lambda x: x**-3)(x), [0.001, -0.125, np.inf, -np.inf, 0])


def test_a_negative_power_of_a_large_complex_number_is_small():
    assert_allclose(jnp.asarray(1e155 + 1e155j) ** -2, -0.5e-310j, atol=1e-322)


def test_the_cutoff_of_a_pseudo_inverse_may_be_traced_and_batched():
    a = np.stack([np.diag([2.0, 2.0, 0.1])] * 2)
    found = jit(jnp.linalg.pinv)(a, np.array([0.01, 0.1]))
    assert_allclose(found, [np.diag([0.5, 0.5, 10]), np.diag([0.5, 0.5, 0])], atol=1e-14)
    slope = jit(grad(lambda a, cutoff: jnp.trace(jnp.linalg.pinv(a, cutoff))))(a[0], 0.01)
    assert_allclose(slope, np.diag([-0.25, -0.25, -100]), atol=1e-12)


@pytest.mark.parametrize("count", [11, 101, 1001])
def test_even_grids_round_as_in_numpy(count):
    for end in (1.0, 3.0, 0.7):
        wanted = np.linspace(-end, end, count)
        assert_array_equal(jnp.linspace(-end, end, count), wanted)
        assert_array_equal(jit(lambda a: jnp.linspace(-a, a, count))(end), wanted)
    assert jnp.arange(-1, count, 0.1)[10] == 0
    assert jnp.geomspace(3.0, 700.0, count)[:: count - 1].tolist() == [3, 700]


@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "midpoint", "linear"])
def test_a_share_in_32_bits_finds_the_rank_that_it_means(method):
    x, percents = np.append(np.arange(10.0), 1e9), np.arange(21) * 5
    wanted = np.percentile(x, percents, method=method)
    with ebbtide.enable_x64(False):
        assert_allclose(jnp.percentile(x, percents, method=method), wanted, rtol=1e-6)
        assert_allclose(jnp.quantile(x, percents / 100, method=method), wanted, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quantile_between_equal_values_is_that_value(dtype):
    x = np.full(7, 0.1, dtype)
    assert_array_equal(jnp.quantile(x, np.linspace(0, 1, 99)), x[0])


def test_totals_of_bytes_do_not_wrap():
    x = RNG.integers(0, 200, 1000).astype("uint8")
    assert jnp.quantile(x, 0.5, method="inverted_cdf") == np.quantile(x, 0.5, method="inverted_cdf")
    assert_array_equal(jnp.bincount(x % 2, x), np.bincount(x % 2, x))
    assert_array_equal(jnp.histogram(x, 4, weights=x)[0], np.histogram(x, 4, weights=x * 1.0)[0])
    assert_array_equal(jnp.cumulative_sum(x), np.cumsum(x))
    assert_array_equal(jnp.cumulative_prod(x[:4]), np.cumprod(x[:4]))


@pytest.mark.parametrize(("dtype", "count"), [("float32", 300_001), ("float16", 5000)])
def test_a_long_associative_scan_piles_up_little_rounding(dtype, count):
    x, tolerance = np.full(count, 0.1, dtype), float(np.finfo(dtype).eps) ** 0.5
    wanted = np.cumsum(x, dtype=float)
    assert_allclose(lax.associative_scan(jnp.add, x), wanted, rtol=tolerance)
    assert_allclose(lax.cumlogsumexp(0 * x), np.log1p(np.arange(count)), atol=4 * tolerance)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("count", [6001, 6002])
def test_a_long_associative_scan_keeps_the_order_of_its_operands(reverse, count):
    shuffles = RNG.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    matrices = np.eye(4, dtype="float32")[shuffles][:: -1 if reverse else 1]
    wanted = np.stack(list(itertools.accumulate(np.eye(4)[shuffles], np.matmul)))
    found = lax.associative_scan(jnp.matmul, matrices, reverse)
    assert_array_equal(found, wanted[::-1] if reverse else wanted)


def test_long_data_in_32_bits_keeps_its_rank():
    t = np.linspace(0, 1, 100_001, dtype="float32")
    assert_allclose(jnp.polyfit(t, t**3, 3), [1, 0, 0, 0], atol=1e-3)
    design = np.stack([np.ones_like(t), 100 + 10 * t], 1)
    assert_allclose(jnp.linalg.lstsq(design, design @ np.float32([20, 3]))[0], [20, 3], rtol=1e-2)
    assert jnp.linalg.matrix_rank(np.column_stack([design, design.sum(1)])) == 2


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize("rate", [1e3, 1e9, 1e18])
def test_the_exponential_of_a_stiff_chain_keeps_its_slow_rates(dtype, tolerance, rate):
    a = np.array([[-rate, 0, 0], [rate, -1, 0], [0, 1, -0.01]], dtype)
    wanted = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), float)
    assert_allclose(linalg.expm(a), wanted, rtol=tolerance, atol=1e-30)


def test_exponentials_far_from_one():
    assert_allclose(linalg.expm(np.diag([-700.0, 1])), np.diag(np.exp([-700, 1])), rtol=1e-10)
    assert linalg.expm(np.array([[3000.0]])) == np.inf


def test_the_root_of_a_real_matrix_takes_negative_values_to_the_upper_half_plane():
    basis = RNG.normal(size=(8, 8))
    values = np.array([-4.0, -3, -2, -1, 1, 2, 3, 4])
    similar = lambda diagonal: basis * diagonal @ np.linalg.inv(basis)
    assert_allclose(linalg.sqrtm(similar(values)), similar(np.sqrt(values + 0j)), atol=1e-9)


@pytest.mark.parametrize("solver", [cg, bicgstab, gmres])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_iterative_solves_in_any_units(solver, scale):
    a, b = scipy.linalg.toeplitz(np.float32([4, 1, 0.5])), np.float32([1, -2, 3]) * scale
    x, status = solver(a, b)
    assert status == 0
    assert_allclose(x, np.linalg.solve(a, b), rtol=1e-4)


def test_special_functions_in_32_bits_whose_parts_leave_the_range():
    single = np.float32
    assert special.comb(single(26), single(13)) == math.comb(26, 13)
    assert special.comb(single(700), single(20)) == pytest.approx(math.comb(700, 20))
    assert special.poch(single(-1e6 - 0.5), single(3)) == pytest.approx(-9.999985e17)
    for p, q in ((1e10, 1e-30), (1e-30, 1e20)):
        assert special.rel_entr(single(p), single(q)) / p == pytest.approx(math.log(p / q))
    assert special.rel_entr(np.inf, 1.0) == np.inf


@pytest.mark.parametrize("z", [0.0, -1.0, -2.0, -5.0])
def test_a_rising_factorial_has_slopes_at_the_poles_of_gamma(z):
    assert grad(special.poch)(z, 3.0) == pytest.approx(3 * z**2 + 6 * z + 2)
    assert grad(grad(special.poch))(z, 3.0) == pytest.approx(6 * z + 6, abs=1e-12)
    assert grad(special.poch)(z, 0.5) == pytest.approx(mpmath.diff(lambda x: mpmath.rf(x, 0.5), z))


def test_small_hypergeometric_values_are_right_or_nan():
    for point in ((-30.5, 100.5, 60), (46.31, 14.03, -18), (-44.5, 4.801, 6)):
        assert not abs(special.hyp1f1(*point) / float(mpmath.hyp1f1(*point)) - 1) > 1e-6
    assert special.hyp1f1(-2, 1, 2 - math.sqrt(2)) == pytest.approx(0, abs=1e-15)
    assert special.hyp2f1(-3, 1, 1, 1) == 0


def test_parameters_outside_their_domains_give_nan():
    key = random.key(0)
    assert np.isnan([random.pareto(key, -1), random.rayleigh(key, -1)]).all()
    assert np.isnan([random.weibull_min(key, 1, -1), random.triangular(key, 0, 3, 2)]).all()
