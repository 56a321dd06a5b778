"""Scalar families against SciPy: densities, tails, moments, distribution functions and draws."""

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
from ebbtide import ppl, random
from ebbtide.ppl import distributions as dist
from ebbtide.ppl.distributions import transforms

CONTINUOUS = {
    "normal": (lambda: dist.Normal(1, 2), stats.norm(1, 2)),
    "half_normal": (lambda: dist.HalfNormal(2), stats.halfnorm(0, 2)),
    "log_normal": (lambda: dist.LogNormal(0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    "cauchy": (lambda: dist.Cauchy(1, 2), stats.cauchy(1, 2)),
    "half_cauchy": (lambda: dist.HalfCauchy(2), stats.halfcauchy(0, 2)),
    "student_t": (lambda: dist.StudentT(4.5, 1, 2), stats.t(4.5, 1, 2)),
    "laplace": (lambda: dist.Laplace(1, 2), stats.laplace(1, 2)),
    "asymmetric": (lambda: dist.AsymmetricLaplace(1, 2, 0.6), stats.laplace_asymmetric(0.6, 1, 2)),
    "quantile": (
        lambda: dist.AsymmetricLaplaceQuantile(1, 2, 0.2),
        stats.laplace_asymmetric(0.5, 1, 5),
    ),
    "levy": (lambda: dist.Levy(1, 2), stats.levy(1, 2)),
    "soft_laplace": (lambda: dist.SoftLaplace(1, 2), stats.hypsecant(1, 2)),
    "logistic": (lambda: dist.Logistic(1, 2), stats.logistic(1, 2)),
    "gumbel": (lambda: dist.Gumbel(1, 2), stats.gumbel_r(1, 2)),
    "uniform": (lambda: dist.Uniform(0, 3), stats.uniform(0, 3)),
    "log_uniform": (lambda: dist.LogUniform(0.5, 9), stats.loguniform(0.5, 9)),
    "exponential": (lambda: dist.Exponential(2), stats.expon(0, 0.5)),
    "gamma": (lambda: dist.Gamma(2.5, 4), stats.gamma(2.5, 0, 0.25)),
    "small_gamma": (lambda: dist.Gamma(0.2), stats.gamma(0.2)),
    "chi2": (lambda: dist.Chi2(3), stats.chi2(3)),
    "inverse_gamma": (lambda: dist.InverseGamma(3.5, 2), stats.invgamma(3.5, 0, 2)),
    "weibull": (lambda: dist.Weibull(2, 1.5), stats.weibull_min(1.5, 0, 2)),
    "gompertz": (lambda: dist.Gompertz(0.5, 2), stats.gompertz(0.5, 0, 0.5)),
    "pareto": (lambda: dist.Pareto(2, 3.5), stats.pareto(3.5, 0, 2)),
    "beta": (lambda: dist.Beta(0.7, 3), stats.beta(0.7, 3)),
    "beta_proportion": (lambda: dist.BetaProportion(0.25, 8), stats.beta(2, 6)),
    "kumaraswamy": (lambda: dist.Kumaraswamy(1, 3), stats.beta(1, 3)),
    "two_sided": (
        lambda: dist.TruncatedNormal(1, 2, low=0, high=4),
        stats.truncnorm(-0.5, 1.5, 1, 2),
    ),
    "left": (lambda: dist.TruncatedNormal(low=6), stats.truncnorm(6, np.inf)),
    "right": (lambda: dist.TruncatedNormal(1, 2, high=-1), stats.truncnorm(-np.inf, -1, 1, 2)),
    "truncated_cauchy": (lambda: dist.TruncatedCauchy(0, 2, low=0), stats.halfcauchy(0, 2)),
    "far_laplace": (lambda: dist.TruncatedDistribution(dist.Laplace(), low=50), stats.expon(50)),
    "truncated_gamma": (
        lambda: dist.TruncatedDistribution(dist.Gamma(1), high=2),
        stats.truncexpon(2),
    ),
    "folded": (lambda: dist.FoldedDistribution(dist.Normal(1, 2)), stats.foldnorm(0.5, 0, 2)),
    "mirrored": (
        lambda: dist.TransformedDistribution(dist.Exponential(), transforms.AffineTransform(0, -2)),
        stats.weibull_max(1, 0, 2),
    ),
}

DISCRETE = {
    "bernoulli": (lambda: dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    "bernoulli_logits": (lambda: dist.Bernoulli(logits=0.4), stats.bernoulli(special.expit(0.4))),
    "binomial": (lambda: dist.Binomial(40, 0.3), stats.binom(40, 0.3)),
    "binomial_logits": (lambda: dist.Binomial(9, logits=1.2), stats.binom(9, special.expit(1.2))),
    "beta_binomial": (lambda: dist.BetaBinomial(2, 0.5, 12), stats.betabinom(12, 2, 0.5)),
    "uniform": (lambda: dist.DiscreteUniform(-2, 5), stats.randint(-2, 6)),
    "poisson": (lambda: dist.Poisson(3.5), stats.poisson(3.5)),
    "large_poisson": (lambda: dist.Poisson(400), stats.poisson(400)),
    "geometric": (lambda: dist.Geometric(0.3), stats.geom(0.3, -1)),
    "geometric_logits": (lambda: dist.Geometric(logits=0.0), stats.geom(0.5, -1)),
    "negative_binomial2": (lambda: dist.NegativeBinomial2(6, 2), stats.nbinom(2, 0.25)),
    "gamma_poisson": (lambda: dist.GammaPoisson(2.5, 0.25), stats.nbinom(2.5, 0.2)),
    "negative_binomial": (lambda: dist.NegativeBinomial(3, 0.6), stats.nbinom(3, 0.4)),
    "negative_logits": (lambda: dist.NegativeBinomial(3, logits=0.0), stats.nbinom(3, 0.5)),
}

LEVELS = np.array([1e-9, 1e-4, 0.1, 0.4, 0.5, 0.8, 1 - 1e-4, 1 - 1e-9])


def agrees_where_offered(compute, expected, rtol=1e-9):
    try:
        got = compute()
    except NotImplementedError:
        return
    if np.isfinite(expected).all():
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-13)


def fits(draws, values, probabilities):
    counts = (np.asarray(draws)[:, None] == values).sum(0)
    expected = len(draws) * np.asarray(probabilities)
    large = expected > 10
    counts = np.append(counts[large], len(draws) - counts[large].sum())
    expected = np.append(expected[large], max(len(draws) - expected[large].sum(), 1e-6))
    return stats.chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1) > 1e-4


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    make, reference = CONTINUOUS[name]
    d, x = make(), reference.ppf(LEVELS)
    np.testing.assert_allclose(d.log_prob(x), reference.logpdf(x), rtol=1e-9, atol=1e-12)
    low, high = reference.support()
    outside = np.array([end for end in (low - 1, high + 1) if np.isfinite(end)])
    assert np.all(np.asarray(d.log_prob(outside)) == -np.inf)
    agrees_where_offered(lambda: d.cdf(x), reference.cdf(x), 1e-7)
    agrees_where_offered(lambda: d.cdf(outside), reference.cdf(outside))
    agrees_where_offered(lambda: d.icdf(LEVELS[:-1]), x[:-1], 1e-6)
    agrees_where_offered(lambda: d.mean, reference.mean())
    agrees_where_offered(lambda: d.variance, reference.var(), 1e-7)
    if name not in ("left", "right"):  # SciPy's entropy is NaN there.
        agrees_where_offered(d.entropy, reference.entropy())
    assert stats.kstest(np.asarray(d.sample(random.key(1), (5000,))), reference.cdf).pvalue > 1e-4


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    make, reference = DISCRETE[name]
    d, k = make(), np.arange(-4, 900)
    np.testing.assert_allclose(d.log_prob(k), reference.logpmf(k), rtol=1e-10)
    assert d.log_prob(0.5) == -np.inf
    agrees_where_offered(lambda: d.cdf(k + 0.5), reference.cdf(k))
    np.testing.assert_allclose([d.mean, d.variance], reference.stats())
    agrees_where_offered(d.entropy, reference.entropy())
    draws = d.sample(random.key(2), (5000,))
    assert draws.dtype == np.int64 and fits(draws, k, reference.pmf(k))


CUTS = np.array([-1.0, 0.5, 2.0])
PROBS = np.array([0.1, 0.0, 0.6, 0.3])
INFLATED = 0.7 * stats.poisson.pmf(np.arange(30), 2) + 0.3 * (np.arange(30) == 0)


@pytest.mark.parametrize(
    ("make", "probabilities"),
    [
        (lambda: dist.Categorical(PROBS), PROBS),
        (lambda: dist.Categorical(logits=[1.0, -np.inf, 0.0]), special.softmax([1, -np.inf, 0])),
        (lambda: dist.OrderedLogistic(0.3, CUTS), np.diff([0, *special.expit(CUTS - 0.3), 1])),
        (lambda: dist.ZeroInflatedPoisson(0.3, 2), INFLATED),
        (
            lambda: dist.ZeroInflatedDistribution(dist.Poisson(2), gate_logits=special.logit(0.3)),
            INFLATED,
        ),
    ],
)
def test_tabulated(make, probabilities):
    d, k = make(), np.arange(len(probabilities))
    np.testing.assert_allclose(np.exp(d.log_prob(k)), probabilities, rtol=1e-12)
    assert d.log_prob(-1) == -np.inf
    assert fits(d.sample(random.key(3), (5000,)), k, probabilities)


@pytest.mark.parametrize(
    ("make", "x", "expected"),
    [
        (lambda: dist.Normal(), 1e100, -5e199),
        (lambda: dist.Cauchy(), 1e200, -np.log(np.pi) - 400 * np.log(10)),
        (lambda: dist.StudentT(1e12), 1.0, stats.norm.logpdf(1)),
        (lambda: dist.Logistic(), -2000.0, -2000),
        (lambda: dist.Bernoulli(logits=60.0), 1, -np.exp(-60)),
        (lambda: dist.Bernoulli(logits=-2000.0), 1, -2000),
        (lambda: dist.Bernoulli(logits=np.inf), 1, 0),
        (lambda: dist.Bernoulli(0.0), 1, -np.inf),
        (lambda: dist.Binomial(5, 1.0), 5, 0),
        (lambda: dist.Binomial(5, logits=-np.inf), 0, 0),
        (lambda: dist.Poisson(0.0), 0, 0),
        (lambda: dist.Gamma(1.0, 2.0), 0.0, np.log(2)),
        (lambda: dist.Beta(1.0, 3.0), 0.0, np.log(3)),
        (lambda: dist.NegativeBinomial2(3.0, 1e13), 2, stats.poisson.logpmf(2, 3)),
        (lambda: dist.OrderedLogistic(900.0, CUTS), 1, -899.5 + np.log1p(-np.exp(-1.5))),
    ],
)
def test_tails_and_edges(make, x, expected):
    np.testing.assert_allclose(
        make().log_prob(x), expected, rtol=1e-10, atol=1e-14 * (expected == 0)
    )


def test_normal_truncated_far_out():
    d = dist.TruncatedNormal(low=40)
    np.testing.assert_allclose([d.log_prob(40), d.mean], [3.689503, 40.024969], atol=1e-6)
    assert abs(d.sample(random.key(0), (4000,)).mean() - 40.024969) < 0.002


def test_von_mises():
    d, reference, x = dist.VonMises(0.0, 2.5), stats.vonmises(2.5), np.linspace(-3, 3, 7)
    np.testing.assert_allclose(d.log_prob(x), reference.logpdf(x))
    assert stats.kstest(np.asarray(d.sample(random.key(0), (3000,))), reference.cdf).pvalue > 1e-4


def test_mixtures():
    weights, loc, scale = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([0.5, 1.5])
    cdf = lambda x: stats.norm.cdf(np.asarray(x)[..., None], loc, scale) @ weights
    x = np.linspace(-4, 6, 9)
    for components in (dist.Normal(loc, scale), list(map(dist.Normal, loc, scale))):
        d = dist.Mixture(dist.Categorical(weights), components)
        np.testing.assert_allclose(
            np.exp(d.log_prob(x)), stats.norm.pdf(x[:, None], loc, scale) @ weights
        )
        np.testing.assert_allclose(d.cdf(x), cdf(x))
        np.testing.assert_allclose(
            [d.mean, d.variance], [1.1, weights @ (scale**2 + loc**2) - 1.21]
        )
        assert stats.kstest(np.asarray(d.sample(random.key(0), (3000,))), cdf).pvalue > 1e-4


def test_quantiles_found_by_search_have_derivatives():
    slope = ebbtide.grad(lambda a: dist.Gamma(a).icdf(0.3))(2.0)
    np.testing.assert_allclose(
        slope, (stats.gamma.ppf(0.3, 2.0001) - stats.gamma.ppf(0.3, 1.9999)) / 2e-4, 1e-6
    )


def test_expanded_draws_are_independent_and_in_place():
    d = dist.Normal(np.array([[0.0], [100.0]]), 1).expand([3, 2, 4])
    draws = np.asarray(d.sample(random.key(0), (5,)))
    assert draws.shape == (5, 3, 2, 4) and len(np.unique(draws)) == draws.size
    assert np.all(abs(draws - [[0], [100]]) < 6)
    assert d.to_event(2).log_prob(draws).shape == (5, 3)


def test_batched_categories_broadcast_against_values():
    probs = np.random.default_rng(0).dirichlet(np.ones(4), (2, 1))
    values = np.array([3, 0, 1])
    np.testing.assert_allclose(
        dist.Categorical(probs).log_prob(values), np.log(probs[:, 0, values])
    )


def test_single_precision_stays_single():
    d = dist.Gamma(np.float32(2), 3)
    assert d.log_prob(1.5).dtype == d.sample(random.key(0)).dtype == d.mean.dtype == np.float32


def test_a_distribution_is_a_pytree():
    doubled = ebbtide.jit(lambda d: dist.Normal(2 * d.loc, d.scale))(dist.Normal(np.arange(2.0), 3))
    np.testing.assert_allclose(doubled.log_prob(1.0), stats.norm.logpdf(1, [0, 2], 3))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: dist.Normal(0, np.array([1, -2.5])), "scale of Normal is -2.5 at index 1"),
        (lambda: dist.Categorical([0.5, 0.6]), "probs .* simplex"),
        (lambda: dist.Bernoulli(), "exactly one of probs and logits"),
        (lambda: dist.Normal(np.zeros(2), np.ones(3)), r"scale of Normal has shape \(3,\)"),
        (lambda: dist.Normal(np.zeros(2)).expand([3]), "cannot expand"),
    ],
)
def test_bad_parameters(make, words):
    with pytest.raises(ValueError, match=words), ppl.validation_enabled():
        make()


