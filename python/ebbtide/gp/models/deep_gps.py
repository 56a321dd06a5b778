"""Deep processes, by the doubly stochastic method of Salimbeni and Deisenroth (2017)."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide.errors import ShapeError
from ebbtide.gp import settings
from ebbtide.gp._checks import as_points, require_finite
from ebbtide.gp._making import randn
from ebbtide.gp._tensor import defer
from ebbtide.gp.distributions import MultitaskMultivariateNormal, MultivariateNormal
from ebbtide.gp.models._approximate import GP, ApproximateGP
from ebbtide.gp.module import Module

__all__ = ["DeepGP", "DeepGPLayer"]


class DeepGPLayer(ApproximateGP):
    """Its output has a first axis of samples. With `output_dims` None, it is a single process."""

    def __init__(
        self, variational_strategy: Module, input_dims: int, output_dims: int | None
    ) -> None:
        super().__init__(variational_strategy)
        self.input_dims, self.output_dims = input_dims, output_dims

    def __call__(  # type: ignore[override]
        self, inputs: Any, are_samples: bool = False, **kwargs: Any
    ) -> MultivariateNormal:
        if isinstance(inputs, MultitaskMultivariateNormal):
            noise = randn(inputs.mean.shape, inputs.mean.dtype)
            inputs, are_samples = inputs.mean + inputs.stddev * noise, True
        x = require_finite("inputs", as_points(inputs))
        if x.shape[-1] != self.input_dims:
            raise ShapeError(f"the layer takes {self.input_dims} dimensions, not {x.shape[-1]}")
        if self.output_dims is None:
            output = super().__call__(x, **kwargs)
        else:
            shape = (*x.shape[:-2], self.output_dims, *x.shape[-2:])
            each = defer(lambda x: jnp.broadcast_to(x[..., None, :, :], shape), x)
            output = MultitaskMultivariateNormal.from_batch_mvn(super().__call__(each, **kwargs))
        if are_samples:
            return output
        return output.expand((settings.num_likelihood_samples.value(), *output.batch_shape))


class _AllLayers:
    def __init__(self, model: Module) -> None:
        self.model = model

    def kl_divergence(self) -> Any:
        layers = (x for x in self.model.modules() if isinstance(x, ApproximateGP))
        return sum(layer.variational_strategy.kl_divergence().sum() for layer in layers)


class DeepGP(GP):
    """Its `forward` passes each layer's output to the next."""

    @property
    def variational_strategy(self) -> _AllLayers:
        return _AllLayers(self)
