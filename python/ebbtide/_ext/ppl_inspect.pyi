from collections.abc import Sequence
from typing import Any

def used_sources(
    values: Sequence[Any], sources: Sequence[Any], surely: bool = False
) -> tuple[Any, ...]: ...
