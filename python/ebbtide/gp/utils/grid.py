"""Regular grids, and keeping features within their bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ebbtide.numpy as jnp
from ebbtide._tensors.calls import apply
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp._checks import as_points
from ebbtide.gp.module import Module

__all__ = [
    "ScaleToBounds",
    "choose_grid_size",
    "create_data_from_grid",
    "create_grid",
    "scale_to_bounds",
]


class ScaleToBounds(Module):
    """Stretches the range last seen in training to 95% of the bounds, and clips others to it."""

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound, self.upper_bound = float(lower_bound), float(upper_bound)
        self.register_buffer("min_val", self.lower_bound)
        self.register_buffer("max_val", self.upper_bound)

    def forward(self, x: Tensor) -> Tensor:
        low, high = (x.min(), x.max()) if self.training else (self.min_val, self.max_val)
        if self.training:
            self.min_val.data, self.max_val.data = low, high
        share = ((x if self.training else x.clamp(low, high)) - low) / (high - low)
        return 0.95 * (self.lower_bound + share * (self.upper_bound - self.lower_bound))


def scale_to_bounds(x: Tensor, lower_bound: float, upper_bound: float) -> Tensor:
    """The same, by the range of x itself."""
    return ScaleToBounds(lower_bound, upper_bound)(x)


def choose_grid_size(
    train_inputs: Any, ratio: float = 1.0, kronecker_structure: bool = True
) -> Any:
    """For each dimension, so that the grid has about as many points as the data."""
    count, dimensions = as_points(train_inputs).shape[-2:]
    return int(ratio * count ** (1 / dimensions)) if kronecker_structure else ratio * count


def create_data_from_grid(grid: Sequence[Any] | Tensor) -> Tensor:
    """All points of a grid, given as its lines or as a matrix of them. The first varies fastest."""
    lines = list(grid.mT) if isinstance(grid, Tensor) else [as_tensor(line) for line in grid]

    def points(*lines: Any) -> Any:
        return jnp.stack([x.T.ravel() for x in jnp.meshgrid(*lines, indexing="ij")], -1)

    return apply(points, *lines)


def create_grid(
    grid_sizes: Sequence[int], grid_bounds: Any, extend: bool = True, dtype: Any = "float32"
) -> list[Tensor]:
    """A line of points for each dimension. With `extend`, it ends a step beyond the bounds."""
    lines = []
    for size, (low, high) in zip(grid_sizes, grid_bounds, strict=True):
        beyond = extend * (float(high) - float(low)) / (size - 2)
        lines.append(as_tensor(np.linspace(float(low) - beyond, float(high) + beyond, size), dtype))
    return lines
