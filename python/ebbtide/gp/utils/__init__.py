"""Helpers, in GPyTorch's places."""

import sys

from ebbtide import linop
from ebbtide.gp.utils import grid, quadrature, transforms, warnings
from ebbtide.gp.utils.interactions import sum_interaction_terms

__all__ = [
    "cholesky",
    "errors",
    "grid",
    "quadrature",
    "sum_interaction_terms",
    "transforms",
    "warnings",
]

cholesky = errors = linop
sys.modules.update({f"{__name__}.{name}": linop for name in ("cholesky", "errors")})
