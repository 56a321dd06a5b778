"""Noise for Gaussian likelihoods. `forward(*params, shape)` gives its covariance."""

from typing import Any

from ebbtide import linop
from ebbtide._tensors.calls import defer
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.tensor import Tensor, as_tensor
from ebbtide.gp.constraints import GreaterThan
from ebbtide.gp.module import Constrained, Module

__all__ = [
    "FixedGaussianNoise",
    "HeteroskedasticNoise",
    "HomoskedasticNoise",
    "MultitaskHomoskedasticNoise",
    "Noise",
]

LEAST_NOISE = 1e-4


def _diagonal(variances: Any) -> LazyMatrix:
    return defer(linop.DiagLinearOperator, as_tensor(variances))


class Noise(Module):
    """The base of noise models. `params` are those of the likelihood's call, such as the inputs."""


class HomoskedasticNoise(Noise):
    """One learned variance."""

    noise = Constrained()
    _count = 1

    def __init__(
        self, noise_prior: Any = None, noise_constraint: Any = None, batch_shape: Any = ()
    ) -> None:
        constraint = GreaterThan(LEAST_NOISE) if noise_constraint is None else noise_constraint
        self._add_hyperparameter("noise", (*batch_shape, self._count), constraint, noise_prior)

    def forward(self, *params: Any, shape: Any, noise: Any = None) -> LazyMatrix:
        if noise is not None:
            return _diagonal(noise)
        variances = self.noise if self._count == 1 else self.noise.unsqueeze(-1)
        return _diagonal(variances.expand(*variances.shape[:-1], shape[-1]))


class MultitaskHomoskedasticNoise(HomoskedasticNoise):
    """A learned variance for each task."""

    def __init__(self, num_tasks: int, *args: Any, **kwargs: Any) -> None:
        self._count = num_tasks
        super().__init__(*args, **kwargs)


class FixedGaussianNoise(Noise):
    """A known variance for each point."""

    def __init__(self, noise: Any) -> None:
        self.noise = as_tensor(noise)

    def forward(self, *params: Any, shape: Any = None, noise: Any = None) -> LazyMatrix:
        return _diagonal(self.noise if noise is None else noise)


class HeteroskedasticNoise(Noise):
    """Variances from the mean of another process at the inputs, seen through a constraint."""

    def __init__(
        self, noise_model: Any, noise_indices: Any = None, noise_constraint: Any = None
    ) -> None:
        self.noise_model, self._noise_indices = noise_model, noise_indices
        self._noise_constraint = noise_constraint or GreaterThan(LEAST_NOISE)

    def forward(self, *params: Any, shape: Any = None, noise: Any = None) -> LazyMatrix:
        if noise is not None:
            return _diagonal(noise)
        inputs = params[0] if params and not isinstance(params[0], Tensor) else params
        training = self.noise_model.training
        try:
            raw = self.noise_model.eval()(*inputs).mean
        finally:
            self.noise_model.train(training)
        raw = raw if self._noise_indices is None else raw[..., self._noise_indices]
        return _diagonal(self._noise_constraint.transform(raw))
