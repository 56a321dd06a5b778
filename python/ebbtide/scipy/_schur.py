"""Schur and Hessenberg forms, which come from LAPACK through SciPy, and what is built on them."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext import linalg
from ebbtide._transforms.callbacks import pure_callback
from ebbtide._transforms.control import stop_gradient
from ebbtide._transforms.custom import custom_jvp
from ebbtide._transforms.implicit import custom_linear_solve
from ebbtide.numpy._arguments import option


def _by_scipy(name: str, like: Any, *operands: Array, **options: Any) -> Any:
    """One of `scipy.linalg`'s functions of matrices. Any NaN or infinity gives NaN throughout."""

    def call(*values: Array) -> Any:
        given = [np.array(x) for x in values]
        if all(np.isfinite(x).all() for x in given):
            return getattr(importlib.import_module("scipy.linalg"), name)(*given, **options)
        nan = np.full(shape, np.nan)
        return (nan, nan) if is_pair else nan

    shape, is_pair = operands[-1].shape, isinstance(like, tuple)
    return pure_callback(call, like, *operands)


def pivot_order(a: Array) -> Array:
    """The order in which QR with pivoting takes the columns of each matrix."""

    def call(matrix: Array) -> Any:
        finite = np.nan_to_num(np.asarray(matrix), posinf=0, neginf=0)
        return importlib.import_module("scipy.linalg").qr(finite, mode="r", pivoting=True)[1]

    like = jnp.zeros(a.shape[-1], "int32")
    each = jnp.vectorize(lambda x: pure_callback(call, like, x), signature="(m,n)->(n)")
    return as_array(each(stop_gradient(a)))


def _for_each(function: Callable[[Array], Any], a: Array, count: int) -> Any:
    return jnp.vectorize(function, signature="(n,n)->" + ",".join(["(n,n)"] * count))(a)


def _as_complex(a: Array) -> Array:
    return a.astype(jnp.result_type(a, 1j))


def schur(a: Any, output: str = "real") -> tuple[Array, Array]:
    """(t, z) with a = z t z', for a unitary z and a t that is triangular but for real pairs."""
    a = linalg.as_squares(a, "schur")
    a = _as_complex(a) if option("output", output, {"real": False, "complex": True}) else a
    return tuple(_for_each(lambda x: _by_scipy("schur", (x, x), x), a, 2))


def rsf2csf(T: Any, Z: Any, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form from the real one."""
    T, Z = linalg.as_squares(T, "rsf2csf"), as_array(Z)
    return tuple(_by_scipy("rsf2csf", (_as_complex(T),) * 2, T, Z))


def hessenberg(
    a: Any, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """h, which is zero below its first subdiagonal; with `calc_q`, (h, q) with a = q h q'."""
    a = linalg.as_squares(a, "hessenberg")
    both = _for_each(lambda x: _by_scipy("hessenberg", (x, x), x, calc_q=True), a, 2)
    return both if calc_q else both[0]


def solve_sylvester(A: Any, B: Any, C: Any, *, method: str = "schur", tol: float = 1e-8) -> Array:
    """The X of A X + X B = C, by Bartels and Stewart's method whatever `method` says."""
    option("method", method, {"schur": None, "eigen": None})
    dtype = jnp.result_type(*map(as_array, (A, B, C)), float)
    a, b, c = (jnp.asarray(x, dtype) for x in (A, B, C))

    def solver(left: Array, right: Array) -> Callable[[Any, Array], Array]:
        return lambda _, y: _by_scipy("solve_sylvester", y, *stop_gradient((left, right)), y)

    return as_array(custom_linear_solve(lambda x: a @ x + x @ b, c, solver(a, b), solver(a.T, b.T)))


@custom_jvp
def _root(a: Array) -> Array:
    return as_array(_by_scipy("sqrtm", _as_complex(a), a))


@_root.defjvp
def _root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = _root(*primals)
    return root, solve_sylvester(root, root, *tangents)


def sqrtm(A: Any, blocksize: int = 1) -> Array:
    """The principal square root of a matrix, which is complex in type."""
    return as_array(_root(linalg.as_squares(A, "sqrtm")))


def funm(A: Any, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """A function of a matrix that has a basis of eigenvectors; unless `disp`, and a rough error."""
    values, vectors = jnp.linalg.eig(A)
    result = jnp.linalg.solve(vectors.mT, (vectors * func(values)[..., None, :]).mT).mT
    error = jnp.linalg.cond(vectors) * jnp.finfo(result.dtype).eps
    result = jnp.where(error < 1e-3, result, np.nan)
    return result if disp else (result, error)
