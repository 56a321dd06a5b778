from typing import Any, SupportsIndex

from ebbtide._core import Closure

def solve(
    goal: SupportsIndex,
    method: SupportsIndex,
    f: Closure,
    y0: Any,
    rtol: Any,
    atol: Any,
    norm: SupportsIndex,
    lower: Any,
    upper: Any,
    widen: bool,
    singular: bool,
    reverse: bool,
    constant: bool,
    quietly: bool,
    max_steps: SupportsIndex,
) -> tuple[Any, ...]: ...
