"""Helpers, in GPyTorch's places."""

import sys

from ebbtide import linop
from ebbtide.gp.utils import grid, quadrature

__all__ = ["cholesky", "errors", "grid", "quadrature", "warnings"]

cholesky = errors = warnings = linop
sys.modules.update({f"{__name__}.{name}": linop for name in ("cholesky", "errors", "warnings")})
