"""Closed forms of the Kullback-Leibler divergence, where their terms are large."""

import mpmath as mp
import numpy as np
import pytest

import ebbtide
import ebbtide.ppl.distributions as dist
from ebbtide.ppl.distributions import kl_divergence


def of_gammas(a, rate, b, other):
    logs = b * mp.log(rate / other) + mp.loggamma(b) - mp.loggamma(a)
    return logs + (a - b) * mp.digamma(a) + a * (other / rate - 1)


def of_betas(a, b, c, d):
    return of_gammas(a, 1, c, 1) + of_gammas(b, 1, d, 1) - of_gammas(a + b, 1, c + d, 1)


def of_weibull(scale, k, a, rate):
    logs = mp.log(k) + mp.loggamma(a) - a * (mp.log(scale * rate) - mp.euler / k)
    return logs - mp.euler - 1 + rate * scale * mp.gamma(1 + 1 / k)


def dirichlet(*shapes):
    return dist.Dirichlet(np.array(shapes))


def poisson(rate, _):
    return dist.Poisson(rate)


@pytest.mark.parametrize(
    "wide, n", [(w, n) for w in (False, True) for n in (2.0**-10, 4.0, 2.0**22)] + [(True, 2.0**40)]
)
@pytest.mark.parametrize(
    "first, second, exact, parameters",
    [
        (dist.Gamma, dist.Gamma, of_gammas, lambda n: (n, n, 2 * n, 2 * n + np.sqrt(n))),
        (dist.Beta, dist.Beta, of_betas, lambda n: (n, 3 * n, 2 * n, 6 * n + np.sqrt(n))),
        (dirichlet, dirichlet, of_betas, lambda n: (n, 3 * n, 2 * n, 6 * n + np.sqrt(n))),
        (dist.Weibull, dist.Gamma, of_weibull, lambda n: (1.0, 1 + np.sqrt(n), n, n)),
        (
            poisson,
            poisson,
            lambda a, _, b, __: a * mp.log(a / b) + b - a,
            lambda n: (n, 0, n + np.sqrt(n), 0),
        ),
    ],
)
def test_large_shapes_keep_their_digits(first, second, exact, parameters, wide, n):
    values = [float(x) for x in parameters(n)]
    with mp.workdps(50), ebbtide.enable_x64(wide):
        found = kl_divergence(first(*values[:2]), second(*values[2:]))
        assert found == pytest.approx(
            float(exact(*map(mp.mpf, values))), rel=1e-8 if wide else 1e-3
        )


def test_bernoullis_keep_logits_that_their_probabilities_lose():
    found = kl_divergence(dist.Bernoulli(0.5), dist.Bernoulli(logits=40.0))
    assert found == pytest.approx(20 - np.log(2))


def rings(size):
    rng = np.random.default_rng(0)
    spectra, locs = rng.uniform(0.5, 2, (2, size // 2 + 1)), rng.normal(size=(3, size))
    circulants = [dist.CirculantNormal(m, covariance_rfft=s) for m, s in zip(locs, spectra)]
    return *circulants, dist.Normal(locs[2], rng.uniform(0.5, 2, size)).to_event(1)


@pytest.mark.parametrize("size", [6, 7])
@pytest.mark.parametrize("pair", [(0, 1), (2, 0), (0, 2)])
def test_circulants_agree_with_their_matrices(pair, size):
    p, q = (rings(size)[i] for i in pair)
    S, T = (np.array(getattr(d, "covariance_matrix", np.diag(d.variance))) for d in (p, q))
    gap, ratio = np.array(p.mean - q.mean), np.linalg.solve(T, S)
    twice = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - size + gap @ np.linalg.solve(T, gap)
    assert kl_divergence(p, q) == pytest.approx(twice / 2, rel=1e-5)


def test_circulants_too_long_for_a_matrix_have_a_divergence():
    size = 2**18
    wide = dist.CirculantNormal(np.zeros(size), covariance_rfft=np.full(size // 2 + 1, 2.0))
    found = kl_divergence(wide, dist.Normal().expand([size]).to_event(1))
    assert found == pytest.approx(size * (1 - np.log(2)) / 2, rel=1e-5)
