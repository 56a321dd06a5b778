"""Transposes, windows, flips and paddings give what NumPy gives, however their loops are arranged.

Values are whole numbers, so results must be equal.
"""

import itertools

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax

TYPES = ["float32", "float64", "int64", "int8", "uint8", "uint16", "complex64"]


def whole_numbers(shape, dtype):
    x = np.random.default_rng(shape).integers(-120, 120, (2, *shape))
    return (x[0] + 1j * x[1] if dtype == "complex64" else x[0]).astype(dtype)


def assert_as_numpy(formulas, *arrays):
    found = ebbtide.jit(lambda *traced: formulas(jnp, *traced))(*arrays)
    for ours, expected in zip(found, formulas(np, *arrays), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("dtype", [*TYPES, "bool"])
@pytest.mark.parametrize("shape", [(67, 31), (16, 2057), (9, 133, 29), (8, 15, 16, 19), (701, 403)])
def test_every_transpose(shape, dtype):
    x = whole_numbers(shape, dtype)
    for order in itertools.permutations(range(len(shape))):
        assert_as_numpy(lambda _, x, order=order: [x.transpose(order)], x)


TURNED = {
    "beside itself": lambda xp, x: x + x.T,
    "rotated": lambda xp, x: xp.rot90(x) - xp.rot90(x, 3),
    "strided": lambda xp, x: x[1::2, ::-2].T + x[::2, 197:],
    "shifted": lambda xp, x: x.T[1:] - x.T[:-1],
    "padded": lambda xp, x: xp.pad(x.T, ((2, 1), (0, 3))),
    "across a border": lambda xp, x: xp.tile(x, (6, 1)).T[:16] + 1,
    "rolled": lambda xp, x: xp.roll(xp.tile(x, (6, 1)).T, 3, 0)[:16] + 1,
    "widened": lambda xp, x: x.T.astype("complex128") * 2,
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", TURNED)
def test_work_on_a_transpose(name, dtype):
    assert_as_numpy(lambda xp, x: [TURNED[name](xp, x)], whole_numbers((393, 393), dtype))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(176, 192), (177, 192), (512, 528), (32, 23, 48), (16, 48, 48)])
def test_reductions_beside_a_transpose(shape, dtype):
    for order in itertools.permutations(range(len(shape))):
        x = whole_numbers(shape, dtype) % 7
        y = whole_numbers(x.transpose(order).shape, dtype) % 5

        def formulas(_, x, y, order=order):
            z = x.transpose(order) * y
            return z, z.sum(), z.sum(0), z.sum(-1), z.max((-2, -1)), (z - y).min(-2)

        assert_as_numpy(formulas, x, y)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("channels", range(2, 10))
def test_channels_moved_to_the_front(channels, dtype):
    def formulas(xp, x):
        planes = x.transpose(0, 3, 1, 2)
        return planes, planes[:, ::-1] * 3, xp.pad(x.reshape(-1, channels).T, 5), x[0].T.sum(1)

    assert_as_numpy(formulas, whole_numbers((3, 23, 247, channels), dtype))


@pytest.mark.parametrize("side", [192, 195])
def test_a_transpose_is_added_only_once(side):
    x = whole_numbers((side, side), "float32")
    summed = ebbtide.jit(lambda x: lax.fori_loop(0, 3, lambda i, c: c + (x * i).T, x))(x)
    np.testing.assert_array_equal(summed, x + 3 * x.T)
    added = ebbtide.jit(lambda x: jnp.pad(x, 1).at[1:-1, 1:-1].add(x.T))(x)
    np.testing.assert_array_equal(added, np.pad(x + x.T, 1))


