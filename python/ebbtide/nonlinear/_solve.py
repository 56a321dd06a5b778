"""Optimistix's solves: pytrees go to ebbtide/nonlinear.h as vectors, and come back."""

from collections.abc import Callable
from typing import Any

import ebbtide.numpy as xp
from ebbtide import debug
from ebbtide._core import Closure, as_array, is_tracing
from ebbtide._engine.array_types import PyTree, ShapeDtypeStruct
from ebbtide._engine.tracing import staged, trace_flat
from ebbtide._ext import nonlinear
from ebbtide._ext.enums import Goal, NonlinearNorm, NonlinearResult
from ebbtide.flatten_util import ravel_pytree
from ebbtide.module import Module
from ebbtide.nonlinear._arguments import (
    positive_kappa,
    refuse_own,
    require_structure,
    spread_over,
    step_limit,
    with_arrays,
)
from ebbtide.nonlinear._linear_solvers import linear_method
from ebbtide.nonlinear._norms import max_norm, rms_norm, two_norm
from ebbtide.nonlinear._results import RESULTS
from ebbtide.tree_util import tree_leaves, tree_map, tree_structure

_NORMS = {max_norm: NonlinearNorm.MAX, rms_norm: NonlinearNorm.RMS, two_norm: NonlinearNorm.TWO}
_RESULTS = {
    NonlinearResult.SUCCESSFUL: RESULTS.successful,
    NonlinearResult.MAX_STEPS_REACHED: RESULTS.nonlinear_max_steps_reached,
    NonlinearResult.NONFINITE: RESULTS.nonfinite,
    NonlinearResult.NO_BRACKET: RESULTS.nonlinear_divergence,
    NonlinearResult.NOT_A_ROOT: RESULTS.nonlinear_divergence,
    NonlinearResult.DIVERGED: RESULTS.nonlinear_divergence,
}


class Solution(Module):
    """The answer as `value`, and with `has_aux` the function's second result there."""

    value: PyTree
    result: RESULTS
    aux: PyTree
    stats: dict[str, Any]
    state: Any = None


class ImplicitAdjoint(Module):
    """The default: differentiates the answer by the implicit function theorem.

    With `linear_solver=SVD()` the Jacobian there may be singular, and the answer moves least.
    """

    linear_solver: Any = None


class RecursiveCheckpointAdjoint(Module):
    """Differentiates the steps that were taken."""

    checkpoints: int | None = None


def _derivatives(adjoint: object) -> dict[str, Any]:
    refuse_own(adjoint, "apply")
    if isinstance(adjoint, RecursiveCheckpointAdjoint):
        return {"unrolled": True}
    if adjoint is None or isinstance(adjoint, ImplicitAdjoint):
        return dict(zip(("answer_solver", "answer_cutoff"), linear_method(adjoint)))
    raise TypeError(
        f"adjoint must be ImplicitAdjoint() or RecursiveCheckpointAdjoint(), not {adjoint!r}"
    )


def _as_floats(tree: PyTree) -> PyTree:
    return tree_map(lambda x: xp.asarray(x, xp.result_type(as_array(x), 1.0)), tree)


def _real_vector(tree: PyTree) -> tuple[Any, Callable[[Any], PyTree]]:
    """As ravel_pytree, with a complex leaf as its two parts."""
    if not any(map(xp.iscomplexobj, tree_leaves(tree))):
        return ravel_pytree(tree)
    split = lambda x: xp.stack([x.real, x.imag]) if xp.iscomplexobj(x) else x
    join = lambda like, x: x[0] + 1j * x[1] if xp.iscomplexobj(like) else x
    vector, unravel = ravel_pytree(tree_map(split, tree))
    return vector, lambda y: tree_map(join, tree, unravel(y))


def _without_aux(result: Any, has_aux: bool) -> PyTree:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True, the function must return a pair (value, aux)")
    return result[0] if has_aux else result


def check_solver(solver: Any) -> None:
    refuse_own(solver, "init", "step", "terminate", "postprocess")
    if solver.norm not in _NORMS:
        raise ValueError("the solver's norm must be max_norm, rms_norm or two_norm")


