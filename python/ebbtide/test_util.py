"""Checking derivatives against finite differences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ebbtide._engine.array_types import PyTree
from ebbtide._engine.pytree import tree_leaves, tree_map
from ebbtide._engine.tracing import as_array
from ebbtide._transforms.linear import jvp, vjp

__all__ = ["check_grads"]

Tolerance = float | Mapping[Any, float] | None
# By the name of the coarsest type: the step of a difference, and how near it then comes.
_USUAL = {"bfloat16": (0.25, 0.1), "float16": (0.03, 0.02), "float32": (1e-3, 4e-3)}


def _inner_product(a: PyTree, b: PyTree) -> float:
    pairs = zip(tree_leaves(a), tree_leaves(b), strict=True)
    return sum(np.multiply(x, y, dtype=complex).sum().real for x, y in pairs)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Tolerance = None,
    rtol: Tolerance = None,
    eps: float | None = None,
) -> None:
    """Raises AssertionError unless f's derivatives at `args` match differences, up to `order`.

    A tolerance may be a mapping from element types to numbers.
    """
    if order < 1:
        return
    primals = tree_map(as_array, tuple(args))
    held = {x.real.dtype.name for x in tree_leaves(primals)}
    step, usual = next((pair for name, pair in _USUAL.items() if name in held), (1e-5, 1e-5))
    step, types = eps or step, {x.dtype for x in tree_leaves(primals)}

    def chosen(given: Tolerance) -> float:
        if isinstance(given, Mapping):
            return max(
                (value for key, value in given.items() if np.dtype(key) in types), default=usual
            )
        return usual if given is None else given

    within: Any = {"atol": chosen(atol), "rtol": chosen(rtol)}
    rng = np.random.default_rng(order)

    def draw(like: Any) -> Any:
        x = rng.normal(size=like.shape)
        x = x + 1j * rng.normal(size=like.shape) if like.dtype.kind == "c" else x
        return np.asarray(x, like.dtype)

    def random_like(tree: PyTree) -> PyTree:
        return tree_map(draw, tree)

    direction = random_like(primals)
    ahead = f(*tree_map(lambda x, d: x + step * d, primals, direction))
    behind = f(*tree_map(lambda x, d: x - step * d, primals, direction))
    slope = tree_map(lambda a, b: (a - b) / (2 * step), ahead, behind)
    weights = random_like(slope)

    def forward(*x: Any) -> PyTree:
        return jvp(f, x, direction)[1]

    def backward(*x: Any) -> PyTree:
        return vjp(f, *x)[1](weights)

    if "fwd" in modes:
        for got, wanted in zip(tree_leaves(forward(*primals)), tree_leaves(slope), strict=True):
            got, wanted = np.array([got, wanted], complex)
            np.testing.assert_allclose(got, wanted, err_msg="forward mode", **within)
        check_grads(forward, primals, order - 1, modes, atol, rtol, eps)
    if "rev" in modes:
        pair = _inner_product(backward(*primals), direction), _inner_product(slope, weights)
        np.testing.assert_allclose(*pair, err_msg="reverse mode", **within)
        check_grads(backward, primals, order - 1, modes, atol, rtol, eps)
