from collections.abc import Sequence
from typing import Any, SupportsIndex

from ebbtide._core import Closure

def count_models_in_trace(change: SupportsIndex) -> None: ...
def indexing_captures(f: Closure, captures: Sequence[Any]) -> tuple[Any, ...]: ...
def used_sources(
    values: Sequence[Any], sources: Sequence[Any], surely: bool | None = None
) -> tuple[Any, ...]: ...
