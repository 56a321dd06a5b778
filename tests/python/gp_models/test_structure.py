"""Series, Kronecker products and grids give what a dense matrix gives, in less memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide
from ebbtide import gp
from ebbtide.gp import kernels, likelihoods
from ebbtide.gp.distributions import MultitaskMultivariateNormal

RNG = np.random.default_rng(0)


def densely(kind):
    return lambda mean, covariance: kind(mean, covariance.to_dense())


def everything(model, new):
    """The loss and its gradients; a prediction; and the gradients of that."""
    loss = model.train().loss().sum()
    found = [loss, *gp.grad(loss, model.parameters())]
    at = gp.as_tensor(new).requires_grad_()
    f = model.eval()(at)
    found += [f.mean, f.variance, f.covariance_matrix]
    found += gp.grad((f.mean + f.variance).sum(), [at, *model.parameters()])
    return [x.detach().numpy() for x in found]


def assert_as_if_dense(model, new, tolerance=1e-7):
    structured = everything(model, new)
    model.normal = densely(model.normal)
    for found, wanted in zip(structured, everything(model, new), strict=True):
        assert_allclose(found, wanted, tolerance, tolerance)


def matern(nu, length, **options):
    kernel = kernels.MaternKernel(nu, **options)
    kernel.lengthscale = length
    return kernel


SERIES = {
    "1/2": lambda: matern(0.5, 0.7),
    "3/2": lambda: kernels.ScaleKernel(matern(1.5, 0.7)),
    "5/2": lambda: matern(2.5, 2.0),
    "sum": lambda: kernels.ScaleKernel(matern(2.5, 3.0) + kernels.ScaleKernel(matern(1.5, 0.3))),
    "batch": lambda: matern(1.5, [0.5, 2.0], batch_shape=[2]) + matern(0.5, 9.0),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_series_with_unsorted_and_repeated_times(kit, name):
    x = RNG.uniform(0, 30, 300).round(1)
    noise = likelihoods.FixedNoiseGaussianLikelihood(RNG.uniform(0.01, 0.2, 300), True)
    model = kit.Exact(x, np.sin(x), SERIES[name](), noise, gp.means.ConstantMean())
    assert_as_if_dense(model, [31.0, 4.25, -1.0, 17.33])


def multitask(kit, x, data_kernel, tasks=3, **options):
    y = np.sin(x[:, :1] + np.arange(tasks))
    kernel = kernels.MultitaskKernel(data_kernel, tasks)
    noise = likelihoods.MultitaskGaussianLikelihood(tasks, **options)
    mean = gp.means.MultitaskMean(gp.means.ConstantMean(), tasks)
    return kit.Exact(x, y, kernel, noise, mean, MultitaskMultivariateNormal)


@pytest.mark.parametrize(("tasks", "rank"), [(3, 0), (3, 2), (30, 0)])
def test_tasks_that_start_alike(kit, tasks, rank):
    model = multitask(kit, RNG.normal(size=(9, 2)), kernels.RBFKernel(), tasks, rank=rank)
    between = model.kernel.task_covar_module
    between.initialize(covar_factor=1.0, raw_var=0.0)  # All eigenvalues but one are equal.
    assert_as_if_dense(model, RNG.normal(size=(2, 2)))


def test_several_tasks_along_a_series(kit):
    model = multitask(kit, RNG.uniform(0, 30, (260, 1)), matern(1.5, 1.0), 2)
    assert_as_if_dense(model, [[3.0], [40.0]])


@pytest.mark.parametrize("has_tasks", [True, False])
def test_second_derivatives(kit, has_tasks):
    def curvature(model):
        parameters = list(model.parameters())
        slopes = gp.grad(model.loss(), parameters, create_graph=True)
        return gp.grad(sum((slope**2).sum() for slope in slopes), parameters)

    model = multitask(kit, RNG.normal(size=(8, 2)), kernels.RBFKernel())
    model = model if has_tasks else evenly_spaced(kit, 256)
    structured = curvature(model)
    model.normal = densely(model.normal)
    for found, wanted in zip(structured, curvature(model)):
        assert_allclose(found, wanted, 1e-6, 1e-9)


def on_grid(kit, *sizes):
    lines = [np.sort(RNG.uniform(0, 3, size)) for size in sizes]
    x = gp.utils.grid.create_data_from_grid(lines).numpy()
    base = kernels.RBFKernel(ard_num_dims=len(sizes))
    base.lengthscale = np.linspace(0.5, 1, len(sizes))
    return kit.Exact(x, np.sin(x.sum(1)), kernels.ScaleKernel(kernels.GridKernel(base, lines)))


@pytest.mark.parametrize("sizes", [(4, 5), (26, 3), (3, 4, 2)])
def test_a_grid(kit, sizes):
    model = on_grid(kit, *sizes)
    x, base = model.train_inputs[0], model.kernel.base_kernel
    assert_allclose(base(x).numpy(), base.base_kernel(x).numpy(), atol=1e-14)
    assert_as_if_dense(model, RNG.uniform(size=(3, len(sizes))))


def interpolated(kit, count, dimensions, size, family=kernels.RBFKernel):
    x = RNG.uniform(size=(count, dimensions))
    kernel = kernels.GridInterpolationKernel(family(), size, dimensions)
    return kit.Exact(x, np.sin(3 * x.sum(1)), kernels.ScaleKernel(kernel))


@pytest.mark.parametrize(("count", "dimensions", "size"), [(60, 1, 20), (200, 2, 12), (30, 2, 12)])
def test_interpolation_from_a_grid(kit, count, dimensions, size):
    model = interpolated(kit, count, dimensions, size)
    x, grid = model.train_inputs[0], model.kernel.base_kernel
    assert_allclose(grid(x).numpy(), grid.base_kernel(x).numpy(), atol=5e-3)
    assert_as_if_dense(model, RNG.uniform(0, 1.2, (3, dimensions)))


@pytest.mark.parametrize("family", [kernels.RBFKernel, kernels.CosineKernel])
def test_a_kernel_of_low_rank_on_a_large_grid(kit, family):
    model = interpolated(kit, 1100, 2, 32, family)  # A cosine's range moves with its period.
    assert_as_if_dense(model, RNG.uniform(0, 1.2, (3, 2)))


def test_a_batch_of_new_points_on_a_grid(kit):
    assert_as_if_dense(interpolated(kit, 200, 2, 12), RNG.uniform(0.1, 0.9, (3, 2, 2)))


def over_lines(kit, count):
    x = RNG.uniform(size=(count, 3))
    line = kernels.GridInterpolationKernel(kernels.RBFKernel(), 12, grid_bounds=[(0, 1)])
    plane = kernels.GridInterpolationKernel(matern(1.5, 1.0), 6, 2, active_dims=[0, 2])
    kernel = kernels.AdditiveStructureKernel(kernels.ScaleKernel(line), 3) + plane
    return kit.Exact(x, np.sin(3 * x).sum(1), kernel)


def test_a_sum_of_interpolations(kit):
    assert_as_if_dense(over_lines(kit, 150), RNG.uniform(size=(3, 3)))


@pytest.mark.parametrize("per_axis", [None, 2])
def test_one_moving_grid_may_serve_several_dimensions(kit, per_axis):
    x, new = RNG.uniform(size=(200, 2)) + np.array([0, 2]), np.array([[-0.2, 2.5], [0.5, 3.3]])
    base = kernels.RBFKernel(ard_num_dims=per_axis)
    base.lengthscale = [0.5, 0.9][: per_axis or 1]
    found = []
    for line in (kernels.GridInterpolationKernel(base, 60, 1), base):
        model = kit.Exact(x, np.sin(3 * x).sum(1), kernels.AdditiveStructureKernel(line, 2))
        model.loss().backward()
        f = model.eval()(new)
        found.append([f.mean.detach(), f.variance.detach()])
    assert_allclose(*found, atol=2e-3)


def evenly_spaced(kit, count, batch=()):
    x, smooth = np.arange(count) / 8, kernels.RBFKernel(batch_shape=batch)
    kernel = kernels.ScaleKernel(smooth * kernels.PeriodicKernel()) + kernels.RQKernel()
    return kit.Exact(x, np.sin(x), kernel)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_evenly_spaced_points(kit, batch):
    model = evenly_spaced(kit, 301, batch)
    x = model.train_inputs[0]
    assert_allclose(model.kernel(x).numpy(), model.kernel(x, x + 0).numpy(), atol=1e-12)
    assert_as_if_dense(model, [3.3, 40.0])


def test_a_long_even_series_predicts_as_a_dense_one(kit):
    model, found = evenly_spaced(kit, 4100).float().eval(), []
    for kind in (model.normal, densely(model.normal)):
        model.normal = kind
        with gp.no_grad():
            f = model(np.array([3.3, 520.0], "float32"))
            found.append([f.mean.numpy(), f.variance.numpy()])
    assert_allclose(*found, atol=1e-4)


def test_several_tasks_at_evenly_spaced_points(kit):
    model = multitask(kit, np.arange(260.0)[:, None] / 4, kernels.RBFKernel(), 2)
    assert_as_if_dense(model, [[3.1], [70.0]])


def test_a_dense_gradient_holds_three_matrices(kit):
    x = RNG.normal(size=(600, 3))
    kernel = kernels.ScaleKernel(matern(2.5, 1.0, ard_num_dims=3)) + kernels.RQKernel()
    model = kit.Exact(x, np.sin(x[:, 0]), kernel)
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 4 * 8 * 600**2):
        model.loss().backward()
    assert_as_if_dense(model, x[:2] + 0.1)


def test_points_outside_a_fixed_grid_are_refused():
    kernel = kernels.GridInterpolationKernel(kernels.RBFKernel(), 10, grid_bounds=[(0, 1)])
    with pytest.raises(RuntimeError, match="outside the grid"):
        kernel([0.5, 2.0])


def on_line(kit, x):
    return kit.Exact(x, x, kernels.GridKernel(kernels.ScaleKernel(kernels.RBFKernel()), [x]))


LARGE = {
    "series": lambda kit: kit.Exact(np.arange(20_000.0), np.zeros(20_000), SERIES["3/2"]()),
    "tasks": lambda kit: multitask(kit, RNG.normal(size=(200, 2)), kernels.RBFKernel(), 20),
    "grid": lambda kit: on_grid(kit, 100, 100),
    "even": lambda kit: evenly_spaced(kit, 6000),
    "line": lambda kit: on_line(kit, np.linspace(0.1, 70, 6000, dtype="float32")),
    "sum of interpolations": lambda kit: over_lines(kit, 20_000),
    "interpolation from a large grid": lambda kit: interpolated(kit, 10_001, 2, 100),
    "interpolation": lambda kit: interpolated(kit, 20_000, 1, 50),
}


@pytest.mark.parametrize("name", LARGE)
def test_no_square_of_the_data_is_built(kit, name):
    model = LARGE[name](kit)
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 60_000_000):
        model.loss().backward()
        assert model.eval()(model.train_inputs[0][:5]).variance.min() > 0


def test_a_linear_model_is_solved_among_its_weights(kit):
    x = RNG.normal(size=(20_000, 3)).astype("float32")
    model = kit.Exact(x, x.sum(1), kernels.LinearKernel()).float()
    model.likelihood.noise = 1e-3
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 20_000_000):
        model.loss().backward()
        found = model.eval()(np.eye(3, dtype="float32")).variance.detach()
    precision = x.T.astype(float) @ x / 1e-3 + np.eye(3) / np.log(2)
    assert_allclose(found, np.diag(np.linalg.inv(precision)), 1e-4)
