"""Outside a trace, a transpose shares its matrix's memory until something needs it in order."""

import copy
import pickle

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import lax, memory

MATRIX = np.random.default_rng(0).normal(size=(30, 30))

USES = {
    "buffer": lambda m, a: np.frombuffer(memoryview(a).tobytes()),
    "array": lambda m, a: np.asarray(a),
    "dlpack": lambda m, a: np.from_dlpack(a),
    "list": lambda m, a: a.tolist(),
    "rows": lambda m, a: list(a),
    "row": lambda m, a: a[3],
    "slice": lambda m, a: a[:20],
    "mask": lambda m, a: a[a > 0],
    "reshape": lambda m, a: a.reshape(-1),
    "twice": lambda m, a: a.T,
    "itself": lambda m, a: a @ a - a,
    "product": lambda m, a: a @ MATRIX[0],
    "stack": lambda m, a: m.array([a, m.asarray(MATRIX)]),
    "solve": lambda m, a: m.linalg.solve(a, MATRIX[0]),
    "pickle": lambda m, a: pickle.loads(pickle.dumps(a)),
    "copy": lambda m, a: copy.deepcopy(a),
    "argument": lambda m, a: ebbtide.jit(lambda a: a[1])(a),
    "passed through": lambda m, a: ebbtide.jit(lambda a: a)(a),
    "captured": lambda m, a: ebbtide.jit(lambda x: x * a)(2.0),
    "gradient": lambda m, a: ebbtide.grad(lambda x: (x[0] ** 2).sum())(a),
    "scan": lambda m, a: lax.scan(lambda c, row: (c, row[:2] + a[0, 1]), 0, a)[1],
    "batch": lambda m, a: ebbtide.vmap(jnp.cumsum)(a),
}


@pytest.mark.parametrize("use", USES)
def test_every_use_sees_the_transpose(use):
    expected = USES[use](np, MATRIX.T.copy())
    USES[use](jnp, jnp.asarray(MATRIX))  # What is remembered of this call must not serve the next.
    for _ in range(3):
        transposed = jnp.asarray(MATRIX).T
        for _ in range(2):
            np.testing.assert_allclose(USES[use](jnp, transposed), expected, atol=1e-11)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "complex128"])
def test_batches_of_any_type(dtype):
    x = (np.arange(600).reshape(2, 10, 30) % 7).astype(dtype)
    transposed = jnp.asarray(x).mT
    assert (transposed.shape, transposed.dtype) == (x.swapaxes(1, 2).shape, x.dtype)
    np.testing.assert_array_equal(transposed, x.swapaxes(1, 2))


def test_it_takes_no_memory():
    matrix = jnp.ones((500, 400)) + 1
    before = memory.live_bytes()
    transposed = matrix.T
    assert (transposed @ jnp.ones(500)).shape == (400,)
    assert memory.live_bytes() - before < matrix.nbytes / 10


def test_it_does_not_refer_to_a_numpy_argument():
    source = MATRIX.copy()
    results = [jnp.transpose(source) for _ in range(3)]
    source[:] = 0
    np.testing.assert_array_equal(results, [MATRIX.T] * 3)
