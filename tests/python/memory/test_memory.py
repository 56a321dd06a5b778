import inspect

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, memory
from ebbtide._ext.memory import inject_fault

MIB = 2**20


def test_bytes_follow_their_owner():
    before = memory.snapshot()
    memory.reset_peak()
    x, line = jnp.ones(MIB), inspect.currentframe().f_lineno
    change = memory.snapshot() - before
    assert 8 * MIB <= change.by_kind["arrays"] == change.total < 8 * MIB + 1000
    assert [(o.description, o.file, o.line) for o in change.objects] == [
        (f"float64[{MIB}]", __file__, line)
    ]
    del x
    assert memory.live_bytes() == before.total
    assert memory.peak_bytes("arrays") >= before.by_kind["arrays"] + 8 * MIB


def test_a_block_that_keeps_something_says_what():
    kept, table = [], np.ones(1000)
    with pytest.raises(memory.MemoryKeptError) as caught, memory.keeps_nothing():
        kept += [jnp.zeros(500) for _ in range(3)]
        kept.append(ebbtide.jit(lambda x: x * table))
        kept[-1](1.0)
    for words in ("3 x float64[500]", "captured float64[1000]", "compiled programs", __file__):
        assert words in str(caught.value)


def test_captured_arrays_go_back_to_the_system_with_their_model():
    resident = []
    for _ in range(5):
        table = jnp.ones(4 * MIB)
        assert ebbtide.jit(lambda x, table=table: x * table[7])(2.0) == 2
        del table
        resident.append(memory.resident_bytes())
    assert resident[-1] - resident[0] < 16 * MIB


def test_the_cap_names_the_work_and_the_holders():
    held = jnp.ones((500, 1000))
    with memory.limit(1), pytest.raises(MemoryError):  # Drops whatever a cap could reclaim.
        jnp.sin(held)
    with memory.limit(memory.live_bytes() + MIB):
        with pytest.raises(MemoryError, match=r"sin.*float64\[500,1000\].*holders.*test_memory.py"):
            jnp.sin(held)
        assert held.sum() == 500_000
    assert memory.get_limit() is None and jnp.sin(held).shape == (500, 1000)


def test_the_cap_evicts_programs_and_collects_garbage_first():
    functions = [ebbtide.jit(lambda x, n=n: x + n) for n in range(50)]
    assert [f(0) for f in functions] == list(range(50))
    cycle = [jnp.ones(MIB // 8)]
    cycle.append(cycle)
    with memory.limit(memory.live_bytes() + 2000):
        del cycle
        assert jnp.ones(MIB // 8).shape
        assert all(f._cache.nbytes == 0 for f in functions)
    assert [f(0) for f in functions] == list(range(50))


@pytest.mark.parametrize("size", ["lots", -1, float("nan"), True])
def test_a_bad_cap_is_refused(size):
    with pytest.raises(ValueError, match="not a"):
        memory.limit(size)


@pytest.mark.parametrize("persist", [False, True])
def test_every_allocation_may_fail(persist):
    def loss(rate):
        total, ys = lax.scan(lambda c, x: (c * rate + x, c), 0.0, np.arange(40.0))
        shifted = ebbtide.pure_callback(np.negative, ys, lax.stop_gradient(ys))
        return total + lax.cond(total > 0, jnp.sum, jnp.max, ys + shifted)

    def work():
        return float(ebbtide.jit(ebbtide.grad(loss))(np.array(0.5)))

    right, before = work(), memory.snapshot().total
    with ebbtide.checking_leaks(False):
        for nth in range(1, 100_000):
            inject_fault(nth, persist)
            try:
                assert work() == pytest.approx(right, rel=1e-12)
            except MemoryError:
                pass
            except NotImplementedError as error:  # The default back end interprets instead.
                assert ebbtide.get_backend() == "native" and "no executable memory" in str(error)
            finally:
                fired = inject_fault(0, False)
            if not fired:
                break
    assert nth > 20 and memory.snapshot().total == before
