"""Transforms nested in every order around every kind of control flow."""

import itertools

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import grad, jacfwd, jacrev, jit, lax, vmap

X = np.array([0.3, -0.7, 1.1])
BATCH = X + np.linspace(-0.9, 0.9, 7)[:, None] * [1, -1, 0.3]


def scan(x):
    def step(carry, u):
        a, b, count = carry
        return (jnp.sin(a * u) + b, a * x[1], count + 1), jnp.tanh(a) * u * count

    (a, b, _), ys = lax.scan(step, (x[0], 0.0, 0), x, reverse=True)
    return a * b + jnp.sum(ys**2)


def long_scan(x):
    """Has work before and after its recurrence, which the compiler moves out."""

    def step(state, u):
        state = x[0] * state + jnp.exp(jnp.sin(u * x[1]))
        return state, jnp.cos(state) * jnp.tanh(u + x[2])

    last, ys = lax.scan(step, x[2], jnp.linspace(0, 3, 40))
    return last + ys @ jnp.linspace(1, 2, 40)


def while_loop(x):
    def body(carry):
        t, y = carry
        return t + 0.61 + 0.3 * x[0] ** 2, y + 0.2 * jnp.sin(y[::-1]) * x

    t, y = lax.while_loop(lambda carry: carry[0] < 2, body, (0.0, x))
    return t * jnp.sum(y**2)


def no_iterations(x):
    return jnp.sum(lax.while_loop(lambda y: y[2] > 9, jnp.sin, x) ** 3)


def in_place(x):
    def body(i, table):
        return table.at[i].set(jnp.sin(table[i - 1]) * x[i % 3] + x[0])

    return jnp.sum(lax.fori_loop(1, 6, body, jnp.ones(200))[:6] ** 2)


def cheap_branches(x):
    branches = [lambda y: y[0] * jnp.exp(y[1]), lambda y: 2.0, lambda y: jnp.sin(y @ y) * x[2]]
    return lax.switch(jnp.floor(2 * x[0] + 0.9).astype(int), branches, x)


def loops_in_branches(x):
    return lax.cond(x[0] > 0.1, while_loop, scan, x)


def loops_in_scan(x):
    return jnp.sum(lax.scan(lambda y, u: (x * jnp.sin(loops_in_branches(y * u)), y), x, x)[1] ** 2)


def while_in_while(x):
    def body(carry):
        return carry[0] + 1, carry[1] * jnp.cos(0.1 * while_loop(carry[1]))

    return jnp.prod(lax.while_loop(lambda carry: carry[0] < 2, body, (0, x))[1])


def mapped_loops(x):
    return jnp.sum(vmap(lambda s: while_loop(x * s) * s)(jnp.array([0.5, 1.0, 1.2]) + x[1] / 9))


def sparse_reads(x):
    """Reads single elements of a large array from inside a map, loops and branches."""
    table = jnp.sin(jnp.outer(jnp.linspace(0, 3, 700), x)).ravel()

    def member(i):
        def body(j, total):
            inner = lax.while_loop(lambda t: t < 1.5, lambda t: t + 1 + table[i + j] ** 2 / 9, 0.0)
            return lax.cond(j > 0, lambda: total * table[i * j] + inner, lambda: total + table[j])

        return lax.fori_loop(0, 3, body, table[i])

    return jnp.sum(vmap(member)(jnp.arange(100, 900, 200)) ** 2) + table[500]


def checkpointed(x):
    inner = ebbtide.checkpoint(lambda y: jnp.sin(y * while_loop(y) / 9) * x[0])
    return jnp.sum(lax.scan(ebbtide.checkpoint(lambda y, _: (inner(y), y)), inner(x), None, 2)[0])


def inner_gradient(x):
    return jnp.sum(lax.fori_loop(0, 2, lambda _, y: y - 0.02 * grad(while_loop)(y), x) ** 2)


@ebbtide.custom_jvp
def softplus(x):
    return jnp.log1p(jnp.exp(x))


softplus.defjvps(lambda t, _, x: t / (1 + jnp.exp(-x)))


@ebbtide.custom_vjp
def product(x, y):
    return x * y


product.defvjp(lambda x, y: (product(x, y), (x, y)), lambda r, g: (g * r[1], g * r[0]))


def custom_rules(x):
    def step(carry, u):
        return product(softplus(carry), u), None

    return lax.scan(step, x[0], x)[0] + jnp.sum(vmap(product, (0, None))(vmap(softplus)(x), x[1]))


PROGRAMS = [
    scan,
    long_scan,
    while_loop,
    no_iterations,
    in_place,
    cheap_branches,
    loops_in_branches,
    loops_in_scan,
    while_in_while,
    mapped_loops,
    sparse_reads,
    checkpointed,
    inner_gradient,
    custom_rules,
]
every_program = pytest.mark.parametrize("f", PROGRAMS)


def assert_close(got, wanted, tolerance=1e-11):
    np.testing.assert_allclose(got, wanted, tolerance, tolerance * np.max(np.abs(wanted)))


