import concurrent.futures
import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import errors, lax

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def model(number):
    def step(y, x):
        return jnp.sin(y * number + x), None

    solve = ebbtide.vmap(lambda y: lax.scan(step, y, jnp.arange(20.0))[0])
    return np.asarray(ebbtide.jit(solve)(jnp.linspace(0, 1, 4000))).tobytes()


def interrupt_soon():
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


@pytest.fixture
def on_interrupt():
    before = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, before)


def test_threads_trace_run_and_drop_at_once():
    shared = ebbtide.jit(lambda x: (x * x).sum())

    def work(number):
        ebbtide.clear_caches() if number % 10 == 0 else None
        return model(number % 5), int(shared(np.ones(number)))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(40))) == [(model(n % 5), n) for n in range(40)]


def test_a_traced_value_stays_on_its_thread():
    def f(x):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: x + 1).result()

    with pytest.raises(errors.UnexpectedTracerError, match="another thread"):
        ebbtide.jit(f)(1.0)


def test_forking_while_threads_are_busy():
    serial, finished = [model(n) for n in range(4)], threading.Event()

    def keep_busy():
        while not finished.is_set():
            model(9)

    def check(number):
        os._exit(model(number) != serial[number])

    busy = threading.Thread(target=keep_busy)
    busy.start()
    children = [
        multiprocessing.get_context("fork").Process(target=check, args=(n,)) for n in range(4)
    ]
    try:
        for child in children:
            child.start()
        for child in children:
            child.join(30)
        assert [child.exitcode for child in children] == [0] * 4
    finally:
        finished.set()
        busy.join()
        for child in children:
            child.kill()


@pytest.mark.parametrize("batched", [False, True])
def test_ctrl_c_stops_an_endless_loop(on_interrupt, batched):
    def spin(x):
        return lax.while_loop(lambda v: v < 2, jnp.sin, x)

    on_interrupt(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        ebbtide.vmap(spin)(jnp.zeros(1000)) if batched else spin(0.0)
    assert lax.fori_loop(0, 4, jnp.add, 0) == 6


def test_a_handler_that_raises_nothing_loses_no_work(on_interrupt):
    signals = []
    on_interrupt(lambda *_: signals.append(1))
    timer = interrupt_soon()
    while not signals:
        assert lax.fori_loop(0, 3_000_000, lambda i, x: jnp.sqrt(x * x), 3.0) == 3
    timer.join()
