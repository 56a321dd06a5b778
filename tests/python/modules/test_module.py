import abc
import copy
import dataclasses
import gc
import inspect
import io
import pickle
import weakref
from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.module as eqx
import ebbtide.numpy as jnp
from ebbtide import memory, random


class Model(eqx.Module):
    weight: ebbtide.Array = eqx.field(converter=jnp.asarray)
    activation: Callable = jnp.tanh
    count: int = 2
    label: str = eqx.field(static=True, default="plain")

    def __check_init__(self):
        if self.count < 0:
            raise ValueError("negative count")

    def __call__(self, x):
        return self.count * self.activation(self.weight @ x)

    @eqx.filter_jit
    def doubled(self, x):
        return 2 * self(x)


W, X = np.array([0.5, -1.0]), np.array([1.0, 2.0])


def test_a_module_is_a_frozen_pytree():
    model = Model(W.tolist())
    assert ebbtide.tree.leaves(model)[1:] == [jnp.tanh, 2]
    assert ebbtide.tree.structure(model) != ebbtide.tree.structure(Model(W, label="other"))
    assert model == copy.deepcopy(model) == dataclasses.replace(model) != Model(2 * W)
    assert pickle.loads(pickle.dumps(Model(W, abs))) == Model(W, abs)
    assert repr(Model(W, None)) == "Model(weight=f64[2], activation=None, count=2, label='plain')"
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.count = 3
    with pytest.raises(ValueError, match="negative count"):
        Model(W, count=-1)


def test_custom_initialisers_and_abstract_parts():
    class Base(eqx.Module):
        size: eqx.AbstractVar[int]

        @abc.abstractmethod
        def area(self): ...

    class Unsized(Base):
        def area(self):
            return self.size**2

    class Square(Unsized):
        size: int

        def __init__(self, **values):
            for name, value in values.items():
                setattr(self, name, value)

    assert Square(size=3).area() == 9
    with pytest.raises(TypeError, match="lacks.*size"):
        Unsized()
    with pytest.raises(TypeError, match="did not set the field `size`"):
        Square()
    with pytest.raises(AttributeError, match="`colour`"):
        Square(colour=1)


def test_partition_and_combine():
    tree = [Model(W), np.arange(2), 1.5, None]
    floats, rest = eqx.partition(tree, eqx.is_inexact_array)
    assert len(ebbtide.tree.leaves(floats)) == 1 and rest[0].weight is None
    assert eqx.tree_equal(eqx.combine(floats, rest), tree)
    assert ebbtide.tree.leaves(eqx.filter(tree, [False, False, True, True])) == [1.5]


def test_tree_at():
    tree = {"a": Model(W, None), "b": [1, 1, ()]}
    edited = eqx.tree_at(lambda t: (t["b"][1], t["a"].activation), tree, (5, abs))
    assert edited == {"a": Model(W, abs), "b": [1, 5, ()]}
    assert eqx.tree_at(lambda t: t["b"], tree, replace_fn=len)["b"] == 3
    sparse = {"a": None, "b": 1, "c": ()}
    doubled = eqx.tree_at(ebbtide.tree.leaves, sparse, replace_fn=lambda x: 2 * x)
    assert doubled == {"a": None, "b": 2, "c": ()}
    assert eqx.tree_at(lambda t: t["a"], sparse, replace_fn=repr)["a"] == "None"
    with pytest.raises(ValueError, match="static fields"):
        eqx.tree_at(lambda t: t["a"].label, tree, "new")
    with pytest.raises(ValueError, match="one inside another"):
        eqx.tree_at(lambda t: (t["b"], t["b"][0]), tree, (1, 2))


def test_filtered_derivatives():
    model, slope = Model(W), 2 / np.cosh(W @ X) ** 2
    (value, note), grads = eqx.filter_value_and_grad(lambda m, x: (m(x), "ok"), has_aux=True)(
        model, X
    )
    assert note == "ok" and grads.count is None
    assert_allclose([value, *grads.weight], [2 * np.tanh(W @ X), *slope * X])
    assert_allclose(eqx.apply_updates(model, grads).weight, W + slope * X)
    assert_allclose(eqx.filter_jvp(lambda m, x: m(x), (model, X), (None, X))[1], slope * W @ X)
    assert_allclose(eqx.filter_vjp(lambda m: m(X), model)[1](1.0)[0].weight, slope * X)
    assert_allclose(
        eqx.filter_grad(eqx.filter_checkpoint(Model.doubled))(model, X).weight, 2 * slope * X
    )
    assert eqx.filter_eval_shape(Model, W).weight == ebbtide.ShapeDtypeStruct((2,), float)


