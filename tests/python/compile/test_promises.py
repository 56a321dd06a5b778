"""What the compiler promises beyond right values: the same bits, and nothing large unasked."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax

RNG = np.random.default_rng(0)


def halvings(x):
    return lax.while_loop(lambda y: y > 1e-3, lambda y: jnp.sin(y) / 2, x)


def shared_weights(weights, rows):
    def member(row):
        return lax.fori_loop(0, 5, lambda _, y: jnp.tanh(y * weights + row), row).sum()

    return ebbtide.vmap(member)(rows).sum()


THREADED = {
    "sum": (lambda x: jnp.sum(jnp.exp(x)), [(200_003,)]),
    "columns": (lambda x: jnp.sum(jnp.sin(x), axis=0), [(4001, 37)]),
    "rows": (lambda x: jnp.max(jnp.sin(x), axis=1), [(4001, 37)]),
    "matrix": (lambda x, y: x @ y, [(203, 101), (101, 77)]),
    "large matrix": (lambda x, y: x.T @ y, [(400, 150), (400, 401)]),
    "batched matrix": (lambda x, y: x @ y, [(33, 20, 31), (33, 31, 19)]),
    "vector by matrix": (lambda x, y: x @ y, [(5000,), (5000, 25)]),
    "loops": (lambda x: ebbtide.vmap(halvings)(jnp.abs(x)), [(5001,)]),
    "loop gradients": (ebbtide.grad(lambda x: ebbtide.vmap(halvings)(x * x).sum()), [(5001,)]),
    "shared gradient": (ebbtide.grad(shared_weights), [(3,), (3001, 3)]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", THREADED)
def test_threads_change_no_bit(case, dtype):
    function, shapes = THREADED[case]
    inputs = [RNG.normal(size=shape).astype(dtype) for shape in shapes]
    results, usual = [], ebbtide.get_num_threads()
    try:
        for threads in (1, 2, 7):
            ebbtide.set_num_threads(threads)
            results.append(np.asarray(ebbtide.jit(function)(*inputs)).tobytes())
    finally:
        ebbtide.set_num_threads(usual)
    assert results[0] == results[1] == results[2]


def test_threaded_work_is_right():
    x, y = RNG.normal(size=(4001, 37)), RNG.normal(size=(37, 45))
    folded = ebbtide.jit(lambda x: (jnp.sin(x).sum(0), jnp.sin(x).max(1), jnp.sin(x).sum(), x @ y))
    wanted = np.sin(x).sum(0), np.sin(x).max(1), np.sin(x).sum(), x @ y
    for got, expected in zip(folded(x), wanted, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-10)


def test_a_packed_small_array_reaches_other_threads():
    x, scales = RNG.normal(size=(40, 4, 100, 3)), RNG.normal(size=(4, 1, 3))
    got = ebbtide.jit(lambda x, scales: jnp.sin((x / jnp.exp(scales)).sum(-1)))(x, scales)
    np.testing.assert_allclose(got, np.sin((x / np.exp(scales)).sum(-1)), atol=1e-13)


def kernel(x):
    distance = jnp.abs(x[:, None] - x[None, :])
    return (1 + distance) * jnp.exp(-distance) + 0.5 * jnp.eye(len(x))


def test_pieces_of_a_matrix_far_too_large_to_store():
    x = np.linspace(0, 1, 1_000_000)  # The matrix would take 8 TB.

    def pieces(x):
        matrix = kernel(x)
        return jnp.diagonal(matrix), matrix[5:25, 7:27], jnp.trace(matrix), matrix[3].sum()

    diagonal, block, trace, row = ebbtide.jit(pieces)(x)
    np.testing.assert_array_equal(diagonal, 1.5)
    np.testing.assert_allclose(block, np.asarray(kernel(x[:30]))[5:25, 7:27], rtol=1e-14)
    assert trace == 1.5 * len(x)
    distance = np.abs(x - x[3])
    assert row == pytest.approx(((1 + distance) * np.exp(-distance)).sum() + 0.5)


def test_a_kernel_times_a_vector_stores_no_matrix():
    x = RNG.normal(size=(3000, 3))

    def product(x):
        matrix = jnp.exp(-((x[:, None] - x[None]) ** 2).sum(-1))
        return matrix @ x[:, 0], matrix.sum(0)

    compiled = ebbtide.jit(product)
    assert compiled.lower(x).compile().memory_analysis().temp_size_in_bytes < 3000**2
    first_row = np.exp(-((x[0] - x) ** 2).sum(-1))
    got = compiled(x)
    np.testing.assert_allclose([got[0][0], got[1][0]], [first_row @ x[:, 0], first_row.sum()])


def test_a_long_counted_loop_stores_no_counter():
    compiled = ebbtide.jit(lambda x: lax.fori_loop(0, 3_000_000, lambda i, total: total + i, x))
    assert compiled.lower(0).compile().memory_analysis().temp_size_in_bytes < 10_000
    assert compiled(0) == 3_000_000 * 2_999_999 // 2


def test_buffers_are_reused_along_a_chain():
    def chain(x):
        for _ in range(50):
            x = x / x.sum() + 1
        return x

    x = np.ones(100_000)
    compiled = ebbtide.jit(chain)
    assert compiled.lower(x).compile().memory_analysis().temp_size_in_bytes < 3 * x.nbytes
    np.testing.assert_allclose(compiled(x), 1 + 1e-5)


def test_long_sums_of_float32_keep_their_digits():
    tenths = np.full(5_000_000, 0.1, np.float32)
    assert float(jnp.sum(tenths)) == pytest.approx(tenths.sum(dtype=np.float64), rel=1e-6)
    np.testing.assert_allclose(jnp.mean(tenths.reshape(-1, 2), axis=0), 0.1, rtol=1e-6)


@pytest.mark.parametrize("size", [2, 3, 5, 13, 17, 33, 65])
def test_equal_elements_give_equal_bits_wherever_they_lie(size):
    assert len(np.unique(jnp.exp(jnp.sin(jnp.asarray(np.full(size, 0.7)))))) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: xp.log(1 + x * x / 3),
        lambda xp, x: xp.log(x * x),
        lambda xp, x: xp.log(1 + 1 / xp.sqrt(x)),
        lambda xp, x: xp.log1p(xp.exp(x)),
        lambda xp, x: xp.log1p(-xp.abs(x)),
    ],
)
def test_logarithms_of_bounded_arguments_keep_their_special_values(formula, dtype):
    x = np.array([0, -0.0, 1, -1, 0.3, 1e-20, 700, -800, 1e30, np.inf, -np.inf, np.nan] * 3, dtype)
    with np.errstate(all="ignore"):
        wanted = formula(np, x)
    np.testing.assert_allclose(ebbtide.jit(lambda x: formula(jnp, x))(x), wanted, rtol=1e-6)


@pytest.mark.parametrize("groups", [3, 20, 2000])
@pytest.mark.parametrize("shape", [(1003,), (37, 29)])
def test_sums_by_group_drop_what_is_out_of_range(groups, shape):
    group = np.sort(RNG.integers(0, groups + 2, shape))
    group.flat[:2] = np.iinfo(np.int64).max, -(2**62)
    terms, start = RNG.integers(-9, 9, shape).astype(float), np.arange(float(groups))
    got = ebbtide.jit(lambda x, i, terms: x.at[i].add(terms))(start, group, terms)
    kept = (group >= 0) & (group < groups)
    np.testing.assert_array_equal(got, start + np.bincount(group[kept], terms[kept], groups))


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 1), (0, 2), (1, 2), None])
@pytest.mark.parametrize("width", [2, 3, 11])
def test_outer_products_with_short_rows(width, axes):
    def folds(xp, a, b, weights):
        gaps = a[:, None] - b[None]
        terms = xp.where(gaps > weights, gaps * weights, (gaps**2).sum(-1, keepdims=True))
        return terms.sum(axes), terms.max(axes), (terms > 3).any(axes), gaps

    shapes = [(17, width), (37, width), (width,)]
    inputs = [RNG.integers(-5, 6, shape).astype(float) for shape in shapes]
    for count in (3, 4):  # With the gaps among the results, they must keep their layout.
        results = ebbtide.jit(lambda *inputs, count=count: folds(jnp, *inputs)[:count])(*inputs)
        for got, wanted in zip(results, folds(np, *inputs)):
            np.testing.assert_array_equal(got, wanted, strict=True)


def outer_product(a, b):
    return a[:, None] * b


def outer_squares(a, b):
    return (a[:, None] - b) ** 2


def outer_polynomial(a, b):
    return a[:, None] * b * 3 + a[:, None] * 0.1


@pytest.mark.parametrize("make", [outer_product, outer_squares, outer_polynomial])
@pytest.mark.parametrize("shape", [(40, 3), (40, 50), (2100, 2100)])
def test_an_array_that_is_not_stored_still_equals_itself(make, shape):
    def least_gaps(a, b, weights):
        y = make(a, b)
        return (weights * (y.max(1, keepdims=True) - y)).min(1)

    a, b = (RNG.random(length, np.float32) for length in shape)
    assert not ebbtide.jit(least_gaps)(a, b, np.ones(shape, np.float32)).any()


@pytest.mark.parametrize("length", [100, 1000])
def test_a_generated_function_equals_itself_at_the_ends_of_a_stencil(length):
    def count_of_maxima(rate, u):
        y = jnp.sin(jnp.arange(length, dtype="float32") * rate)
        return (y == y.max()).sum(), (jnp.roll(u, 4) * y).max(), (y[1] == y).sum()

    compiled, u = ebbtide.jit(count_of_maxima), np.ones(length, np.float32)
    for rate in np.linspace(0.3, 2.2, 300, dtype=np.float32):
        maxima, _, copies = compiled(rate, u)
        assert maxima >= 1 and copies >= 1


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_search_in_a_loop_copies_no_column_of_its_table(in_branch):
    def total(table):
        def step(level, t):
            read = lambda: jnp.interp(t + level / 100, table[:, 0], table[:, 1])
            return read() + (lax.cond(t > 5, read, lambda: 0.0) if in_branch else 0), None

        return lax.scan(step, 0.0, jnp.arange(10.0))[0]

    times = np.linspace(0, 10, 100_000)
    table, level = np.stack([times, np.sin(times)], 1), 0
    for t in range(10):
        level = np.interp(t + level / 100, *table.T) * (2 if in_branch and t > 5 else 1)
    compiled = ebbtide.jit(total)
    assert compiled(table) == pytest.approx(level)
    assert compiled.lower(table).compile().memory_analysis().temp_size_in_bytes < 10_000
