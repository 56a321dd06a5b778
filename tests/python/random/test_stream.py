"""Keys, and the samplers whose values are JAX's. The figures are from JAX 0.10."""

import pickle

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, random

WEIGHTS = np.array([0.1, 0.2, 0.3, 0.15, 0.25])
LOGITS = np.arange(12.0).reshape(3, 4) % 5

# The first values of each draw from key(42), with 32-bit and with 64-bit types.
DRAWS = {
    "uniform": (lambda k: random.uniform(k), [0.48870956897735596], [0.4267275666499091]),
    "randint": (lambda k: random.randint(k, (100,), -5, 1000), [184, 514, 736], [580, 563, 433]),
    "wide randint": (
        lambda k: random.randint(k, (9,), -(2**31), 2**31 - 1),
        [977810628, 1236381714],
        [1039140472, -319063225],
    ),
    "bernoulli": (lambda k: random.bernoulli(k, 0.3, (100,)), [0, 0, 0, 0], [0, 1, 0, 0]),
    "permutation": (lambda k: random.permutation(k, 3000), *[[2629, 116, 2048]] * 2),
    "choice": (lambda k: random.choice(k, 10, (20,)), [4, 4, 1, 9], [5, 8, 3, 1]),
    "subset": (lambda k: random.choice(k, 10, (2, 3), False), *[[7, 4, 2, 5]] * 2),
    "weighted": (lambda k: random.choice(k, 5, (40,), p=WEIGHTS), [2, 2, 2, 2], [2, 4, 2, 1]),
    "weighted subset": (
        lambda k: random.choice(k, 5, (4,), False, WEIGHTS),
        [2, 1, 4, 3],
        [4, 2, 3, 0],
    ),
    "categorical": (lambda k: random.categorical(k, LOGITS, 0, (5, 4)), *[[1, 2, 0, 0]] * 2),
}


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", DRAWS)
def test_exact_draws(name, x64):
    draw, *wanted = DRAWS[name]
    with ebbtide.enable_x64(x64):
        for run in (draw, ebbtide.jit(draw)):
            for key in (random.key(42), random.PRNGKey(42)):
                assert np.ravel(run(key))[: len(wanted[x64])].tolist() == wanted[x64]


def test_normals():
    key = random.key(42)
    np.testing.assert_allclose(
        random.normal(key, (2,)), [-0.18471174528191162, -2.169824560397754], 1e-14
    )
    np.testing.assert_allclose(
        random.normal(key, (2,), np.float32), [-0.028304616, 0.46713185], 1e-6
    )


def test_keys():
    assert random.split(random.PRNGKey(1), (2, 3))[0, 1].tolist() == [1948878966, 4237131848]
    assert random.key_data(random.fold_in(random.key(42), 7)).tolist() == [2547012911, 1371500959]
    for make in (random.PRNGKey, ebbtide.jit(random.PRNGKey)):
        assert make(2**33 + 1).tolist() == [2, 1]
        assert make(-5).tolist() == [2**32 - 1, 2**32 - 5]
        with ebbtide.enable_x64(False):
            assert make(-5).tolist() == [0, 2**32 - 5]


def test_the_widest_integers():
    drawn = random.randint(random.key(42), (2,), 0, 2**62 + 12345)
    assert drawn.tolist() == [4466307427195901379, 869870568124675660]
    with ebbtide.enable_x64(False):
        assert random.randint(random.key(0), (99,), 2**31 - 2, 2**31).max() == 2**31 - 1


def test_typed_keys_are_arrays_of_keys():
    keys = random.split(random.key(0), 6)
    assert (keys.shape, len(keys), keys[0].shape, str(keys.dtype)) == ((6,), 6, (), "key<fry>")
    assert keys.reshape(2, 3).T[2, 1] == keys[..., 5]
    assert keys[0] != keys[1]
    assert (pickle.loads(pickle.dumps(keys)) == random.wrap_key_data(random.key_data(keys))).all()
    with pytest.raises(TypeError):
        keys + 1


@pytest.mark.parametrize("draw", [random.normal, lambda key, shape: random.gamma(key, 2.0, shape)])
def test_batches_and_loops_agree_with_single_draws(draw):
    keys = random.split(random.key(0), 9)
    singly = np.stack([draw(key, (3,)) for key in keys])
    np.testing.assert_allclose(ebbtide.vmap(lambda key: draw(key, (3,)))(keys), singly, 1e-14)
    np.testing.assert_allclose(
        lax.scan(lambda _, key: (0, draw(key, (3,))), 0, keys)[1], singly, 1e-14
    )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda key: random.normal(0), TypeError, "make one from a seed"),
        (lambda key: random.normal(random.split(key)), TypeError, "vmap"),
        (lambda key: random.normal(key, (2,), int), TypeError, "floats"),
        (lambda key: random.normal(key, (-1,)), ValueError, "negative"),
        (lambda key: random.PRNGKey(0.5), TypeError, "integer"),
        (lambda key: random.split(key, -1), ValueError, "split"),
        (lambda key: random.uniform(key, (2,), minval=np.zeros(3)), ValueError, r"\(3,\)"),
        (lambda key: random.gamma(key, np.ones(3), (2,)), ValueError, r"\(3,\)"),
        (lambda key: random.choice(key, 3, (4,), False), ValueError, "without replacement"),
        (lambda key: random.choice(key, 3, p=WEIGHTS), ValueError, "weights"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(random.key(0))


def test_typed_keys_are_known_by_their_element_type():
    assert jnp.issubdtype(random.key(0).dtype, ebbtide.dtypes.prng_key)
    assert not jnp.issubdtype(random.PRNGKey(0).dtype, ebbtide.dtypes.prng_key)
    assert not jnp.issubdtype(random.key(0).dtype, jnp.floating)


@pytest.mark.parametrize(
    ("arrange", "wanted"),
    [
        (lambda keys: jnp.where(jnp.array([True, False]), keys, keys[0]), [0, 0]),
        (lambda keys: lax.select(False, keys[0], keys[1]), 1),
        (lambda keys: jnp.broadcast_to(keys, (2, 2)), [[0, 1], [0, 1]]),
        (lambda keys: jnp.expand_dims(keys, -1), [[0], [1]]),
        (lambda keys: keys.at[0].set(keys.at[1].get()), [1, 1]),
    ],
)
def test_typed_keys_can_be_chosen_and_arranged(arrange, wanted):
    keys = random.split(random.key(0))
    for got in (arrange(keys), ebbtide.jit(arrange)(keys)):
        assert got.dtype == keys.dtype
        assert random.key_data(got).tolist() == np.asarray(random.key_data(keys))[wanted].tolist()
