"""Primitives, symbolic zeros and batching rules that are written in Python."""

import functools
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide.numpy as jnp
from ebbtide import lax
from ebbtide.compat._finder import stand_in

jax = stand_in("jax")
core, ad, batching, mlir = (
    jax.extend.core,
    *map(functools.partial(getattr, jax.interpreters), ("ad", "batching", "mlir")),
)
SymbolicZero = jax.custom_derivatives.SymbolicZero


def define(name, impl, abstract_eval=lambda x, *_: x):
    primitive = core.Primitive(name)
    primitive.def_impl(impl)
    primitive.def_abstract_eval(abstract_eval)
    return primitive


def multiply_add(log):
    """x y + z, whose impl needs NumPy's arrays, so that only its rules can transform it."""
    p = define("multiply_add", lambda x, y, z: np.asarray(x) * np.asarray(y) + np.asarray(z))

    def jvp(primals, tangents):
        log.append([type(t) is not ad.Zero for t in tangents])
        (x, y, _), (dx, dy, dz) = primals, map(ad.instantiate_zeros, tangents)
        total = dz
        for change, given, factor in ((dx, tangents[0], y), (dy, tangents[1], x)):
            total = total if type(given) is ad.Zero else p.bind(factor, change, total)
        return p.bind(*primals), total

    def transpose(ct, x, y, z):
        log.append([ad.is_undefined_primal(operand) for operand in (x, y, z)])
        return None, p.bind(x, ct, jnp.zeros_like(ct)), ct if ad.is_undefined_primal(z) else None

    ad.primitive_jvps[p], ad.primitive_transposes[p] = jvp, transpose
    batching.defvectorized(p)
    return p


def test_rules_serve_every_transform_and_see_what_is_perturbed_and_linear():
    log = []
    p = multiply_add(log)
    f = lambda x, y: p.bind(x, y, y)
    assert f(2.0, 3.0) == jax.jit(f)(2.0, 3.0) == 9
    assert jax.grad(f)(2.0, 3.0) == 3
    assert log == [[True, False, False], [False, True, False]]
    x = np.arange(3.0)
    assert_allclose(jax.vmap(jax.grad(f, 1), (0, None))(x, 5.0), x + 1)
    assert_allclose(jax.grad(lambda x: jax.vmap(f)(x, x).sum())(x), 2 * x + 1)
    assert jax.hessian(lambda x: f(x, x))(2.0) == 2


@pytest.mark.parametrize(
    ("transform", "words"), [(jax.grad, "Differentiation rule"), (jax.vmap, "Batching rule")]
)
def test_a_missing_rule_is_named(transform, words):
    p = define("bare", jnp.sin)
    with pytest.raises(NotImplementedError, match=f"{words} for 'bare'"):
        transform(lambda x: p.bind(x).sum())(jnp.ones(2))


def test_the_lowering_is_traced_and_must_agree_with_the_abstract_evaluation():
    p = define("twice", lambda x: "eager")
    mlir.register_lowering(p, mlir.lower_fun(lambda x: 2 * x, multiple_results=False))
    assert p.bind(1.0) == "eager" and jax.jit(p.bind)(1.0) == 2
    with pytest.raises(TypeError, match=r"says that it gives float64\[2\], but"):
        jax.jit(define("total", jnp.sum).bind)(jnp.ones(2))


def test_linear_transpose_asks_the_transpose_rule():
    p = define("flip", jnp.flip)
    ad.primitive_transposes[p] = lambda ct, x: [3 * jnp.flip(ct)]
    (got,) = jax.linear_transpose(lambda x: p.bind(x) * np.array([1, 2]), jnp.ones(2))(jnp.ones(2))
    assert got.tolist() == [6, 3]


def test_a_callbacks_exception_is_also_jaxs():
    with pytest.raises(KeyError, match="KeyError: 'absent'") as caught:
        jax.jit(lambda x: jax.pure_callback(lambda _: {}["absent"], x, x))(1.0)
    assert isinstance(caught.value, jax.errors.JaxRuntimeError)


