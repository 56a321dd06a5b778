"""Gradients that are returned rather than stored."""

import contextlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._tensors.modes import enable_grad, no_grad, set_detect_anomaly, set_grad_enabled
from ebbtide.compat.torch._combining import stack
from ebbtide.compat.torch.autograd import function
from ebbtide.compat.torch.autograd.function import Function
from ebbtide.gp import Tensor, grad

__all__ = [
    "Function",
    "Variable",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """The same elements, as a leaf."""
    return data.detach().requires_grad_(requires_grad)


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """A context within which a gradient that has a NaN is an error."""
    with set_detect_anomaly(True, check_nan):
        yield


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

_publish(__name__)
