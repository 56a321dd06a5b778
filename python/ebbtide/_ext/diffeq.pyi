from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

from ebbtide._core import Array, Closure

def brownian_area(key: Any, like: Any, start: Any, end: Any) -> Array: ...
def brownian_increment(key: Any, like: Any, start: Any, end: Any) -> Array: ...
def brownian_skew(key: Any, like: Any, start: Any, end: Any) -> Array: ...
def brownian_tree(key: Any, like: Any, t0: Any, t1: Any, tolerance: Any, t: Any) -> Array: ...
def brownian_tree_with_area(
    key: Any, like: Any, t0: Any, t1: Any, tolerance: Any, start: Any, end: Any
) -> tuple[Any, ...]: ...
def brownian_tree_with_skew(
    key: Any, like: Any, t0: Any, t1: Any, tolerance: Any, start: Any, end: Any
) -> tuple[Any, ...]: ...
def dense_evaluate(
    ts: Any, accepted: Any, dense: Any, t: Any, left: bool, derivative: bool
) -> Array: ...
def fill_ends(ys: Any, first: Any, hold_last: bool) -> Array: ...
def fill_forward(x: Any) -> Array: ...
def fill_linear(x: Any, y: Any) -> Array: ...
def hermite(ts: Any, ys: Any, slope0: Any = None) -> tuple[Any, ...]: ...
def langevin_step(
    method: SupportsIndex,
    force: Closure,
    gamma: Any,
    u: Any,
    h: Any,
    w: Any,
    area: Any,
    skew: Any,
    x: Any,
    v: Any,
    force_at_x: Any = None,
) -> tuple[Any, ...]: ...
def path_cubic(
    ts: Any, d: Any, c: Any, b: Any, a: Any, t: Any, left: bool, derivative: bool
) -> Array: ...
def path_linear(ts: Any, ys: Any, t: Any, left: bool, derivative: bool) -> Array: ...
def solve(
    closures: Sequence[Closure],
    settings: Any,
    t0: Any,
    t1: Any,
    y0: Sequence[Any],
    numbers: Any,
    values: Sequence[Any],
    tableau: Sequence[SupportsFloat] | None,
    saves: Any,
    save_ts: Sequence[Any],
    events: Any,
    origin: str | None,
    solver_state: Sequence[Any] | None,
    controller_state: Sequence[Any] | None,
    back_numbers: Any,
    back_values: Sequence[Any] | None,
    back_tableau: Sequence[SupportsFloat] | None,
    with_states: bool,
    runs_now: bool,
) -> tuple[Any, ...]: ...
