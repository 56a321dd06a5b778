"""Expectations under independent normals."""

from collections.abc import Callable
from typing import Any

from ebbtide._tensors.calls import apply
from ebbtide._tensors.tensor import Tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp import settings
from ebbtide.gp.module import Module

__all__ = ["GaussHermiteQuadrature1D"]


class GaussHermiteQuadrature1D(Module):
    """The mean of a function of each normal marginal, by Gauss-Hermite quadrature."""

    def __init__(self, num_locs: int | None = None) -> None:
        self.num_locs = settings.num_gauss_hermite_locs.value() if num_locs is None else num_locs

    def _nodes(self, normals: Any) -> tuple[Tensor, Tensor]:
        """Points and their weights, along a new first axis."""
        return apply(numerics.quadrature, normals.mean, normals.variance, self.num_locs)

    def forward(self, func: Callable[[Tensor], Tensor], gaussian_dists: Any) -> Tensor:
        points, weights = self._nodes(gaussian_dists)
        return (func(points) * weights).sum(0)