@every_program
@pytest.mark.usefixtures("backend")
def test_first_derivatives(f, differences):
    wanted = differences(f, X, 1e-4)
    assert_close(jit(grad(f))(X), wanted, 1e-8)
    assert_close(jit(jacfwd(f))(X), wanted, 1e-8)


@every_program
def test_second_derivatives_in_every_order(f, differences):
    wanted = differences(grad(f), X, 1e-4)
    for outer, inner in itertools.product([jacfwd, jacrev], repeat=2):
        assert_close(outer(inner(f))(X), wanted, 1e-7)


@pytest.mark.parametrize("f", [scan, while_loop, loops_in_branches, custom_rules])
def test_third_derivatives(f, differences):
    wanted = differences(ebbtide.hessian(f), X, 1e-4)
    for outer, middle in itertools.product([jacfwd, jacrev], repeat=2):
        assert_close(outer(middle(grad(f)))(X), wanted, 1e-7)


@every_program
def test_batches_match_a_loop(f):
    one = jit(ebbtide.value_and_grad(f))
    values, slopes = map(np.stack, zip(*map(one, BATCH)))
    assert_close(vmap(f)(BATCH), values)
    assert_close(vmap(grad(f))(BATCH), slopes)
    assert_close(
        grad(lambda xs: vmap(f)(xs) @ jnp.arange(7.0))(BATCH), slopes * np.arange(7)[:, None]
    )
    assert_close(ebbtide.jvp(vmap(f), (BATCH,), (BATCH,))[1], np.sum(slopes * BATCH, 1))
    assert_close(vmap(vmap(f))(BATCH[:6].reshape(2, 3, 3)), values[:6].reshape(2, 3))


@every_program
def test_pullbacks_outlive_their_program(f):
    value, pullback = ebbtide.vjp(f, X)
    assert_close(value, f(jnp.asarray(X)))
    assert_close(pullback(2.0)[0], 2 * grad(f)(X))
    assert_close(ebbtide.linearize(f, X)[1](X), grad(f)(X) @ X)


def power(x, n):
    return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]


def test_derivatives_of_a_power_to_the_fourth_order():
    f, wanted = power, 1.1**7
    for order in range(4):
        f, wanted = grad(f), wanted * (7 - order) / 1.1
        assert_close(f(1.1, 7), wanted)


def test_members_run_for_different_times():
    n = np.arange(11)
    assert_close(vmap(grad(power), (None, 0))(1.1, n), n * 1.1 ** (n - 1.0))
    assert_close(grad(lambda x: vmap(power, (None, 0))(x, n).sum())(1.1), n @ 1.1 ** (n - 1.0))


def test_a_result_that_no_member_changes_stays_unbatched():
    def f(x):
        return lax.while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 2, c[1] * x), (0, 1.0))

    count, y = vmap(f, out_axes=(None, 0))(X)
    assert count.shape == () and count == 6
    assert_close(y, X**3)


def test_a_long_while_loop_is_reversed_in_bounded_memory():
    size, steps = 20_000, 700  # Its states would take 112 MB.

    def decay(rate):
        def body(carry):
            return carry[0] + 1, carry[1] / (1 + rate * carry[1])

        return lax.while_loop(lambda c: c[0] < steps, body, (0, jnp.ones(size)))[1].mean()

    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 48 * 2**20):
        assert_close(grad(decay)(0.01), -steps / (1 + 0.01 * steps) ** 2)


def test_a_map_of_checkpoints_keeps_no_rows():
    def loss(w):
        row = ebbtide.checkpoint(
            lambda s: lax.fori_loop(0, 2, lambda _, y: jnp.sin(y), s * w).sum()
        )
        return vmap(row)(jnp.linspace(0, 1, 400)).sum()

    w, s = np.linspace(0, 1, 5000), np.linspace(0, 1, 400)[:, None]  # A row of each is 16 MB.
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + 6 * 2**20):
        assert_close(grad(loss)(w), np.sum(s * np.cos(s * w) * np.cos(np.sin(s * w)), 0))


def test_deeply_nested_loops_do_not_take_exponential_time():
    def nested(x, depth):
        if depth == 0:
            return x * x
        return lax.scan(lambda total, _: (total + nested(x, depth - 1), None), 0.0, None, 1)[0]

    assert grad(nested)(jnp.float64(3.0), 30) == 6


def test_effects_happen_once_in_the_forward_pass():
    seen = []

    def f(x):
        def body(carry):
            ebbtide.debug.callback(lambda i: seen.append(int(i)), carry[0])
            return carry[0] + 1, jnp.sin(carry[1])

        return ebbtide.checkpoint(lambda y: lax.while_loop(lambda c: c[0] < 3, body, (0, y))[1])(x)

    for transform in (grad, jacfwd, ebbtide.hessian):
        seen.clear()
        transform(f)(0.5)
        assert seen == [0, 1, 2]
