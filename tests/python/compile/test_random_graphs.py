"""Seeded random programs give the same answers in NumPy, the interpreter and native code.

Values are small whole numbers, so every order of summation is exact and results must be equal.
Set RANDOM_GRAPHS=START:STOP to try other seeds.
"""

import math
import os
import random

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:150").split(":")))
LENGTHS = [1, 2, 3, 3, 4, 5, 8, 13, 17, 33, 70]
MOST_ELEMENTS = 3000


class WithNumPy:
    xp = np

    @staticmethod
    def write(x, index, part, add):
        x = np.array(x)
        if add:
            np.add.at(x, index, part)
        else:
            x[index] = part
        return x

    @staticmethod
    def scan(step, carry, xs, reverse):
        ys = []
        for x in xs[::-1] if reverse else xs:
            carry, y = step(carry, x)
            ys.append(y)
        return carry, np.stack(ys[::-1] if reverse else ys)

    @staticmethod
    def while_loop(test, step, carry):
        while test(carry):
            carry = step(carry)
        return carry

    @staticmethod
    def switch(index, branches, operand):
        return branches[int(np.clip(index, 0, len(branches) - 1))](operand)

    @staticmethod
    def vmap(function, xs):
        return np.stack([function(x) for x in xs])


class WithEbbtide:
    xp = jnp
    while_loop = staticmethod(lax.while_loop)
    switch = staticmethod(lax.switch)

    @staticmethod
    def write(x, index, part, add):
        return x.at[index].add(part) if add else x.at[index].set(part)

    @staticmethod
    def scan(step, carry, xs, reverse):
        return lax.scan(step, carry, xs, reverse=reverse)

    @staticmethod
    def vmap(function, xs):
        return ebbtide.vmap(function)(xs)


