"""XLA's gather, scatter and reduce, against its definitions taken one element at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide.numpy as jnp
from ebbtide import grad, lax


def random_case(rng):
    shape = rng.integers(2, 5, rng.integers(1, 4))
    roles = rng.choice(["window", "collapsed", "paired"], len(shape), p=[0.55, 0.3, 0.15])
    of = lambda role: tuple(np.flatnonzero(roles == role).tolist())
    started = [
        a
        for a in rng.permutation(len(shape)).tolist()
        if roles[a] != "paired" and rng.random() < 0.7
    ]
    sizes = [
        int(rng.integers(1, n + 1)) if role == "window" else 1 for n, role in zip(shape, roles)
    ]
    batch = [*shape[list(of("paired"))], *rng.integers(1, 4, rng.integers(0, 3))]
    count = len(of("window"))
    offsets = tuple(sorted(rng.permutation(len(batch) + count)[:count].tolist()))
    numbers = (
        offsets,
        of("collapsed"),
        tuple(started),
        of("paired"),
        tuple(range(len(of("paired")))),
    )
    return rng.normal(size=shape), rng.integers(-1, 4, (*batch, len(started))), numbers, sizes


def places(x, indices, numbers, sizes, result_shape):
    """For each element: its place in the result and the operand, and whether its window fits."""
    offsets, collapsed, started, paired, sources = numbers
    kept = [a for a in range(x.ndim) if a not in collapsed + paired]
    for place in np.ndindex(result_shape):
        member = tuple(i for a, i in enumerate(place) if a not in offsets)
        start = np.zeros(x.ndim, int)
        start[list(started)] = indices[member]
        moved = np.clip(start, 0, np.subtract(x.shape, sizes))
        fits = (moved == start).all()
        moved[list(paired)] = [member[a] for a in sources]
        moved[kept] += np.array([place[a] for a in offsets], int)
        yield place, tuple(moved), fits


@pytest.mark.parametrize("seed", range(60))
def test_gather_and_scatter(seed):
    x, indices, numbers, sizes = random_case(np.random.default_rng(seed))
    take = lambda x, mode: lax.gather(
        x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode
    )
    clipped, filled = np.asarray(take(x, "clip")), np.asarray(take(x, "fill"))
    sums, greatest, counts = x.copy(), x.copy(), np.zeros(x.shape)
    for place, source, fits in places(x, indices, numbers, sizes, clipped.shape):
        assert_array_equal(
            [clipped[place], filled[place]], [x[source], x[source] if fits else np.nan]
        )
        sums[source] += fits * clipped[place]
        greatest[source] = max(greatest[source], 2 * clipped[place])
        counts[source] += 1
    back = lax.ScatterDimensionNumbers(*numbers)
    assert_allclose(lax.scatter_add(x, indices, clipped, back), sums)
    assert_allclose(lax.scatter_max(x, indices, 2 * clipped, back, mode="clip"), greatest)
    assert_allclose(grad(lambda x: take(x, "clip").sum())(x), counts)


def test_reduce_takes_any_associative_function():
    x = np.random.default_rng(0).normal(size=(5, 3, 2))
    assert_allclose(lax.reduce(x, 1.0, lax.add, (0, 2)), 1 + x.sum((0, 2)))
    assert_allclose(
        lax.reduce(x, -np.inf, lambda a, b: jnp.logaddexp(a, b), [0]), np.logaddexp.reduce(x)
    )
    larger = lambda a, b: (jnp.maximum(a[0], b[0]), jnp.where(a[0] >= b[0], a[1], b[1]))
    _, place = lax.reduce((x, np.indices(x.shape)[0]), (-np.inf, 0), larger, [0])
    assert_array_equal(place, x.argmax(0))
    bits = np.array([7, 13, -3], "int32")
    assert [lax.reduce_and(bits, [0]), lax.reduce_xor(bits, [0])] == [7 & 13 & -3, 7 ^ 13 ^ -3]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_counting_bits(dtype):
    bits = np.iinfo(dtype).bits
    x = np.array([0, 1, 6, -1, -6, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    unsigned = [n % 2**bits for n in x.tolist()]
    assert jnp.bitwise_count(x).tolist() == [n.bit_count() for n in x.tolist()]
    assert lax.population_count(x).tolist() == [n.bit_count() for n in unsigned]
    assert lax.clz(x).tolist() == [bits - n.bit_length() for n in unsigned]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_transposed_convolution_is_the_transpose(padding):
    rng, layout = np.random.default_rng(0), ("NHC", "HIO", "NHC")
    x, w = rng.normal(size=(2, 8, 3)), rng.normal(size=(4, 3, 5))
    y = lax.conv_general_dilated(x, w, [2], padding, dimension_numbers=layout)
    back = lax.conv_transpose(y, w, [2], padding, transpose_kernel=True)
    assert_allclose((back * x).sum(), (y * y).sum())


@pytest.mark.parametrize(
    ("width", "gap", "spacing", "ends", "groups"),
    [(3, 2, 1, (2, 1), 1), (4, 3, 2, (-1, 9), 2), (2, 4, 1, (0, 0), 1), (35, 5, 1, (20, 20), 1)],
)
def test_a_dilated_input_meets_only_the_weights_in_reach(width, gap, spacing, ends, groups):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 8 * groups, 7)), rng.normal(size=(8 * groups, 8, width))
    x[1, 0, 3] = np.nan
    expected = np.zeros((2, len(w), 6 * gap + sum(ends) + 1 - (width - 1) * spacing))
    for i, tap, feature in np.ndindex(7, width, len(w)):
        place, first = i * gap + ends[0] - tap * spacing, feature // 8 * 8
        if 0 <= place < expected.shape[2]:
            expected[:, feature, place] += x[:, first : first + 8, i] @ w[feature, :, tap]
    got = lax.conv_general_dilated(x, w, [1], [ends], [gap], [spacing], None, groups)
    assert_allclose(got, expected, atol=1e-13)


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (2, 4)])
def test_reflections_are_lapacks(shape):
    a = np.random.default_rng(0).normal(size=(2, *shape))
    packed, taus = jnp.linalg.qr(a, "raw")
    for got, wanted in zip((packed, taus), np.linalg.qr(a, "raw")):
        assert_allclose(got, wanted, atol=1e-13)
    q, r = np.linalg.qr(a, "complete")
    assert_allclose(lax.linalg.ormqr(packed.mT, taus, a, transpose=True), r, atol=1e-13)
    assert_allclose(
        lax.linalg.ormqr(packed.mT, taus, a.swapaxes(1, 2), left=False),
        a.swapaxes(1, 2) @ q,
        atol=1e-13,
    )
    _, pivots, order = lax.linalg.lu(a[:, :2, :2])
    assert_array_equal(lax.linalg.lu_pivots_to_permutation(pivots, 2), order)


def test_negative_indices_need_not_wrap():
    x, index = jnp.arange(3.0), np.array([-1, 1])
    assert x.at[index].get(mode="clip", wrap_negative_indices=False).tolist() == [0, 1]
    dropping = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "wrap_negative_indices": False}
    assert x.at[index].set(7, **dropping).tolist() == [0, 7, 2]
