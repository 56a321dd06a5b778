"""Gradients that are returned rather than stored."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ebbtide._tensors.modes import enable_grad, no_grad, set_grad_enabled
from ebbtide.compat.torch._combining import stack
from ebbtide.gp import Tensor, grad

__all__ = [
    "Variable",
    "enable_grad",
    "functional",
    "grad",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """The same elements, as a leaf."""
    return data.detach().requires_grad_(requires_grad)


def set_detect_anomaly(mode: bool) -> contextlib.nullcontext[None]:
    """An aid to debugging in torch, which changes no result. Here it does nothing."""
    return contextlib.nullcontext()


def _jacobian(
    func: Callable[[Tensor], Any],
    inputs: Tensor,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
) -> Any:
    """Of a function of one tensor, by one backward pass for each element of its result."""
    if not isinstance(inputs, Tensor):
        raise NotImplementedError("a Jacobian or Hessian takes a function of one tensor")
    with enable_grad():
        x = inputs.clone() if create_graph and inputs.requires_grad else Variable(inputs, True)
        y = func(x)
        units = y.new_ones(y.numel()).diag().view(-1, *y.shape)
        rows = [grad(y, x, unit, True, create_graph)[0] for unit in units]
        return stack(rows).view((*y.shape, *x.shape))


def _hessian(
    func: Callable[[Tensor], Tensor],
    inputs: Tensor,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
) -> Any:
    return _jacobian(lambda x: grad(func(x), x, create_graph=True)[0], inputs, create_graph)


functional = SimpleNamespace(jacobian=_jacobian, hessian=_hessian)
