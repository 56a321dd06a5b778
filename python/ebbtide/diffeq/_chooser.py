"""Controllers written in Python, traced into the two closures of an ebb_ode_chooser."""

from typing import Any

from numpy import ndarray

import ebbtide.numpy as xp
from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree, ShapeDtypeStruct
from ebbtide._engine.tracing import flatten
from ebbtide.diffeq._request import Request, trace
from ebbtide.diffeq._solvers import AbstractAdaptiveSolver
from ebbtide.diffeq._stepping import Stepping
from ebbtide.tree_util import PyTreeDef, tree_map


def trace_chooser(
    request: Request, terms: Any, stepping: Stepping, direction: Any
) -> tuple[dict[str, Any], PyTreeDef]:
    """Its fields, and its state's structure. It sees times multiplied by `direction`."""
    solver, controller = stepping.solver, stepping.stepsize_controller.wrap(direction)
    order, args, count = solver.error_order(terms), request.args, len(request.state)
    dt0 = None if stepping.dt0 is None else stepping.dt0 * direction

    def func(terms: Any, t: Any, y: PyTree, args: Any) -> PyTree:
        return tree_map(lambda rate: rate * direction, solver.func(terms, t * direction, y, args))

    def start(t0: Any, t1: Any, *y0: Any) -> PyTree:
        end, state = controller.init(
            terms, t0, t1, request.tree.unflatten(y0), dt0, args, func, order
        )
        return xp.asarray(end), tree_map(_strong, state)

    times = [request.time, request.time]
    first, tree = trace(start, times + request.state, controller.init)
    state_tree = tree.children()[1]

    def judge(t0: Any, t1: Any, *leaves: Any) -> list[Any]:
        y0, y1, error = (
            request.tree.unflatten(leaves[i * count : (i + 1) * count]) for i in range(3)
        )
        keep, next_t0, next_t1, jumped, state, result = controller.adapt_step_size(
            t0,
            t1,
            y0,
            y1,
            args,
            error if isinstance(solver, AbstractAdaptiveSolver) else None,
            order,
            state_tree.unflatten(leaves[3 * count :]),
        )
        if flatten(state)[1] != state_tree:
            raise ValueError("adapt_step_size must return a state like that from init")
        return [keep, next_t0, next_t1, jumped, result._value, state]

    kept = [ShapeDtypeStruct(x.shape, x.dtype) for x in first.output_types[1:]]
    closure, _ = trace(judge, times + 3 * request.state + kept, controller.adapt_step_size)
    fields: dict[str, Any] = {"start": first, "judge": closure}
    for name in "rtol", "atol":
        if isinstance(tolerance := getattr(controller, name, None), int | float | Array | ndarray):
            fields[name] = tolerance
    return fields, state_tree


def _strong(x: Any) -> Any:
    return xp.asarray(x, xp.result_type(x))