class Program:
    """Its choices depend on the seed and on shapes alone, so every engine makes the same ones."""

    def __init__(self, engine, seed, values, depth=0):
        self.engine, self.xp, self.depth = engine, engine.xp, depth
        self.random = random.Random(seed)
        self.values = list(values)
        self.dtype = values[0].dtype

    def grow(self, count):
        moves = [self.elementwise] * 4 + [self.view, self.reduce, self.join, self.product]
        moves += [self.slice, self.gather, self.update, self.scatter, self.generate]
        if self.depth < 3:
            moves += [self.scan, self.while_loop, self.switch, self.vmap, self.vmap]
        for _ in range(count):
            made = self.random.choice(moves)()
            for value in made if isinstance(made, tuple) else (made,):
                if value.size <= MOST_ELEMENTS:
                    self.values.append(self.xp.asarray(value).astype(self.dtype))
        return self

    def pick(self, ranked=False):
        value = self.random.choice(self.values[-3:] if self.random.random() < 0.6 else self.values)
        return value[None] if ranked and not value.ndim else value

    def shaped(self, shape):
        same = [value for value in self.values if value.shape == tuple(shape)]
        if same and self.random.random() < 0.8:
            return self.random.choice(same[-3:])
        value, size = self.pick(), math.prod(shape)
        if shape and self.random.random() < 0.3:
            row = self.shaped([n if self.random.random() < 0.5 else 1 for n in shape][1:])
            return self.xp.broadcast_to(row, shape)
        return self.xp.tile(value.ravel(), -(-size // value.size))[:size].reshape(shape)

    def index(self, length, shape=()):
        x = self.shaped(shape)
        return self.xp.abs(self.xp.where(x == x, self.bounded(x), 0).astype("int32") * 7) % length

    def bounded(self, x):
        return self.xp.minimum(self.xp.maximum(x, 0 if self.dtype == np.uint32 else -9), 9)

    def elementwise(self):
        xp, x = self.xp, self.pick()
        y, z = self.shaped(x.shape[self.random.randint(0, 1) :]), self.shaped(x.shape)
        formulas = [
            lambda: self.bounded(x + y),
            lambda: self.bounded(x * y - z),
            lambda: xp.where(x < y, z, x),
            lambda: xp.where((x == y) | (z >= 2), y, z),
            lambda: xp.maximum(x, y),
            lambda: xp.where(x < y, xp.fmod(x, 3), z),
            lambda: self.bounded(xp.abs(x) + (y != z)),
        ]
        return self.random.choice(formulas)()

    def generate(self):
        n = self.random.choice(LENGTHS)
        return self.random.choice([self.xp.eye, lambda n: self.xp.arange(n) % 5, self.xp.ones])(n)

    def view(self):
        x = self.pick(ranked=True)
        if self.random.random() < 0.5:
            return x.transpose(self.random.sample(range(x.ndim), x.ndim))
        if x.ndim < 4 and self.random.random() < 0.4:
            return self.xp.stack([x] * 2, -1) + self.shaped((2,)) * 0
        rows = self.random.choice([n for n in range(1, 20) if x.size % n == 0])
        return x.reshape(rows, -1)

    def reduce(self):
        x = self.pick(ranked=True)
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim)))
        fold = self.random.choice([self.xp.sum, self.xp.sum, self.xp.max, self.xp.min])
        if self.random.random() < 0.15:
            return self.xp.any(x > 3, axes)
        return self.bounded(fold(x, axes).astype(self.dtype))

    def join(self):
        x = self.pick(ranked=True)
        axis, shape = self.random.randrange(x.ndim), list(x.shape)
        shape[axis] = self.random.choice(LENGTHS[:6])
        return self.xp.concatenate([self.shaped(shape), x, x][: self.random.randint(2, 3)], axis)

    def product(self):
        x = self.pick(ranked=True)
        batch = x.shape[:-2] if self.random.random() < 0.5 and x.size < 500 else ()
        y = self.shaped((*batch, x.shape[-1], self.random.choice(LENGTHS[:9])))
        if x.ndim == 2 and self.random.random() < 0.4:
            return self.bounded(y.T @ x.T)
        return self.bounded(x @ y)

    def window(self, x):
        def along(length):
            first = self.random.randrange(length)
            return slice(first, None, self.random.choice([1, 1, 2, -1]))

        return tuple(along(n) if self.random.random() < 0.6 else slice(None) for n in x.shape)

    def slice(self):
        x = self.pick(ranked=True)
        return x[self.window(x)] if self.random.random() < 0.6 else x[self.index(len(x))]

    def gather(self):
        x = self.pick(ranked=True)
        shape = (self.random.choice(LENGTHS[:9]),)
        indexed = x.shape[: self.random.randint(1, 2)]
        return x[tuple(self.index(length, shape) for length in indexed)]

    def update(self):
        x = self.pick(ranked=True)
        index = self.window(x) if self.random.random() < 0.5 else self.index(len(x))
        add = self.random.random() < 0.3
        changed = self.engine.write(x, index, self.shaped(x[index].shape), add)
        return self.bounded(changed) if add else changed

    def scatter(self):
        x = self.pick(ranked=True)
        index = self.index(len(x), (self.random.choice(LENGTHS[:9]),))
        return self.bounded(self.engine.write(x, index, self.shaped(x[index].shape), True))

    def body(self):
        seed, shared, count = self.random.random(), self.values[-4:], self.random.randint(0, 4)
        return lambda *args: Program(self.engine, seed, [*shared, *args], self.depth + 1).grow(
            count
        )

    def like(self, values):
        return tuple(self.shaped(value.shape) for value in values)

    def pair(self):
        """Often of one shape, so that a body can swap them."""
        first = self.pick()
        return first, self.shaped(first.shape) if self.random.random() < 0.5 else self.pick()

    def some_rows(self):
        x = self.pick(ranked=True)
        return x[: 19 if self.depth == 0 else 3]

    def scan(self):
        body = self.body()

        def step(carry, x):
            inner = body(x, *carry)
            return inner.like(carry), inner.pick()

        first = self.pair()
        carry, ys = self.engine.scan(step, first, self.some_rows(), self.random.random() < 0.3)
        return (*carry, ys)

    def while_loop(self):
        body = self.body()

        def step(state):
            return (state[0] - 1, *body(*state[1:]).like(state[1:]))

        first = (self.index(4).astype("int32"), *self.pair())
        return self.engine.while_loop(lambda state: state[0] > 0, step, first)[1:]

    def switch(self):
        def branch(body):
            return lambda operands: body(*operands).like(operands)

        branches = [branch(self.body()) for _ in range(self.random.randint(2, 3))]
        return self.engine.switch(self.index(5) - 1, branches, self.pair())

    def vmap(self):
        body = self.body()

        def member(x):
            inner = body(x)
            if self.depth < 2:
                inner.values += inner.random.choice([inner.while_loop, inner.scan, inner.switch])()
            return inner.pick()

        return self.engine.vmap(member, self.some_rows())


