"""Small cases modelled on public bug reports against other libraries."""

import functools
import gc
import itertools
import multiprocessing
import weakref
from pathlib import Path

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
import ebbtide.ppl.distributions as dist
from ebbtide import diffeq, grad, jacfwd, jit, lax, memory, ppl, vmap
from ebbtide.ppl.infer import SVI, Trace_ELBO
from ebbtide.ppl.infer.autoguide import AutoDelta


@pytest.mark.parametrize("derivative", [grad, jacfwd])
@pytest.mark.parametrize("x", [0.0, -1.0])
def test_the_branch_not_taken_contributes_zero(derivative, x):
    assert derivative(lambda x: jnp.where(x < 1, x, jnp.sqrt(x)))(x) == 1


@pytest.mark.parametrize("derivative", [grad, jacfwd])
@pytest.mark.parametrize("zero", [0, 0.0, np.zeros(())])
def test_a_zeroth_power_is_flat_at_zero(derivative, zero):
    assert derivative(lambda x: x**zero)(0.0) == 0
    assert jit(derivative(jnp.power))(0.0, zero) == 0


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize("f", [lambda x: x * 0, lambda x: x - x, lambda x: x + 0])
def test_folding_keeps_ieee_results(f, repeats):
    x = np.tile([np.inf, -np.inf, np.nan, -0.0, -1.0], repeats)
    with np.errstate(invalid="ignore"):
        wanted = f(x)
    for got in (f(jnp.asarray(x)), jit(f)(x)):
        assert repr(got.tolist()) == repr(wanted.tolist())


@pytest.mark.parametrize("index", [13, np.array([1, 13])])
def test_a_constant_index_out_of_range_is_named(index):
    with pytest.raises(IndexError, match=r"13.*10"):
        grad(lambda x: x[index].sum())(np.ones(10))


def test_a_loop_sees_a_changed_capture():
    settings = {"rate": 1.0, "table": np.ones(2)}

    def step(_, y):
        return y + settings["rate"] * settings["table"]

    assert lax.fori_loop(0, 3, step, jnp.zeros(2)).tolist() == [3, 3]
    settings["rate"] = 2.0
    settings["table"][1] = 5
    assert lax.fori_loop(0, 3, step, jnp.zeros(2)).tolist() == [6, 30]


def test_the_next_solve_sees_a_changed_capture():
    rate, rates = 1.0, np.ones(2)
    term = diffeq.ODETerm(lambda t, y, args: -rate * rates * y)

    def final():
        return diffeq.diffeqsolve(term, diffeq.Tsit5(), 0, 1, 0.01, jnp.ones(2)).ys[0]

    np.testing.assert_allclose(final(), np.exp([-1, -1]))
    rate = 2.0
    np.testing.assert_allclose(final(), np.exp([-2, -2]))
    rates[1] = 3
    np.testing.assert_allclose(final(), np.exp([-2, -6]))


def test_the_next_fit_sees_a_changed_capture():
    centre, y = 1.0, np.ones(1)

    def model():
        ppl.sample("y", dist.Normal(ppl.sample("x", dist.Normal(centre, 1)), 1), obs=y)

    svi = SVI(model, AutoDelta(model), ppl.optim.Adam(0.05), Trace_ELBO())

    def mode():
        return svi.run(ebbtide.random.key(0), 500, progress_bar=False).params["x_auto_loc"]

    assert mode() == pytest.approx(1, abs=1e-3)
    centre = 2.0
    assert mode() == pytest.approx(1.5, abs=1e-3)
    y[0] = 4
    assert mode() == pytest.approx(3, abs=1e-3)


def test_each_captured_array_goes_with_its_model():
    size = 10**8 // 8
    start = memory.live_bytes()
    for number in range(50):
        table = jnp.zeros(size)
        model = jit(grad(lambda x, table=table, number=number: x * (table[number] + 1)))
        assert model(1.0) == 1
        assert memory.live_bytes() - start >= 8 * size
        del model, table
        assert memory.live_bytes() - start < 10**6


def test_a_compiled_function_that_refers_to_itself_is_collected():
    def build():
        @jit
        def f(x):
            return x * len(f.__name__)

        assert grad(f)(1.0) == 1
        return weakref.ref(f)

    reference = build()
    gc.collect()
    assert reference() is None


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_live_programs_share_memory_mappings():
    def mappings():
        return Path("/proc/self/maps").read_text().count("\n")

    before = mappings()
    programs = [jit(lambda x, number=number: x + number) for number in range(5000)]
    assert [int(program(1)) for program in programs] == list(range(1, 5001))
    assert (mappings() - before) * (100_000 / len(programs)) < 10_000


def threaded_work(seed):
    def member(x):
        return lax.fori_loop(0, 100, lambda _, y: jnp.sin(y) + x, x)

    return np.asarray(vmap(grad(member))(np.linspace(0, seed, 4000)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_give_the_serial_answers():
    threads = ebbtide.get_num_threads()
    try:
        ebbtide.set_num_threads(1)
        serial = [threaded_work(seed) for seed in range(4)]
        ebbtide.set_num_threads(7)
        np.testing.assert_array_equal(threaded_work(3), serial[3])
        context = multiprocessing.get_context("fork")
        results = context.Queue()
        workers = [
            context.Process(target=lambda seed=seed: results.put((seed, threaded_work(seed))))
            for seed in range(4)
        ]
        for worker in workers:
            worker.start()
        answers = dict(results.get(timeout=60) for _ in workers)
        for worker in workers:
            worker.join()
    finally:
        ebbtide.set_num_threads(threads)
    np.testing.assert_array_equal([answers[seed] for seed in range(4)], serial)


@pytest.mark.parametrize(
    ("f", "order", "wanted"),
    [
        (lambda x: x**4, 4, 24),
        (lambda x: jnp.exp(x * x), 4, 12),
        (lambda x: jnp.sin(x) * jnp.sin(x * x), 3, 6),
        (lambda x: jnp.exp(jnp.cos(x) + x**3), 3, 6 * np.e),
        (lambda x: jnp.where(x < 1, x**4, jnp.sqrt(x) * x), 4, 24),
        (jnp.sinc, 4, np.pi**4 / 5),
    ],
)
def test_high_derivatives_where_a_tangent_passes_through_zero(f, order, wanted):
    for modes in itertools.product([ebbtide.jacfwd, ebbtide.grad], repeat=order):
        derivative = functools.reduce(lambda g, mode: mode(g), modes, f)
        assert derivative(0.0) == pytest.approx(wanted, rel=1e-13)


@pytest.mark.parametrize("factors", list(itertools.product([0.0, 2.0], [0.0, 3.0], [0.0, 7.0])))
def test_second_derivatives_of_factors_on_one_place(factors):
    product = lambda u: jnp.full(2, 5, u.dtype).at[np.zeros(3, int)].multiply(u)[0]
    a, b, c = factors
    wanted = 5 * np.array([[0, c, b], [c, 0, a], [b, a, 0]])
    np.testing.assert_allclose(ebbtide.hessian(product)(np.array(factors)), wanted, atol=1e-13)
    third = ebbtide.jacfwd(ebbtide.hessian(product))(np.array(factors))[0, 1, 2]
    assert third == pytest.approx(5) or (factors.count(0) > 1 and not np.isfinite(third))
    slopes = ebbtide.grad(product, holomorphic=True)(np.array(factors, complex))
    np.testing.assert_allclose(slopes, 5 * np.array([b * c, a * c, a * b]), atol=1e-13)