def test_censoring():
    base, reference, flags = dist.Weibull(2, 1.5), stats.weibull_min(1.5, 0, 2), np.array([0, 1])
    left = dist.LeftCensoredDistribution(base, flags).log_prob(3.0)
    right = dist.RightCensoredDistribution(base, flags).log_prob(3.0)
    np.testing.assert_allclose(left, [reference.logpdf(3), reference.logcdf(3)])
    np.testing.assert_allclose(right, [reference.logpdf(3), reference.logsf(3)])
    pairs = np.array([[1, 3], [-np.inf, 3], [1, np.inf], [1, 3], [3, 3]])

    def log_prob(scale):
        flags = np.array([[0, 1, 0, 1, 0], [0, 0, 1, 1, 0]])
        return dist.IntervalCensoredDistribution(dist.Weibull(scale, 1.5), *flags).log_prob(pairs)

    a, b = reference.cdf([1, 3])
    np.testing.assert_allclose(
        log_prob(2.0), np.log([b - a, b, 1 - a, 1 - b + a, reference.pdf(3)])
    )
    slope = (log_prob(2.0001) - log_prob(1.9999)).sum() / 2e-4
    np.testing.assert_allclose(ebbtide.grad(lambda s: log_prob(s).sum())(2.0), slope, rtol=1e-6)


@pytest.mark.parametrize("parameter", [{"probs": 0.3}, {"logits": special.logit(0.3)}])
def test_an_unchecked_bernoulli_scores_soft_labels(parameter):
    labels, log_prob = (
        np.array([0, 0.4, 1]),
        dist.Bernoulli(**parameter, validate_args=False).log_prob,
    )
    for found in (
        log_prob(labels),
        ebbtide.jit(log_prob)(labels),
        ebbtide.jit(lambda: log_prob(labels))(),
    ):
        np.testing.assert_allclose(
            found, labels * np.log(0.3) + (1 - labels) * np.log(0.7), rtol=1e-6
        )
