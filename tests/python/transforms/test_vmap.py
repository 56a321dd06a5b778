import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, random, vmap
from ebbtide.compat._finder import stand_in

A = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_axes(in_axis, out_axis):
    wanted = np.stack([row.T for row in np.moveaxis(A, in_axis, 0)], out_axis)
    assert_array_equal(vmap(jnp.transpose, in_axis, out_axis)(A), wanted)


def test_pytree_axes_keywords_and_shared_objects():
    def f(params, mode, *, shift):
        assert mode == "sum" and params["scale"] == 2
        return {"y": params["x"].sum() * params["scale"] + shift, "same": jnp.ones(2)}

    mapped = vmap(f, ({"x": 1, "scale": None}, None), {"y": 0, "same": 1})
    result = mapped({"x": A, "scale": 2}, "sum", shift=np.arange(3))
    assert_array_equal(result["y"], 2 * A.sum((0, 2)) + np.arange(3))
    assert_array_equal(result["same"], np.ones((2, 3)))


def test_axis_size_and_empty_batches():
    assert_array_equal(vmap(lambda: 1.5, axis_size=3)(), [1.5] * 3)
    assert vmap(lambda x: lax.fori_loop(0, 2, lambda _, y: y * x, x))(A[:0]).shape == (0, 3, 4)


def test_typed_keys():
    keys = random.split(random.key(0), (2, 3))
    draws = vmap(vmap(random.normal), -1)(keys)
    assert_allclose(draws, [[random.normal(keys[i, j]) for i in range(2)] for j in range(3)])
    assert vmap(random.split, out_axes=-1)(keys[0]).shape == (2, 3)


def test_only_the_branch_taken_has_effects():
    seen = []

    def f(x):
        lax.cond(
            x > 1, lambda: ebbtide.debug.callback(lambda v: seen.append(int(v)), x), lambda: None
        )

    vmap(f)(np.arange(4))
    assert seen == [2, 3]


def test_the_branch_not_taken_gives_no_nan_gradient():
    def f(xs):
        return vmap(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.negative, x))(xs).sum()

    assert_array_equal(ebbtide.grad(f)(np.array([4.0, 0.0, -1.0])), [0.25, -1, -1])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: vmap(jnp.add)(A, A[0]), r"2 on axis 0 of args\[0\].*float64\[3,4\]"),
        (lambda: vmap(jnp.add)(A, 1.0), r"axis 0 of args\[1\], which is float64\[\]"),
        (lambda: vmap(jnp.add, (0,))(A, A), "1 entries"),
        (lambda: vmap(jnp.sin, ((0, 0),))(A), "must be a prefix"),
        (lambda: vmap(jnp.sin, None)(A), "needs an argument to map"),
        (lambda: vmap(jnp.sin, out_axes=None)(A), "differs between members"),
        (lambda: vmap(jnp.sin, out_axes=3)(A), "has 3 axes"),
    ],
)
def test_errors_show_the_shapes_and_the_line(call, words):
    with pytest.raises(ValueError, match=words + r".*test_vmap\.py:\d+"):
        call()


def test_the_stand_ins_for_pmap_and_typeof():
    jax = stand_in("jax")
    rows = jax.pmap(lambda row, count: row[:count], static_broadcasted_argnums=1)(np.eye(2), 1)
    assert rows.tolist() == [[1], [0]]
    assert jax.pmap(jnp.add, in_axes=(0, None))(np.arange(2), 1).tolist() == [1, 2]
    assert jax.typeof(rows).shape == (2, 1)
