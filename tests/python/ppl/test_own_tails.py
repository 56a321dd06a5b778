"""The tails and quantiles that a user's distribution gets from the methods that it defines."""

import numpy as np
import pytest
from scipy import stats

import ebbtide.numpy as jnp
import ebbtide.ppl.distributions as dist
from ebbtide import random


class Lomax(dist.Distribution):
    support = dist.constraints.positive

    def log_prob(self, x):
        return jnp.log(3.0) - 4 * jnp.log1p(x)

    def cdf(self, x):
        return -jnp.expm1(self.log_sf(x))

    def log_sf(self, x):
        return -3 * jnp.log1p(x)

    def icdf(self, p):
        return (1 - p) ** (-1 / 3) - 1


class WithLogInverse(Lomax):
    def inverse_log_sf(self, log_q):
        return jnp.expm1(-log_q / 3)


class WithInverse(Lomax):
    def isf(self, q):
        return q ** (-1 / 3) - 1


def draws_above(base, low):
    return np.asarray(dist.TruncatedDistribution(base, low=low).sample(random.key(0), (4000,)))


def test_the_survival_function_follows_its_logarithm():
    assert Lomax().sf(1e9) == pytest.approx(stats.lomax(3).sf(1e9), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("base", "low"),
    [(Lomax, 2.0), (WithInverse, 1e9), (WithLogInverse, 2.0), (WithLogInverse, 1e9)],
)
def test_truncated_draws_follow_their_law(base, low):
    ratios = (1 + draws_above(base(), low)) / (1 + low)
    assert stats.kstest(ratios, stats.pareto(3).cdf).pvalue > 0.01


def test_draws_that_icdf_cannot_tell_apart_are_nan():
    assert np.isnan(draws_above(Lomax(), 2e5)).all()
