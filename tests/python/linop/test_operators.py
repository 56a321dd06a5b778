"""Every operator against its dense form, in values and in gradients."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import ebbtide as eb
import ebbtide.numpy as jnp
from ebbtide import linop
from ebbtide._engine.caches import cache_for


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def rbf(x1, x2, diag):
    gaps = x1 - x2 if diag else x1[..., None, :] - x2[..., None, :, :]
    return jnp.exp(-0.5 * jnp.sum(gaps**2, -1))


def kernel(x, y=None):
    return linop.KernelLinearOperator(x, x if y is None else y, rbf)


def gram(a):
    return a @ a.swapaxes(-1, -2) + np.eye(a.shape[-2])


def lower(a):
    return a * np.tri(a.shape[-1], k=-1) + 2 * np.eye(a.shape[-1])


def diag(d):
    return d[..., None] * np.eye(d.shape[-1])


def kron(a, b):
    product = a[..., :, None, :, None] * b[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], 6, 6)


def thirds(p):
    return gram(p[..., :3].reshape(*p.shape[:-2], 2, 3, 3))


def on_diagonal(blocks, place):
    return sum(place(diag(np.eye(2)[i]), blocks[..., i, :, :]) for i in range(2))


def halves(p):
    return gram(p[..., :2, :]), gram(p[..., 2:5, :])


# Each is a symmetric positive definite operator of 6 rows and its dense form, made from p.
CASES = {
    "dense": (lambda p: linop.to_linear_operator(gram(p)), gram),
    "diag": (
        lambda p: linop.DiagLinearOperator(1 + p[..., 0] ** 2),
        lambda p: diag(1 + p[..., 0] ** 2),
    ),
    "chol": (lambda p: linop.CholLinearOperator(lower(p)), lambda p: lower(p) @ lower(p).mT),
    "woodbury": (
        lambda p: (
            (linop.RootLinearOperator(p[..., :2]) * 3).add_jitter(1)
            + linop.RootLinearOperator(p[..., 2:3])
        ),
        lambda p: 3 * gram(p[..., :2]) + gram(p[..., 2:3]) - 3 * np.eye(6),
    ),
    "scaled": (
        lambda p: linop.to_linear_operator(gram(p)) * p[..., :1, :1] ** 2,
        lambda p: gram(p) * p[..., :1, :1] ** 2,
    ),
    "product": (lambda p: linop.MatmulLinearOperator(p, p.mT).add_jitter(1), gram),
    "scaled_rows": (
        lambda p: (
            linop.DiagLinearOperator(p[..., 0]) @ kernel(p) @ linop.DiagLinearOperator(p[..., 0])
        ),
        lambda p: diag(p[..., 0]) @ rbf(p, p, False) @ diag(p[..., 0]),
    ),
    "elementwise": (
        lambda p: kernel(p) * gram(p) + 0.5,
        lambda p: rbf(p, p, False) * gram(p) + 0.5,
    ),
    "kronecker": (
        lambda p: linop.KroneckerProductLinearOperator(*halves(p)),
        lambda p: kron(*halves(p)),
    ),
    "blocks": (
        lambda p: linop.BlockDiagLinearOperator(thirds(p)),
        lambda p: on_diagonal(thirds(p), kron),
    ),
    "interleaved": (
        lambda p: linop.BlockInterleavedLinearOperator(thirds(p)),
        lambda p: on_diagonal(thirds(p), lambda a, b: kron(b, a)),
    ),
    "kernel": (
        lambda p: kernel(p / 3).add_diagonal(p[..., 1] ** 2),
        lambda p: rbf(p / 3, p / 3, False) + diag(p[..., 1] ** 2),
    ),
}
B, ROWS = normal(6, 2), np.array([4, 0, 4, -1])


def through_operator(a):
    part = a[..., 1:, ROWS]
    return (
        *(a.to_dense(), a.diagonal(), a @ B, B[:, 0] @ a, a.solve(B), a.logdet()),
        *(a.cholesky().to_dense(), a.cholesky().mT.solve(B), a.diagonal(-2), a[..., 3, 1:]),
        *(part.to_dense(), part.diagonal(), part.mT @ B[1:], part[..., ::-2, 1:].to_dense()),
    )


def through_matrix(a):
    part, root = a[..., 1:, ROWS], jnp.linalg.cholesky(a)
    diagonal = jnp.linalg.diagonal
    return (
        *(a, diagonal(a), a @ B, B[:, 0] @ a, jnp.linalg.solve(a, B), jnp.linalg.slogdet(a)[1]),
        *(root, jnp.linalg.solve(root.mT, B), diagonal(a, offset=-2), a[..., 3, 1:]),
        *(part, diagonal(part), part.mT @ B[1:], part[..., ::-2, 1:]),
    )


def values_and_gradient(function, p):
    def loss(p):
        results = function(p)
        return sum(jnp.sum(jnp.sin(x)) for x in results), results

    gradient, results = eb.grad(loss, has_aux=True)(p)
    return *results, gradient


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("name", CASES)
def test_operator_equals_its_dense_form(name, batch):
    lazy, dense = CASES[name]
    p = normal(*batch, 6, 6)
    got = values_and_gradient(lambda p: through_operator(lazy(p)), p)
    wanted = values_and_gradient(lambda p: through_matrix(dense(p)), p)
    for ours, reference in zip(got, wanted, strict=True):
        assert ours.shape == reference.shape
        assert_allclose(ours, reference, rtol=1e-7, atol=1e-9)
    if batch:
        assert_allclose(lazy(jnp.asarray(p))[1, 2:].to_dense(), wanted[0][1, 2:], atol=1e-12)


def test_operators_are_pytrees():
    a = linop.RootLinearOperator(normal(6, 2)).add_jitter(1.0)
    solved = eb.jit(lambda op, b: op.solve(b))(a, B)
    assert_allclose(solved, np.linalg.solve(gram(normal(6, 2)), B))


def test_triangular_solve_reads_one_triangle():
    a = normal(6, 6) + 3 * np.eye(6)
    upper = linop.TriangularLinearOperator(a, upper=True)
    assert_allclose(upper.solve(B), scipy.linalg.solve_triangular(a, B))


def test_structure_of_a_million_rows_is_never_evaluated():
    n = 10**6
    x = np.linspace(0, 1, n)[:, None]
    huge = (2 * kernel(x)).add_jitter(0.5).mT
    assert_allclose(huge.diagonal()[::1000], 2.5)
    assert_allclose(huge[:2, -1:].to_dense(), 2 * np.exp(-0.5 * (1 - x[:2]) ** 2))
    low_rank = linop.RootLinearOperator(x).add_jitter(1.0)
    assert_allclose(low_rank.logdet(), np.log1p(np.sum(x**2)))
    grid = linop.KroneckerProductLinearOperator(*[np.eye(100) + 1] * 3)
    assert_allclose(grid.solve(np.ones(n))[::1000], 101.0**-3)
    with pytest.raises(MemoryError, match=r"float64\[1000000,1000000\].*sparse variational"):
        huge.logdet()


def test_kernel_products_stream_in_blocks():
    x, y, b = normal(2, 1001, 2), normal(700, 2), normal(700, 3)
    got = values_and_gradient(lambda s: [kernel(x * s[0], y * s[1]) @ b], np.ones(2))
    wanted = values_and_gradient(lambda s: [rbf(x * s[0], y * s[1], False) @ b], np.ones(2))
    for ours, reference in zip(got, wanted):
        assert_allclose(ours, reference, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("rank", [0, 20])
def test_conjugate_gradients_and_their_derivative(rank):
    x, b = normal(120, 2), normal(120, 2) * [1, 0]

    def system(p):
        return kernel(x * p[0]).add_jitter(p[1])

    def iterative(p):
        return [system(p).solve_iteratively(b * p[2], tolerance=1e-11, rank=rank)]

    p = np.array([0.7, 0.1, 1.0])
    wanted = values_and_gradient(lambda p: [system(p).solve(b * p[2])], p)
    for ours, reference in zip(values_and_gradient(iterative, p), wanted):
        assert_allclose(ours, reference, rtol=1e-6, atol=1e-8)
    with pytest.raises(RuntimeError, match="did not converge: after 2 steps"):
        system(p).solve_iteratively(b, tolerance=1e-11, max_steps=2, rank=rank)


@pytest.mark.parametrize("run", [lambda f: f, eb.jit])
def test_jitter_is_reported_and_then_the_pivot(run):
    with pytest.warns(linop.NumericalWarning, match="1.0e-08"):
        root = run(linop.psd_safe_cholesky)(np.ones((2, 2)))
    assert_allclose(root @ root.T, np.ones((2, 2)) + 1e-8 * np.eye(2), rtol=1e-12)
    with pytest.raises(linop.NotPSDError, match=r"pivot 2 .* 1.0e-06"):
        run(linop.psd_safe_cholesky)(np.diag([1.0, 1, -1]))
    with pytest.raises(linop.NotPSDError, match="NaN or infinity, first at row 1, column 1"):
        run(linop.psd_safe_cholesky)(np.diag([1.0, np.nan]))


def test_mistakes_are_named():
    a = kernel(normal(6, 2))
    with pytest.raises(ValueError, match=r"\(6, 6\) and \(5, 5\)"):
        a + linop.IdentityLinearOperator(5)
    with pytest.raises(ValueError, match=r"\(6, 6\) and an array of shape \(5,\)"):
        a @ np.ones(5)
    with pytest.raises(ValueError, match=r"\(6, 2\) and \(6, 3\)"):
        kernel(normal(6, 2), normal(6, 3))
    with pytest.raises(ValueError, match="square"):
        a[1:].logdet()
    with pytest.raises(IndexError, match=r"13 .* size 6"):
        a[[0, 13], :]
    with pytest.raises(ZeroDivisionError):
        linop.KernelLinearOperator(B, B, lambda *_: 1 / 0)


def test_a_program_that_may_warn_is_compiled_once():
    def volume(p):
        return kernel(p).add_jitter(0.1).logdet()

    for rows in (B, 2 * B):
        assert_allclose(eb.value_and_grad(volume)(rows)[0], volume(rows))
    assert cache_for(volume).compilations == 1


@pytest.mark.parametrize("noise", [1.0, 1e-6])
def test_toeplitz_solves_are_as_accurate_as_scipys(noise):
    column = np.exp(-((np.arange(700) / 20) ** 2)) + noise * (np.arange(700) == 0)
    matrix, operator = scipy.linalg.toeplitz(column), linop.ToeplitzLinearOperator(column)
    b = np.random.default_rng(0).normal(size=(700, 2))
    found = np.asarray(operator.solve(b))
    np.testing.assert_allclose(matrix @ found, b, atol=1e-12 / noise)
    np.testing.assert_allclose(operator @ b, matrix @ b, atol=1e-12)
    np.testing.assert_allclose(operator.logdet(), np.linalg.slogdet(matrix)[1], 1e-8)


def test_a_toeplitz_matrix_gets_jitter_or_is_refused():
    with pytest.warns(linop.NumericalWarning, match="1.0e-08"):
        found = linop.ToeplitzLinearOperator(np.ones(300)).solve(np.ones(300))
    np.testing.assert_allclose(found, 1 / 300, 1e-3)
    with pytest.raises(linop.NotPSDError, match="pivot 1"):
        linop.ToeplitzLinearOperator(np.arange(1.0, 301)).logdet()


def test_a_matrix_that_is_not_symmetric_is_refused():
    even = linop.DenseLinearOperator(np.array([[2.0, 1 + 1e-7], [1, 2]]))
    assert_allclose(even.logdet(), np.log(3), rtol=1e-6)
    odd = linop.DenseLinearOperator(np.array([[2.0, 1], [0, 2]]))
    for a in odd, (2 * odd).add_jitter(1.0), linop.KroneckerProductLinearOperator(even, odd):
        with pytest.raises(ValueError, match="not symmetric"):
            a.solve(np.ones(a.shape[-1]))
        with pytest.raises(ValueError, match="not symmetric"):
            eb.jit(linop.LinearOperator.logdet)(a)
