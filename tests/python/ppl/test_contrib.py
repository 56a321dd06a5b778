"""Branches that hold sites, and Hilbert space processes."""

import numpy as np
import pytest
from scipy import stats

import ebbtide
from ebbtide import ppl, random
from ebbtide.ppl import distributions as dist
from ebbtide.ppl import handlers, infer
from ebbtide.ppl.contrib.control_flow import cond, scan
from ebbtide.ppl.contrib.hsgp.approximation import hsgp_matern, hsgp_squared_exponential
from ebbtide.ppl.infer.util import log_density

KEY = random.key(0)


def forked():
    def branch(low, high):
        return lambda _: ppl.deterministic("twice", 2 * ppl.sample("x", dist.Uniform(low, high)))

    return cond(ppl.sample("side", dist.Normal()) > 0.5, branch(2, 3), branch(-4, 0), None)


def test_a_branch_gives_its_own_draws_in_prediction_and_in_a_fit():
    mcmc = infer.MCMC(infer.NUTS(forked), num_warmup=300, num_samples=6000, progress_bar=False)
    mcmc.run(KEY)
    for draws in (infer.Predictive(forked, num_samples=6000)(KEY), mcmc.get_samples()):
        x, is_right = np.asarray(draws["x"]), np.asarray(draws["side"]) > 0.5
        np.testing.assert_allclose(is_right.mean(), stats.norm.sf(0.5), atol=0.03)
        np.testing.assert_allclose([x[is_right].mean(), x[~is_right].mean()], [2.5, -2], atol=0.1)
        np.testing.assert_allclose(draws["twice"], 2 * x)


def test_a_cond_in_a_scan():
    def model():
        def step(before, _):
            narrow = lambda _: ppl.sample("x", dist.Normal(before, 1.0))
            wide = lambda _: ppl.sample("x", dist.Laplace(before, 3.0))
            return cond(before > 0, narrow, wide, None), None

        scan(step, 1.0, None, length=3)

    found = log_density(model, (), {}, {"x": np.array([-1, 2, 4])})[0]
    expected = stats.norm.logpdf([-2, 2]).sum() + stats.laplace.logpdf(2, -1, 3)
    np.testing.assert_allclose(found, expected)


def test_branches_must_have_the_same_sites():
    with pytest.raises(ValueError, match="'x' must be in both"), handlers.seed(rng_seed=0):
        cond(True, lambda _: ppl.sample("x", dist.Normal()), lambda _: 0.0, None)


@pytest.mark.parametrize(
    ("process", "kernel"),
    [
        (hsgp_squared_exponential, lambda r: np.exp(-(r**2) / 2)),
        (
            lambda x, *rest: hsgp_matern(x, 2.5, *rest),
            lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) / np.exp(5**0.5 * r),
        ),
    ],
)
@pytest.mark.parametrize(("length", "m"), [(0.7, 40), (np.array([0.7, 0.9]), [36, 30])])
def test_a_hilbert_space_process_has_its_kernel(process, kernel, length, m):
    x = np.random.default_rng(0).uniform(-1, 1, (5, np.size(length)))
    at = lambda beta: handlers.substitute(process, {"beta": beta})(x, 2.0, length, 4.0, m)
    root = np.asarray(ebbtide.jacfwd(at)(np.zeros(np.prod(m))))
    distances = np.linalg.norm((x[:, None] - x) / length, axis=-1)
    np.testing.assert_allclose(root @ root.T, 2 * kernel(distances), atol=0.005)


@pytest.mark.parametrize("members", [2, 3])
def test_a_step_may_observe_one_number_for_a_whole_plate(members):
    seen, places = np.array([0.5, -1.0, 3.0]), np.arange(members)

    def step(_, y):
        with ppl.plate("members", members):
            ppl.sample("y", dist.Normal(places * y), obs=y)
        return None, None

    found = log_density(lambda: scan(step, None, seen), (), {}, {})[0]
    expected = stats.norm.logpdf(seen[:, None], places * seen[:, None]).sum()
    np.testing.assert_allclose(found, expected)
