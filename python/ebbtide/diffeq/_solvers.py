"""Solvers. Each names a method of ebbtide/diffeq.h, where its steps are built."""

from collections.abc import Callable
from typing import Any, ClassVar

from ebbtide._types import PyTree
from ebbtide.diffeq.optimistix import AbstractRootFinder, max_norm
from ebbtide.module import Module


class VeryChord(AbstractRootFinder):
    """Tolerances for implicit stages. Where they are None, they are the controller's."""

    rtol: Any = None
    atol: Any = None
    norm: Callable[[PyTree], Any] = max_norm


def with_stepsize_controller_tols(cls: type[AbstractRootFinder]) -> Callable[..., Any]:
    return lambda rtol=None, atol=None, **settings: cls(rtol=rtol, atol=atol, **settings)


class AbstractSolver(Module):
    _method: ClassVar[int | None] = None
    _order: ClassVar[int] = 1
    _strong_order: ClassVar[float | None] = None

    def order(self, terms: Any) -> int:
        return self._order

    def strong_order(self, terms: Any) -> float | None:
        return self._strong_order

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)


class AbstractAdaptiveSolver(AbstractSolver):
    """Estimates its error, so that a controller can choose its steps."""


class AbstractItoSolver(AbstractSolver):
    """Converges to the Ito solution of an SDE."""


class AbstractStratonovichSolver(AbstractSolver):
    """Converges to the Stratonovich solution of an SDE."""


class AbstractERK(AbstractAdaptiveSolver):
    """Explicit Runge-Kutta. Every `scan_kind` gives the same steps, differentiable in any mode."""

    scan_kind: str | None = None


class AbstractImplicitSolver(AbstractAdaptiveSolver):
    root_finder: Any = None
    root_find_max_steps: int = 10


class AbstractESDIRK(AbstractImplicitSolver):
    scan_kind: str | None = None


class Tsit5(AbstractERK):
    """Tsitouras's method of order 5: the usual choice."""

    _method = 0
    _order = 5


class Euler(AbstractItoSolver):
    """Order 1, with no error estimate. For an SDE, this is Euler-Maruyama."""

    _method = 1
    _strong_order = 0.5


class Heun(AbstractERK, AbstractStratonovichSolver):
    """The explicit trapezoidal rule."""

    _method = 2
    _order = 2
    _strong_order = 0.5


class Midpoint(AbstractERK, AbstractStratonovichSolver):
    """The explicit midpoint rule."""

    _method = 3
    _order = 2
    _strong_order = 0.5


class Ralston(AbstractERK, AbstractStratonovichSolver):
    """The two-stage method with the least error."""

    _method = 4
    _order = 2
    _strong_order = 0.5


class Bosh3(AbstractERK):
    """Bogacki and Shampine's method, for loose tolerances."""

    _method = 5
    _order = 3


class Dopri5(AbstractERK):
    """Dormand and Prince's method of order 5."""

    _method = 6
    _order = 5


class Dopri8(AbstractERK):
    """Prince and Dormand's method of order 8, for tight tolerances."""

    _method = 7
    _order = 8


class ImplicitEuler(AbstractImplicitSolver):
    """Backward Euler."""

    _method = 8


class Kvaerno3(AbstractESDIRK):
    """Kvaerno's stiff method of order 3."""

    _method = 9
    _order = 3


class Kvaerno4(AbstractESDIRK):
    """Kvaerno's stiff method of order 4."""

    _method = 10
    _order = 4


class Kvaerno5(AbstractESDIRK):
    """Kvaerno's stiff method of order 5."""

    _method = 11
    _order = 5


class Rodas5P(AbstractAdaptiveSolver):
    """Steinebach's Rosenbrock method: stiff, with one factorisation a step and no iteration."""

    _method = 12
    _order = 5


class SemiImplicitEuler(AbstractSolver):
    """Symplectic. It takes a pair of terms and of states; each term sees the other state."""

    _method = 13

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms[0].vector_field(t0, y0[1], args), terms[1].vector_field(t0, y0[0], args)


class ReversibleHeun(AbstractAdaptiveSolver, AbstractStratonovichSolver):
    """A method whose steps can be undone exactly."""

    _method = 14
    _order = 2
    _strong_order = 0.5


class EulerHeun(AbstractStratonovichSolver):
    """Euler's step for the drift and Heun's for the diffusion."""

    _method = 15
    _strong_order = 0.5


class StratonovichMilstein(AbstractStratonovichSolver):
    """Strong order 1 where the noise commutes."""

    _method = 16
    _strong_order = 1


class ItoMilstein(AbstractItoSolver):
    """Strong order 1 where the noise commutes."""

    _method = 17
    _strong_order = 1
