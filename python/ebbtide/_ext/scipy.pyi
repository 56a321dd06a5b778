from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

from ebbtide._core import Array, Closure

def bfgs(
    objective: Closure,
    start: Any,
    tolerance: Any,
    p: SupportsFloat,
    max_steps: Any,
    max_trials: Any,
) -> tuple[Any, ...]: ...
def bicgstab(
    product: Closure,
    preconditioner: Closure,
    b: Any,
    guess: Any,
    rtol: Any,
    atol: Any,
    max_steps: Any,
    insists: bool,
) -> Array: ...
def cg(
    product: Closure,
    preconditioner: Closure,
    b: Any,
    guess: Any,
    rtol: Any,
    atol: Any,
    max_steps: Any,
    insists: bool,
) -> Array: ...
def dct(x: Any, inverse: bool, orthonormal: bool) -> Array: ...
def gmres(
    product: Closure,
    preconditioner: Closure,
    b: Any,
    guess: Any,
    rtol: Any,
    atol: Any,
    max_steps: Any,
    insists: bool,
    restart: SupportsIndex,
) -> Array: ...
def grid_interpolate(
    values: Any, knots: Sequence[Any], coordinates: Sequence[Any], linear: bool, beyond: Any = None
) -> Array: ...
def grid_sample(
    values: Any, coordinates: Sequence[Any], linear: bool, edge: SupportsIndex, beyond: Any
) -> Array: ...
def krylov_status(residual: Any, b: Any, rtol: Any, atol: Any) -> Array: ...
def slide(x: Any, weights: Any, strides: Any, spacings: Any, channels_last: Any) -> Array: ...
def tridiagonal_solve(dl: Any, d: Any, du: Any, b: Any) -> Array: ...
