"""Derivatives that users write, and the search for NaNs in gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from ebbtide import gp
from ebbtide.compat import torch
from ebbtide.compat.torch.autograd.function import once_differentiable


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.from_numpy(np.exp(x.detach().numpy()))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, weight):
        return torch.from_numpy(weight.numpy() * ctx.saved_tensors[0].numpy())


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x, by):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.by = inputs[1]

    @staticmethod
    def backward(ctx, weight):
        return -ctx.by * weight, None


def test_each_call_keeps_its_own_context():
    x = torch.tensor([0.5, 2.0], requires_grad=True)
    for by in (1.0, 2.0, 3.0):
        y = Reversed.apply(Exp.apply(x * by), by)
        (found,) = torch.autograd.grad(y.sum(), x)
        wanted = np.exp(by * np.array([0.5, 2.0]))
        assert_allclose(y.tolist(), wanted)
        assert_allclose(found, -(by**2) * wanted)


def test_several_inputs_and_outputs():
    class Parts(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift, unused):
            assert ctx.needs_input_grad == (True, True, False)
            rounded = x.round()
            ctx.mark_non_differentiable(rounded)
            return x + shift, special.expit(x.detach()), rounded, x.argmax()

        @staticmethod
        def backward(ctx, of_sum, of_other, of_rounded, of_place):
            assert of_other.tolist() == of_rounded.tolist() == [0, 0]
            return of_sum, of_sum, None

    x, shift = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor(3.0, requires_grad=True)
    total, _, rounded, place = Parts.apply(x, shift, torch.ones(1))
    (total**2).sum().backward()
    assert (x.grad.tolist(), shift.grad.item()) == ([8, 10], 18)
    assert place.item() == 1 and not rounded.requires_grad


@pytest.mark.parametrize(("count", "match"), [(1, "gradient of shape"), (2, "2 gradients for 1")])
def test_gradients_that_do_not_fit(count, match):
    class Wrong(Exp):
        @staticmethod
        def backward(ctx, weight):
            return (torch.ones(3),) * count

    with pytest.raises(RuntimeError, match=match):
        Wrong.apply(torch.ones(2, requires_grad=True)).sum().backward()


def test_a_second_derivative_is_refused():
    x = torch.ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad(Exp.apply(x).sum(), x, create_graph=True)
    assert_allclose(slope.tolist(), np.e)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        slope.sum().backward()


@pytest.mark.parametrize("count", [20, 600])
def test_in_a_kernel(kit, count):
    def slopes(exp):
        class Own(gp.kernels.Kernel):
            has_lengthscale = True

            def forward(self, x1, x2, **params):
                return exp(-(((x1 - x2.mT) / self.lengthscale) ** 2))

        x = np.linspace(0, 3, count)
        model = kit.Exact(x, np.sin(x), Own())
        return [x.item() for x in gp.grad(model.loss(), model.parameters())]

    assert_allclose(slopes(Exp.apply), slopes(torch.exp), 1e-8)


def test_in_the_likelihood_of_a_sparse_model(kit):
    def slopes(exp):
        class Own(gp.likelihoods._OneDimensionalLikelihood):
            def forward(self, f):
                return torch.distributions.Normal(exp(f), 1.0)

        gp.manual_seed(0)
        x = np.linspace(0, 3, 30)
        model = kit.Sparse(x[::6, None])
        bound = gp.mlls.VariationalELBO(Own(), model, 30)(model(x), np.sin(x))
        return torch.nn.utils.parameters_to_vector(gp.grad(bound, model.parameters()))

    assert_allclose(slopes(Exp.apply), slopes(torch.exp), 1e-8, 1e-12)


def test_anomalies():
    x = torch.tensor([-1.0, 4.0], requires_grad=True)
    with torch.autograd.detect_anomaly():
        with pytest.raises(RuntimeError, match=r"nan values.*sqrt"):
            x.sqrt().sum().backward()
        assert x.grad is None
        assert torch.autograd.grad((x + np.nan).sum(), x)[0].tolist() == [1, 1]
    x.sqrt().sum().backward()
    assert_allclose(x.grad, [np.nan, 0.25])
