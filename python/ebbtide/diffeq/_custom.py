"""Solvers written in Python, traced into the two closures of an ebb_ode_stepper."""

from typing import Any

from ebbtide._engine.array_types import ShapeDtypeStruct
from ebbtide._engine.tracing import flatten
from ebbtide._ext import diffeq
from ebbtide.diffeq._request import Request, trace
from ebbtide.diffeq._solvers import AbstractSolver
from ebbtide.nonlinear._arguments import require_structure
from ebbtide.nonlinear._results import is_okay
from ebbtide.tree_util import PyTreeDef, tree_leaves, tree_structure

_SAMPLES: int = diffeq.SAMPLES  # type: ignore[attr-defined]


def trace_stepper(
    request: Request, terms: Any, solver: AbstractSolver, dt0: Any, interpolates: bool
) -> tuple[dict[str, Any], PyTreeDef]:
    """Its fields, and its state's structure. The error's order reaches the controller by itself."""
    first = 0 if dt0 is None else dt0
    start, state_tree = request.of_state(lambda t, y, a: solver.init(terms, t, t + first, y, a))
    count, estimates = len(request.state), False

    def step(t0: Any, t1: Any, *leaves: Any) -> list[Any]:
        nonlocal estimates
        y0, state = request.tree.unflatten(leaves[:count]), state_tree.unflatten(leaves[count:])
        y1, error, info, state, result = solver.step(terms, t0, t1, y0, request.args, state, False)
        require_structure("a solver's step", tree_structure(y1), request.tree)
        if flatten(state)[1] != state_tree:
            raise ValueError("a solver's step must return a state like that from its init")
        estimates, samples = error is not None, [y1] * _SAMPLES
        if interpolates:
            path = type(solver).interpolation_cls(t0=t0, t1=t1, **info)
            times = (t0 + (t1 - t0) * (i + 1) / (_SAMPLES + 1) for i in range(_SAMPLES))
            samples = [path.evaluate(t) for t in times]
        errors = tree_leaves(error) if estimates else [0.0] * count
        return [y1, errors, state, ~is_okay(result), samples]

    kept = [ShapeDtypeStruct(x.shape, x.dtype) for x in start.output_types]
    closure, _ = trace(step, [request.time, request.time, *request.state, *kept], solver.step)
    return {"start": start, "step": closure, "error_order": estimates}, state_tree
