import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from ebbtide import grad, jit, jvp, vmap
from ebbtide.experimental import sparse

RNG = np.random.default_rng(0)
A = RNG.normal(size=(4, 5)) * (RNG.random((4, 5)) < 0.4) * [[1], [0], [1], [1]]
B = RNG.normal(size=(5, 3))
MAKERS = [
    sparse.BCOO.fromdense,
    lambda a: sparse.BCOO.fromdense(a, nse=12),
    lambda a: sparse.BCSR.fromdense(a, nse=12),
    lambda a: sparse.BCSR.from_scipy_sparse(scipy.sparse.csr_matrix(a)),
]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    "f",
    [
        lambda a: a,
        lambda a: a @ B,
        lambda a: a @ B[:, 0],
        lambda a: B.T @ a.T,
        lambda a: A[:, 0] @ a,
        lambda a: a @ a.T,
        lambda a: 2 * a - a / 4,
        lambda a: a * B[:, 0] + 1,
        lambda a: a * a,
        lambda a: a * a[2],
        lambda a: a[1:, ::-2],
        lambda a: a[-1, 2],
        lambda a: a.reshape(2, -1),
        lambda a: a.sum(0),
        lambda a: a.sum(),
        lambda a: vmap(lambda b: a @ b)(B.T),
    ],
)
def test_operations_agree_with_dense_ones(make, f):
    assert_allclose(sparse.todense(jit(f)(make(A))), f(A), atol=1e-14)


def test_repeated_places_add_up():
    a = sparse.BCOO.fromdense(A, nse=12)
    merged = (a + a).sum_duplicates()
    assert merged.nse == np.count_nonzero(A)
    assert_allclose(merged.todense(), 2 * A)
    assert_allclose(sparse.bcoo_concatenate([a, a], dimension=0).todense(), np.vstack([A, A]))
    assert_allclose(sparse.eye(3, 4, -1).todense(), np.eye(3, 4, -1))


def test_a_solve_and_its_derivatives():
    dense = A[:, :4] + 3 * np.eye(4)
    a, b = scipy.sparse.csr_matrix(dense), B[:4, 0]
    solve = lambda data, b: sparse.linalg.spsolve(data, a.indices, a.indptr, b)
    x, adjoint = np.linalg.solve(dense, b), np.linalg.solve(dense.T, np.ones(4))
    assert_allclose(jit(solve)(a.data, b), x)
    slopes = grad(lambda *args: solve(*args).sum(), (0, 1))(a.data, b)
    assert_allclose(slopes[0], -np.outer(adjoint, x)[dense != 0])
    assert_allclose(slopes[1], adjoint)
    assert_allclose(jvp(lambda b: solve(a.data, b), (b,), (b,))[1], x)


@pytest.mark.parametrize("shape", [(1,), (200_000,), (1, 200_000), (200_000, 1)])
def test_scaling_rows_or_columns_builds_no_dense_matrix(shape):
    matrix = scipy.sparse.eye(200_000, k=1, format="csr")
    scales = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    scaled = sparse.BCSR.from_scipy_sparse(matrix) * scales
    assert_allclose(scaled.data, matrix.multiply(scales).data)


def test_products_of_sparse_matrices_stay_sparse():
    matrix = scipy.sparse.diags([1.0, -2, 1], [-1, 0, 1], (200_000, 200_000), "csr")
    a, x = sparse.BCOO.from_scipy_sparse(matrix), RNG.normal(size=200_000)
    assert_allclose((a @ a) @ x, matrix @ (matrix @ x), atol=1e-13)
    assert_allclose((a * (a + a)) @ x, 2 * matrix.multiply(matrix) @ x, atol=1e-13)
    assert_allclose(sparse.bcoo_extract(MAKERS[1](A), A + 1).todense(), A + (A != 0))


@pytest.mark.parametrize("kind", [sparse.BCOO, sparse.BCSR, sparse.COO, sparse.CSR])
def test_gradients_list_the_same_places(kind):
    dense, v = np.array([[0, 2.0, 0], [3, 0, 4]]), np.array([1.0, -1, 2])

    def loss(v, parts):
        return (sparse.csr_matvec(parts["a"], v) ** 2).sum(), 7

    gradient = jit(sparse.grad(loss, (1, 0), has_aux=True))
    (by_parts, by_v), aux = gradient(v, {"a": kind.fromdense(dense)})
    assert type(by_parts["a"]) is kind and aux == 7
    np.testing.assert_allclose(by_parts["a"].todense(), 2 * np.outer(dense @ v, v) * (dense != 0))
    np.testing.assert_allclose(by_v, 2 * dense.T @ dense @ v)


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_largest_eigenvalues(imaginary):
    real, other = np.random.default_rng(0).normal(size=(2, 80, 80))
    matrix = real + imaginary * other
    matrix = matrix + matrix.conj().T
    values, vectors, steps = sparse.linalg.lobpcg_standard(
        sparse.BCOO.fromdense(matrix), matrix[:, :3], m=400
    )
    assert 0 < steps < 400
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[:-4:-1], rtol=1e-12)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-10)
