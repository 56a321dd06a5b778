"""Indexing and .at[] against NumPy, and what happens out of range."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ebbtide
import ebbtide.numpy as jnp
from ebbtide.errors import NonConcreteBooleanIndexError

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@st.composite
def indexed_arrays(draw):
    """An array, and subscripts of every kind whose index arrays broadcast."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, max_side=7))
    dtype = draw(st.sampled_from(["f8", "f4", "i8", "i4", "u4"]))
    block = draw(hnp.array_shapes(max_dims=2, min_side=0, max_side=5))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    index = []
    for size in shape:
        kind = draw(st.sampled_from(["slice", "whole", "integer", "scalar", "array", "mask"]))
        if kind == "mask" and block[-1] <= size:
            index.append(rng.permutation(size) < block[-1])
        elif kind in ("array", "scalar"):
            sizes = block[draw(st.integers(0, 1)) :] if kind == "array" else ()
            index.append(rng.integers(-size, size, sizes, draw(st.sampled_from(["i4", "i8"]))))
        elif kind == "integer":
            index.append(draw(st.integers(-size, size - 1)))
        else:
            index.append(slice(None) if kind == "whole" else draw(st.slices(size)))
    start = draw(st.integers(0, len(index)))
    if draw(st.booleans()):
        index[start : start + draw(st.integers(0, 2))] = [...]
    for _ in range(draw(st.integers(0, 2))):
        index.insert(draw(st.integers(0, len(index))), None)
    return rng.integers(0, 99, shape).astype(dtype), tuple(index)


def with_traced_integers(index):
    """The integer arrays among the subscripts, and a function that puts others in their places."""
    places = [i for i, x in enumerate(index) if isinstance(x, np.ndarray) and x.dtype != bool]

    def rebuild(arrays):
        given = dict(zip(places, arrays))
        return tuple(given.get(i, x) for i, x in enumerate(index))

    return [index[i] for i in places], rebuild


@quick
@given(indexed_arrays())
def test_reading(agrees, case):
    x, index = case
    arrays, rebuild = with_traced_integers(index)
    agrees(lambda xp, x, *arrays: x[rebuild(arrays)], x, *arrays)


@quick
@given(
    indexed_arrays(), st.sampled_from(["set", "add", "multiply", "min", "max"]), st.integers(0, 3)
)
def test_updating(agrees, case, how, dropped_axes):
    x, index = case
    arrays, rebuild = with_traced_integers(index)
    values = np.random.default_rng(0).integers(1, 3, x[index].shape[dropped_axes:]).astype(x.dtype)

    def in_place(x, values, *_):
        result = np.array(x)
        if how == "set":
            result[index] = values
        else:
            places = np.arange(x.size).reshape(x.shape)[index]
            ufunc = getattr(np, {"min": "minimum", "max": "maximum"}.get(how, how))
            ufunc.at(
                result.reshape(-1), places.ravel(), np.broadcast_to(values, places.shape).ravel()
            )
        return result

    def updated(xp, x, values, *arrays):
        return getattr(x.at[rebuild(arrays)], how)(values)

    agrees(updated, x, values, *arrays, reference=in_place)


@pytest.mark.parametrize("index", [True, False, [], [1, 0], np.int8(1), (np.eye(2, 3) > 0, ...)])
def test_unusual_subscripts(agrees, index):
    agrees(lambda xp, x: x[index], np.arange(24.0).reshape(2, 3, 4))


@pytest.mark.parametrize("index", [13, -11, np.array([1, 13]), [[13]], np.uint32(13)])
@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: x.at[i].add(1), jnp.take])
def test_a_constant_index_out_of_range_is_named(index, use):
    for run in (lambda x: use(x, index), ebbtide.jit(lambda x: use(x, index))):
        with pytest.raises(IndexError, match=r"index (13|-11) .* size 10"):
            run(jnp.zeros(10))


