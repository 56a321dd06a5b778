"""Work that is done a block of rows at a time is right, and stores no huge product."""

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp


def softmax(m, a, axis=-1):
    weights = m.exp(a - a.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def labels(x):
    return np.arange(len(x)) ** 2 % 37


def scratch_bytes(function, *args):
    return ebbtide.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def check_against_numpy(build, *shapes):
    """`build(m, ...)` is the function for NumPy or for us. Slopes come from a complex step."""
    rng = np.random.default_rng(0)
    at, towards = ([rng.normal(size=shape) / 2 for shape in shapes] for _ in range(2))
    expected = build(np, *(x + 1e-30j * dx for x, dx in zip(at, towards)))
    got = ebbtide.jit(lambda *args: build(jnp, *args))(*at)
    np.testing.assert_allclose(got, expected.real, rtol=1e-9, atol=1e-10)
    slopes = ebbtide.jit(ebbtide.grad(lambda args: jnp.sin(build(jnp, *args)).sum()))(at)
    slope = sum((np.asarray(part) * dx).sum() for part, dx in zip(slopes, towards))
    np.testing.assert_allclose(slope, np.sin(expected).sum().imag * 1e30, rtol=1e-7, atol=1e-8)


COLUMNS = np.array([3, 3, 39, 0, 17] * 4)

# Of a tall matrix with 40 columns, and a square one.
CHAINS = {
    "softmax": lambda m, x, w: softmax(m, x),
    "columns": lambda m, x, w: softmax(m, x.T, 0),
    "network": lambda m, x, w: m.tanh(m.tanh(x @ w) @ w.T).mean(0),
    "relu": lambda m, x, w: m.maximum(m.maximum(x @ w, 0) @ w, 0).sum(1),
    "both ways": lambda m, x, w: x.T @ m.tanh(x @ w[0]),
    "weighted gram": lambda m, x, w: (x.T * m.cos(x @ w[0])) @ x / len(x),
    "two phases": lambda m, x, w: softmax(m, softmax(m, x) - softmax(m, x @ w).mean(0)),
    "extremes": lambda m, x, w: softmax(m, x @ w).max() + softmax(m, x).min(0),
    "pieces": lambda m, x, w: softmax(m, m.concatenate([x[:, ::-2], (x @ w)[:, COLUMNS]], 1)),
    "running": lambda m, x, w: softmax(m, (x @ w / 9).cumsum(1)),
    "down the rows": lambda m, x, w: softmax(m, x).cumsum(0) / 99 * softmax(m, x)[::-1],
    "split rows": lambda m, x, w: softmax(m, (x @ w).reshape(len(x), 2, 20)).sum((0, 2)),
    "merged rows": lambda m, x, w: m.tanh(softmax(m, x).reshape(len(x), 4, 10) @ w[:10]).sum(1),
    "one of each row": lambda m, x, w: m.log(softmax(m, x @ w))[m.arange(len(x)), labels(x)],
    "two of each row": lambda m, x, w: m.take_along_axis(
        softmax(m, x), np.stack([labels(x), labels(x)[::-1]], 1), 1
    ),
    "rows out of step": lambda m, x, w: softmax(m, x)[m.arange(len(x)) - 1, labels(x)],
    "counted": lambda m, x, w: softmax(m, x * m.arange(len(x))[:, None] / len(x)),
}


@pytest.mark.parametrize("rows", [4000, 4001])
@pytest.mark.parametrize("chain", CHAINS)
def test_values_and_slopes(chain, rows):
    check_against_numpy(CHAINS[chain], (rows, 40), (40, 40))


@pytest.mark.parametrize("shape", [(300_001,), (60_000, 3)])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_sums_by_group(shape, dtype):
    rng = np.random.default_rng(0)
    x, groups = rng.integers(9, size=shape).astype(dtype), rng.integers(-50, 51, size=shape[0])
    expected = np.zeros((50, *shape[1:]), dtype)
    np.add.at(expected, groups[groups < 50], 2 * x[groups < 50])
    add = ebbtide.jit(lambda start, x, groups: start.at[groups].add(2 * x))
    np.testing.assert_array_equal(add(expected, x, groups), 2 * expected)
    from_zero = ebbtide.jit(lambda *rest: add(jnp.zeros_like(expected), *rest))
    np.testing.assert_array_equal(from_zero(x, groups), expected)


# Of two arrays with three axes, one of those axes, and a square matrix for each length.
STEPS = [
    lambda m, a, b, axis, w: softmax(m, a, axis),
    lambda m, a, b, axis, w: m.tanh(a - a.mean(axis, keepdims=True)),
    lambda m, a, b, axis, w: m.sin(a) * m.cos(b),
    lambda m, a, b, axis, w: a * a.max((axis, axis - 1), keepdims=True),
    lambda m, a, b, axis, w: m.where(b.real > 0, a, b.sum(axis, keepdims=True) / 30),
    lambda m, a, b, axis, w: m.moveaxis(m.moveaxis(a, axis, 2) @ w[a.shape[axis]], 2, axis),
    lambda m, a, b, axis, w: m.roll(a, 3, axis) + m.flip(b, axis - 1),
    lambda m, a, b, axis, w: m.cumsum(a, axis) / 30,
    lambda m, a, b, axis, w: m.take(a, np.arange(a.shape[axis]) // 2, axis),
    lambda m, a, b, axis, w: softmax(m, a.reshape(-1, a.shape[2])).reshape(a.shape),
    lambda m, a, b, axis, w: softmax(m, a.reshape(len(a), -1), axis % 2).reshape(a.shape),
    lambda m, a, b, axis, w: a + m.tanh(m.einsum("ijk,ijl->ikl", a, b) / 9).sum(1)[:, None],
]


@pytest.mark.parametrize("seed", range(20))
def test_random_chains(seed):
    rng = np.random.default_rng(seed)
    shape = [(53, 53, 53), (64, 64, 40), (600, 12, 20), (9, 300, 60), (1, 400, 400)][seed % 5]
    w = {n: rng.normal(size=(n, n)) / n**0.5 for n in shape}
    draws = [(rng.choice(STEPS), rng.integers(i + 1), int(rng.integers(3))) for i in range(5)]
    summed = [(), (0,), (1, 2), (0, 1)][rng.integers(4)]

    def build(m, x):
        made = [x]
        for step, other, axis in draws:
            made.append(step(m, made[-1], made[other], axis, w))
        return (made[-1] + made[2] / 2).mean(summed)

    check_against_numpy(build, shape)


def test_a_chain_stores_only_blocks():
    x, w = np.ones((40_000, 40)), np.ones((40, 40))
    slope = ebbtide.grad(lambda w, x: CHAINS["network"](jnp, x, w).sum())
    assert scratch_bytes(slope, w, x) < x.nbytes / 4


OF_PRODUCTS = {
    "attention": lambda m, x, y: softmax(m, x @ y.T) @ y,
    "softmax of columns": lambda m, x, y: softmax(m, x @ y.T, 0).T @ x,
    "softmax of all": lambda m, x, y: softmax(m, x @ x.T, None) @ x[:, 0],
    "row maxima": lambda m, x, y: (x @ y.T).max(1),
    "column minima": lambda m, x, y: m.tanh(x @ y.T).min(0),
    "maximum": lambda m, x, y: (x @ y.T).max(),
    "nearest": lambda m, x, y: ((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T).min(1),
}


@pytest.mark.parametrize("use", OF_PRODUCTS)
def test_slopes_of_huge_products(use):
    check_against_numpy(OF_PRODUCTS[use], (2050, 3), (2101, 3))


@pytest.mark.parametrize("rows", [20_000, 20_011])
@pytest.mark.parametrize("use", OF_PRODUCTS)
def test_no_huge_product_is_stored(use, rows):
    x = np.ones((rows, 5))
    slope = ebbtide.grad(lambda x, y: jnp.sin(OF_PRODUCTS[use](jnp, x, y)).sum(), (0, 1))
    assert scratch_bytes(slope, x, x) < 2**28


def test_a_matrix_shared_by_thin_members_has_one_slope():
    shapes = (64, 48), (5, 60, 48, 3)
    check_against_numpy(lambda m, a, x: a @ x, *shapes)
    slope = ebbtide.grad(lambda a, x: jnp.sin(a @ x).sum())
    assert scratch_bytes(slope, *map(np.ones, shapes)) < 300 * 64 * 48 * 8 / 4


def test_maxima_along_both_axes():
    both = lambda m, x, y: (x @ y.T).max(1).mean() + (x @ y.T).max(0).mean()
    check_against_numpy(both, (2050, 3), (2101, 3))


def test_ties_in_a_huge_maximum_share_its_slope():
    x = np.zeros((2100, 2100))
    x[0, :2] = x[7, 5] = 1
    np.testing.assert_allclose(ebbtide.jit(ebbtide.grad(jnp.max))(x), x / 3)


def test_rows_that_are_discarded_add_nothing():
    x, w = np.random.default_rng(0).normal(size=(4000, 40)), np.eye(40)
    kept = np.arange(4000) % 3 > 0

    def loss(w, x, kept):
        return jnp.where(kept, softmax(jnp, x @ w)[:, 0], 0).sum()

    slope = ebbtide.jit(ebbtide.grad(loss))
    expected = slope(w, x[kept][:500], True) + slope(w, x[kept][500:], True)
    np.testing.assert_allclose(slope(w, np.where(kept[:, None], x, np.nan), kept), expected)
