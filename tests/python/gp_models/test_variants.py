"""The rarer kernels, strategies and objectives, against their formulas."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

from ebbtide import gp, linop
from ebbtide.gp import kernels, likelihoods, variational
from ebbtide.gp.distributions import MultivariateNormal

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-0.5, 0.5, (6, 2)), RNG.uniform(-0.5, 0.5, (3, 2))
Y, START = np.sin(X.sum(1)), math.log(2)
GAPS = X[:, None] - NEW
R = np.linalg.norm(GAPS, axis=-1) / START


def rbf(a, b):
    return np.exp(-((a[:, None] - b) ** 2).sum(-1) / (2 * START**2))


def arcs(x):
    angle = np.pi * 0.5 * x / START
    return START * np.c_[np.sin(angle), np.cos(angle)]


def cylinders():
    radii = [np.linalg.norm(x, axis=1, keepdims=True) for x in (X, NEW)]
    cosines = (X / radii[0]) @ (NEW / radii[1]).T
    return rbf(*(1 - (1 - r**START + 1e-6) ** START for r in radii)) * START * (1 + cosines)


def divergences():
    (m, v), (n, w) = ((x[..., 0], np.exp(x[..., 1])) for x in (X[:, None], NEW))
    return (v + (m - n) ** 2) / (2 * w) + (w + (m - n) ** 2) / (2 * v) - 1


LINES = np.exp(-(GAPS**2) / (2 * START**2))


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (
            lambda: kernels.PiecewisePolynomialKernel(2),
            (1 - R).clip(0) ** 6 * (1 + 6 * R + 35 / 3 * R**2),
        ),
        (lambda: kernels.ArcKernel(kernels.RBFKernel()), rbf(START * arcs(X), START * arcs(NEW))),
        (lambda: kernels.CylindricalKernel(2, kernels.RBFKernel()), cylinders()),
        (kernels.GaussianSymmetrizedKLKernel, np.exp(-divergences() / START)),
        (
            lambda: kernels.NewtonGirardAdditiveKernel(kernels.RBFKernel(), 2),
            (LINES.sum(-1) + LINES.prod(-1)) / 2,
        ),
    ],
)
def test_kernels(make, wanted):
    assert_allclose(make()(X, NEW).numpy(), wanted, atol=1e-12)
    assert_allclose(make()(X, diag=True).detach(), make()(X).numpy().diagonal(), atol=1e-12)


def test_kernels_of_waves():
    assert_allclose(kernels.RFFKernel(20_000)(X, NEW).numpy(), rbf(X, NEW), atol=0.03)
    kernel = kernels.SpectralDeltaKernel(2, 5)
    wanted = np.cos(2 * np.pi * GAPS / START @ kernel.Z.numpy().T).mean(-1)
    assert_allclose(kernel(X, NEW).numpy(), wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "plain"),
    [
        (kernels.Matern52KernelGrad, kernels.MaternKernel),
        (kernels.RBFKernelGradGrad, kernels.RBFKernel),
        (lambda: kernels.PolynomialKernelGrad(3), lambda: kernels.PolynomialKernel(3)),
    ],
)
def test_derivative_kernels_match_differences_even_where_points_meet(kind, plain):
    x, step, found = X[:2, :1], 1e-4, kind()(X[:2, :1]).numpy()
    rows = len(found) // 2
    sides = itertools.product((1, -1), repeat=2)
    wanted = sum(a * b * plain()(x + a * step, x + b * step).numpy() for a, b in sides)
    assert_allclose(found[::rows, ::rows], plain()(x).numpy())
    assert_allclose(found[1::rows, 1::rows], wanted / (2 * step) ** 2, rtol=1e-5)


def test_members_of_a_batch_of_kernels():
    kernel = kernels.ScaleKernel(kernels.RBFKernel(batch_shape=[3]))
    kernel.base_kernel.lengthscale = [0.5, 1.0, 2.0]
    assert_allclose(kernel[2](X).numpy(), kernel(X).numpy()[2])
    assert_allclose(kernel.expand_batch(2, 3)(X).numpy()[1], kernel(X).numpy())
    assert_allclose(
        kernels.RBFKernel()(X, NEW, last_dim_is_batch=True).numpy(), LINES.transpose(2, 0, 1)
    )


class Model(gp.models.ApproximateGP):
    def __init__(self, strategy):
        super().__init__(strategy(self))
        self.kernel, self.likelihood = kernels.RBFKernel(), likelihoods.GaussianLikelihood()
        self(NEW)
        for parameter in self.variational_parameters():
            parameter.data += 0.2 * RNG.normal(size=parameter.shape)

    def forward(self, x):
        return MultivariateNormal(x[..., 0] * 0, self.kernel(x))


def plain(model):
    q = variational.CholeskyVariationalDistribution(3)
    return variational.VariationalStrategy(model, X[:3], q)


def moments(f):
    return f.mean.detach().numpy(), f.covariance_matrix.detach().numpy()


def test_a_variational_fantasy_conditions_the_posterior():
    model = Model(plain).eval()
    mean, covariance = moments(model(np.r_[X, NEW]))
    noisy = covariance[:6, :6] + model.likelihood.noise.item() * np.eye(6)
    wanted = mean[6:] + covariance[6:, :6] @ np.linalg.solve(noisy, Y - mean[:6])
    assert_allclose(model.get_fantasy_model(X, Y)(NEW).mean.detach(), wanted)


def test_a_decoupled_mean():
    q = variational.DeltaVariationalDistribution(6)
    model = Model(lambda m: variational.OrthogonallyDecoupledVariationalStrategy(plain(m), X, q))
    base, weights = model.variational_strategy.model, q.variational_mean.numpy()
    mean, covariance = moments(base(np.r_[X, NEW]))
    assert_allclose(model(NEW).mean.detach(), mean[6:] + covariance[6:, :6] @ weights)
    extra = model.variational_strategy.kl_divergence() - base.kl_divergence()
    assert extra.item() == pytest.approx(weights @ covariance[:6, :6] @ weights / 2, rel=1e-4)


def test_a_mean_and_a_covariance_with_their_own_points():
    q = variational.CholeskyVariationalDistribution(3)
    model = Model(lambda m: variational.BatchDecoupledVariationalStrategy(m, X[:3], q))
    model.variational_strategy.inducing_points.data[1] = X[3:]
    for side, points in enumerate((X[:3], X[3:])):
        alone = variational.VariationalStrategy(model, points, q)
        alone.variational_params_initialized.fill_(1)
        assert_allclose(moments(model(NEW))[side], moments(alone(NEW))[side])


def test_a_grid_strategy_interpolates_its_values():
    q = variational.MeanFieldVariationalDistribution(100)
    model = Model(
        lambda m: variational.GridInterpolationVariationalStrategy(m, 10, [(-1, 1), (-2, 2)], q)
    )
    q.variational_mean.data = model.variational_strategy.inducing_points @ np.array([1.0, 3.0])
    assert_allclose(model(NEW).mean.detach(), NEW @ [1, 3])


def test_the_robust_bound_is_its_integral():
    likelihood, gamma = likelihoods.GaussianLikelihood(), 1.5
    noise = stats.norm(0, likelihood.noise.sqrt().item())
    fit = integrate.quad(lambda f: noise.pdf(1 - f) ** 0.5 * stats.norm.pdf(f, 0.2, 2), -30, 30)[0]
    total = integrate.quad(lambda y: noise.pdf(y) ** gamma, -30, 30)[0]
    bound = gp.mlls.GammaRobustVariationalELBO(likelihood, None, gamma, 1)
    found = bound._log_likelihood_term(MultivariateNormal([0.2], [[4.0]]), [1.0])
    assert found.item() == pytest.approx(gamma / 0.5 * fit * total ** (0.5 / gamma))


def test_latent_points_add_their_divergence():
    latent = gp.models.gplvm.VariationalLatentVariable(6, 4, 2, X, gp.priors.NormalPrior(0, 1))
    assert gp.models.gplvm.BayesianGPLVM(latent, None).sample_latent_variable().shape == (6, 2)
    spread = np.log1p(np.exp(latent.q_log_sigma.numpy()))
    wanted = ((spread**2 + X**2 - 1) / 2 - np.log(spread)).sum() / 24
    assert next(latent.added_loss_terms()).loss().item() == pytest.approx(wanted)


def test_toeplitz_operators_and_iterative_functions():
    column, b = np.array([3.0, 1, 0.5]), NEW
    a, dense = linop.ToeplitzLinearOperator(column), linalg.toeplitz(column)
    assert_allclose(a.to_dense(), dense)
    assert_allclose(a[1:, :2].diagonal(), [1, 1])
    assert_allclose(linop.linear_cg(a, b, tolerance=1e-12), np.linalg.solve(dense, b))
    terms, weights, *_ = linop.contour_integral_quad(a, b)
    assert_allclose((terms * weights).sum(0), linalg.sqrtm(dense) @ b)


def test_tasks_laid_out_differently_add_and_diverge_by_their_values():
    mean, covariance = X[:3], rbf(X, X) + np.eye(6)
    by_task = np.arange(6).reshape(3, 2).T.ravel()
    normal = gp.distributions.MultitaskMultivariateNormal
    first = normal(mean, covariance)
    second = normal(mean, covariance[np.ix_(by_task, by_task)], interleaved=False)
    assert_allclose((first + second).covariance_matrix, 2 * covariance)
    assert_allclose(gp.distributions.kl_divergence(second, first), 0, atol=1e-12)


def test_a_hamming_kernel_counts_the_symbols_that_differ():
    words = RNG.integers(3, size=(5, 4))
    distances = (words[:, None] != words).sum(-1)
    found = kernels.HammingIMQKernel(3)(np.eye(3)[words].reshape(5, -1)).to_dense()
    assert_allclose(found.detach(), ((1 + START) / (START + distances)) ** START)


def test_negative_binomial_counts_have_the_mean_that_is_asked():
    likelihood = likelihoods.NegativeBinomialLikelihood().initialize(probs=0.25)
    found = likelihood(np.zeros(3)).log_prob(np.arange(3))
    assert_allclose(found.detach(), stats.nbinom.logpmf(range(3), 3 * START, 0.75))


def test_spectral_deltas_start_at_the_frequency_of_the_data():
    x, kernel = np.arange(200) / 20, kernels.SpectralDeltaKernel(1, 50)
    kernel.initialize_from_data(x, np.sin(2 * np.pi * 3 * x))
    assert_allclose((kernel.Z / kernel.lengthscale).detach(), 3, atol=0.051)


def test_the_weights_of_the_training_points_can_be_read(kit):
    strategy = kit.Exact(X, Y).eval().prediction_strategy
    assert_allclose(strategy.mean_cache, np.linalg.solve(rbf(X, X) + (START + 1e-4) * np.eye(6), Y))


def test_a_variational_fantasy_has_its_models_modules(kit):
    model = kit.Sparse(X)
    model.likelihood, model.covar_module = likelihoods.GaussianLikelihood(), model.kernel
    model.kernel.outputscale = 3.0
    fantasy = model.get_fantasy_model(NEW, Y[:3], covar_module=model.kernel)
    assert fantasy.covar_module.outputscale.item() == pytest.approx(3)
    with pytest.raises(NotImplementedError, match="no other covar_module"):
        model.get_fantasy_model(NEW, Y[:3], covar_module=kernels.RBFKernel())


def test_correlations_are_drawn_with_the_spread_of_their_prior():
    draws = gp.priors.LKJPrior(3, 2.0).sample((2000,)).numpy()
    assert draws[:, 0, 1].var() == pytest.approx(1 / 6, rel=0.1)


def test_a_kink_keeps_its_height_where_points_of_many_dimensions_meet():
    x = RNG.uniform(size=(30, 40)).astype("float32")
    found = kernels.MaternKernel(0.5).float()(x, x.copy()).to_dense().detach()
    assert found.dtype == np.float32
    assert_allclose(found, np.exp(-np.linalg.norm(x[:, None] - x, axis=-1) / START), atol=1e-6)


def test_blocks_may_come_from_any_batch_axis():
    blocks = RNG.normal(size=(2, 3, 2, 2))
    found = linop.BlockDiagLinearOperator(blocks, block_dim=0).to_dense()
    assert_allclose(found[1], linalg.block_diag(*blocks[:, 1]), 1e-6)


def test_correlated_task_noise_can_be_set():
    likelihood = likelihoods.MultitaskGaussianLikelihood(3, rank=2)
    likelihood.task_noise_covar = NEW @ NEW.T
    assert_allclose(likelihood.task_noise_covar.detach(), NEW @ NEW.T, atol=1e-12)
