"""Symmetric whitening, nearest neighbours and sigma points, against dense formulas."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from ebbtide import gp
from ebbtide.gp import variational
from ebbtide.gp.distributions import MultivariateNormal
from ebbtide.gp.models import deep_gps

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-1, 1, (9, 2)), RNG.uniform(-1, 1, (3, 2))
MEAN, SPREAD, START = RNG.normal(size=9), RNG.uniform(0.1, 1, 9), math.log(2)


def rbf(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(-1) / (2 * START**2))


class Model(gp.models.ApproximateGP):
    def __init__(self, strategy, points=X, **options):
        q = variational.MeanFieldVariationalDistribution(len(points))
        super().__init__(strategy(self, points, q, **options))
        self.kernel = gp.kernels.RBFKernel()
        self.variational_strategy.variational_params_initialized.fill_(1)
        q.initialize(
            variational_mean=np.resize(MEAN, len(points)),
            _variational_stddev=np.resize(SPREAD, len(points)),
        )

    def forward(self, x):
        return MultivariateNormal(x[..., 0] * 0, self.kernel(x))


@pytest.mark.parametrize("training", [True, False])
def test_ciq_whitens_by_the_symmetric_root(training):
    found = Model(variational.CiqVariationalStrategy, jitter_val=0.0).train(training)(NEW)
    weights = np.linalg.solve(linalg.sqrtm(rbf(X, X)), rbf(X, NEW)).T
    assert_allclose(found.mean.detach(), weights @ MEAN, 1e-8)
    assert_allclose(found.variance.detach(), 1 + weights**2 @ (SPREAD**2 - 1), 1e-8)


def test_ciq_has_a_gradient_where_eigenvalues_are_equal():
    model = Model(variational.CiqVariationalStrategy, X * 1000, jitter_val=0.0)
    model(X[:1] * 1000 + [1, 0]).mean.sum().backward()
    slope = MEAN[0] * math.exp(-0.5 / START**2) / START**3 / 2
    assert model.kernel.raw_lengthscale.grad.item() == pytest.approx(slope)


def given_nearest(x, points, k, jitter):
    near = np.argsort(((points - x) ** 2).sum(1))[:k]
    cross = rbf(points[near], x[None])[:, 0]
    weights = np.linalg.solve(rbf(points[near], points[near]) + jitter * np.eye(len(near)), cross)
    return near, weights, 1 - weights @ cross


def test_neighbours_predict_from_the_nearest_values():
    found = Model(variational.NNVariationalStrategy, k=3).eval()(NEW)
    for x, mean, variance in zip(NEW, found.mean, found.variance):
        near, weights, left = given_nearest(x, X, 3, 1e-3)
        assert mean.item() == pytest.approx(weights @ MEAN[near])
        assert variance.item() == pytest.approx(left + weights**2 @ SPREAD[near] ** 2)


@pytest.mark.parametrize("count", [9, 1040])
def test_neighbours_diverge_from_a_prior_in_which_each_value_follows_earlier_ones(count):
    points, wanted = RNG.uniform(-1, 1, (count, 2)) * count**0.5, 0
    mean, variance = np.resize(MEAN, count), np.resize(SPREAD, count) ** 2
    for i, x in enumerate(points):
        near, weights, left = given_nearest(x, points[:i], 3, 1e-3)
        misfit = variance[i] + weights**2 @ variance[near] + (mean[i] - weights @ mean[near]) ** 2
        wanted += (np.log((left + 1e-3) / variance[i]) + misfit / (left + 1e-3) - 1) / 2
    strategy = Model(variational.NNVariationalStrategy, points, k=3).variational_strategy
    assert strategy.kl_divergence().item() == pytest.approx(wanted)


def test_an_epoch_of_neighbours_covers_each_point_once():
    model = Model(variational.NNVariationalStrategy, k=3, training_batch_size=3)
    strategy, seen, estimates = model.variational_strategy, [], []
    for _ in range(strategy._total_training_batches):
        assert_allclose(model(None).mean.detach(), MEAN[strategy.current_training_indices])
        seen += strategy.current_training_indices.tolist()
        estimates.append(strategy.kl_divergence().item())
    assert sorted(seen) == list(range(9))
    assert np.mean(estimates) == pytest.approx(strategy.eval().kl_divergence().item())


class Layer(deep_gps.DSPPLayer):
    def __init__(self, outputs):
        q = variational.MeanFieldVariationalDistribution(9, [outputs] if outputs else [], 1.0)
        super().__init__(variational.VariationalStrategy(self, X, q), 2, outputs, 3)
        self.kernel = gp.kernels.RBFKernel()

    forward = Model.forward


def test_a_sigma_point_process_is_a_mixture_over_its_sites():
    model, likelihood, y = deep_gps.DSPP(3), gp.likelihoods.GaussianLikelihood(), MEAN[:3]
    model.first, model.last = Layer(2), Layer(None)
    with gp.no_grad():
        hidden = model.first(NEW)
        objective = gp.mlls.DeepPredictiveLogLikelihood(likelihood, model, 3, beta=0)
        found, densities = objective(model.last(hidden), y), []
        for site in model.last.quad_sites:
            at = likelihood(
                model.last.variational_strategy((hidden.mean + site * hidden.stddev)[0])
            )
            densities.append(stats.norm.pdf(y, at.mean.numpy(), at.stddev.numpy()))
    weights = special.softmax(model.raw_quad_weights.numpy())
    assert found.item() == pytest.approx(np.log(weights @ densities).mean())
