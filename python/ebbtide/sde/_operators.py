"""The operators of the Itô-Taylor expansion, for functions of the state with a first axis."""

import functools
from collections.abc import Callable
from typing import Any

import ebbtide
from ebbtide import numpy as jnp
from ebbtide._core import Array
from ebbtide.sde.sde_problem import SDEProblem

Function = Callable[..., Any]


def contract_all(a: Any, b: Any) -> Array:
    """The sum of products over all axes of b, and as many last axes of a."""
    return jnp.tensordot(a, b, jnp.ndim(b))


def tensordot1(a: Any, b: Any) -> Array:
    """The sum of products over the last axis of a and the first of b."""
    return jnp.tensordot(a, b, 1)


def tensordot2(a: Any, b: Any) -> Array:
    """The sum of products over the last two axes of a and the first two of b."""
    return jnp.tensordot(a, b, 2)


def L_t_operator(f: Function, problem: SDEProblem) -> Function:
    """The generator applied to f, with a new second axis of size 1.

    Where the problem depends on time, f and the result take (x, t).
    """

    @functools.wraps(f)
    def generated(x: Any, *time: Any) -> Array:
        b = jnp.asarray(problem.b(x, *time))
        value = tensordot1(ebbtide.jacfwd(f)(x, *time), jnp.asarray(problem.a(x, *time)))
        value += tensordot2(ebbtide.jacfwd(ebbtide.jacfwd(f))(x, *time), b @ b.T) / 2
        if time:
            value += ebbtide.jacfwd(f, 1)(x, *time)
        return jnp.expand_dims(value, 1)

    return generated


def L_w_operator(f: Function, problem: SDEProblem) -> Function:
    """The derivatives of f along the columns of b, which make a new second axis."""

    @functools.wraps(f)
    def differentiated(x: Any, *time: Any) -> Array:
        b = jnp.asarray(problem.b(x, *time))
        return jnp.moveaxis(tensordot1(ebbtide.jacfwd(f)(x, *time), b), -1, 1)

    return differentiated
