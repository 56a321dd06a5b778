"""GPyTorch's places for the error and the warning that a factorisation can give."""

import sys

from ebbtide import linop

__all__ = ["cholesky", "errors", "warnings"]

cholesky = errors = warnings = linop
sys.modules.update({f"{__name__}.{name}": linop for name in __all__})
