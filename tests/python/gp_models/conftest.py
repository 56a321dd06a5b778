from types import SimpleNamespace

import pytest

from ebbtide import gp
from ebbtide.gp.distributions import MultivariateNormal


@pytest.fixture(autouse=True)
def seeded_in_64_bits():
    gp.manual_seed(0)
    gp.set_default_dtype("float64")
    yield
    gp.set_default_dtype(None)


class Exact(gp.models.ExactGP):
    def __init__(self, x, y, kernel=None, likelihood=None, mean=None, normal=MultivariateNormal):
        super().__init__(x, y, likelihood or gp.likelihoods.GaussianLikelihood())
        self.level, self.normal = mean or gp.means.ZeroMean(), normal
        self.kernel = kernel or gp.kernels.RBFKernel()

    def forward(self, x):
        return self.normal(self.level(x), self.kernel(x))

    def loss(self):
        evidence = gp.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        return -evidence(self(*self.train_inputs), self.train_targets)


class Sparse(gp.models.ApproximateGP):
    def __init__(self, points, family=None, wrap=lambda strategy: strategy, **options):
        *batch, count, _ = points.shape
        q = (family or gp.variational.CholeskyVariationalDistribution)(count, batch)
        super().__init__(wrap(gp.variational.VariationalStrategy(self, points, q, **options)))
        self.level = gp.means.ConstantMean(batch_shape=batch)
        self.kernel = gp.kernels.ScaleKernel(gp.kernels.RBFKernel(batch_shape=batch))

    def forward(self, x):
        return MultivariateNormal(self.level(x), self.kernel(x))


def train(loss, steps, *optimizers):
    for _ in range(steps):
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss().backward()
        for optimizer in optimizers:
            optimizer.step()


@pytest.fixture
def kit():
    return SimpleNamespace(Exact=Exact, Sparse=Sparse, train=train)