def _settings(solver: Any, options: dict[str, Any], y0: PyTree) -> dict[str, Any]:
    if getattr(solver, "_method", None) is None or isinstance(solver, type):
        raise TypeError(f"the solver must be an instance such as Newton(...), not {solver!r}")
    check_solver(solver)
    if unknown := sorted(options.keys() - {"lower", "upper", "jac", "autodiff_mode"}):
        raise ValueError(f"Ebbtide does not have the options {unknown}")

    def bound(name: str) -> Any:
        end = options.get(name)
        return None if end is None else ravel_pytree(spread_over(end, y0))[0]

    method, cutoff = linear_method(solver)
    return {
        "method": solver._method,
        "rtol": solver.rtol,
        "atol": solver.atol,
        "norm": _NORMS[solver.norm],
        "lower": bound("lower"),
        "upper": bound("upper"),
        "widen": getattr(solver, "expand_if_necessary", False),
        "linear_solver": method,
        "cutoff": cutoff,
        "kappa": 0.0 if getattr(solver, "cauchy_termination", True) else positive_kappa(solver),
        "reverse": "bwd" in (options.get("jac"), options.get("autodiff_mode")),
    }


def _report(verbose: Any, vector: Any, unravel: Callable[[Any], PyTree]) -> Closure:
    """`verbose` is True, a set of what to print, or a function that gets (label, value) pairs."""

    def show(steps: Any, y: Any, loss: Any) -> tuple[()]:
        pairs = {"num_steps": ("step", steps), "loss_this_step": ("loss", loss)}
        pairs["y"] = "y", unravel(y)
        if callable(verbose):
            verbose(**pairs)
            return ()
        shown = [p for p in pairs.values() if verbose is True or p[0] in {"step", *verbose}]
        debug.print(", ".join(f"{label} {{}}" for label, _ in shown), *(x for _, x in shown))
        return ()

    examples = [ShapeDtypeStruct((), xp.int32), vector, ShapeDtypeStruct((), vector.dtype)]
    return trace_flat(show, None, examples, named="verbose")[0]


def entry_point(goal: int, name: str, doc: str) -> Callable[..., Solution]:
    """The function that seeks one ebb_nonlinear_goal. All have the same arguments."""

    def solve(
        fn: Callable[[PyTree, Any], Any],
        solver: Any,
        y0: PyTree,
        args: Any = None,
        options: dict[str, Any] | None = None,
        *,
        has_aux: bool = False,
        max_steps: int | None = 256,
        adjoint: Any = None,
        throw: bool = True,
        tags: Any = frozenset(),
    ) -> Solution:
        runs_now, given = not is_tracing(), with_arrays(args)
        guess = tree_map(as_array, y0)  # Numbers too are arguments, and need no new program.

        def build() -> tuple[Any, ...]:
            start = _as_floats(guess)
            vector, unravel = _real_vector(start)

            def on_vector(y: Any) -> Any:
                result = _without_aux(fn(unravel(y), given), has_aux)
                if goal == Goal.FIXED_POINT:
                    require_structure("the function", tree_structure(result), tree_structure(start))
                    result = tree_map(lambda new, old: new + xp.zeros_like(old), result, start)
                return _real_vector(_as_floats(result))[0]

            f = trace_flat(on_vector, None, [vector], named=fn)[0]
            problem = {"goal": goal, "f": f, "y0": vector, "max_steps": step_limit(max_steps)}
            problem |= {"constant": runs_now, "quietly": not throw} | _derivatives(adjoint)
            if verbose := getattr(solver, "verbose", False):
                problem["report"] = _report(verbose, vector, unravel)
            found, code, steps = nonlinear.solve(problem | _settings(solver, options or {}, start))
            value = unravel(found)
            result = xp.array([_RESULTS[own]._value for own in sorted(_RESULTS)])[code]
            return value, result, steps, fn(value, given)[1] if has_aux else None

        value, result, steps, aux = staged(fn, build)
        return Solution(value, RESULTS(result), aux, {"num_steps": steps, "max_steps": max_steps})

    solve.__name__ = solve.__qualname__ = name
    solve.__doc__, solve.__module__ = doc, "ebbtide.nonlinear.optimistix"
    return solve
