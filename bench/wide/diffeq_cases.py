"""Differential equations through Diffrax, under jit."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from suite import Timed, case, jitted, normal, uniform


def solve(
    field: Callable[..., Any],
    y0: Array,
    t1: float,
    solver: Any = None,
    rtol: float = 1e-6,
    **options: Any,
) -> Any:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: field(y)),
        solver or diffrax.Tsit5(),
        0.0,
        t1,
        1e-3,
        y0,
        stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / 100),
        **options,
    )


def reaction_diffusion(u: Array) -> Array:
    padded = jnp.pad(u, 1)
    return 100 * (padded[2:] - 2 * u + padded[:-2]) + u * (1 - u)


def bump(n: int) -> Any:
    return np.sin(np.linspace(0, np.pi, n)) ** 2


def oscillator(y: Array) -> Array:
    return jnp.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])


@case((1, 16), (64, 128), x64=False, tolerance=0.02)
def neural_ode_grad(batch: int, width: int) -> Timed:
    model = eqx.nn.MLP(4, 4, width, 2, jax.nn.softplus, key=jax.random.key(0))
    starts, saveat = jnp.asarray(normal(batch, 4)), diffrax.SaveAt(ts=jnp.linspace(0, 5, 20))

    @eqx.filter_jit
    @eqx.filter_grad
    def slopes(model: Any, starts: Array) -> Any:
        paths = jax.vmap(lambda y0: solve(model, y0, 5.0, rtol=1e-4, saveat=saveat).ys)(starts)
        return jnp.mean(paths**2)

    return lambda: jax.tree.leaves(slopes(model, starts))


@case(1000, 30_000, tolerance=1e-4)
def nonstiff_pde(n: int) -> Timed:
    return jitted(lambda u: solve(reaction_diffusion, u, 2.0).ys, bump(n))


@case(50, 1000, tolerance=1e-2)
def stiff_pde(n: int) -> Timed:
    field = lambda u: 100 * reaction_diffusion(u)
    return jitted(lambda u: solve(field, u, 0.01, diffrax.Kvaerno5(), rtol=1e-3).ys, bump(n))


@case((1, 1), (200, 1), (1, 200), tolerance=None)
def brownian_tree_sde(paths: int, n: int) -> Timed:
    def endpoint(key: Array) -> Array:
        noise = diffrax.VirtualBrownianTree(0.0, 1.0, tol=1e-3, shape=(n,), key=key)
        spread = lambda t, y, _: jnp.diag(0.3 * jnp.cos(y))
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, _: -y), diffrax.ControlTerm(spread, noise)
        )
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0.0, 1.0, 0.01, jnp.ones(n)).ys

    function, keys = jax.jit(jax.vmap(endpoint)), jax.random.split(jax.random.key(0), paths)
    return lambda: function(keys)


@case(10_000, tolerance=1e-3)
def dense_output(points: int) -> Timed:
    def path(y0: Array, ts: Array) -> Array:
        solution = solve(oscillator, y0, 20.0, saveat=diffrax.SaveAt(dense=True))
        return jax.vmap(solution.evaluate)(ts)

    return jitted(path, np.array([2.0, 0.0]), np.linspace(0, 20, points))


@case(500, tolerance=1e-4)
def events(count: int) -> Timed:
    import optimistix

    event = diffrax.Event(lambda t, y, args, **_: y[0], optimistix.Newton(1e-8, 1e-8))
    crossing = lambda y0: solve(oscillator, y0, 20.0, event=event).ts
    return jitted(jax.vmap(crossing), uniform(count, 2, low=0.5, high=2))
