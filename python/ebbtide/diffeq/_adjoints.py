"""Ways to differentiate a solve."""

from typing import Any, ClassVar

from ebbtide._core import Array
from ebbtide._engine.array_types import PyTree
from ebbtide._ext.enums import OdeAdjoint
from ebbtide.module import Module
from ebbtide.nonlinear._norms import rms_norm


class AbstractAdjoint(Module):
    """A way to differentiate a solve."""

    _kind: ClassVar[int] = OdeAdjoint.DIRECT


class RecursiveCheckpointAdjoint(AbstractAdjoint):
    """Differentiates the accepted steps, in either mode and to any order.

    Reverse mode keeps their intermediate values up to `max_bytes`, or room for about `checkpoints`
    steps, and past that recomputes them from checkpoints. The gradient is the same either way.
    """

    checkpoints: int | None = None
    max_bytes: int | None = None


class DirectAdjoint(AbstractAdjoint):
    """The same as the default, which has none of the limits that Diffrax's has."""


class ForwardMode(AbstractAdjoint):
    """The same as the default, which serves forward mode too."""


class BacksolveAdjoint(AbstractAdjoint):
    """Solves the adjoint equation backwards in constant memory, for an approximate gradient.

    The backward solve may have its own solver, stepsize_controller, dt0, max_steps and throw.
    """

    kwargs: dict[str, Any]
    _kind = OdeAdjoint.BACKSOLVE

    def __init__(self, **kwargs: Any) -> None:
        known = {"solver", "stepsize_controller", "dt0", "max_steps", "throw", "adjoint"}
        if unknown := sorted(kwargs.keys() - known):
            raise ValueError(f"BacksolveAdjoint takes {sorted(known)}, but not {unknown}")
        self.kwargs = kwargs


class ImplicitAdjoint(AbstractAdjoint):
    """Differentiates the last state as a root of the vector field, for steady states."""

    linear_solver: Any = None
    _kind = OdeAdjoint.IMPLICIT


def adjoint_rms_seminorm(x: PyTree) -> Array:
    """A norm for the backward solve's controller that leaves out the parameters' gradients."""
    return rms_norm(x[:2])
