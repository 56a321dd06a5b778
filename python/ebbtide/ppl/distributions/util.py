"""Helpers for writing a Distribution."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ebbtide import numpy as jnp
from ebbtide import random
from ebbtide._core import is_tracing
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._ext import dist
from ebbtide.ppl._arrays import Shape, rule, shape_of, sum_rightmost
from ebbtide.ppl.util import is_prng_key

__all__ = [
    "add_diag",
    "assert_one_of",
    "betaincinv",
    "binary_cross_entropy_with_logits",
    "binomial",
    "categorical",
    "cholesky_of_inverse",
    "cholesky_update",
    "clamp_probs",
    "gammaincinv",
    "is_prng_key",
    "lazy_property",
    "log1mexp",
    "logdiffexp",
    "logmatmulexp",
    "matrix_to_tril_vec",
    "multinomial",
    "periodic_repeat",
    "promote_shapes",
    "safe_normalize",
    "scale_and_mask",
    "signed_stick_breaking_tril",
    "sum_rightmost",
    "tri_logabsdet",
    "validate_sample",
    "vec_to_tril_matrix",
    "von_mises_centered",
]


def promote_shapes(*args: Any, shape: Shape = ()) -> list[Any]:
    """Gives the arrays equal ranks, at least that of `shape`, by adding axes in front."""
    shapes = [shape_of(x) for x in args]
    rank = max(map(len, [shape, *shapes]))
    return [
        x if len(own) == rank else jnp.reshape(x, (1,) * (rank - len(own)) + own)
        for x, own in zip(args, shapes)
    ]


def clamp_probs(probs: Any) -> Any:
    """Keeps probabilities just off 0 and 1."""
    return rule("clamp_probs", probs)


def assert_one_of(**choices: Any) -> None:
    """Raises ValueError unless exactly one of them is not None."""
    if sum(value is not None for value in choices.values()) != 1:
        raise ValueError(f"exactly one of {' and '.join(choices)} must be given")


def binomial(key: Any, p: Any, n: Any = 1, shape: Shape = ()) -> Any:
    """Integer draws."""
    return random.binomial(key, n, p, shape or None, int)


def categorical(key: Any, p: Any, shape: Shape = ()) -> Any:
    """Draws of an index along the last axis of the probabilities `p`."""
    return dist.sample("categorical_probs", [p], shape or None, key)


def multinomial(key: Any, p: Any, n: Any, shape: Shape = (), total_count_max: Any = None) -> Any:
    """Draws of counts. `shape` leaves out their axis, and no bound on `n` is needed."""
    return dist.sample(
        "multinomial_probs", [p, n], (*shape, shape_of(p)[-1]) if shape else None, key
    )


def von_mises_centered(key: Any, concentration: Any, shape: Shape = (), dtype: Any = None) -> Any:
    """Draws of an angle about 0."""
    return random.vonmises(key, concentration, shape or None, dtype)


def gammaincinv(a: Any, y: Any) -> Any:
    """The inverse of `gammainc(a, x)` in x."""
    return dist.icdf("gamma", [a, 1.0], None, y)


def betaincinv(a: Any, b: Any, y: Any) -> Any:
    """The inverse of `betainc(a, b, x)` in x."""
    return dist.icdf("beta", [a, b], None, y)


def binary_cross_entropy_with_logits(x: Any, y: Any) -> Any:
    """Minus the log probability of the label y under the logit x."""
    return rule("cross_entropy", x, y)


def log1mexp(x: Any) -> Any:
    """log(1 - exp(x)), for x <= 0."""
    return rule("log_complement", x)


def logdiffexp(a: Any, b: Any) -> Any:
    """log(exp(a) - exp(b)), for a >= b."""
    return rule("log_difference", a, b)


def logmatmulexp(x: Any, y: Any) -> Any:
    """log(exp(x) @ exp(y)), without overflow."""
    return rule(
        "mixture_log_prob", jnp.expand_dims(x, -2), jnp.expand_dims(jnp.swapaxes(y, -1, -2), -3)
    )


def safe_normalize(x: Any, *, p: float = 2) -> Any:
    """Vectors scaled to a p-norm of 1. Zero gives the vector whose elements are equal."""
    x = jnp.where(jnp.all(jnp.equal(x, 0), -1, keepdims=True), 1.0, x)
    return x / jnp.linalg.norm(x, p, -1, keepdims=True)


def scale_and_mask(x: Any, scale: Any = None, mask: Any = None) -> Any:
    """x times `scale` where `mask` holds, and 0 elsewhere."""
    x = x if scale is None else x * scale
    return x if mask is None else jnp.where(mask, x, 0.0)


def periodic_repeat(x: Any, size: int, dim: int) -> Any:
    """x repeated along `dim` until that has the given size."""
    return jnp.take(x, jnp.arange(size) % shape_of(x)[dim], dim)


def add_diag(matrix: Any, diag: Any) -> Any:
    """The matrices, with `diag` added to their diagonals."""
    return matrix + jnp.where(
        jnp.eye(shape_of(matrix)[-1], dtype=bool), jnp.expand_dims(diag, -1), 0
    )


def matrix_to_tril_vec(x: Any, diagonal: int = 0) -> Any:
    """The lower triangles, row by row."""
    return jnp.asarray(x)[(..., *np.tril_indices(shape_of(x)[-1], diagonal))]


def vec_to_tril_matrix(t: Any, diagonal: int = 0) -> Any:
    """The reverse of `matrix_to_tril_vec`, for a `diagonal` of 0 or less."""
    t = jnp.asarray(t)
    side = (math.isqrt(1 + 8 * t.shape[-1]) - 1) // 2 - diagonal
    empty = jnp.zeros((*t.shape[:-1], side, side), t.dtype)
    return empty.at[(..., *np.tril_indices(side, diagonal))].set(t)


def signed_stick_breaking_tril(t: Any) -> Any:
    """A correlation factor whose elements take the shares t of what their rows have left."""
    return rule("shares_to_factor", t)


def cholesky_of_inverse(matrix: Any) -> Any:
    """The Cholesky factor of the matrix's inverse."""
    return rule("factor_of_precision", matrix)


def cholesky_update(L: Any, x: Any, coef: Any = 1) -> Any:
    """The Cholesky factor of L @ L.T + coef * outer(x, x)."""
    return rule("updated_factor", L, x, coef)


def tri_logabsdet(a: Any) -> Any:
    """The log determinant of a Cholesky factor."""
    return rule("log_abs_det_of_factor", a)


def validate_sample(log_prob: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `log_prob` method, so that it gives minus infinity outside the support."""

    @functools.wraps(log_prob)
    def checked(self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        result = log_prob(self, value, *args, **kwargs)
        return self._rule_out(value, result) if self._validate_args else result

    return checked


class lazy_property:
    """A property that is computed once, unless under a trace, which its value must not outlive."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self._compute(instance)
        if not is_tracing():
            vars(instance)[self._compute.__name__] = value
        return value


_publish(__name__)
