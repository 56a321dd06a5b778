"""Transformed, mixed and censored distributions, in fits and alone, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
import ebbtide.numpy as xp
import ebbtide.ppl.distributions as dist
from ebbtide import ppl, random
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.distributions import TransformedDistribution as Transformed
from ebbtide.ppl.distributions import transforms as maps
from ebbtide.ppl.infer import MCMC, NUTS
from ebbtide.ppl.infer.util import constrain_fn, potential_energy

HALVES = dist.Categorical(np.full(2, 0.5))


def free_log_prob(model, u):
    return -potential_energy(model, (), {}, {"x": xp.asarray(u)})


def prior(d):
    return lambda: ppl.sample("x", d)


def draws(model):
    mcmc = MCMC(NUTS(model), 300, 4000, progress_bar=False)
    mcmc.run(random.key(0))
    return np.asarray(mcmc.get_samples()["x"], float)


def logit_beta(u, a, b):
    return a * special.log_expit(u) + b * special.log_expit(-u) - special.betaln(a, b)


U_SHAPED = dist.Beta(0.05, 0.1)
MOVED = {
    "beta": (U_SHAPED, [maps.AffineTransform(1.0, 2.0)], lambda u: logit_beta(u, 0.05, 0.1)),
    "falling": (U_SHAPED, [maps.AffineTransform(1.0, -2.0)], lambda u: logit_beta(-u, 0.05, 0.1)),
    "twice": (U_SHAPED, [maps.AffineTransform(1.0, 2.0)] * 2, lambda u: logit_beta(u, 0.05, 0.1)),
    "gamma": (
        dist.Gamma(0.05, 1e-12),
        [maps.AffineTransform(1.0, 2.0)],
        stats.loggamma(0.05, np.log(2e12)).logpdf,
    ),
    "logit-normal": (dist.Normal(0, 30), [maps.SigmoidTransform()], stats.norm(0, 30).logpdf),
    "scaled logit-normal": (
        dist.Normal(0, 30),
        [maps.SigmoidTransform(), maps.AffineTransform(3.0, 5.0)],
        stats.norm(0, 30).logpdf,
    ),
}


@pytest.mark.parametrize("name", MOVED)
def test_a_value_that_rounds_to_an_end_keeps_its_density(name):
    base, steps, exact = MOVED[name]
    u = np.array([-30.0, -1, 2, 30])
    model = prior(Transformed(base, steps).expand([4]).to_event(1))
    assert free_log_prob(model, u) == pytest.approx(exact(u).sum(), rel=1e-5)


def test_it_does_so_in_a_scan_too():
    model = lambda: scan(lambda c, _: (c, ppl.sample("x", U_SHAPED)), 0.0, None, length=2)
    u = np.array([-30.0, 30])
    assert free_log_prob(model, u) == pytest.approx(logit_beta(u, 0.05, 0.1).sum(), rel=1e-5)


@pytest.mark.parametrize("scale", [2.0, -2.0])
def test_a_scale_that_is_traced_may_have_either_sign(scale):
    make = lambda s: Transformed(dist.Exponential(), maps.AffineTransform(1.0, s))
    log_probs = ebbtide.jit(lambda s: make(s).log_prob(1 + xp.array([s, -s])))(scale)
    np.testing.assert_allclose(log_probs, [-1 - np.log(2), -np.inf], rtol=1e-6)
    value = ebbtide.jit(lambda s: constrain_fn(prior(make(s)), (), {}, {"x": 0.0})["x"])(scale)
    assert value == pytest.approx(1 + np.sign(scale))


@pytest.mark.parametrize(
    "base, step, mean",
    [
        (dist.Uniform(), maps.PowerTransform(2.0), 1 / 3),
        (dist.HalfNormal(), maps.SigmoidTransform(), stats.halfnorm.expect(special.expit)),
        (dist.Uniform(), maps.SoftplusTransform(), stats.uniform.expect(special.softplus)),
    ],
)
def test_a_fit_stays_within_the_image_of_the_base(base, step, mean):
    assert draws(prior(Transformed(base, step))).mean() == pytest.approx(mean, abs=0.025)


def test_moving_counts_changes_no_probability():
    doubled = Transformed(dist.Poisson(2.0), maps.AffineTransform(1.0, 2.0))
    assert doubled.log_prob(5.0) == pytest.approx(stats.poisson.logpmf(2, 2))


def test_arrays_of_bounds_may_hold_infinities():
    low, high = np.array([0, -np.inf, -np.inf, 0]), np.array([np.inf, 0, np.inf, 1])
    found = draws(prior(dist.TruncatedNormal(low=low, high=high)))
    np.testing.assert_allclose(found.mean(0), stats.truncnorm.mean(low, high), atol=0.06)


@pytest.mark.parametrize(
    "components",
    [dist.Uniform(np.arange(2.0), np.arange(2.0, 4)), [dist.Uniform(0, 2), dist.Uniform(1, 3)]],
)
def test_a_mixture_reaches_the_supports_of_all_its_components(components):
    mixture = dist.Mixture(HALVES, components)
    assert (mixture.support.lower_bound, mixture.support.upper_bound) == (0, 3)
    assert draws(prior(mixture)).mean() == pytest.approx(1.5, abs=0.08)


def test_a_mixture_of_binomials_takes_a_total_for_each_row():
    totals, counts, probs = np.array([3, 10, 20]), np.array([1, 8, 15]), np.array([0.3, 0.8])
    mixture = dist.MixtureSameFamily(HALVES, dist.Binomial(totals[:, None], probs))
    exact = np.log(stats.binom.pmf(counts[:, None], totals[:, None], probs).mean(1)).sum()
    assert -potential_energy(
        lambda: ppl.sample("y", mixture, obs=counts), (), {}, {}
    ) == pytest.approx(exact)


def test_a_latent_weight_of_zero_has_its_slope_in_a_fit():
    def model():
        weight = ppl.sample("x", dist.Normal())
        shares = dist.Categorical(xp.stack([weight, 1 - weight]))
        ppl.sample("y", dist.MixtureSameFamily(shares, dist.Normal(xp.array([1.0, 0.0]))), obs=1.0)

    assert ebbtide.grad(lambda u: free_log_prob(model, u))(0.0) == pytest.approx(np.expm1(0.5))


@pytest.mark.parametrize("is_mixture", [False, True])
def test_a_component_that_cannot_give_a_count_adds_nothing_to_the_slope(is_mixture):
    def model():
        rate = ppl.sample("x", dist.Exponential())
        if is_mixture:
            fn = dist.MixtureSameFamily(HALVES, dist.Poisson(rate * xp.arange(2)))
        else:
            fn = dist.Poisson(rate * ppl.sample("is_present", dist.Bernoulli(0.5)))
        ppl.sample("y", fn, obs=3)

    slope = ebbtide.grad(lambda u: potential_energy(model, (), {}, {"x": u}, enum=True))(0.0)
    assert slope == pytest.approx(-2)


@pytest.mark.parametrize(
    "base, exact", [(dist.Normal(1, 2), stats.norm(1, 2)), (dist.Gamma(3.0), stats.gamma(3))]
)
def test_each_row_of_censored_intervals_takes_its_own_tails(base, exact):
    low, high = np.array([0.5, 40.0]), np.array([1.5, 41.0])
    below, above = exact.cdf(high), exact.sf(low)
    inside = [below[0] - exact.cdf(low[0]), above[1] - exact.sf(high[1])]
    wanted = np.log([[inside, above], [below, exact.cdf(low) + exact.sf(high)]])
    left, right = np.arange(2)[:, None, None], np.arange(2)[:, None]
    for same in (base, Transformed(base, maps.IdentityTransform())):
        found = dist.IntervalCensoredDistribution(same, left, right).log_prob(np.c_[low, high])
        np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-6)


def test_numbers_that_are_parameters_are_leaves():
    slopes = ebbtide.grad(lambda d: d.log_prob(3.0))(dist.Normal(1.0, 2.0))
    assert (slopes.loc, slopes.scale) == (0.5, 0)
    both = ebbtide.tree.map(lambda *x: xp.array(x), dist.Normal(1.0, 2.0), dist.Normal(3.0, 4.0))
    assert ebbtide.vmap(lambda d: d.variance)(both).tolist() == [4, 16]


@pytest.mark.parametrize(
    "d, u, exact",
    [
        (
            dist.MixtureSameFamily(HALVES, U_SHAPED.expand([2])),
            30.0,
            logit_beta(30, 0.05, 0.1),
        ),
        (
            dist.MixtureSameFamily(HALVES, dist.Gamma(np.full(2, 0.005))),
            -200.0,
            stats.loggamma.logpdf(-200, 0.005),
        ),
        (
            dist.TruncatedDistribution(U_SHAPED, low=0.1),
            30.0,
            logit_beta(30 - np.log(0.9), 0.05, 0.1) - stats.beta.logsf(0.1, 0.05, 0.1),
        ),
        (
            dist.TruncatedDistribution(U_SHAPED, low=0.0, high=1.0),
            30.0,
            logit_beta(30, 0.05, 0.1),
        ),
        (
            dist.TruncatedDistribution(dist.Gamma(0.005), high=2.0),
            -200.0,
            stats.loggamma.logpdf(np.log(2) - 200, 0.005) - stats.gamma.logcdf(2, 0.005),
        ),
        (
            dist.TruncatedDistribution(dist.Gamma(0.005), low=0.0),
            -200.0,
            stats.loggamma.logpdf(-200, 0.005),
        ),
    ],
)
def test_mixing_and_cutting_keep_the_density_at_an_end(d, u, exact):
    assert free_log_prob(prior(d), u) == pytest.approx(exact, rel=1e-4)
    assert free_log_prob(prior(d.expand([3])), [u] * 3) == pytest.approx(3 * exact, rel=1e-4)


def test_a_users_map_may_give_one_number_for_its_jacobian():
    class Mirror(maps.Transform):
        __call__ = _inverse = lambda self, x: -x
        log_abs_det_jacobian = lambda self, x, y, intermediates=None: 0.0

    mirrored = Transformed(dist.Normal(np.ones(2)).to_event(1), Mirror())
    assert mirrored.log_prob(-np.ones(2)) == pytest.approx(-np.log(2 * np.pi))


def test_ordered_categories_can_weigh_a_mixture():
    mixture = dist.MixtureSameFamily(
        dist.OrderedLogistic(0.3, np.zeros(1)), dist.Normal(np.arange(2.0))
    )
    exact = special.expit([-0.3, 0.3]) @ stats.norm.pdf(0.2, [0, 1])
    assert mixture.log_prob(0.2) == pytest.approx(np.log(exact))
    np.testing.assert_allclose(mixture.component_cdf(0.2), stats.norm.cdf(0.2, [0, 1]), rtol=1e-6)


def test_a_conditional_autoregression_is_the_normal_of_its_precision():
    car, x = dist.CAR(0.0, 0.5, 2.0, np.eye(3, k=1) + np.eye(3, k=-1)), np.arange(3.0)
    exact = stats.multivariate_normal(cov=np.linalg.inv(np.asarray(car.precision_matrix)))
    assert car.log_prob(x) == pytest.approx(exact.logpdf(x))
