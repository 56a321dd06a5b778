"""Densities take shortcuts under a trace. Values and slopes must still be SciPy's."""

import numpy as np
import pytest
from scipy import special, stats

import ebbtide
from ebbtide import numpy as jnp
from ebbtide.nn import sigmoid, softmax
from ebbtide.ppl import distributions as dist

rng = np.random.default_rng(0)
X, COUNTS = rng.normal(size=200), rng.poisson(3, 200)
SIZES, SHARES = np.exp(X), special.expit(X)
EXPOSURE = np.where(COUNTS == 0, 0.0, 2.5)
TABLE, PAIRS = rng.normal(size=(4, 2, 5)), rng.integers(0, 5, (2, 200))


def mixture(count):
    places = np.arange(count)
    weights = np.append(0, np.ones(count - 1) / (count - 1))
    return (
        lambda a: dist.MixtureSameFamily(
            dist.Categorical(weights), dist.Gamma(a + places, a * (1 + places))
        ).log_prob(SIZES),
        lambda a: np.log(
            stats.gamma.pdf(SIZES[:, None], a + places, 0, 1 / (a * (1 + places))) @ weights
        ),
    )


def negative_binomial(counts):
    return (
        lambda a: dist.NegativeBinomial2(jnp.exp(a * X), a).log_prob(counts),
        lambda a: stats.nbinom.logpmf(counts, a, a / (a + np.exp(a * X))),
    )


CASES = {
    "offset": (
        lambda a: dist.Poisson(EXPOSURE * jnp.exp(a * X)).log_prob(COUNTS),
        lambda a: stats.poisson.logpmf(COUNTS, EXPOSURE * np.exp(a * X)),
    ),
    "negative_factors": (
        lambda a: dist.Poisson(-SIZES * jnp.exp(a * X) / -a).log_prob(COUNTS),
        lambda a: stats.poisson.logpmf(COUNTS, SIZES * np.exp(a * X) / a),
    ),
    "variances": (
        lambda a: dist.Normal(a, jnp.sqrt(a + SIZES)).log_prob(X),
        lambda a: stats.norm.logpdf(X, a, np.sqrt(a + SIZES)),
    ),
    "gamma": (
        lambda a: dist.Gamma(a, a / jnp.exp(a * X)).log_prob(SIZES),
        lambda a: stats.gamma.logpdf(SIZES, a, 0, np.exp(a * X) / a),
    ),
    "beta": (
        lambda a: dist.Beta(a, a * a).log_prob(SHARES),
        lambda a: stats.beta.logpdf(SHARES, a, a * a),
    ),
    "weibull": (
        lambda a: dist.Weibull(jnp.exp(a * X), a).log_prob(SIZES),
        lambda a: stats.weibull_min.logpdf(SIZES, a, 0, np.exp(a * X)),
    ),
    "bernoulli_tails": (
        lambda a: dist.Bernoulli(sigmoid(40 * a * X)).log_prob(COUNTS % 2),
        lambda a: special.log_expit((COUNTS % 2 * 2 - 1) * 40 * a * X),
    ),
    "binomial": (
        lambda a: dist.Binomial(20, sigmoid(a * X)).log_prob(COUNTS),
        lambda a: stats.binom.logpmf(COUNTS, 20, special.expit(a * X)),
    ),
    "categories": (
        lambda a: dist.Categorical(logits=a * X[:, None] * np.arange(3)).log_prob(COUNTS % 3),
        lambda a: a * X * (COUNTS % 3) - special.logsumexp(a * X[:, None] * np.arange(3), 1),
    ),
    "rows_of_logits": (
        lambda a: dist.Categorical(logits=(a * TABLE)[COUNTS % 3, 0]).log_prob(PAIRS),
        lambda a: special.log_softmax(a * TABLE[:3], -1)[COUNTS % 3, 0, PAIRS],
    ),
    "rows_of_probs": (
        lambda a: dist.Categorical(softmax(a * TABLE[:3, 1])[COUNTS % 3]).log_prob(PAIRS),
        lambda a: special.log_softmax(a * TABLE[:3], -1)[COUNTS % 3, 1, PAIRS],
    ),
    "small_counts": negative_binomial(COUNTS),
    "float_counts": negative_binomial(COUNTS * 4.0),
    "large_counts": negative_binomial(COUNTS * 100),
    **{f"mixture_of_{count}": mixture(count) for count in (2, 3, 9)},
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("a", [1.0, 1.7])
def test_values_and_slopes(name, a):
    ours, reference = CASES[name]
    np.testing.assert_allclose(ebbtide.jit(ours)(a), reference(a), rtol=1e-10, atol=1e-12)
    slope = (reference(a + 1e-6) - reference(a - 1e-6)).sum() / 2e-6
    for differentiate in (ebbtide.grad, ebbtide.jacfwd):
        found = differentiate(lambda a: ours(a).sum())(a)
        np.testing.assert_allclose(found, slope, rtol=1e-6, atol=1e-5)


def test_a_negative_variance_gives_no_density():
    density = lambda v: dist.Normal(0, jnp.sqrt(v), validate_args=False).log_prob(np.ones(2))
    assert np.isnan(ebbtide.jit(density)(np.array([-1.0, 0.0]))).all()


def test_a_flat_density_passes_nan_on():
    assert np.isnan(dist.Beta(1, 1).log_prob(np.nan))


@pytest.mark.parametrize("filler", [-np.inf, np.nan])
def test_a_row_that_is_never_picked_adds_nothing(filler):
    picked = lambda a: (a + np.array([[0, 0], [filler, filler]]))[np.zeros(5, int)]
    total = lambda a: dist.Categorical(logits=picked(a)).log_prob(1).sum()
    np.testing.assert_allclose(ebbtide.jit(ebbtide.grad(total))(np.zeros(2)), [-2.5, 2.5])


def test_picked_rows_are_checked_one_by_one():
    holds = ebbtide.jit(lambda p: dist.constraints.simplex(p[np.array([0, 1, 0])]))
    assert holds(np.array([[0.5, 0.5], [0.5, 0.6]])).tolist() == [True, False, True]
