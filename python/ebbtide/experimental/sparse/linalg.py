"""Direct solves with sparse matrices, and their largest eigenvalues."""

from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._transforms.callbacks import pure_callback
from ebbtide._transforms.control import stop_gradient, while_loop
from ebbtide._transforms.implicit import custom_linear_solve
from ebbtide.errors import ShapeError
from ebbtide.experimental.sparse._arrays import BCSR

__all__ = ["lobpcg_standard", "spsolve"]


def spsolve(
    data: Any, indices: Any, indptr: Any, b: Any, tol: float = 1e-6, reorder: int = 1
) -> Array:
    """The x of A x = b, for a square A in CSR form, by SciPy's SuperLU. NaN if A is singular.

    `tol` and `reorder` steer JAX's solver for GPUs alone.
    """
    from scipy import sparse  # It is slow to load.

    b = as_array(b)
    matrix = BCSR((data, indices, indptr), shape=(len(b), len(b)))

    def on_host(values: Any, columns: Any, starts: Any, y: Any, transposed: Any) -> Any:
        parts = tuple(map(np.array, (values, columns, starts)))
        a = sparse.csr_matrix(parts, shape=(len(y), len(y)))
        return sparse.linalg.spsolve(a.T if transposed else a, np.asarray(y)).reshape(y.shape)

    def solver(transposed: bool) -> Any:
        parts = stop_gradient(matrix.data), matrix.indices, matrix.indptr
        return lambda _, y: pure_callback(on_host, y, *parts, y, transposed)

    b = b.astype(jnp.result_type(matrix.data, b, float))
    x: Array = custom_linear_solve(lambda x: matrix @ x, b, solver(False), solver(True))
    return x


def lobpcg_standard(A: Any, X: Any, m: int = 100, tol: Any = None) -> tuple[Array, Array, Array]:
    """The largest eigenvalues of a Hermitian A, their vectors, and the number of steps taken.

    `A` is a matrix, or a function that multiplies one by it. `X` has a guess for each vector. The
    search takes `m` steps, unless each residual falls below `10 n tol` times its eigenvalue.
    """
    times, X = A if callable(A) else lambda v: A @ v, as_array(X)
    if X.ndim != 2 or not 0 < 3 * X.shape[1] <= len(X):
        raise ShapeError(f"the guesses must be n by k, with 0 < 3 k <= n, not {X.shape}")
    size, count = X.shape
    bound = 10 * size * (jnp.finfo(X.dtype).eps if tol is None else tol)

    def best_in(*blocks: Array) -> tuple[Array, ...]:
        """Rayleigh and Ritz's values and vectors, their residuals, and their move from block 0."""
        basis = jnp.linalg.qr(jnp.hstack(blocks))[0]
        image = times(basis)
        values, weights = jnp.linalg.eigh(basis.conj().T @ image)
        values, weights = values[::-1][:count], weights[:, ::-1][:, :count]
        vectors = basis @ weights
        move = basis[:, count:] @ weights[count:]
        return values, vectors, image @ weights - vectors * values, move

    def goes_on(state: Any) -> Any:
        steps, (values, _, residuals, _) = state
        return (steps < m) & ~(jnp.linalg.norm(residuals, axis=0) <= bound * abs(values)).all()

    steps, (values, vectors, _, _) = while_loop(
        goes_on, lambda state: (state[0] + 1, best_in(*state[1][1:])), (0, best_in(X))
    )
    return values, vectors, steps


_publish(__name__)
