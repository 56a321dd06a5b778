from typing import Any, SupportsFloat, SupportsIndex

from ebbtide._core import Array, Cache, Closure

def count(dt: SupportsFloat, tmax: SupportsFloat, chunk_size: SupportsIndex) -> tuple[int, int]: ...
def fill(
    block: Closure, cache: Cache | None, npaths: SupportsIndex, buffers: Any, progress: Any = None
) -> list[Any]: ...
def integrals(
    key: Any,
    steps: SupportsIndex,
    noises: SupportsIndex,
    scheme: SupportsIndex,
    terms: SupportsIndex,
    dtype: Any,
) -> tuple[Any, ...]: ...
def solve(
    dt: SupportsFloat,
    tmax: SupportsFloat,
    chunk_size: SupportsIndex,
    scheme: SupportsIndex,
    terms: SupportsIndex,
    commutative: bool,
    drift: Closure,
    noise: Closure,
    after_step: Closure | None,
    passage: Closure | None,
    key: Any,
    starts: Any,
    first_path: Any,
) -> tuple[Any, ...]: ...
def statistics(
    dt: SupportsFloat,
    tmax: SupportsFloat,
    chunk_size: SupportsIndex,
    scheme: SupportsIndex,
    terms: SupportsIndex,
    commutative: bool,
    drift: Closure,
    noise: Closure,
    after_step: Closure | None,
    passage: Closure | None,
    key: Any,
    starts: Any,
    first_path: Any,
    observable: Closure | None = None,
) -> tuple[Any, ...]: ...
def step(
    scheme: SupportsIndex,
    drift: Closure,
    noise: Closure,
    x: Any,
    t: Any,
    h: Any,
    w: Any,
    wt: Any = None,
    ww: Any = None,
    www: Any = None,
) -> Array: ...
def times(
    dt: SupportsFloat, tmax: SupportsFloat, chunk_size: SupportsIndex, dtype: Any
) -> Array: ...
