"""Tiny eager operations skip the compiler, and must give the bits that a program gives."""

import itertools

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, random

DTYPES = ["bool", "int32", "int64", "uint32", "float32", "float64"]
VALUES = [0, -0.0, 1, -1, 0.3, -2.5, 33, 1e-40, 3e9, -(2.0**31), 2.0**63, np.inf, -np.inf, np.nan]
UNARY = ["negative", "abs", "floor", "rint", "sqrt", "sign", "exp", "log", "tanh", "sin", "isnan"]
BINARY = ["add", "subtract", "multiply", "divide", "floor_divide", "mod", "minimum", "maximum"]
BINARY += ["less", "equal", "power", "arctan2", "left_shift", "right_shift", "bitwise_xor"]


def samples(dtype):
    with np.errstate(all="ignore"):
        return np.array(VALUES).astype(dtype)


def assert_as_compiled(f, *args):
    try:
        wanted = np.asarray(ebbtide.jit(f)(*args))
    except TypeError:
        return
    found = np.asarray(f(*map(jnp.asarray, args)))
    np.testing.assert_array_equal(found, wanted, strict=True)
    is_number = found == found
    np.testing.assert_array_equal(np.signbit(found) & is_number, np.signbit(wanted) & is_number)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic(dtype):
    x = samples(dtype)
    for name, value in itertools.product(UNARY, x):
        assert_as_compiled(getattr(jnp, name), value)
    for name, value in itertools.product(BINARY, x):
        assert_as_compiled(getattr(jnp, name), x, value)
        assert_as_compiled(getattr(jnp, name), value, x[4])
    for target in DTYPES:
        assert_as_compiled(lambda x, target=target: x.astype(target), x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1:, 3::-2],
        lambda x: x.reshape(4, 6),
        lambda x: jnp.broadcast_to(x[:, :1], (2, 2, 2, 4)),
        lambda x: jnp.concatenate([x, x[:, :0], x[:, 1:]], 1),
        lambda x: x.at[1, ::-2, 1:3].set(x[0, :2, :2]),
        lambda x: jnp.where(x[0] > 1, x, 0.1),
        lambda x: jnp.arange(4, dtype=x.dtype if x.dtype != bool else int) + x,
    ],
)
def test_rearranging(f, dtype):
    assert_as_compiled(f, (np.arange(24) % 7).reshape(2, 3, 4).astype(dtype))


@pytest.mark.parametrize("start", [-9, -1, 2, 9])
def test_windows_are_clamped(start):
    x = np.arange(5.0)
    assert_as_compiled(lambda x, i: lax.dynamic_slice(x, [i], [2]), x, start)
    assert_as_compiled(lambda x, i: lax.dynamic_update_slice(x, x[:2] + 7, [i]), x, start)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (64,), (65,)])
def test_a_constant_key_gives_the_draws_of_a_traced_one(shape):
    for seed in range(20):
        key = random.PRNGKey(seed * 2**40 + seed)
        assert_as_compiled(lambda key: random.normal(key, shape), key)
        assert_as_compiled(lambda key: random.split(key, shape), key)
        assert_as_compiled(random.fold_in, key, np.uint32(2**32 - 1 - seed))
