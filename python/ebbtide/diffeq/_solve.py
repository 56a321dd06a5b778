"""diffeqsolve: its conventions for arguments, and the way back from lists to a Solution."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ebbtide.numpy as xp
from ebbtide._callbacks import call_back
from ebbtide._core import Array, as_array, canonical_dtype, is_traced, is_tracing, user_site
from ebbtide._ext import diffeq
from ebbtide._tracing import flatten, flatten_arrays, staged
from ebbtide._types import PyTree, ShapeDtypeStruct
from ebbtide.diffeq._adjoints import AbstractAdjoint, BacksolveAdjoint, RecursiveCheckpointAdjoint
from ebbtide.diffeq._controllers import AbstractStepSizeController, ConstantStepSize
from ebbtide.diffeq._custom import trace_equation, trace_stepper
from ebbtide.diffeq._events import Event
from ebbtide.diffeq._paths import DenseInterpolation
from ebbtide.diffeq._progress import AbstractProgressMeter, Display, NoProgressMeter
from ebbtide.diffeq._request import ABSENT, Request, jump_times
from ebbtide.diffeq._results import RESULTS
from ebbtide.diffeq._saveat import SaveAt, SubSaveAt
from ebbtide.diffeq._solution import Solution
from ebbtide.diffeq._solvers import AbstractSolver, is_custom, unhalved
from ebbtide.diffeq._values import with_arrays
from ebbtide.tree_util import PyTreeDef, tree_flatten, tree_map

_LAST_STATE = SaveAt(t1=True)
_ONE_STEP = SaveAt(t1=True, dense=True, solver_state=True)  # Marks the solves of take_one_step.
_CONSTANT_STEPS = ConstantStepSize()
_CHECKPOINTED = RecursiveCheckpointAdjoint()
_NO_METER = NoProgressMeter()
_STATES_IN_A_STEP = 32  # Roughly what reverse mode keeps of one step.


_KINDS: dict[str, tuple[type, ...]] = {
    "saveat": (SaveAt,),
    "adjoint": (AbstractAdjoint,),
    "event": (type(None), Event),
    "progress_meter": (AbstractProgressMeter,),
}


def _require_kinds(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, _KINDS[name]):
            kind = _KINDS[name][-1].__name__
            raise TypeError(f"{name} must be an instance of {kind}, not {value!r}")


def _time_dtype(times: list[Any]) -> np.dtype[Any]:
    """The widest type among the times that are typed floats, or else the default."""
    floats = [
        t.dtype for t in times if isinstance(t, Array) and not t.weak_type and t.dtype.kind == "f"
    ]
    return max(floats) if floats else canonical_dtype(float)


def _state_type(leaf: Array, time_dtype: np.dtype[Any]) -> Any:
    dtype = leaf.dtype
    if not leaf.weak_type and dtype.kind == "f" and dtype.itemsize >= time_dtype.itemsize:
        return leaf
    return ShapeDtypeStruct(leaf.shape, time_dtype)


def _direction(t0: Any, t1: Any) -> int:
    """The sign of t1 - t0, or 0 if only the program will know it."""
    if is_traced(t0) or is_traced(t1) or getattr(t0, "shape", None) or getattr(t1, "shape", None):
        return 0
    return -1 if float(t1) < float(t0) else 1


def _owner(terms: Any) -> Any:
    """The user's function, on which compiled programs hang."""
    while parts := terms if isinstance(terms, tuple | list) else getattr(terms, "terms", None):
        terms = parts[0]
    return getattr(terms, "vector_field", terms)


def _split_saves(saveat: SaveAt) -> tuple[list[SubSaveAt], Callable[[list[Any]], PyTree]]:
    """Each SubSaveAt, and the function that puts a value for each in their places."""
    if isinstance(saveat.subs, SubSaveAt):
        return [saveat.subs], lambda values: values[0]
    subs, tree = tree_flatten(saveat.subs, is_leaf=lambda node: isinstance(node, SubSaveAt))
    if not all(isinstance(sub, SubSaveAt) for sub in subs):
        raise TypeError("the subs of SaveAt must be a pytree of SubSaveAt")
    return subs, tree.unflatten


def _tape_bytes(adjoint: AbstractAdjoint, leaves: list[Array]) -> int:
    if not isinstance(adjoint, RecursiveCheckpointAdjoint):
        return 0
    if adjoint.checkpoints:
        return adjoint.checkpoints * _STATES_IN_A_STEP * sum(leaf.nbytes for leaf in leaves)
    return adjoint.max_bytes or 0


def _take(values: Iterator[Any], tree: PyTreeDef) -> PyTree:
    return tree.unflatten(list(itertools.islice(values, tree.num_leaves)))