def inputs_for(seed, dtype):
    rng = np.random.default_rng(seed)
    shapes = [rng.choice(LENGTHS[: 12 - 2 * rank], rank) for rank in rng.integers(0, 4, 3)]
    lowest = 0 if dtype == np.uint32 else -4
    inputs = [np.asarray(rng.integers(lowest, 5, shape)).astype(dtype) for shape in shapes]
    if np.issubdtype(dtype, np.floating) and seed % 4 == 0:
        for special in (np.nan, np.inf, -np.inf, -0.0):
            x = inputs[rng.integers(3)]
            x.flat[rng.integers(x.size)] = special
    return inputs


def outputs_of(engine, seed, inputs):
    return Program(engine, seed, inputs).grow(10).values[-5:]


@pytest.fixture
def restored_backend():
    backend = ebbtide.get_backend()
    yield
    ebbtide.set_backend(backend)


@pytest.mark.usefixtures("restored_backend")
@pytest.mark.parametrize("seed", SEEDS)
def test_numpy_and_both_back_ends_agree(seed):
    dtype = [np.float64, np.float32, np.int32, np.float64, np.int64, np.float32, np.uint32][
        seed % 7
    ]
    inputs = inputs_for(seed, dtype)
    with np.errstate(all="ignore"):
        wanted = outputs_of(WithNumPy, seed, inputs)
    compiled = ebbtide.jit(lambda *inputs: outputs_of(WithEbbtide, seed, inputs))
    for backend in ("interpreter", "auto"):
        ebbtide.set_backend(backend)
        for got, expected in zip(compiled(*inputs), wanted, strict=True):
            np.testing.assert_array_equal(got, expected, err_msg=backend, strict=True)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 4 == 1])
def test_forward_and_reverse_derivatives_agree(seed):
    def function(*inputs):
        return outputs_of(WithEbbtide, seed, inputs)

    rng = np.random.default_rng(seed)
    inputs = inputs_for(seed, np.float64)
    tangents = [rng.normal(size=x.shape) for x in inputs]
    outputs, pushed = ebbtide.jvp(function, inputs, tangents)
    cotangents = [rng.normal(size=y.shape) for y in outputs]
    pulled = ebbtide.vjp(function, *inputs)[1](cotangents)
    terms = [np.vdot(a, b) for a, b in zip(pushed, cotangents, strict=True)]
    other_way = sum(np.vdot(a, b) for a, b in zip(pulled, tangents, strict=True))
    assert abs(sum(terms) - other_way) <= 1e-9 * (1 + sum(map(abs, terms)))


def test_an_inner_loop_may_return_the_outer_carries_swapped():
    def step(carry, _):
        a, b, total = carry
        _, p, q = lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + 1, s[2] * 2), (0, b * 1, b)
        )
        return (q, p, total + a), None

    ones = np.ones(20)
    last = lax.scan(step, (ones, ones, ones), None, length=2)[0]
    np.testing.assert_array_equal(last, [12 * ones, 5 * ones, 6 * ones])


def test_a_map_of_one_member_inside_lanes():
    def doubled_past_100(x):
        return lax.while_loop(lambda y: y < 100, lambda y: 2 * y, x)

    def member(row):
        return lax.fori_loop(0, 2, lambda _, y: ebbtide.vmap(doubled_past_100)(y / 4), row)

    got = ebbtide.vmap(member)(np.array([[4.0], [6.0], [7.0]]))
    np.testing.assert_array_equal(got, [[128], [192], [112]])
