"""Integers of every width and half-precision floats, against NumPy."""

import itertools
import pickle

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
import ebbtide.ops
from ebbtide import lax, random

rng = np.random.default_rng(0)
INTEGERS = ["int8", "uint8", "int16", "uint16", "uint64"]


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    if request.param == "bfloat16":
        return np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    return np.dtype(request.param)


def integers(dtype, size):
    limits = np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, size, dtype, endpoint=True)
    x[::3] = rng.integers(1, 8, len(x[::3]))
    return np.where(x == 0, 1, x).astype(dtype)


def same(got, wanted):
    assert got.dtype == wanted.dtype
    wide = np.float64 if wanted.dtype.kind in "fV" else wanted.dtype
    np.testing.assert_array_equal(np.asarray(got).astype(wide), wanted.astype(wide))


@pytest.mark.parametrize("size", [1, 3, 45])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_after_each_operation(dtype, size):
    def formulas(xp, x, y):
        count = y % 8
        arithmetic = x * y // y, (x + y) % y, x - y < x, -x, abs(x), ~x, x**3, x << count >> 1
        order = xp.maximum(x, y), x.min(), xp.sort(x), x.argmax()
        return *arithmetic, *order, x.sum(), xp.cumsum(x, dtype=dtype), x @ y, x.astype("f4"), x, x

    x, y = integers(dtype, size), integers(dtype, size)
    with np.errstate(all="ignore"):
        wanted = formulas(np, x, y)
    for got in (formulas(jnp, jnp.asarray(x), y), ebbtide.jit(lambda *a: formulas(jnp, *a))(x, y)):
        for pair in zip(got, wanted, strict=True):
            same(*pair)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_saturate(dtype):
    limits, x = np.iinfo(dtype), np.array([-1e30, np.nan, 3.9, 1e30])
    wanted = [limits.min, 0, 3, limits.max]
    assert jnp.asarray(x).astype(dtype).tolist() == wanted
    assert [ebbtide.jit(lambda v=v: jnp.full((), v, dtype))().item() for v in x.tolist()] == wanted


@pytest.mark.parametrize("dtype", INTEGERS)
def test_updates_and_loops(dtype):
    x, places = integers(dtype, 20), rng.integers(0, 5, 20)
    for method, ufunc in [("add", np.add), ("min", np.minimum), ("mul", np.multiply)]:
        wanted = x.copy()
        ufunc.at(wanted, places, x)
        same(getattr(jnp.asarray(x).at[places], method)(x), wanted)
    same(lax.scan(lambda total, v: (total + v,) * 2, x[0] * 0, x)[1], np.cumsum(x, dtype=dtype))
    same(ebbtide.jit(lambda x: ebbtide.pure_callback(np.flip, x, x))(x), x[::-1])


def test_every_half_survives_a_program(half):
    bits = np.arange(2**16, dtype=np.uint16)
    x = bits.view(half)
    with np.errstate(invalid="ignore"):
        same(jnp.asarray(x).astype("f4"), x.astype("f4"))
        is_number = ~np.isnan(x)
    same(jnp.asarray(x)[::-1].view("u2")[::-1][is_number], bits[is_number])


def test_halves_round_after_each_operation(half):
    with np.errstate(all="ignore"):
        wide = (rng.normal(size=4000) * 10 ** rng.uniform(-9, 6, 4000)).astype("f4")
        x, y = wide.astype(half), wide[::-1].astype(half)
        same(jnp.asarray(wide).astype(half), x)
        same(ebbtide.jit(lambda x, y: (x * y + x) / y)(x, y), (x * y + x) / y)
        literals = ebbtide.jit(
            lambda: jnp.stack([jnp.full((), v, half) for v in wide[:99].tolist()])
        )
        same(literals(), x[:99])


def test_halves_are_summed_and_differentiated(half):
    x = jnp.ones(5000, half)
    assert x.mean() == 1
    same(x.sum(), np.asarray(5000).astype(half))
    gradient = ebbtide.grad(lambda x: jnp.logaddexp(x, 1).sum())(x)
    same(gradient, np.full(5000, 0.5).astype(half))
    same(pickle.loads(pickle.dumps(x)), np.asarray(x))


