"""Deep processes, by the doubly stochastic method of Salimbeni and Deisenroth (2017)."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._tensors.calls import defer
from ebbtide._tensors.creation import randn
from ebbtide._tensors.tensor import Parameter, Tensor
from ebbtide.errors import ShapeError
from ebbtide.gp import settings
from ebbtide.gp._checks import as_points, require_finite
from ebbtide.gp.distributions import MultitaskMultivariateNormal, MultivariateNormal
from ebbtide.gp.models._approximate import ApproximateGP
from ebbtide.gp.models._base import GP
from ebbtide.gp.module import Module

__all__ = ["DSPP", "AbstractDeepGP", "AbstractDeepGPLayer", "DSPPLayer", "DeepGP", "DeepGPLayer"]


class DeepGPLayer(ApproximateGP):
    """Its output has a first axis of samples. With `output_dims` None, it is a single process."""

    def __init__(
        self, variational_strategy: Module, input_dims: int, output_dims: int | None
    ) -> None:
        super().__init__(variational_strategy)
        self.input_dims, self.output_dims = input_dims, output_dims

    def _processes(self, x: Tensor, **kwargs: Any) -> MultivariateNormal:
        if self.output_dims is not None:
            shape = (*x.shape[:-2], self.output_dims, *x.shape[-2:])
            x = defer(lambda x: jnp.broadcast_to(x[..., None, :, :], shape), x)
        return super().__call__(x, **kwargs)

    def _with_shared_factor(self, output: MultivariateNormal, x: Tensor) -> MultivariateNormal:
        """Takes the moments with all samples as one set of rows, to factorise once for them all."""
        samples, outputs = x.shape[:-2], () if self.output_dims is None else (self.output_dims,)
        together = self._processes(x.reshape(-1, x.shape[-1]))
        if together.mean.shape != (*outputs, x.shape[:-1].numel()):
            return output  # The layer has batch axes of its own.

        def apart(values: Array) -> Array:
            split = values.reshape(*outputs, *samples, -1)
            return jnp.moveaxis(split, 0, -2) if outputs else split

        covariance = output._covariance.with_diagonal(defer(apart, together.variance))
        return MultivariateNormal(defer(apart, together.mean), covariance)

    def _noise(self, inputs: MultitaskMultivariateNormal) -> Tensor:
        """Where to take each input, in standard deviations from its mean."""
        return randn(inputs.mean.shape, inputs.mean.dtype)

    def _sample_count(self) -> int:
        return settings.num_likelihood_samples.value()

    def __call__(  # type: ignore[override]
        self, inputs: Any, are_samples: bool = False, **kwargs: Any
    ) -> MultivariateNormal:
        if isinstance(inputs, MultitaskMultivariateNormal):
            inputs, are_samples = inputs.mean + inputs.stddev * self._noise(inputs), True
        x = require_finite("inputs", as_points(inputs))
        if x.shape[-1] != self.input_dims:
            raise ShapeError(f"the layer takes {self.input_dims} dimensions, not {x.shape[-1]}")
        output = self._processes(x, **kwargs)
        if x.ndim > 2 and not kwargs:
            output = self._with_shared_factor(output, x)
        if self.output_dims is not None:
            output = MultitaskMultivariateNormal.from_batch_mvn(output)
        if are_samples:
            return output
        return output.expand((self._sample_count(), *output.batch_shape))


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


class DSPPLayer(DeepGPLayer):
    """In place of samples of its inputs, it takes them at learned sites."""

    def __init__(
        self,
        variational_strategy: Module,
        input_dims: int,
        output_dims: int | None,
        num_quad_sites: int = 3,
        quad_sites: Any = None,
    ) -> None:
        if num_quad_sites < 1:
            raise ValueError(f"num_quad_sites must be at least 1, not {num_quad_sites}")
        super().__init__(variational_strategy, input_dims, output_dims)
        self.num_quad_sites = num_quad_sites
        self.quad_sites = (
            Parameter(randn((num_quad_sites, input_dims))) if quad_sites is None else quad_sites
        )

    def _noise(self, inputs: MultitaskMultivariateNormal) -> Tensor:
        between = [1] * (inputs.mean.ndim - 2)
        return self.quad_sites.view(self.num_quad_sites, *between, self.input_dims)

    def _sample_count(self) -> int:
        return self.num_quad_sites


class DSPP(DeepGP):
    """A deep sigma point process (Jankowiak, Pleiss and Gardner, 2020): a mixture over sites."""

    def __init__(self, num_quad_sites: int) -> None:
        self.num_quad_sites = num_quad_sites
        self.raw_quad_weights = Parameter(randn((num_quad_sites,)))

    @property
    def quad_weights(self) -> Tensor:
        """The logarithms of the mixture's weights."""
        return self.raw_quad_weights.log_softmax(-1)


AbstractDeepGP, AbstractDeepGPLayer = DeepGP, DeepGPLayer
