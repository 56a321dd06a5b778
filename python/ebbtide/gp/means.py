"""Mean functions."""

import copy
from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.calls import array_type, defer, defer_as
from ebbtide._tensors.creation import full, identities, randn
from ebbtide._tensors.tensor import Parameter, Tensor, as_tensor
from ebbtide.gp._checks import refuse_unknown
from ebbtide.gp.module import Constrained, Module, ModuleList, as_batch_shape

__all__ = [
    "ConstantMean",
    "ConstantMeanGrad",
    "ConstantMeanGradGrad",
    "LinearMean",
    "LinearMeanGrad",
    "LinearMeanGradGrad",
    "Mean",
    "MultitaskMean",
    "ZeroMean",
]


def _level(constant: Array, points: tuple[int, ...]) -> Array:
    if constant.ndim == 0:
        return jnp.broadcast_to(constant, points)
    constant = constant[..., None]
    return jnp.broadcast_to(constant, jnp.broadcast_shapes(constant.shape, points))


class Mean(Module):
    """A process's prior mean. A subclass defines `forward`."""

    def __call__(self, x: Any) -> Tensor:
        x = as_tensor(x)
        return self.forward(x.unsqueeze(-1) if x.ndim == 1 else x)


class ZeroMean(Mean):
    """Zero at every point."""

    def __init__(self, batch_shape: Any = (), **ignored: Any) -> None:
        refuse_unknown(self, ignored)
        self.batch_shape = as_batch_shape(batch_shape)

    def forward(self, x: Tensor) -> Tensor:
        shape = jnp.broadcast_shapes((*self.batch_shape, 1), x.shape[:-1])
        return defer_as(array_type([shape], [x]), jnp.zeros, shape, x.dtype)


class ConstantMean(Mean):
    """The same learnt value at every point."""

    constant = Constrained()

    def __init__(
        self,
        constant_prior: Any = None,
        constant_constraint: Any = None,
        batch_shape: Any = (),
        prior: Any = None,
        **ignored: Any,
    ) -> None:
        refuse_unknown(self, ignored)
        self.batch_shape = as_batch_shape(batch_shape)
        self._add_hyperparameter("constant", self.batch_shape, constant_constraint, None)
        if constant_prior or prior:
            self.register_prior("mean_prior", constant_prior or prior, "constant")

    def forward(self, x: Tensor) -> Tensor:
        constant, points = self.constant, tuple(x.shape[:-1])
        like = array_type([constant.shape, points[:-1]], [constant], points[-1])
        return defer_as(like, _level, constant, points)


class LinearMean(Mean):
    """A learnt linear function of the point."""

    def __init__(self, input_size: int, batch_shape: Any = (), bias: bool = True) -> None:
        self.weights = Parameter(randn((*batch_shape, input_size, 1)))
        self.bias = Parameter(randn((*batch_shape, 1))) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        slope = (x @ self.weights).squeeze(-1)
        return slope if self.bias is None else slope + self.bias


class MultitaskMean(Mean):
    """A mean for each task; a lone one is copied."""

    def __init__(self, base_means: Any, num_tasks: int) -> None:
        means = [base_means] if isinstance(base_means, Mean) else list(base_means)
        if len(means) == 1:
            means += [copy.deepcopy(means[0]) for _ in range(num_tasks - 1)]
        if len(means) != num_tasks:
            raise ValueError(f"there are {len(means)} means for {num_tasks} tasks")
        self.base_means, self.num_tasks = ModuleList(means), num_tasks

    def forward(self, x: Tensor) -> Tensor:
        return defer(lambda *means: jnp.stack(means, -1), *(mean(x) for mean in self.base_means))


class ConstantMeanGrad(Mean):
    """For each point, a constant and then its derivatives, which are 0."""

    _orders = 1

    def __init__(self, prior: Any = None, batch_shape: Any = ()) -> None:
        self.batch_shape = as_batch_shape(batch_shape)
        self.constant = Parameter(full((*self.batch_shape, 1), 0))
        if prior is not None:
            self.register_prior("mean_prior", prior, "constant")

    def forward(self, x: Tensor) -> Tensor:
        level = defer(_level, self.constant[..., 0], tuple(x.shape[:-1]))
        return level[..., None] * identities((), 1 + self._orders * x.shape[-1], level.dtype)[0]


class ConstantMeanGradGrad(ConstantMeanGrad):
    """The same, with second derivatives too."""

    _orders = 2


class LinearMeanGrad(LinearMean):
    """For each point, a linear function and then its derivatives."""

    _orders = 1

    def forward(self, x: Tensor) -> Tensor:
        def with_slopes(values: Array, weights: Array) -> Array:
            slopes = jnp.broadcast_to(weights.mT, (*values.shape, weights.shape[-2]))
            higher = [jnp.zeros_like(slopes)] * (self._orders - 1)
            return jnp.concatenate([values[..., None], slopes, *higher], -1)

        return defer(with_slopes, super().forward(x), self.weights)


class LinearMeanGradGrad(LinearMeanGrad):
    """The same, with second derivatives too."""

    _orders = 2
