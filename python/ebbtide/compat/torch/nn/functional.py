"""Activations, as functions."""

import ebbtide
from ebbtide.gp import Tensor, apply

__all__ = ["linear", "relu", "softmax", "softplus"]


def softplus(input: Tensor) -> Tensor:
    return apply(ebbtide.nn.softplus, input)


def relu(input: Tensor) -> Tensor:
    return input.relu()


def softmax(input: Tensor, dim: int) -> Tensor:
    return input.softmax(dim)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return input @ weight.T if bias is None else input @ weight.T + bias