def test_promotion_follows_the_lattice():
    edges = {"?": "i1 u1", "u1": "u2 i2", "u2": "u4 i4", "u4": "u8 i8", "u8": "f2", "i1": "i2"}
    edges |= {"i2": "i4", "i4": "i8", "i8": "f2", "f2": "f4", "f4": "f8 c8", "f8": "c16"}
    edges |= {"c8": "c16", "c16": ""}

    def above(name):
        return {name}.union(*map(above, edges[name].split()))

    for a, b in itertools.product(edges, edges):
        (least,) = (name for name in edges if above(name) == above(a) & above(b))
        is_weak = least == "f2" and "f2" not in (a, b)
        result = jnp.zeros((), a) * jnp.zeros((), b)
        assert (result.dtype, result.weak_type) == ("f8" if is_weak else least, is_weak)
        assert jnp.promote_types(a, b) == result.dtype
    assert [(jnp.int8(1) + x).dtype for x in (1, 1.0, 1j)] == ["i1", "f8", "c16"]
    assert [(jnp.float16(1) + x).dtype for x in (1, 1.0, 1j)] == ["f2", "f2", "c8"]


def test_views_change_the_last_axis():
    x = integers("uint16", 24).reshape(3, 8)
    for dtype in ("u1", "i2", "i4", "u8"):
        same(jnp.asarray(x).view(dtype), x.view(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_random_integers_fill_their_range(dtype):
    draws = random.randint(random.key(0), (2000,), 120, 128, dtype)
    assert draws.dtype == dtype
    assert set(draws.tolist()) == set(range(120, 128))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_narrow_indices_reach_along_long_axes(dtype):
    x, places = np.arange(70_000.0), np.array([5, 127, 0, -3 if dtype[0] == "i" else 3], dtype)
    for f in (lambda x, i: jnp.asarray(x)[i], ebbtide.jit(lambda x, i: x[i])):
        same(f(x, places), x[places])
    same(lax.dynamic_slice(x, (places[3],), (2,)), x[places[3] :][:2])
    same(jnp.bincount(places[:3]), np.bincount(places[:3].astype(int)))
    assert ebbtide.ops.segment_sum(x[1:4], places[:3], 70_000)[127] == 2


def test_a_number_that_does_not_fit_is_never_wrapped():
    codes = jnp.int8([100, -100])
    assert (codes < 200).tolist() == (codes != 156).tolist() == [True, True]
    assert jnp.clip(codes, -300, 300).tolist() == [100, -100]
    assert jnp.hypot(codes, 1000)[0] == pytest.approx(np.hypot(100, 1000))
    assert not jnp.isin(codes, 356).any()
    assert not ebbtide.jit(jnp.equal)(codes, 356).any()
    assert jnp.searchsorted(codes[::-1], 200) == 2
    assert jnp.interp(200, codes[::-1], np.array([0.0, 1.0])) == 1
    assert [x.item() for x in jnp.unravel_index(codes[0], (300, 30))] == [3, 10]
    assert (codes & 0xFF).tolist() == [100, -100]
    for f in (jnp.add, jnp.mod, jnp.maximum, lambda x, n: jnp.where(x > 0, x, n)):
        with pytest.raises(ValueError, match="200 does not fit in int8"):
            f(codes, 200)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_unsigned_numbers_are_above_negative_ones(dtype):
    counts = jnp.asarray(np.array([0, 7, np.iinfo(dtype).max], dtype))
    assert (counts > -1).all()
    assert not (counts <= -3).any()
    same(jnp.maximum(-1, counts), np.asarray(counts))
    with pytest.raises(ValueError, match=f"does not fit in {dtype}"):
        jnp.minimum(counts, -1)


@pytest.mark.parametrize("order", ["big", "little"])
def test_packing_bits(order):
    flags = rng.random((3, 21)) < 0.5
    for axis in (None, 0, -1):
        packed = np.packbits(flags, axis, order)
        same(jnp.packbits(flags, axis, order), packed)
        for count in (None, 5, -2, 200):
            same(
                jnp.unpackbits(packed, axis, count, order),
                np.unpackbits(packed, axis, count, order),
            )


def test_reducing_precision_rounds_as_a_narrower_type_does():
    x = (rng.normal(size=500) * 10 ** rng.uniform(0, 6, 500)).astype("f4")
    with np.errstate(over="ignore"):
        same(lax.reduce_precision(x, 5, 10), x.astype("f2").astype("f4"))
