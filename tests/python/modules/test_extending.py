"""Custom derivative rules, convolutions, and the tools of hand-written solvers."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

import ebbtide
import ebbtide.module as eqx
import ebbtide.numpy as jnp
from ebbtide import random
from ebbtide.module.internal import while_loop, ω


class Scaled(eqx.Module):
    weight: ebbtide.Array
    count: ebbtide.Array
    function: object = jnp.sin


MODEL = Scaled(jnp.array(0.5), jnp.array(2))


@pytest.mark.parametrize("stage", [lambda f: f, eqx.filter_jit])
def test_a_custom_jvp_passes_other_leaves_through(stage):
    @eqx.filter_custom_jvp
    def value(model, *, shift):
        return model.function(model.weight) + shift, "note", model.count

    @value.def_jvp
    def _(primals, tangents, *, shift):
        assert tangents[0].count is tangents[0].function is None
        return value(*primals, shift=shift), (7 * tangents[0].weight, None, None)

    assert stage(value)(MODEL, shift=1) == (pytest.approx(np.sin(0.5) + 1), "note", 2)
    with ebbtide.checking_leaks():
        assert stage(eqx.filter_grad(lambda m: value(m, shift=1)[0]))(MODEL).weight == 7


@pytest.mark.parametrize("stage", [lambda f: f, eqx.filter_jit])
def test_a_custom_vjp_sees_all_its_arguments(stage):
    @eqx.filter_custom_vjp
    def value(model, x, name):
        return model.weight * x

    @value.def_fwd
    def _(perturbed, model, x, name):
        assert perturbed.weight and not perturbed.count
        return value(model, x, name), model.count

    @value.def_bwd
    def _(count, cotangent, perturbed, model, x, name):
        return Scaled(cotangent * count * x * len(name), None, None)

    gradient = eqx.filter_grad(lambda model, x: value(model, x, name="abc"))
    with ebbtide.checking_leaks():
        assert stage(gradient)(MODEL, jnp.array(5.0)).weight == 2 * 5 * 3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("ZEROS", "constant"), ("circular", "wrap"), ("REFLECT", "mirror"), ("REPLICATE", "nearest")],
)
def test_convolutions_match_scipy(ours, theirs):
    x = np.random.default_rng(0).normal(size=(2, 6, 7))
    layer = eqx.nn.Conv2d(2, 3, (3, 5), padding="SAME", padding_mode=ours, key=random.key(0))
    correlate = lambda image, kernel: scipy.ndimage.correlate(image, kernel, mode=theirs)
    wanted = [sum(map(correlate, x, kernels)) for kernels in np.asarray(layer.weight)]
    assert_allclose(layer(x), wanted + np.asarray(layer.bias), atol=1e-14)
    with pytest.raises(ValueError, match="vmap"):
        layer(x[None])


def test_a_grouped_convolution_with_strides_and_gaps():
    x = np.arange(14.0).reshape(2, 7)
    layer = eqx.nn.Conv1d(2, 2, 2, 2, [(1, 0)], 3, 2, False, key=random.key(0))
    w, padded = np.asarray(layer.weight), np.pad(x, [(0, 0), (1, 0)])
    assert_allclose(layer(x), w[..., 0] * padded[:, 0:5:2] + w[..., 1] * padded[:, 3::2])


def test_arithmetic_on_pytrees():
    x, y = {"a": jnp.ones(2), "b": 3.0}, {"a": np.arange(2), "b": 1.0}
    result = (1 - jnp.array(2.0) * x**ω + y**ω / 2).call(abs).ω
    assert_allclose([*result["a"], result["b"]], [1, 0.5, 4.5])
    assert_allclose((jnp.ones(2) ** ω * 3).ω, 3)


def test_a_bounded_loop_has_a_gradient():
    power = lambda a: while_loop(lambda x: x < 1e9, lambda x: a * x, 1.0, max_steps=3)
    assert ebbtide.value_and_grad(power)(2.0) == (8, 12)