def test_a_column_of_a_constant_table_is_checked_too():
    table = jnp.array([[0.0, 1], [9, 13]])
    assert ebbtide.jit(lambda x: x[table[:, 0].astype(int)])(jnp.arange(10)).tolist() == [0, 9]
    with pytest.raises(IndexError, match="index 13 .* size 10"):
        ebbtide.jit(lambda x: x[table[:, 1].astype(int)])(jnp.arange(10))


WILD = np.array([-(2**63), -6, -5, -1, 4, 5, 2**32, 2**63 - 1])


@pytest.mark.parametrize("batch", [lambda f: f, ebbtide.vmap], ids=["array", "scalars"])
def test_traced_indices_clamp_or_are_dropped(batch):
    x = jnp.arange(5.0)
    assert ebbtide.jit(batch(lambda i: x[i]))(WILD).tolist() == [0, 0, 0, 4, 4, 4, 4, 4]
    filled = ebbtide.jit(batch(lambda i: jnp.take(x, i)))(WILD)
    np.testing.assert_array_equal(filled, [np.nan, np.nan, 0, 4, 4, np.nan, np.nan, np.nan])
    for zeros, index in ((jnp.zeros(5), lambda i: i), (jnp.zeros((2, 5)), lambda i: np.s_[1:, i])):
        hits = ebbtide.jit(batch(lambda i, z=zeros, at=index: z.at[at(i)].add(1)))(WILD)
        assert hits.reshape(-1, 5).sum(0).tolist() == [1, 0, 0, 0, 2]


def test_modes():
    x, i = jnp.arange(5), np.array([-7, -1, 6])
    assert x.at[i].get(mode="clip").tolist() == [0, 4, 4]
    assert x.at[i].get(mode="fill", fill_value=9).tolist() == [9, 4, 9]
    assert x.at[i].set(9, mode="drop").tolist() == [0, 1, 2, 3, 9]
    assert x.at[i].add(10, mode="clip").tolist() == [10, 1, 2, 3, 24]
    assert x.at[7].set(9, mode="drop").tolist() == x.tolist()


def test_checking_mode_names_a_traced_index():
    ebbtide.config.update("jax_check_indices", True)
    try:
        read = ebbtide.jit(lambda i: jnp.arange(5)[i])
        assert read(np.array([-5, 4])).tolist() == [0, 4]
        with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 5"):
            read(np.array([1, 7]))
    finally:
        ebbtide.config.update("jax_check_indices", False)


def test_a_traced_mask_can_update_but_not_select():
    x = jnp.array([1.0, -2.0])
    assert ebbtide.jit(lambda x: x.at[x < 0].set(0))(x).tolist() == [1, 0]
    with pytest.raises(NonConcreteBooleanIndexError, match="where"):
        ebbtide.jit(lambda x: x[x < 0])(x)


def test_other_updates():
    x, twice = jnp.array([8.0, 3.0]), np.array([0, 0])
    assert x.at[twice].divide(2).tolist() == [2, 3]
    assert x.at[twice].subtract(1).tolist() == [6, 3]
    assert x.at[np.array([1, 1, 1])].power(np.array([1, 2, 1])).tolist() == [8, 9]
    assert x.at[twice].apply(lambda v: v + 1).tolist() == [10, 3]
    assert jnp.fill_diagonal(jnp.zeros((2, 2)), x, inplace=False).tolist() == [[8, 0], [0, 3]]
    assert jnp.put(x, 1, 5, inplace=False).tolist() == [8, 5]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[..., ...], IndexError, "single ellipsis"),
        (lambda x: x[0.5], TypeError, "must be an integer"),
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: x[np.ones(3, bool)], IndexError, r"mask of shape \(3,\)"),
        (lambda x: x[np.zeros(2, int), np.zeros(3, int)], ValueError, r"\(2,\).*\(3,\)"),
        (lambda x: x.at[0].set(np.ones(2)), ValueError, r"\(2,\).*\(3,\)"),
        (lambda x: x.__setitem__(0, 1), TypeError, r"x\.at\[i\]"),
    ],
)
def test_a_mistake_is_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(jnp.ones((2, 3)))
