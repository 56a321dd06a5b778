"""Truncation, censoring, slopes at edges, and fits whose counts or shapes are large."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import grad, ppl, random, scipy
from ebbtide.ppl import distributions as dist
from ebbtide.ppl.distributions import transforms
from ebbtide.ppl.infer import MCMC, NUTS


@pytest.fixture
def single():
    with ebbtide.enable_x64(False):
        yield


def draws_of(model, count=600, **options):
    mcmc = MCMC(NUTS(model, **options), num_warmup=300, num_samples=count, progress_bar=False)
    mcmc.run(random.key(0))
    return {name: np.asarray(x, float) for name, x in mcmc.get_samples().items()}


FAR = {
    "exponential": (lambda: dist.Exponential(1.0), stats.expon(), 200.0),
    "gamma": (lambda: dist.Gamma(3.0, 2.0), stats.gamma(3, 0, 0.5), 100.0),
    "weibull": (lambda: dist.Weibull(1.0, 2.0), stats.weibull_min(2), 12.0),
    "log_normal": (lambda: dist.LogNormal(0.0, 0.1), stats.lognorm(0.1), 5.0),
    "student_t": (lambda: dist.StudentT(30.0), stats.t(30), 300.0),
    "beta": (lambda: dist.Beta(2.0, 300.0), stats.beta(2, 300), 0.5),
    "transformed": (
        lambda: dist.TransformedDistribution(dist.Normal(0.0, 0.1), transforms.ExpTransform()),
        stats.lognorm(0.1),
        5.0,
    ),
}


@pytest.mark.parametrize("name", FAR)
def test_cuts_where_the_tail_underflows(name, single):
    make, reference, low = FAR[name]
    d, x = dist.TruncatedDistribution(make(), low=low), np.float32(low * 1.002)
    assert isinstance(d, dist.LeftTruncatedDistribution)
    mass = reference.logsf(low)
    assert mass < -100
    np.testing.assert_allclose(d.log_prob(x), reference.logpdf(float(x)) - mass, atol=2e-4)
    np.testing.assert_allclose(d.log_sf(x), reference.logsf(float(x)) - mass, atol=2e-5)
    np.testing.assert_allclose(dist.RightCensoredDistribution(make(), 1).log_prob(low), mass, 1e-5)
    draws = np.asarray(d.sample(random.key(0), (1000,)), float)
    assert stats.kstest(draws, lambda x: -np.expm1(reference.logsf(x) - mass)).pvalue > 1e-4


@pytest.mark.parametrize("family", [dist.Normal, dist.Cauchy, dist.Logistic])
def test_a_short_interval_of_a_wide_distribution_is_uniform(family, single):
    d = dist.TruncatedDistribution(family(3e8, 1e9), 1.0, 3.0)
    found = d.log_prob(2.0), d.cdf(1.5), d.icdf(0.75), d.mean, d.variance
    np.testing.assert_allclose(found, [-np.log(2), 0.25, 2.5, 2, 1 / 3], rtol=2e-5)


def test_moments_of_a_truncated_gamma():
    d, reference = dist.TruncatedGamma(2.5, 2.0, low=1.0), stats.gamma(2.5, 0, 0.5)
    mean = reference.expect(lb=1, conditional=True)
    variance = reference.expect(lambda x: (x - mean) ** 2, lb=1, conditional=True)
    np.testing.assert_allclose([d.mean, d.variance], [mean, variance], 1e-7)
    with pytest.raises(NotImplementedError):
        _ = dist.TruncatedDistribution(dist.StudentT(1.5), low=0.0).variance


def test_a_cut_outside_the_support_changes_nothing():
    d = dist.TruncatedDistribution(dist.Beta(2.0, 3.0), -1.0, 0.5)
    assert (d.support.lower_bound, d.support.upper_bound) == (0, 0.5)
    assert d.cdf(0.2) == pytest.approx(stats.beta.cdf(0.2, 2, 3) / stats.beta.cdf(0.5, 2, 3))


def test_a_subclass_is_truncated_by_its_own_cdf():
    class Stretched(dist.Exponential):
        def cdf(self, value):
            return super().cdf(value / 2)

    assert Stretched(1.0).log_sf(3.0) == pytest.approx(-1.5)
    assert np.isnan(dist.TruncatedDistribution(Stretched(1.0), low=900.0).log_prob(901.0))


@pytest.mark.parametrize("low", [-30.0, -1.0, 0.0, 30.0])
@pytest.mark.parametrize("width", [0, 2**-18, 2**-8, 1])
def test_intervals_of_any_width_and_place(low, width, single):
    d = dist.IntervalCensoredDistribution(dist.Normal(), False, False)
    area = integrate.quad(lambda t: np.exp(-t * (low + t / 2)), 0, width)[0] if width else 1
    wanted = stats.norm.logpdf(low) + np.log(area)
    np.testing.assert_allclose(d.log_prob(jnp.array([low, low + width])), wanted, 1e-5, 1e-4)


def test_tails_of_distributions_made_of_others():
    weights, loc = np.array([0.3, 0.7]), np.array([-1.0, 2.0])
    mixture = dist.Mixture(dist.Categorical(weights), dist.Normal(loc, 1.0))
    wanted = special.logsumexp(stats.norm.logsf(60, loc), b=weights)
    assert mixture.log_sf(60.0) == pytest.approx(wanted)
    assert mixture.log_cdf(12.0) == pytest.approx(-weights @ stats.norm.sf(12, loc), 1e-9, 0)
    folded = dist.FoldedDistribution(dist.Normal(1.0, 2.0))
    np.testing.assert_allclose(
        folded.cdf(np.array([-1, 3])), stats.foldnorm.cdf([-1, 3], 0.5, 0, 2)
    )
    inflated = dist.ZeroInflatedPoisson(0.3, 2.0)
    np.testing.assert_allclose(inflated.sf(np.array([-1, 1])), [1, 0.7 * stats.poisson.sf(1, 2)])
    falling = dist.TransformedDistribution(dist.Exponential(), transforms.AffineTransform(0, -2))
    np.testing.assert_allclose([falling.log_cdf(-4e3), falling.inverse_log_cdf(-2e3)], [-2e3, -4e3])


def test_quantiles_of_counts():
    probs, levels = np.array([0.2, 0.3, 0.5]), np.array([0.9, 0.6, 0.1])
    assert dist.Categorical(probs).isf(levels).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(dist.Poisson(1e6).isf(levels), stats.poisson.isf(levels, 1e6))


def two_normals(w):
    return dist.Mixture(dist.Categorical(jnp.stack([w, 1 - w])), dist.Normal(np.array([0, 1]), 1))


def weibull_cdf(concentration):
    return dist.Weibull(2.0, concentration).cdf


@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda gate: dist.ZeroInflatedPoisson(gate, 2.0).log_prob(0), 0.0, np.exp(2) - 1),
        (lambda gate: dist.ZeroInflatedPoisson(gate, 2.0).log_prob(0), 1.0, 1 - np.exp(-2)),
        (lambda gate: dist.ZeroInflatedPoisson(gate, 2.0).log_prob(3), 0.0, -1),
        (lambda rate: dist.ZeroInflatedPoisson(0.0, rate).log_prob(0), 2000.0, -1),
        (lambda rate: dist.ZeroInflatedPoisson(1.0, rate).log_prob(0), 2.0, 0),
        (lambda w: two_normals(w).log_prob(0.0), 0.0, np.exp(0.5) - 1),
        (lambda w: two_normals(w).log_prob(0.0), 1.0, 1 - np.exp(-0.5)),
        (lambda p: dist.Binomial(5000, p).log_prob(0), 0.0, -5000),
        (lambda p: dist.Binomial(5000, p).log_prob(5000), 1.0, 5000),
        (lambda p: dist.Binomial(7, p).cdf(0), 0.0, -7),
        (lambda rate: dist.Poisson(rate).sf(0), 0.0, 1),
        (lambda s: dist.TruncatedCauchy(0.0, s, low=0.0).log_prob(0.0), 2.0, -0.5),
        (
            lambda s: dist.TruncatedNormal(0.0, s, low=0.0, high=jnp.array(np.inf)).log_prob(0.0),
            2.0,
            -0.5,
        ),
        (
            lambda s: dist.TruncatedCauchy(0.0, s, low=0.0, high=jnp.array(np.inf)).log_prob(0.0),
            2.0,
            -0.5,
        ),
        (lambda s: dist.TruncatedNormal(0.0, s, low=0.0).mean, 2.0, np.sqrt(2 / np.pi)),
        (lambda s: dist.Weibull(s, 0.5).cdf(0.0), 2.0, 0),
        (lambda a: dist.Gamma(a).cdf(0.0), 0.5, 0),
        (weibull_cdf(1.0), 0.0, 0.5),
        (grad(weibull_cdf(1.0)), 0.0, -0.25),
        (grad(weibull_cdf(2.0)), 0.0, 0.5),
        (lambda x: dist.Gamma(1.0, 3.0).cdf(x), 0.0, 3),
        (lambda x: dist.Beta(1.0, 3.0).cdf(x), 0.0, 3),
        (lambda x: dist.StudentT(4.0).log_sf(x), 0.0, -0.75),
        (lambda x: dist.Laplace().log_cdf(x), 0.0, 1),
        (lambda x: dist.SoftLaplace(0.0, 1.0).cdf(x), 0.0, 1 / np.pi),
        (lambda q: dist.Cauchy().icdf(q), 0.5, np.pi),
        (lambda q: dist.StudentT(4.0).icdf(q), 0.5, 8 / 3),
        (lambda q: dist.SoftLaplace(0.0, 1.0).icdf(q), 0.5, np.pi),
        (lambda q: dist.TruncatedNormal(low=-1.0, high=1.0).icdf(q), 0.5, 1.7112488),
        (grad(lambda q: dist.Gamma(1.0).icdf(q)), 0.5, 4),
        (lambda z: scipy.special.poch(z, 0.5), 1e12, 5e-7),
    ],
)
def test_slopes_at_edges(f, at, slope):
    for derivative in (grad, ebbtide.jacfwd):
        np.testing.assert_allclose(derivative(f)(at), slope, rtol=1e-6)


@pytest.mark.parametrize("family", [dist.Beta, dist.Kumaraswamy])
def test_mass_that_rounds_to_one_is_still_sampled(family, single):
    d = family(0.05, 0.05)
    draws = draws_of(lambda: ppl.sample("p", d), 3000)["p"]
    assert (draws > 0.999999).mean() == pytest.approx(float(d.sf(0.999999)), abs=0.07)


def test_counts_in_the_millions_give_the_conjugate_posterior(single):
    counts = np.random.default_rng(0).poisson(1e7, 4)

    def model():
        rate = 1e7 * jnp.exp(ppl.sample("t", dist.Normal()) / 1000)
        ppl.sample("y", dist.Poisson(rate), obs=counts)

    assert draws_of(model)["t"].std() == pytest.approx(1000 / counts.sum() ** 0.5, rel=0.2)


@pytest.mark.parametrize("each", [1.0, np.ones(50)], ids=["shared", "each"])
@pytest.mark.parametrize("family", ["gamma", "inverse_gamma", "beta", "dirichlet"])
def test_a_shape_in_the_millions_is_found(family, each, single):
    make = {
        "gamma": lambda a: dist.Gamma(a, a / 3),
        "inverse_gamma": lambda a: dist.InverseGamma(a, a * 3),
        "beta": lambda a: dist.Beta(a, 3 * a),
        "dirichlet": lambda a: dist.Dirichlet(jnp.stack([a, 3 * a], -1)),
    }[family]
    data = make(jnp.array(1e7)).sample(random.key(1), (50,))

    def model():
        shape = jnp.exp(16 + ppl.sample("t", dist.Normal(0, 5)))
        ppl.sample("y", make(shape * each), obs=data)

    draws = draws_of(model)["t"]
    assert abs(16 + draws.mean() - np.log(1e7)) < 0.6
    assert draws.std() == pytest.approx((2 / 50) ** 0.5, rel=0.2)


def test_expanding_never_drops_an_axis():
    with pytest.raises(ValueError, match="fewer axes"):
        dist.Normal().expand((2, 3)).expand((3,))


def test_invalid_shapes_of_scipy_give_nan():
    laws = scipy.stats
    found = laws.beta.pdf(0.5, -1.1, -1.1), laws.gamma.cdf(-1, -2), laws.norm.cdf(0, 0, -1)
    assert np.isnan([*found, laws.binom.pmf(0, 3, 1.5), laws.t.logpdf(0, -0.5)]).all()


@pytest.mark.parametrize(
    "d",
    [
        dist.Bernoulli(0.3),
        dist.Binomial(7, 1.0),
        dist.Categorical(np.ones(2) / 2),
        dist.VonMises(0, 1),
    ],
)
def test_the_tails_at_nan_are_nan(d):
    assert np.isnan([d.cdf(np.nan), d.sf(np.nan), d.log_cdf(np.nan), d.log_sf(np.nan)]).all()


def test_few_failures_in_very_many_trials_are_counted_exactly_in_32_bits():
    total, failures = 2 * 10**9 + 1, stats.binom(2 * 10**9 + 1, 1 / (1 + np.exp(20)))
    with ebbtide.enable_x64(False):
        d, few = dist.Binomial(total, logits=20.0), np.array([-1, 0, 3])
        assert d.log_prob(total).dtype == np.float32
        np.testing.assert_allclose(d.log_prob(total - few), failures.logpmf(few), rtol=1e-5)
        np.testing.assert_allclose(d.sf(total - 3), failures.cdf(2), rtol=1e-5)
        for n in (total, 10**7):
            drawn = n - dist.Binomial(n, logits=np.log(n / 0.3)).sample(random.key(0), (4000,))
            assert drawn.mean() == pytest.approx(0.3, abs=0.04)


def test_a_negated_count_has_its_own_value_in_the_lower_tail():
    d = dist.TransformedDistribution(dist.Poisson(2.0), dist.transforms.AffineTransform(0, -1))
    np.testing.assert_allclose(d.cdf(np.array([-2, -1.5, 0])), stats.poisson(2).sf([1, 1, -1]))


def test_a_time_of_zero_may_be_censored_but_not_observed():
    def log_density(is_censored):
        fn = dist.RightCensoredDistribution(dist.LogNormal(), is_censored)
        return ppl.infer.util.log_density(lambda: ppl.sample("t", fn, obs=0.0), (), {}, {})[0]

    assert log_density(True) == 0
    with pytest.raises(ValueError, match="site 't'"):
        log_density(False)