def test_an_ensemble_under_filter_vmap():
    models = eqx.filter_vmap(lambda w, n: Model(w, count=n))(np.stack([W, X]), 3)
    assert models.count == 3
    apply = eqx.filter_vmap(lambda m, x: m(x), in_axes=(eqx.if_array(0), None))
    assert_allclose(apply(models, X), 3 * np.tanh([W @ X, X @ X]))


def test_filter_vmap_names_its_axis():
    share = eqx.filter_vmap(axis_name="rows")(lambda x: x / ebbtide.lax.psum(x, "rows"))
    assert_allclose(share(np.array([1.0, 3.0])), [0.25, 0.75])
    assert eqx.filter_vmap(lambda n: n + 1, out_axes=None)(2) == 3


def test_filter_jit_traces_once_for_each_structure():
    traces = []

    @eqx.filter_jit
    def step(model, rate):
        traces.append(rate)
        return eqx.tree_at(lambda m: m.weight, model, model.weight + rate), "done"

    model = Model(W, lambda x: x)
    for _ in range(1000):
        model, note = step(model, 1)
    assert note == "done" and model.doubled(X) == 4 * (W + 1000) @ X
    for rate in (1.0, True, 1, 1.0):
        step(model, rate)
    assert [*map(type, traces)] == [int, float, bool]
    with pytest.raises(TypeError, match="hashable"):
        step(model, {1})


def test_programs_go_with_the_functions_and_classes_that_they_are_keyed_on():
    run = eqx.filter_jit(lambda model, x: (model(x), model))
    run(Model(W), X)
    gc.collect()
    start, references = memory.live_bytes(), []
    for number in range(30):

        class Variant(Model):
            pass

        def activation(x, number=number):
            return x + number

        value, returned = run(Variant(W, activation), X)
        assert value == 2 * (W @ X + number) and returned.activation is activation
        references += [weakref.ref(Variant), weakref.ref(activation)]
    del Variant, activation, value, returned
    gc.collect()
    assert not any(reference() for reference in references)
    assert memory.live_bytes() == start


def test_distinct_static_values_leave_memory_flat(monkeypatch):
    monkeypatch.setattr("ebbtide._engine.trace_store.MOST_TRACES", 256)
    run, sizes, start = eqx.filter_jit(lambda model, x: model(x)), [], memory.live_bytes()
    for number in range(900):
        assert run(Model(W, abs, number), X) == 1.5 * number
        sizes.append(memory.live_bytes("graphs"))
    assert sizes[-1] <= 1.01 * sizes[300]
    assert memory.live_bytes() < start + 6 * 2**20


@eqx.filter_jit
def doubled(x):
    return 2 * x


def test_a_decorated_function_pickles():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(eqx.filter_jit(abs)))(jnp.array(-2)) == 2


def test_an_init_from_a_plain_base_is_used():
    class Squaring:
        def __init__(self, x):
            self.x = x * x

    class Held(eqx.Module):
        x: float

    class Both(Squaring, Held):
        pass

    assert Both(3).x == 9
    assert str(inspect.signature(Both)) == "(x)"


def test_error_if():
    checked = eqx.filter_jit(lambda x: eqx.error_if(x, x < 0, "negative {x}"))
    assert_array_equal(checked(X), X)
    with pytest.raises(RuntimeError, match="negative {x}"):
        checked(W)


def test_saved_leaves_are_npy_records(tmp_path):
    tree = (Model(W, count=7), random.key(3), np.arange(3))
    like = (Model(X), random.key(0), np.zeros(3, int))
    eqx.tree_serialise_leaves(tmp_path / "model", tree)
    assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "model", like), tree)
    saved = (tmp_path / "model.eqx").read_bytes()
    assert_array_equal(np.load(io.BytesIO(saved)), W)
    with pytest.raises(ValueError, match=r"\[0\]\.weight is float64\[3\].*float64\[2\]"):
        eqx.tree_deserialise_leaves(io.BytesIO(saved), (Model(np.ones(3)), *like[1:]))
    for length in (0, 40, len(saved) - 1):
        with pytest.raises(ValueError, match="short or damaged"):
            eqx.tree_deserialise_leaves(io.BytesIO(saved[:length]), like)


