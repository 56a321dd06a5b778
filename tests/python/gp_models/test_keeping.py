"""A fitted model keeps its factorisation, and never a stale one."""

import copy
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide
from ebbtide import gp
from ebbtide.gp import _numerics, kernels

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(40, 2)), RNG.normal(size=(3, 2))
Y = np.sin(X.sum(1))


@pytest.fixture
def work(monkeypatch):
    """The sizes of what is factorised, and of the factors that are extended."""
    done, fit, extend = [], _numerics.gp.fit, _numerics.gp.extend_factor

    def counted_fit(mean, covariance, y, to_keep):
        done.extend([("fit", covariance.shape[-1])] * to_keep)
        return fit(mean, covariance, y, to_keep)

    def counted_extend(lower, covariance):
        done.append(("extend", lower.shape[-1]))
        return extend(lower, covariance)

    monkeypatch.setattr(_numerics.gp, "fit", counted_fit)
    monkeypatch.setattr(_numerics.gp, "extend_factor", counted_extend)
    return done


def moments(model):
    f = model.eval()(NEW)
    return np.stack([f.mean.detach().numpy(), f.variance.detach().numpy()])


def by_numpy(model):
    x, y = model.train_inputs[0].numpy(), model.train_targets.numpy()
    covariance = model.kernel(x).numpy() + model.likelihood.noise.item() * np.eye(len(x))
    cross = model.kernel(x, NEW).numpy()
    solved = np.linalg.solve(covariance, cross)
    return np.stack([y @ solved, np.diag(model.kernel(NEW).numpy() - cross.T @ solved)])


class Scaled(kernels.Kernel):
    factor = 1.0

    def forward(self, x1, x2, **params):
        return (-self.covar_dist(x1, x2, **params) * self.factor).exp()


def test_predictions_share_one_factorisation(kit, work):
    model = kit.Exact(X, Y)
    for _ in range(2):
        assert_allclose(moments(model), by_numpy(model))
        with gp.no_grad():
            assert_allclose(moments(model), by_numpy(model))
    assert work == [("fit", 40)]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.kernel.kernels[0].raw_lengthscale.data.add_(1),
        lambda model: setattr(model.kernel.kernels[0], "nu", 0.5),
        lambda model: setattr(model.kernel.kernels[1], "factor", 2.0),
        lambda model: setattr(model.likelihood, "noise", 0.1),
        lambda model: model.train_inputs[0][0].add_(1),
        lambda model: model.train_targets.mul_(2),
        lambda model: model.set_train_data(X[::-1][:30].copy(), Y[:30], strict=False),
        lambda model: model.set_train_data(np.r_[X + 1, NEW], np.r_[Y, 1, 2, 3], strict=False),
    ],
)
def test_any_change_is_seen(kit, change):
    model = kit.Exact(X, Y, kernels.MaternKernel() + Scaled())
    moments(model)
    change(model)
    assert_allclose(moments(model), by_numpy(model))


@pytest.mark.parametrize("kernel", [kernels.RBFKernel, kernels.RQKernel, Scaled])
def test_more_points_extend_the_factor(kit, work, kernel):
    model = kit.Exact(X[:30], Y[:30], kernels.ScaleKernel(kernel()))
    before = moments(model)
    fantasy = model.get_fantasy_model(X[30:31], Y[30:31])
    assert_allclose(moments(fantasy), by_numpy(fantasy))
    fantasy.set_train_data(X, 2 * Y, strict=False)
    assert_allclose(moments(fantasy), by_numpy(fantasy))
    assert_allclose(moments(model), before)
    if kernel is not Scaled:  # Its matrix is computed whole, and may round differently.
        assert work == [("fit", 30), ("extend", 30), ("extend", 31)]


def test_gradients_in_hyperparameters_wait_until_they_are_read(kit):
    model = kit.Exact(X, Y).eval()
    length = model.kernel.raw_lengthscale

    def acquisition():
        f = model(gp.as_tensor(NEW).requires_grad_())
        return (f.mean + f.variance).sum()

    for _ in range(2):
        acquisition().backward()
    sides = []
    for step in (1e-6, -2e-6):
        length.data += step
        sides.append(acquisition().item())
    assert length.grad.item() == pytest.approx(2 * (sides[0] - sides[1]) / 2e-6, rel=1e-6)
    for _ in range(40):
        acquisition().backward()
    with pytest.raises(RuntimeError, match="zero_grad"):
        _ = length.grad
    model.zero_grad()
    assert length.grad is None


def test_the_factor_gives_way_to_the_cap_and_goes_with_its_model(kit):
    x = RNG.normal(size=(500, 2))
    start, model = ebbtide.memory.live_bytes(), kit.Exact(x, x[:, 0])
    first = moments(model)
    assert ebbtide.memory.live_bytes() - start > 2_000_000 > 20 * len(pickle.dumps(model._keeper))
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 100_000):
        assert ebbtide.numpy.arange(100_000.0).cumsum()[-1] > 0
    assert_allclose(moments(copy.deepcopy(model)), first)
    assert_allclose(moments(model), first)
    del model
    assert ebbtide.memory.live_bytes() - start < 200_000


def test_a_variational_model_sees_its_changes(kit):
    model = kit.Sparse(X[:8])
    for parameter in model.parameters():
        moments(model)
        parameter.data += 0.1
        found, f = moments(model), model.train()(NEW)
        assert_allclose(found, [f.mean.detach(), f.variance.detach()], atol=1e-9)


def test_rounds_of_new_models_leave_nothing_behind(kit):
    def one_round(count):
        model = kit.Exact(X[:count], Y[:count], kernels.ScaleKernel(kernels.RQKernel()))
        kit.train(model.loss, 3, gp.optim.Adam(model.parameters()))
        for points in range(1, 12):
            model.eval()(gp.as_tensor(X[:points]).requires_grad_()).variance.sum().backward()

    gc.collect()
    gc.disable()
    try:
        one_round(10)
        start = ebbtide.memory.live_bytes()
        for count in range(11, 14):
            one_round(count)
        assert ebbtide.memory.live_bytes() == start
    finally:
        gc.enable()
