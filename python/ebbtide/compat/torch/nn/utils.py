"""Clipping gradients, and parameters as one vector."""

from collections.abc import Iterable

from ebbtide._engine import update_rules as _update_rules
from ebbtide.compat.torch._combining import cat
from ebbtide.gp import Tensor, apply

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]


def _with_gradients(parameters: Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [x for x in given if x.grad is not None]


def clip_grad_norm_(parameters: Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales the gradients together, and gives their norm before that."""
    holders = _with_gradients(parameters)
    gradients = [x.grad for x in holders]
    clipped = apply(lambda *arrays: _update_rules.clip_by_global_norm(max_norm, arrays), *gradients)
    for holder, gradient in zip(holders, clipped):
        holder.grad = gradient
    return apply(lambda *arrays: _update_rules.global_norm(arrays), *gradients)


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
