import contextlib
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import errors, lax, ops

X = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(params=["eager", "jit", "python"])
def run(request):
    with ebbtide.disable_jit() if request.param == "python" else contextlib.nullcontext():
        yield lambda f, *args: (ebbtide.jit(f) if request.param == "jit" else f)(*args)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(run, reverse):
    def step(carry, x):
        return {"sum": carry["sum"] + x}, (carry["sum"] + x, None)

    last, (sums, _) = run(lambda x: lax.scan(step, {"sum": np.zeros(3)}, x, reverse=reverse), X)
    assert_allclose(last["sum"], X.sum(0))
    assert_allclose(sums, X[::-1].cumsum(0)[::-1] if reverse else X.cumsum(0))


def test_loops_and_branches(run):
    assert run(lambda x: lax.fori_loop(1, 6, lambda i, p: p * i, x), 1.0) == 120
    assert run(lambda n: lax.fori_loop(1, n, lambda i, p: p * i, 1), 6) == 120
    assert run(lambda x: lax.fori_loop(3, 0, lambda i, p: p * i, x), 7.0) == 7
    assert run(lambda x: lax.while_loop(lambda v: v < x, lambda v: v + 1.5, 0), 4.0) == 4.5
    assert run(lambda p: lax.cond(p, lambda: 1, lambda: 2), 0.0) == 2
    assert run(lambda p: lax.cond(p, jnp.add, jnp.subtract, 5, 3), True) == 8
    assert run(lambda p: lax.cond(p, 5, jnp.negative, 3, jnp.abs), True) == -5
    assert [run(lambda i: lax.switch(i, [jnp.abs, jnp.negative], 2), i) for i in (-4, 9)] == [2, -2]
    assert_allclose(run(lambda x: lax.map(lambda row: row @ row, x), X), (X * X).sum(1))


def test_a_number_as_the_carry_takes_the_bodys_type():
    total, _ = lax.scan(lambda c, x: (c + x, None), 0, np.float32([0.5, 1]))
    assert total == 1.5 and total.dtype == np.float32


def test_a_scan_of_no_steps():
    carry, ys = lax.scan(lambda c, x: (c + 1, x * 2), 4, np.zeros((0, 3)))
    assert carry == 4 and ys.shape == (0, 3)


@pytest.mark.parametrize(
    "work, words",
    [
        (
            lambda: lax.scan(lambda c, x: ({"a": x}, x), {"a": 0.0}, X),
            r"\['a'\].*\[\].*float64\[3\]",
        ),
        (lambda: lax.scan(lambda c, x: ([c], x), 0.0, X), r"structure.*PyTreeDef\(\[\*\]\)"),
        (lambda: lax.scan(lambda c, x: c, 0.0, X), "pair"),
        (lambda: lax.scan(lambda c, x: (c, x), 0.0, (X, X.T)), r"\(5, 3\), \(3, 5\)"),
        (lambda: lax.while_loop(lambda c: c, lambda c: c, 1.0), "boolean scalar"),
        (lambda: lax.cond(True, lambda: X, lambda: X.T), r"\[3,5\].*\[5,3\]"),
        (lambda: lax.cond(X > 0, lambda: 0, lambda: 1), "scalar predicate"),
        (lambda: lax.fori_loop(0, 2.5, lambda i, c: c, 0), "integer bounds"),
    ],
)
def test_faults_show_their_cause_and_line(work, words):
    with pytest.raises(TypeError, match=f"{words}.*test_lax.py:{work.__code__.co_firstlineno}"):
        work()


def test_dynamic_windows_wrap_and_clamp(run):
    assert_array_equal(run(lambda i: lax.dynamic_slice(X, (i, 1), (2, 2)), 9), X[3:, 1:])
    assert_array_equal(run(lambda i: lax.dynamic_index_in_dim(X, i, 1, False), -1), X[:, -1])
    changed = run(lambda i: lax.dynamic_update_index_in_dim(X, np.zeros(3), i, 0), 1)
    assert_array_equal(changed, X * (np.arange(5) != 1)[:, None])
    with pytest.raises(errors.ShapeError):
        lax.dynamic_slice(X, (0, 0), (6, 1))


def test_operations_that_differ_from_numpys():
    assert lax.div(-7, 2) == -3 and lax.rem(-7, 2) == -1
    assert lax.round(jnp.array([0.5, -2.5, 0.49999999999999994])).tolist() == [1, -3, 0]
    assert lax.pad(jnp.arange(1, 4), 0, [(1, -1, 1)]).tolist() == [0, 1, 0, 2, 0]
    assert lax.select_n(jnp.array([2, 0, 1]), 10, 20, 30).tolist() == [30, 10, 20]
    assert [part.tolist() for part in lax.top_k(jnp.array([1, 3, 3, 2]), 3)] == [
        [3, 3, 2],
        [1, 2, 3],
    ]
    assert lax.sort((jnp.array([1, 0, 1]), jnp.array([5, 6, 4])), num_keys=2)[1].tolist() == [
        6,
        4,
        5,
    ]
    assert_array_equal(
        lax.cummax(X, 1, reverse=True), np.maximum.accumulate(X[:, ::-1], 1)[:, ::-1]
    )
    assert_allclose(lax.cumlogsumexp(X, 1), np.logaddexp.accumulate(X, 1))
    assert_allclose(lax.lgamma(4.5), math.lgamma(4.5))
    assert_allclose(lax.dot_general(X, X + 1, (((0,), (0,)), ((1,), (1,)))), (X * (X + 1)).sum(0))


def test_an_associative_scan_keeps_the_order_of_its_operands():
    a, b = np.random.default_rng(1).normal(size=(2, 2, 2))
    assert_allclose(lax.associative_scan(jnp.matmul, np.stack([a, b])), [a, a @ b])
    assert_allclose(lax.associative_scan(jnp.matmul, np.stack([a, b]), reverse=True), [b @ a, b])


def test_segments():
    ids = np.array([0, 2, 2, -1, 7])
    assert ops.segment_sum(np.arange(1, 6), ids, 3).tolist() == [1, 0, 5]
    assert ops.segment_max(np.arange(1.0, 6), ids, 3).tolist() == [1, -np.inf, 3]
