from typing import Any, SupportsFloat, SupportsIndex

from ebbtide._core import Array

def solve(problem: Any) -> tuple[Any, ...]: ...
def solve_dense(
    matrix: Any, vector: Any, solver: SupportsIndex, cutoff: SupportsFloat
) -> Array: ...
