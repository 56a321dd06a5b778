import copy
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import jit


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.traces += 1
        return function(*args, **kwargs)

    wrapper.traces = 0
    return wrapper


def test_one_trace_for_each_signature():
    f = counted(lambda x, scale=1: x["a"] * scale)
    jitted = jit(f)
    for value in (1.0, 2.0, np.ones(2), jnp.zeros(2), np.ones(3), np.ones(3, np.float32)):
        np.testing.assert_array_equal(jitted({"a": value}, scale=3), np.asarray(value) * 3)
    assert f.traces == 4
    with ebbtide.enable_x64(False):
        assert jitted({"a": 1.0}, scale=3).dtype == np.float32


def test_static_arguments_by_position_or_name():
    @functools.partial(jit, static_argnames="count")
    def repeat(x, count, offset=0):
        return jnp.stack([x + offset] * int(count)) * count

    assert repeat(1, 2, 3).tolist() == repeat(1, count=2, offset=3).tolist() == [8, 8]
    assert (repeat(1, 1).dtype, repeat(1, 1.0).dtype) == (np.int64, np.float64)
    assert jit(lambda x, name: x * len(name), static_argnums=-1)(2, "abc") == 6
    with pytest.raises(ValueError, match="hashable"):
        repeat(1, [2])
    with pytest.raises(TypeError, match="static_argnums"):
        jit(lambda x: x)("text")
    with pytest.raises(ValueError, match="no argument 'size'"):
        jit(lambda x: x, static_argnames="size")


def test_methods():
    class Scaler:
        factor = 3

        @functools.partial(jit, static_argnums=0)
        def apply(self, x):
            """Scales."""
            return self.factor * x

    assert Scaler().apply(2.0) == 6 and Scaler.apply.__doc__ == "Scales."


def test_an_inner_jit_sees_each_enclosing_trace_afresh():
    box = []
    inner = jit(lambda x: x * box[-1])

    def outer(scale):
        box.append(scale)
        result = inner(2.0)
        box.clear()
        return result

    assert (jit(outer)(3.0), ebbtide.grad(outer)(5.0)) == (6, 2)


def test_dropping_code_keeps_captures_and_clearing_reads_them_again():
    scale = np.ones(2)
    f = jit(lambda x: x * scale)
    f(1.0)
    scale[:] = 2
    f._cache.clear()
    assert f(1.0).tolist() == [1, 1]
    ebbtide.clear_caches()
    assert f(1.0).tolist() == [2, 2]


def test_a_function_that_refers_to_itself_is_collected_with_what_it_captured():
    def make():
        table = jnp.ones(100_000)
        f = jit(lambda x: (x * table).sum() if f else None)
        assert f(1.0) == 100_000
        return weakref.ref(f)

    with ebbtide.memory.keeps_nothing():
        alive = make()
        gc.collect()
    assert alive() is None


def test_lowering_ahead_of_time():
    lowered = jit(lambda x, n: x**n, static_argnums=1).lower(
        ebbtide.ShapeDtypeStruct((2,), "f8"), 3
    )
    assert lowered.compile()(np.array([1.0, 2.0])).tolist() == [1, 8]
    with pytest.raises(TypeError):
        lowered.compile()(np.ones(3))


def test_jitted_functions_pickle():
    assert pickle.loads(pickle.dumps(jit(jnp.tile, static_argnums=1)))(jnp.ones(1), 3).shape == (3,)


def test_jitted_transformations_pickle():
    curvature = jit(
        ebbtide.vmap(ebbtide.hessian(ebbtide.checkpoint(jnp.float_power), 1), (None, 0))
    )
    for restored in (pickle.loads(pickle.dumps(curvature)), copy.copy(curvature)):
        np.testing.assert_allclose(restored(np.e, jnp.arange(3.0)), np.exp([0, 1, 2]))


def test_disabling_jit_gives_python_concrete_values():
    @jit
    def collatz(n):
        step = lambda state: (
            state[0] // 2 if state[0] % 2 == 0 else 3 * state[0] + 1,
            state[1] + 1,
        )
        return ebbtide.lax.while_loop(lambda state: state[0] != 1, step, (n, 0))[1]

    with ebbtide.disable_jit():
        assert collatz(27) == 111


def test_settings_that_we_cannot_honour_are_refused():
    with pytest.raises(RuntimeError, match="CPUs only"):
        jit(abs, backend="gpu")
    with pytest.raises(RuntimeError, match="CPUs only"):
        ebbtide.config.update("jax_platform_name", "cuda")
    with pytest.raises(NotImplementedError, match="jax_threefry_partitionable"):
        ebbtide.config.update("jax_threefry_partitionable", False)
    with pytest.raises(AttributeError, match="jax_enable_x46"):
        ebbtide.config.update("jax_enable_x46", True)


def test_a_program_states_its_memory_before_it_runs():
    x = jnp.ones(100_000)
    compiled = jit(lambda x: jnp.sort(x)[::2] + jnp.cumsum(x)[::2]).lower(x).compile()
    stated = compiled.memory_analysis()
    assert (stated.argument_size_in_bytes, stated.output_size_in_bytes) == (800_000, 400_000)
    assert stated.temp_size_in_bytes >= 800_000
