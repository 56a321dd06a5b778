"""JAX's odeint."""

import math
from collections.abc import Callable
from typing import Any

from ebbtide._core import as_array
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.tracing import flatten_arrays, staged
from ebbtide.diffeq import Dopri5, ODETerm, PIDController, SaveAt, diffeqsolve
from ebbtide.flatten_util import ravel_pytree
from ebbtide.numpy import shape
from ebbtide.tree_util import tree_leaves

__all__ = ["odeint"]


def odeint(
    func: Callable[..., PyTree],
    y0: PyTree,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> PyTree:
    """The solution of dy/dt = func(y, t, *args) at each of the times `t`, from y0 at the first.

    It uses Dopri5, and may take `mxstep` steps for each interval between times, taken together.
    """
    times = as_array(t)
    if times.ndim != 1 or times.size == 0:
        raise ValueError(f"t must be a vector of times, not of shape {times.shape}")
    (leaves, tree), (parameters, parameter_tree) = flatten_arrays(y0), flatten_arrays(args)

    def field(time: Any, y: PyTree, extra: tuple[Any, ...]) -> PyTree:
        rates = func(y, time, *extra)
        if tree.num_nodes == 1:
            rates = as_array(rates)
            return rates.reshape(y.shape) if rates.size == y.size else rates
        parts = tree_leaves(rates)
        if list(map(shape, parts)) == [leaf.shape for leaf in leaves]:
            return tree.unflatten(parts)
        return ravel_pytree(y)[1](ravel_pytree(parts)[0])  # JAX asks only for as many numbers.

    def build() -> PyTree:
        return diffeqsolve(
            ODETerm(field),
            Dopri5(),
            times[0],
            times[-1],
            None,
            tree.unflatten(leaves),
            parameter_tree.unflatten(parameters),
            saveat=SaveAt(ts=times),
            stepsize_controller=PIDController(rtol, atol, dtmax=None if hmax == math.inf else hmax),
            max_steps=None if mxstep == math.inf else int(mxstep) * max(times.size - 1, 1),
        ).ys

    return staged(func, build)
