import functools
import gc
import inspect
import weakref

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import errors, lax
from ebbtide._engine.caches import cache_for
from ebbtide.experimental import io_callback


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


@pytest.mark.parametrize(
    "use, kind",
    [
        (lambda x: 1 if x > 0 else 0, errors.TracerBoolConversionError),
        (lambda x: [1, 2][x], errors.TracerIntegerConversionError),
        (lambda x: np.sin(x), errors.TracerArrayConversionError),
        (lambda x: float(x), errors.ConcretizationTypeError),
    ],
)
def test_an_unknown_value_is_refused_with_the_users_line(use, kind):
    with pytest.raises(kind, match=f"test_tracing.py:{use.__code__.co_firstlineno}"):
        ebbtide.jit(use)(1)


def test_a_value_that_needs_no_input_is_evaluated():
    def f(x):
        count = jnp.arange(4).sum()
        return x * jnp.ones(count) if count > 2 else x

    assert ebbtide.jit(f)(2.0).tolist() == [2.0] * 6


def test_an_escaped_value_names_where_it_was_made_and_holds_no_graph():
    kept, made = [], here(3)

    def careless(x):
        kept.append(x * 2)

    with ebbtide.checking_leaks(False), ebbtide.memory.keeps_nothing():
        ebbtide.jit(careless)(jnp.ones((1, 2, 3, 4)))
    assert kept[0].shape == (1, 2, 3, 4)
    for use in (lambda: kept[0] + 1, lambda: np.asarray(kept[0]), ebbtide.jit(lambda: kept[0])):
        with pytest.raises(errors.UnexpectedTracerError, match=f"careless.*{made}"):
            use()


def test_a_caught_error_leaves_the_trace_usable():
    def f(x):
        with pytest.raises(errors.ShapeError, match=rf"\(2,\), \(3,\).*{here(1)}"):
            x + jnp.ones(3)
        with pytest.raises(ZeroDivisionError):
            lax.scan(lambda c, _: 1 / 0, x, length=2)
        return x + 1

    with ebbtide.checking_leaks(False):
        assert ebbtide.jit(f)(jnp.ones(2)).tolist() == [2, 2]


def test_only_jit_freezes_what_it_captured():
    scale = np.ones(1)

    def step(total, x):
        return total + scale[0] * x + scale, None

    frozen = ebbtide.jit(lambda x: x * scale)
    assert (frozen(1.0), lax.scan(step, np.zeros(1), np.ones(3))[0]) == (1, 6)
    scale[0] = 2
    assert (frozen(1.0), lax.scan(step, np.zeros(1), np.ones(3))[0]) == (1, 12)


def test_programs_are_reused_and_go_with_their_function():
    class Model:
        def step(self, total, x, rate=1.0):
            return total + x, None

    class Slotted:
        __slots__ = ()
        __hash__ = None
        __call__ = Model.step

    for make in (lambda: Model().step, lambda: functools.partial(Model().step, rate=2.0), Slotted):
        for start in (0.0, 1.0):
            assert lax.scan(make(), start, np.full(3, start + 1))[0] == 4 * start + 3
    assert cache_for(Model.step).compilations == 1
    with ebbtide.memory.keeps_nothing():
        lax.scan(lambda total, x: (total * x, None), 1.0, np.ones(3))


def test_callbacks_run_in_order_and_their_exceptions_arrive_whole():
    seen = []

    def note(i):
        seen.append(int(i))
        if i == 3:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        lax.fori_loop(0, 9, lambda i, _: io_callback(note, None, i), None)
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("method", "calls"),
    [
        ("sequential", [((), ())] * 6),
        ("expand_dims", [((2, 1), (1, 3))]),
        ("broadcast_all", [((2, 3), (2, 3))]),
    ],
)
def test_a_callback_can_take_the_whole_batch(method, calls):
    seen = []

    def hypot(x, y):
        seen.append((x.shape, y.shape))
        return np.hypot(x, y)

    def f(x, y):
        return ebbtide.pure_callback(hypot, x, x, y=y, vmap_method=method)

    x, y = np.arange(2.0), np.arange(3.0)
    table = ebbtide.vmap(ebbtide.vmap(f, (None, 0)), (0, None))(x, y)
    np.testing.assert_array_equal(table, np.hypot(x[:, None], y))
    assert seen == calls


def test_a_callback_s_booleans_may_hold_any_byte():
    flags = np.uint8([22, 0, 1]).view(bool)
    count = ebbtide.jit(lambda: ebbtide.pure_callback(lambda: flags, flags).astype(int))
    np.testing.assert_array_equal(count(), [1, 0, 1])


def test_pure_callbacks():
    def f(x):
        return ebbtide.pure_callback(lambda v: {"y": np.cumsum(v)}, {"y": x}, x)["y"]

    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(ebbtide.jit(ebbtide.vmap(f))(x), x.cumsum(1))
    with pytest.raises(errors.ShapeError, match=r"returned float64\[6\]"):
        f(x)
    with pytest.raises(ValueError, match="no derivative"):
        ebbtide.grad(lambda x: f(x).sum())(x[0])


def test_a_cycle_through_a_callback_is_collected():
    class Model:
        def __init__(self):
            self.f = ebbtide.jit(lambda x: ebbtide.pure_callback(lambda v: v + self.shift, x, x))
            self.shift = 1

    model = Model()
    assert model.f(1.0) == 2
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_compile_time_evaluation_repeats_no_effect_and_no_loop():
    calls = []

    def count():
        calls.append(None)
        return 1.0

    def f():
        effect = ebbtide.experimental.io_callback(count, jnp.zeros(()))
        loop = lambda step: ebbtide.lax.fori_loop(0, 2, lambda _, x: x + step(x), 0.0)
        before = loop(lambda x: ebbtide.pure_callback(lambda _: count(), jnp.zeros(()), x))
        with ebbtide.ensure_compile_time_eval():
            assert "Traced" not in repr(loop(jnp.cos))
            return effect * 2, before * 2

    assert ebbtide.jit(f)() == (2, 4)
    assert len(calls) == 3


def test_compile_time_evaluation_gives_concrete_arrays():
    kept = []

    def f(x):
        with ebbtide.ensure_compile_time_eval():
            kept.append(jnp.arange(3.0) * 2)
        return x + kept[0]

    assert ebbtide.jit(f)(1.0).tolist() == [1, 3, 5] and kept[0].tolist() == [0, 2, 4]