def any_member():
    p = define("any_member", jnp.any, lambda x: jax.core.ShapedArray((), bool))
    batching.primitive_batchers[p] = lambda args, axes: (p.bind(args[0]), None)
    return p.bind


def test_a_rule_that_looks_across_the_batch_keeps_loops_in_step():
    anyone = any_member()

    def doubled(x):
        step = lambda state: (state[0] + 1, 2 * state[1])
        return lax.while_loop(lambda state: anyone(state[1] < 10), step, (0, x))

    count, values = jax.vmap(doubled, out_axes=(None, 0))(np.array([1.0, 3.0, 20.0]))
    assert (count, values.tolist()) == (4, [16, 48, 320])
    slopes = jax.vmap(jax.grad(lambda x: doubled(x)[1]))(np.array([1.0, 3.0]))
    assert slopes.tolist() == [16, 16]


def test_control_flow_around_a_primitive_agrees_with_a_loop_over_members():
    p = multiply_add([])

    def f(x, rows):
        def step(carry, row):
            grown = lax.while_loop(lambda c: c < 4, lambda c: p.bind(c, c, row), carry)
            return lax.cond(grown > 6, lambda: p.bind(grown, row, x) / 9, lambda: grown / 3), grown

        last, seen = lax.scan(jax.checkpoint(step), x, rows, reverse=True)
        return last + lax.map(lambda y: p.bind(y, x, x), seen).sum()

    x, rows = np.array([1.1, 1.9, 5.0]), np.array([[1.0, 1.2], [1.5, 1.1], [1.3, 1.4]])
    for g in (f, jax.grad(f), jax.jacfwd(f)):
        assert_allclose(jax.vmap(g)(x, rows), [g(*pair) for pair in zip(x, rows)])
    assert_allclose(
        jax.grad(f)(1.1, rows[0]), (f(1.1 + 1e-7, rows[0]) - f(1.1, rows[0])) / 1e-7, 1e-4
    )


def test_a_batching_rule_may_bring_constants_into_a_custom_function():
    p = define("shift", lambda x: x + 1)
    batching.primitive_batchers[p] = lambda args, axes: (args[0] + np.ones(2), 0)
    f = jax.custom_jvp(p.bind)
    f.defjvp(lambda x, dx: (f(*x), 3 * dx[0]))
    assert jax.grad(lambda x: jax.vmap(f)(x).sum())(jnp.ones(2)).tolist() == [3, 3]


def test_symbolic_zeros_stay_zero_through_a_loop():
    seen = []

    @jax.custom_jvp
    def same(x, y):
        return x, y

    def rule(primals, tangents):
        seen.append([type(t) is SymbolicZero for t in tangents])
        return primals, tangents

    same.defjvp(rule, symbolic_zeros=True)

    def f(x):
        x, y = lax.fori_loop(0, 3, lambda _, c: same(c[0] * c[1], c[1]), (x, 2.0))
        return same(x, y)[0]

    assert jax.grad(f)(1.0) == 8
    assert seen and all(zeros == [False, True] for zeros in seen)


def scaled_pair(seen, scale):
    @jax.custom_vjp
    def pair(x, y):
        return x * y, x + y

    def forward(x, y):
        seen.append((x.perturbed, y.perturbed))
        return pair(x.value, y.value), y.value

    def backward(y, cotangents):
        seen.append(tuple(type(ct) is SymbolicZero for ct in cotangents))
        return scale * cotangents[0] * y, None

    pair.defvjp(forward, backward, symbolic_zeros=True)
    return pair


def test_a_backward_rule_is_told_which_cotangents_are_zero():
    seen = []
    f = lambda x, y: scaled_pair(seen, jnp.cos(0 * y) * 10)(x, y)[0]
    assert jax.grad(f)(2.0, 3.0) == 30
    assert seen == [(True, False), (False, True)]
    y = np.array([1.0, 2.0])
    assert jax.grad(lambda x: jax.vmap(f, (None, 0))(x, y).sum())(2.0) == 30
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda x: f(x, 3.0), (2.0,), (1.0,))


