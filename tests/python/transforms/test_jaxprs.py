import numpy as np
import pytest
from numpy.testing import assert_allclose

import ebbtide.numpy as jnp
from ebbtide import lax
from ebbtide.compat._finder import stand_in

jax = stand_in("jax")
core, partial_eval = jax.extend.core, jax.interpreters.partial_eval
TABLE = np.arange(6.0).reshape(2, 3)


def model(x):
    rows = lax.scan(lambda c, row: (c * row.sum(), jnp.tanh(c)), x, TABLE)[1]
    return jnp.where(rows > 0.5, jax.nn.softplus(rows), 2.0) @ TABLE.T, jnp.ones(2), 3


def test_a_jaxpr_gives_the_same_whole_and_equation_by_equation():
    x = np.array([0.1, 0.4, 0.9])
    closed, shapes = jax.make_jaxpr(model, return_shape=True)(x)
    assert [y.shape for y in shapes] == [y.shape for y in closed.out_avals] == [(2, 2), (2,), ()]
    slope = jax.grad(lambda x: model(x)[0].sum())(x)
    for jaxpr in (closed.jaxpr, closed.jaxpr.replace()):
        run = lambda x, jaxpr=jaxpr: jax.core.eval_jaxpr(jaxpr, closed.consts, x)
        for got, wanted in zip(run(x), model(x), strict=True):
            assert_allclose(got, wanted)
        assert_allclose(jax.grad(lambda x, run=run: run(x)[0].sum())(x), slope)
    assert "scan" in str(closed) and "tanh" in str(closed)


def test_an_interpreter_can_invert_elementwise_equations():
    jaxpr = jax.make_jaxpr(lambda x: jnp.exp(x * 2.0) + jnp.array(1.0))(jnp.ones(3)).jaxpr
    undo = {jax.lax.exp_p: jnp.log, jax.lax.mul_p: jnp.divide, jax.lax.add_p: jnp.subtract}
    y = np.exp(0.6) + 1
    for eqn in reversed(jaxpr.eqns):
        y = undo[eqn.primitive](y, *(v.val for v in eqn.invars if isinstance(v, core.Literal)))
    assert_allclose(y, 0.3)


def test_constants_may_be_traced_and_keys_stay_keys():
    def f(scale):
        closed = jax.make_jaxpr(lambda key: (scale * 2, key))(jax.random.key(0))
        doubled, key = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, jax.random.key(1))
        assert key.dtype == jax.random.key(0).dtype
        return doubled

    assert jax.grad(f)(1.0) == 2


def test_one_traces_jaxpr_takes_anothers_constants():
    def trace(a, b):
        return jax.make_jaxpr(lambda x: lax.cond(x > 0, lambda: a * x + b, lambda: b))(1.0)

    @jax.jit
    def f(y):
        first, later = trace(jnp.zeros(2), jnp.zeros(2)), trace(y, y + 1)
        assert any(x is y for x in later.consts)
        return jax.core.eval_jaxpr(first.jaxpr, later.consts, 2.0)[0]

    assert f(jnp.array([1.0, 2.0])).tolist() == [4, 7]


def test_a_python_primitive_appears_as_itself():
    p = core.Primitive("scale")
    p.def_impl(lambda x, by: x * by)
    (eqn,) = jax.make_jaxpr(lambda x: p.bind(x, by=3))(1.0).eqns
    assert (eqn.primitive, eqn.params) == (p, {"by": 3})


def test_partial_evaluation_computes_what_it_can():
    tree = jax.tree.structure((0, 0))
    wrapped = jax.extend.linear_util.wrap_init(lambda a, b: {"known": a + 1, "unknown": a * b})
    flat, out_tree = jax.api_util.flatten_fun_nokwargs(wrapped, tree)
    with pytest.raises(jax.extend.linear_util.StoreException):
        out_tree()
    given = partial_eval.PartialVal.known(2.0), partial_eval.PartialVal.unknown(jax.typeof(1.0))
    jaxpr, results, consts = partial_eval.trace_to_jaxpr_nounits(flat, given)
    assert out_tree().unflatten(x.get_known() for x in results) == {"known": 3, "unknown": None}
    assert jax.core.eval_jaxpr(jaxpr, consts, 5.0) == [10]


def test_a_linearisation_holds_the_same_arrays_whatever_their_values():
    def linearised(a, b, x):
        return jax.linearize(lambda y: a * y**2 + b[np.array([True, False])] * y, x)[1]

    @jax.jit
    def f(y):
        first = linearised(jnp.zeros(2), jnp.zeros(2), jnp.zeros(2))
        later = jax.tree.leaves(linearised(y, y + 1, y + 2))
        return jax.tree.structure(first).unflatten(later)(jnp.ones(2))

    assert f(jnp.array([1.0, 2.0])).tolist() == [8, 18]


def test_known_arrays_still_give_shapes_and_masks():
    mask, count = jnp.array([True, False, True]), jnp.array(2)
    closed = jax.make_jaxpr(lambda x: x[mask] + jnp.arange(count) + x[: count + 0])(jnp.ones(3))
    assert core.jaxpr_as_fun(closed)(jnp.ones(3))[0].tolist() == [2, 3]


def test_the_gradient_of_a_while_loop_prints_with_its_stacks():
    power = lambda a: lax.while_loop(lambda x: x < 100, lambda x: jnp.sin(x) + x * a, a)
    assert ":stack" in str(jax.make_jaxpr(jax.grad(power))(3.0))