def random_move(rng, shape):
    """A function of an array module and an array of this shape."""
    axis, other = (int(a) for a in rng.integers(len(shape), size=2))
    length, few = shape[axis], int(rng.integers(1, 4))
    part = slice(int(rng.integers(length // 4 + 1)), None, few)
    places, order = rng.integers(length, size=length), tuple(rng.permutation(len(shape)).tolist())
    borders = [
        tuple(rng.integers(3, size=2).tolist()) if a in (axis, other) else (0, 0) for a in order
    ]
    factor = next((f for f in (2, 3, 5) if length % f == 0), 1)
    moves = [
        lambda xp, x: x.transpose(order),
        lambda xp, x: xp.flip(x, tuple({axis, other})),
        lambda xp, x: x[(slice(None),) * axis + (part,)],
        lambda xp, x: xp.roll(x, few, axis) - x,
        lambda xp, x: xp.pad(x, borders),
        lambda xp, x: xp.take(x, places, axis),
        lambda xp, x: xp.concatenate([x, x * 3], axis),
        lambda xp, x: x - x.max(axis, keepdims=True),
        lambda xp, x: x.reshape(*shape[:axis], -1, factor, *shape[axis + 1 :]),
        lambda xp, x: x.reshape(*shape[:axis], -1, *shape[axis + 2 :]),
        lambda xp, x: xp.stack([x, -x], axis).min(other),
        lambda xp, x: x.sum(tuple({axis, other}), dtype=x.dtype, keepdims=True) + x,
        lambda xp, x: xp.repeat(x, few, axis),
    ]
    return moves[rng.integers(len(moves))]


@pytest.mark.parametrize("seed", range(300))
def test_random_chains_of_moves(seed):
    rng = np.random.default_rng(seed)
    shapes = [(137, 90, 3), (5, 18, 67), (300, 2, 3), (34, 1, 30, 48), (210, 166), (3, 4, 270, 2)]
    x = whole_numbers(shapes[seed % len(shapes)], rng.choice(["int64", "int32", "int8", "uint8"]))
    moves, expected = [], x
    for _ in range(rng.integers(2, 6)):
        moves.append(random_move(rng, expected.shape))
        expected = moves[-1](np, expected)

    def chain(x):
        for move in moves:
            x = move(jnp, x)
        return x

    np.testing.assert_array_equal(ebbtide.jit(chain)(x), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_images(channels, dtype):
    def formulas(xp, x):
        borders = (2, 1), (1, 3), (0, 0)
        return (
            x[:, ::-1],
            x[::-1, ::-1, ::-1],
            xp.pad(x, borders),
            x[:, ::-1, 1],
            x[1:, 2:] - x[:-1, :-2],
        )

    assert_as_numpy(formulas, whole_numbers((7, 301, channels), dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
@pytest.mark.parametrize("width", [3, 13, 37])
@pytest.mark.parametrize(("first", "hop", "beyond"), [(0, 1, 0), (0, 1, 1), (-1, 1, 0), (2, 3, 0)])
def test_sliding_windows(first, hop, beyond, width, dtype):
    x = whole_numbers((1501,), dtype)
    count = (len(x) - width - first) // hop + 1 + beyond

    def windows(x):
        starts = first + hop * jnp.arange(count)
        places = starts[:, None] + jnp.arange(width)
        sliced = ebbtide.vmap(lambda i: lax.dynamic_slice(x, (i,), (width,)))(starts)
        return sliced, x[places], x[len(x) - 1 - places].max(1)

    starts = first + hop * np.arange(count)
    places = starts[:, None] + np.arange(width)
    inside = np.minimum(starts % len(x), len(x) - width)[:, None] + np.arange(width)
    last = len(x) - 1
    expected = x[inside], x[np.minimum(places, last)], x[np.minimum(last - places, last)].max(1)
    for ours, theirs in zip(ebbtide.jit(windows)(x), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("origin", [1_700_000_000, 1_700_000_000 * 10**9, -(2**62)])
def test_a_window_that_starts_at_a_timestamp(origin):
    def window(x, time):
        return x[jnp.clip(time, origin, origin + 400) + jnp.arange(1100) - origin]

    x, time = whole_numbers((1501,), "float64"), np.int64(origin + 7)
    np.testing.assert_array_equal(ebbtide.jit(window)(x, time), x[7:1107])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_patches_at_starts_that_are_data(channels, dtype):
    images = whole_numbers((31, 29, 41, *channels), "float32")
    starts = np.random.default_rng(0).integers(0, 40, (31, 2)).astype(dtype)
    starts[3] = np.iinfo(dtype).max
    crop = lambda x, at: lax.dynamic_slice(
        x, (*at, *[0 * at[0]] * len(channels)), (9, 19, *channels)
    )
    expected = [x[i : i + 9, j : j + 19] for x, (i, j) in zip(images, np.minimum(starts, (20, 22)))]
    np.testing.assert_array_equal(ebbtide.jit(ebbtide.vmap(crop))(images, starts), expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_comparisons_of_counters_that_may_wrap(dtype):
    def formulas(xp):
        i, top = xp.arange(2001, dtype=dtype), int(np.iinfo(dtype).max)
        tests = [i < 2000, i < 2001, i <= 0, i >= 0, i > 0, 5 - i <= 5, i * -3 < 0]
        wrapped = [i + (top - 2000) >= 0, i + (top - 1999) >= 0, i * (top // 1000) >= 0]
        narrowed = (i.astype("int64") * 2**21).astype("int32") >= 0
        return (
            *tests,
            *wrapped,
            narrowed,
            xp.minimum(i, 1999),
            xp.clip(i, 0, 2000),
            xp.maximum(i, 2000),
        )

    assert_as_numpy(formulas)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_are_wrapped_wherever_it_shows(dtype):
    def formulas(xp, x):
        y = x * x * 77 + x
        stencil = y[1:, 2:] - 4 * y[:-1, :-2] + (~xp.roll(y, 1, 1) ^ -y)[1:, 1:-1]
        joined = xp.concatenate([stencil, -stencil], 1)
        return (
            stencil,
            stencil > 3,
            stencil // 3,
            stencil >> 2,
            joined,
            joined.astype("float32"),
            (y & 15) + y,
        )

    assert_as_numpy(formulas, whole_numbers((37, 71), dtype))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int8"])
@pytest.mark.parametrize("shape", [(37, 3), (41, 29), (301, 67)])
def test_every_kind_of_step_reads_narrow_arguments(shape, dtype):
    x = whole_numbers(shape, dtype)
    rows, square = np.arange(3 * len(x)) % len(x), x[: shape[1]]
    halved = lambda row: lax.while_loop(lambda r: r.max() > 1, lambda r: r // 2, row)
    running = lambda x: lax.scan(lambda c, row: (c + row, c), x[0], x)[1]
    halves = x.copy()
    for _ in range(16):
        halves[halves.max(1) > 1] //= 2
    cases = [
        (lambda x: x, x),
        (lambda x: x @ x[: shape[1]], x @ square),
        (lambda x: x[rows], x[rows]),
        (lambda x: x[rows, 1], x[rows, 1]),
        (lambda x: x.at[np.arange(len(x))].add(x), x + x),
        (lambda x: x.at[1:].set(x[:-1]), np.concatenate([x[:1], x[:-1]])),
        (lambda x: jnp.sort(x, 1), np.sort(x, 1)),
        (lambda x: jnp.cumsum(x, 0, dtype), np.cumsum(x, 0, dtype)),
        (running, np.cumsum(x, 0, dtype) - x + x[0]),
        (lambda x: lax.scan(lambda c, row: (row, c), x[0], x)[1][1:], x[:-1]),
        (ebbtide.vmap(halved), halves),
        (lambda x: lax.cond(x[0, 0] == x[0, 0] // 1, lambda x: x, lambda x: -x, x), x),
        (lambda x: lax.fori_loop(0, 3, lambda _, c: c[::-1], x), x[::-1]),
        (lambda x: jnp.concatenate([x.ravel()[:5], x[1], x[0]]), np.r_[x.ravel()[:5], x[1], x[0]]),
    ]
    for function, expected in cases:
        np.testing.assert_array_equal(ebbtide.jit(function)(x), expected)
        np.testing.assert_array_equal(function(jnp.asarray(x)), expected)
