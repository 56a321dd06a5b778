"""The entry points: a whole solve, and one step by hand."""

import warnings
from typing import Any

from ebbtide._engine.array_types import PyTree
from ebbtide.diffeq._adjoints import AbstractAdjoint, RecursiveCheckpointAdjoint
from ebbtide.diffeq._call import Call
from ebbtide.diffeq._controllers import AbstractStepSizeController, ConstantStepSize
from ebbtide.diffeq._events import Event
from ebbtide.diffeq._progress import AbstractProgressMeter, NoProgressMeter
from ebbtide.diffeq._saveat import SaveAt
from ebbtide.diffeq._solution import Solution
from ebbtide.diffeq._solvers import AbstractSolver, unhalved
from ebbtide.diffeq._stepping import Stepping
from ebbtide.nonlinear._arguments import refuse_own
from ebbtide.nonlinear._results import RESULTS
from ebbtide.tree_util import tree_map

_LAST_STATE = SaveAt(t1=True)
_ONE_STEP = SaveAt(t1=True, dense=True, solver_state=True)
_CONSTANT_STEPS = ConstantStepSize()
_CHECKPOINTED = RecursiveCheckpointAdjoint()
_NO_METER = NoProgressMeter()


def _require_kind(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be an instance of {kind.__name__}, not {value!r}")


def diffeqsolve(
    terms: Any,
    solver: AbstractSolver,
    t0: Any,
    t1: Any,
    dt0: Any,
    y0: PyTree,
    args: Any = None,
    *,
    saveat: SaveAt = _LAST_STATE,
    stepsize_controller: AbstractStepSizeController = _CONSTANT_STEPS,
    adjoint: AbstractAdjoint = _CHECKPOINTED,
    event: Event | None = None,
    max_steps: int | None = 4096,
    throw: bool = True,
    progress_meter: AbstractProgressMeter = _NO_METER,
    solver_state: PyTree = None,
    controller_state: PyTree = None,
    made_jump: Any = None,
    discrete_terminating_event: Event | None = None,
) -> Solution:
    """Solves a differential equation from `y0`, a pytree of arrays, at `t0` to `t1`.

    `dt0` is the first step, or None for the controller to choose it. The terms' functions get
    `(t, y, args)`, and are traced afresh at each call. A failed solve raises, or with
    `throw=False` says why in its `result`. The last state is all that is saved by default.
    """
    if event is not None and discrete_terminating_event is not None:
        raise ValueError("give event or discrete_terminating_event, but not both")
    if discrete_terminating_event is not None:
        message = "Diffrax has deprecated discrete_terminating_event: pass event=Event(...)"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        event = discrete_terminating_event
    _require_kind("saveat", saveat, SaveAt)
    _require_kind("adjoint", adjoint, AbstractAdjoint)
    refuse_own(adjoint, "loop")
    _require_kind("progress_meter", progress_meter, AbstractProgressMeter)
    if event is not None:
        _require_kind("event", event, Event)
    stepping = Stepping(solver, stepsize_controller, dt0, max_steps, throw)
    call = Call(terms, stepping, t0, t1, y0, args, saveat, event)
    return call.solve(adjoint, progress_meter, solver_state, controller_state, made_jump)


def take_one_step(
    solver: AbstractSolver, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, state: PyTree
) -> tuple[PyTree, PyTree, dict[str, Any], PyTree, RESULTS]:
    """The `step` of a built-in solver."""
    stepping = Stepping(solver, _CONSTANT_STEPS, t1 - t0, max_steps=1, throw=False)
    call = Call(terms, stepping, t0, t1, y0, args, _ONE_STEP, None, by_hand=True)
    solution = call.solve(_CHECKPOINTED, _NO_METER, state, None)
    y1 = tree_map(lambda rows: rows[0], solution.ys)
    info = {"y0": y0, "y1": y1, "dense": solution.interpolation}
    state = solution.solver_state if unhalved(solver)._remembers else None
    return y1, solution.stats["error"], info, state, solution.result


AbstractSolver._take_one_step = take_one_step


class _NoCache:
    """Scripts clear `diffeqsolve._cached` to stop Diffrax's growth. Here there is none."""

    def clear_cache(self) -> None:
        pass

    _clear_cache = clear_cache


diffeqsolve._cached = _NoCache()  # type: ignore[attr-defined]
