"""Clipping gradients, bounding weights, and parameters as one vector."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide.compat.torch._combining import cat
from ebbtide.compat.torch._creation import randn
from ebbtide.compat.torch.nn.functional import normalize
from ebbtide.gp import Module, Tensor, apply, as_tensor, no_grad

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "spectral_norm",
    "vector_to_parameters",
]


def _with_gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [x for x in given if x.grad is not None]


def _clipped(max_norm: float, order: float, *gradients: Array) -> tuple[Array, ...]:
    """Not `clip_by_global_norm`, which knows only the 2-norm and adds nothing to it."""
    norm = jnp.linalg.vector_norm(jnp.concatenate([x.ravel() for x in gradients]), ord=order)
    share = jnp.minimum(max_norm / (norm + 1e-6), 1)
    return norm, *(x * share for x in gradients)


def clip_grad_norm_(
    parameters: Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Scales the gradients together, and gives their norm before that."""
    holders = _with_gradients(parameters)
    if not holders:
        return as_tensor(0.0)
    gradients = [x.grad for x in holders]
    norm, *clipped = apply(_clipped, float(max_norm), float(norm_type), *gradients)
    for gradient, value in zip(gradients, clipped):
        gradient.copy_(value)
    return norm


def clip_grad_value_(parameters: Iterable[Tensor], clip_value: float) -> None:
    """Holds each element of the gradients within this size."""
    for x in _with_gradients(parameters):
        x.grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements, one after another."""
    return cat([x.reshape(-1) for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The reverse of `parameters_to_vector`."""
    given = list(parameters)
    for x, part in zip(given, vec.split([x.numel() for x in given])):
        x.data = part.view(x.shape)


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    iterations: int
    eps: float

    def __call__(self, module: Any) -> None:
        weight, left, right = (getattr(module, f"{self.name}_{end}") for end in ("orig", "u", "v"))
        matrix = weight.flatten(1)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                right.copy_(normalize(left @ matrix, dim=0, eps=self.eps))
                left.copy_(normalize(matrix @ right, dim=0, eps=self.eps))
        setattr(module, self.name, weight / (left @ matrix @ right))


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12
) -> Module:
    """Each call divides the weight by its largest singular value, which training keeps track of."""
    weight = vars(module).pop(name)
    module.register_parameter(f"{name}_orig", weight)
    for end, size in zip("uv", weight.flatten(1).shape):
        module.register_buffer(f"{name}_{end}", normalize(randn(size, dtype=weight.dtype), dim=0))
    setattr(module, name, weight.detach())
    module._before_calls = (*module._before_calls, _SpectralNorm(name, n_power_iterations, eps))
    return module