def _until_none(values: Iterator[Any]) -> tuple[Array, ...]:
    return tuple(itertools.takewhile(lambda value: value is not None, values))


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
    event = discrete_terminating_event if event is None else event
    _require_kinds(saveat=saveat, adjoint=adjoint, event=event, progress_meter=progress_meter)
    if t0 is None or t1 is None:
        raise TypeError("t0 and t1 must be numbers; for no end, t1 may be infinite")
    runs_now = not is_tracing()
    direction, site = _direction(t0, t1), None if runs_now else user_site()
    # Outside a trace, numbers become arguments, so that new times need no new program.
    keep = type(None) if runs_now else (int, float, type(None))
    start, end, first = (t if isinstance(t, keep) else as_array(t) for t in (t0, t1, dt0))
    subs, place_saves = _split_saves(saveat)
    save_ts = [sub.ts for sub in subs]
    time_dtype = _time_dtype([start, end, first, *save_ts])
    leaves, tree = flatten_arrays(y0)
    state = [_state_type(leaf, time_dtype) for leaf in leaves]
    stepping: dict[str, Any] = {
        "solver": solver,
        "stepsize_controller": stepsize_controller,
        "dt0": first,
        "max_steps": max_steps,
        "throw": throw,
    }
    save_trees: list[PyTreeDef] = []
    one_step = saveat is _ONE_STEP
    inner = unhalved(solver)
    custom, state_tree = is_custom(inner) and not (one_step and inner is solver), None
    # Any other solver's state is the field at y0, which is safer worked out again.
    resumes = solver_state is not None and (custom or getattr(inner, "_remembers", False))

    def build() -> tuple[Array, ...]:
        nonlocal state_tree
        request = Request(ShapeDtypeStruct((), time_dtype), state, tree, with_arrays(args))
        forward = request.stepping(terms, **stepping, custom=custom)
        if custom:
            settings = trace_equation(request, terms, inner)
            inside = saveat.dense or event is not None or any(ts is not None for ts in save_ts)
            stepper, state_tree = trace_stepper(request, terms, inner, first, inside)
        else:
            settings = request.equation(terms, inner, stepsize_controller)
            stepper = [ABSENT, ABSENT, False]
        saves, save_trees[:] = request.saves(subs)
        events: list[int] = []
        backward: tuple[Any, Any, Any] = None, None, None
        if event is not None:
            context = {**stepping, "terms": terms, "t0": start, "t1": end, "saveat": saveat}
            del context["throw"]
            events = request.events(event, context)
        if isinstance(adjoint, BacksolveAdjoint) and adjoint.kwargs:
            own = {name: adjoint.kwargs.get(name, value) for name, value in stepping.items()}
            backward = request.stepping(terms, **own)
        display = None if isinstance(progress_meter, NoProgressMeter) else Display(progress_meter)
        progress = request.progress(display) if display else ABSENT
        settings += (direction, saveat.dense, progress, adjoint._kind, _tape_bytes(adjoint, leaves))
        settings += (one_step, *stepper)
        results = diffeq.solve(
            request.closures,
            settings,
            start,
            end,
            leaves,
            *forward,
            saves,
            save_ts,
            events,
            site and f"{site[0]}:{site[1]}",
            flatten(solver_state)[0] if resumes else None,
            controller_state,
            *backward,
            saveat.solver_state or saveat.controller_state,
            runs_now,
        )
        if display:
            call_back(display.close, None, (), effect=True)
        return results

    results = iter(staged(_owner(terms), build))
    start, end, code, steps, accepted, rejected, fired = itertools.islice(results, 7)
    saved = [(next(results), _take(results, save_tree)) for save_tree in save_trees]
    dense = (
        DenseInterpolation(next(results), accepted, _take(results, tree)) if saveat.dense else None
    )
    solver_state, controller_state = _until_none(results), _until_none(results)
    if state_tree is not None and saveat.solver_state:
        solver_state = state_tree.unflatten(solver_state)
    stats: dict[str, Any] = {
        "num_steps": steps,
        "num_accepted_steps": accepted,
        "num_rejected_steps": rejected,
        "max_steps": max_steps,
    }
    if one_step:
        errors = list(results)
        stats["error"] = tree.unflatten(errors) if errors else None
    return Solution(
        start,
        end,
        place_saves([ts for ts, _ in saved]),
        place_saves([ys for _, ys in saved]),
        dense,
        stats,
        RESULTS(code),
        solver_state if saveat.solver_state else None,
        controller_state if saveat.controller_state else None,
        _ends_on_jump(stepsize_controller, end) if saveat.made_jump else None,
        None if event is None else _event_mask(event, fired),
    )


def take_one_step(
    solver: AbstractSolver, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, state: PyTree
) -> tuple[PyTree, PyTree, dict[str, Any], PyTree, RESULTS]:
    """The `step` of a built-in solver."""
    options: dict[str, Any] = {"saveat": _ONE_STEP, "max_steps": 1, "throw": False}
    solution = diffeqsolve(terms, solver, t0, t1, t1 - t0, y0, args, solver_state=state, **options)
    y1 = tree_map(lambda rows: rows[0], solution.ys)
    info = {"y0": y0, "y1": y1, "dense": solution.interpolation}
    state = solution.solver_state if unhalved(solver)._remembers else None
    return y1, solution.stats["error"], info, state, solution.result


def _ends_on_jump(controller: AbstractStepSizeController, end: Array) -> Array:
    jumps = jump_times(controller)
    return xp.asarray(False) if jumps is None else xp.any(jumps == end)


def _event_mask(event: Event, fired: Array) -> PyTree:
    tree = event._parts()[1]
    return tree.unflatten([fired == number for number in range(tree.num_leaves)])


class _NoCache:
    """Scripts clear `diffeqsolve._cached` to stop Diffrax's growth. Here there is none."""

    def clear_cache(self) -> None:
        pass

    _clear_cache = clear_cache


diffeqsolve._cached = _NoCache()  # type: ignore[attr-defined]