def test_custom_vmap_is_used_under_every_order_of_transforms():
    @jax.custom_batching.custom_vmap
    def f(x):
        return jnp.sin(x)

    f.def_vmap(lambda size, batched, x: (size * jnp.cos(x), batched[0]))
    x = np.array([0.1, 0.7])
    assert_allclose([f(0.1), jax.grad(f)(0.1)], [np.sin(0.1), np.cos(0.1)])
    assert_allclose(jax.vmap(jax.jit(f))(x), 2 * np.cos(x))
    assert_allclose(jax.vmap(lambda y: jax.jvp(f, (y,), (1.0,))[1])(x), -2 * np.sin(x))
    assert_allclose(jax.grad(lambda y: jax.vmap(f)(y).sum())(x), -2 * np.sin(x))
    assert_allclose(jax.vmap(jax.custom_batching.sequential_vmap(jnp.sin))(x), np.sin(x))


def test_a_value_knows_which_trace_perturbs_it():
    def inner(x, outer):
        main = core.find_top_trace(()).main
        values = 2 * x, jnp.sin(outer), lax.stop_gradient(x), jnp.ones(())
        found.extend(isinstance(y, ad.JVPTracer) and y._trace.main is main for y in values)
        return x * outer

    found, outside = [], core.get_opaque_trace_state()
    jax.grad(lambda y: jax.jvp(lambda x: inner(x, y), (1.0,), (1.0,))[1])(1.0)
    assert found == [True, False, False, False] and core.get_opaque_trace_state() == outside


def test_compile_time_evaluation_leaves_unknown_values_traced():
    @jax.jit
    def f(x):
        with jax.ensure_compile_time_eval():
            known, unknown = jnp.arange(3).sum(), x + 1
        assert [isinstance(y, jax.core.Tracer) for y in (known, unknown)] == [False, True]
        return known * unknown

    assert f(1.0) == 6


def test_a_primitive_goes_with_its_last_user():
    p = multiply_add([])
    assert jax.jit(jax.grad(lambda x, p=p: p.bind(x, x, x)))(1.0) == 3
    watch = weakref.ref(p)
    del p
    gc.collect()
    assert watch() is None


def test_a_name_that_is_only_for_importing_refuses_to_work():
    class Box(jax.experimental.hijax.HiPrimitive):
        pass

    for use in (Box("box").bind, jax.new_ref):
        with pytest.raises(NotImplementedError, match="lacks jax"):
            use(1.0)


def test_rules_of_built_in_primitives_are_refused_unless_they_are_ours():
    with pytest.raises(NotImplementedError, match="built in"):
        ad.primitive_jvps[jax.lax.sin_p] = lambda primals, tangents: (*primals, *tangents)
    with pytest.raises(NotImplementedError, match="built in"):
        ad.primitive_transposes[jax.lax.stop_gradient_p] = lambda ct, x: (2 * ct,)
    ad.primitive_transposes[jax.lax.stop_gradient_p] = lambda ct, x: (ct,)
    assert jax.linear_transpose(lax.stop_gradient, 1.0)(3.0) == (3,)


def test_linear_call_uses_the_given_transpose():
    def scaled(x):
        return jax.custom_derivatives.linear_call(lambda r, x: r * x, lambda r, y: -r * y, 2.0, x)

    assert jax.jvp(scaled, (3.0,), (1.0,)) == (6, 2)
    assert_allclose(jax.grad(lambda x: jax.vmap(scaled)(x).sum())(jnp.ones(3)), -2)


def test_a_numpy_primitive_needs_no_abstract_evaluation_outside_jit():
    sine = core.Primitive("sine")
    sine.def_impl(np.sin)
    ad.primitive_jvps[sine] = lambda x, t: (sine.bind(*x), np.cos(*x) * t[0])
    square = jax.value_and_grad(lambda x: sine.bind(2 * x) ** 2)
    for x in (0.3, 0.7):
        assert_allclose(square(x), (np.sin(2 * x) ** 2, 2 * np.sin(4 * x)))
    with pytest.raises(jax.errors.TracerArrayConversionError):
        jax.jit(square)(0.3)
