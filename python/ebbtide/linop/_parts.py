"""What an operator is made of."""

from typing import Any, NamedTuple

import numpy as np


class Parts(NamedTuple):
    """The fields of the C struct `ebb_linop`, which the extension reads by name."""

    kind: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    a: Any
    b: Any
    x: Any
    y: Any
    flag: bool
    functions: Any  # Of a kernel: a pair of them, or the number of a family.
    z: Any = None