def test_layers_match_their_formulas():
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    key = random.key(0)
    mlp = eqx.nn.MLP(2, "scalar", 5, 1, key=key)
    (w0, b0), (w1, b1) = ((np.asarray(x.weight), np.asarray(x.bias)) for x in mlp.layers)
    assert_allclose(mlp(X), (w1 @ np.maximum(w0 @ X + b0, 0) + b1)[0])

    gru = ebbtide.tree.map(np.asarray, eqx.nn.GRUCell(2, 2, key=key))
    a, b = np.split(gru.weight_ih @ X + gru.bias, 3), np.split(gru.weight_hh @ W, 3)
    keep, new = sigmoid(a[1] + b[1]), np.tanh(a[2] + sigmoid(a[0] + b[0]) * (b[2] + gru.bias_n))
    assert_allclose(gru(X, W), keep * W + (1 - keep) * new)

    lstm = ebbtide.tree.map(np.asarray, eqx.nn.LSTMCell(2, 2, key=key))
    i, f, g, o = np.split(lstm.weight_ih @ X + lstm.weight_hh @ W + lstm.bias, 4)
    cell = sigmoid(f) * X + sigmoid(i) * np.tanh(g)
    assert_allclose(lstm(X, (W, X)), (sigmoid(o) * np.tanh(cell), cell))

    layers = [eqx.nn.Embedding(weight=[X, W]), eqx.nn.LayerNorm(2, 0.0), eqx.nn.Dropout(0.5)]
    network = eqx.nn.Sequential([*layers, eqx.nn.Lambda(jnp.negative), eqx.nn.Identity()])
    assert_allclose(eqx.nn.inference_mode(network)(1), [-1, 1])
    assert set(np.abs(network(1, key=key)).round(9)) <= {0, 2}


def test_the_arrays_of_a_bound_method_are_traced():
    apply = eqx.filter_jit(lambda f: f(X))
    assert [apply(Model(w, abs).__call__) for w in (W, X)] == [3, 10]
    assert eqx.filter_jit(Model(W, abs).__call__)(X) == 3


class Decay(eqx.Module):
    rate: ebbtide.Array

    def slope(self, y):
        return -self.rate * y


class FasterDecay(Decay):
    def slope(self, y):
        return 2 * super().slope(y)


def test_a_bound_method_is_a_pytree_of_its_module():
    model = FasterDecay(jnp.asarray(3.0))
    assert ebbtide.tree.leaves(model.slope) == [3]
    assert ebbtide.jit(lambda f: f(5.0))(model.slope) == -30
    assert ebbtide.grad(lambda f: f(5.0))(model.slope).__self__.rate == -10
    assert (
        eqx.filter_grad(lambda p: p.func(5.0))(eqx.Partial(model.slope)).func.__self__.rate == -10
    )
    assert ebbtide.vmap(lambda f: f(1.0))(Decay(jnp.arange(2.0)).slope).tolist() == [0, -1]
    assert pickle.loads(pickle.dumps(model.slope))(1.0) == -6
    assert model.slope == model.slope and model.slope.__name__ == "slope"
    assert list(inspect.signature(model.slope).parameters) == ["y"]


def test_an_mlp_gives_its_activation_one_neuron_at_a_time():
    net = eqx.nn.MLP(2, 1, 4, 1, lambda h: h / (1 + jnp.sum(h**2)), key=ebbtide.random.key(0))
    hidden = np.asarray(net.layers[0](jnp.ones(2)))
    np.testing.assert_allclose(net(jnp.ones(2)), net.layers[1](hidden / (1 + hidden**2)))


def test_static_arrays_pick_the_trace_and_properties_are_no_leaves():
    class Base(eqx.Module):
        places: np.ndarray = eqx.field(static=True)
        size: int = eqx.field(init=False)

    class Picker(Base):
        size = property(lambda self: len(self.places))

    pick = eqx.filter_jit(lambda picker, x: x[picker.places] * picker.size)
    for places in ([2, 0], [1, 1]):
        picker = Picker(np.array(places))
        assert pick(picker, jnp.arange(3)).tolist() == [2 * place for place in places]
    assert ebbtide.tree.leaves(picker) == []


def test_virtual_subclasses_are_instances():
    class Registry(eqx.Module):
        pass

    class Sized(eqx.Module):
        @classmethod
        def __subclasshook__(cls, other):
            return hasattr(other, "__len__")

    assert isinstance([], Sized)
    assert not isinstance(1.5, Registry)
    assert Registry.register(float) is float
    assert isinstance(1.5, Registry)


def test_filter_jit_compiles_ahead_of_time():
    x = np.arange(3.0)
    compiled = eqx.filter_jit(lambda x, n: (x**n, "label")).lower(x, n=2).compile()
    value, label = compiled(x + 1, n=2)
    assert_array_equal(value, [1, 4, 9])
    assert label == "label"
    with pytest.raises(TypeError, match="differs"):
        compiled(x, n=3)


def test_layers_take_complex_weights():
    weight = eqx.nn.Linear(100, 50, dtype=jnp.complex64, key=random.key(0)).weight
    assert weight.dtype == np.complex64
    covariance = np.cov(weight.real.ravel(), weight.imag.ravel())
    assert_allclose(covariance * 300, np.eye(2), atol=0.06)
