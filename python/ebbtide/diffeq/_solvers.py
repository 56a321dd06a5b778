"""Solvers. Each names a method of ebbtide/diffeq.h, where its steps are built."""

from collections.abc import Callable
from typing import Any, ClassVar

from ebbtide._engine.array_types import PyTree
from ebbtide._ext.enums import NonlinearMethod, OdeMethod
from ebbtide.diffeq._brownian import AbstractSpaceTimeLevyArea
from ebbtide.diffeq._paths import StepInterpolation
from ebbtide.diffeq._tableau import (
    BuiltInTableau,
    ButcherTableau,
    CalculateJacobian,
    MultiButcherTableau,
)
from ebbtide.diffeq._terms import AbstractTerm, MultiTerm, brownian_paths
from ebbtide.module import Module, field
from ebbtide.nonlinear.optimistix import AbstractRootFinder, max_norm
from ebbtide.tree_util import tree_leaves


class VeryChord(AbstractRootFinder):
    """Solves implicit stages with one Jacobian. Tolerances that are None are the controller's."""

    rtol: Any = None
    atol: Any = None
    norm: Callable[[PyTree], Any] = max_norm
    kappa: float = 1e-2
    linear_solver: Any = None
    cauchy_termination: ClassVar[bool] = False
    _method = NonlinearMethod.CHORD


def with_stepsize_controller_tols(cls: type[AbstractRootFinder]) -> Callable[..., Any]:
    """Makes a root finder take its tolerances from the step size controller."""
    return lambda rtol=None, atol=None, **settings: cls(rtol=rtol, atol=atol, **settings)


class AbstractSolver(Module):
    """A subclass that defines `step` is traced like a vector field, and compiled into the loop."""

    interpolation_cls: ClassVar[Callable[..., Any]] = StepInterpolation
    term_structure: ClassVar[Any] = AbstractTerm
    _take_one_step: ClassVar[Callable[..., Any]]  # From _solve, as a step is a short solve.
    _method: ClassVar[int | None] = None
    _remembers: ClassVar[bool] = False  # Its state is more than the field at y0.
    _order: ClassVar[int | None] = None
    _strong_order: ClassVar[float | None] = None

    def __class_getitem__(cls, parameters: Any) -> Any:
        return cls

    def order(self, terms: Any) -> int | None:
        return self._order

    def strong_order(self, terms: Any) -> float | None:
        return self._strong_order

    def error_order(self, terms: Any) -> float | None:
        if not brownian_paths([terms]):
            return self.order(terms)
        order = self.strong_order(terms)
        return None if order is None else order + 0.5

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> PyTree:
        """The first `solver_state`."""
        return None

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: PyTree,
        args: Any,
        solver_state: PyTree,
        made_jump: Any,
    ) -> tuple[PyTree, PyTree, dict[str, Any], PyTree, Any]:
        """y1, its error or None, the arguments of `interpolation_cls`, the state and the result."""
        return self._take_one_step(terms, t0, t1, y0, args, solver_state)


class AbstractAdaptiveSolver(AbstractSolver):
    """Estimates its error, so that a controller can choose its steps."""


class AbstractItoSolver(AbstractSolver):
    """Converges to the Ito solution of an SDE."""


class AbstractStratonovichSolver(AbstractSolver):
    """Converges to the Stratonovich solution of an SDE."""


class AbstractRungeKutta(AbstractAdaptiveSolver):
    """A subclass may give its own `tableau`, and its `order`.

    Every `scan_kind` gives the same steps, differentiable in any mode.
    """

    scan_kind: str | None = None
    tableau: ClassVar[Any] = BuiltInTableau()
    calculate_jacobian: ClassVar[CalculateJacobian] = CalculateJacobian.second_stage


class AbstractERK(AbstractRungeKutta):
    """Explicit Runge-Kutta."""


class AbstractImplicitSolver(AbstractAdaptiveSolver):
    """A solver for stiff equations, whose stages `root_finder` solves."""

    root_finder: Any = field(default_factory=VeryChord)
    root_find_max_steps: int = 10


class AbstractDIRK(AbstractRungeKutta, AbstractImplicitSolver):
    """Diagonally implicit Runge-Kutta."""


class AbstractSDIRK(AbstractDIRK):
    """Likewise, with one number all along the diagonal."""


class AbstractESDIRK(AbstractDIRK):
    """Likewise, but for an explicit first stage."""


class Tsit5(AbstractERK):
    """Tsitouras's method of order 5: the usual choice."""

    _method = OdeMethod.TSIT5
    _order = 5


class Euler(AbstractItoSolver):
    """Order 1, with no error estimate. For an SDE, this is Euler-Maruyama."""

    _method = OdeMethod.EULER
    _order = 1
    _strong_order = 0.5


class Heun(AbstractERK, AbstractStratonovichSolver):
    """The explicit trapezoidal rule."""

    _method = OdeMethod.HEUN
    _order = 2
    _strong_order = 0.5


class Midpoint(AbstractERK, AbstractStratonovichSolver):
    """The explicit midpoint rule."""

    _method = OdeMethod.MIDPOINT
    _order = 2
    _strong_order = 0.5


class Ralston(AbstractERK, AbstractStratonovichSolver):
    """The two-stage method with the least error."""

    _method = OdeMethod.RALSTON
    _order = 2
    _strong_order = 0.5


class Bosh3(AbstractERK):
    """Bogacki and Shampine's method, for loose tolerances."""

    _method = OdeMethod.BOSH3
    _order = 3


class Dopri5(AbstractERK):
    """Dormand and Prince's method of order 5."""

    _method = OdeMethod.DOPRI5
    _order = 5


class Dopri8(AbstractERK):
    """Prince and Dormand's method of order 8, for tight tolerances."""

    _method = OdeMethod.DOPRI8
    _order = 8


class ImplicitEuler(AbstractImplicitSolver):
    """Backward Euler."""

    _method = OdeMethod.IMPLICIT_EULER
    _order = 1


class Kvaerno3(AbstractESDIRK):
    """Kvaerno's stiff method of order 3."""

    _method = OdeMethod.KVAERNO3
    _order = 3


class Kvaerno4(AbstractESDIRK):
    """Kvaerno's stiff method of order 4."""

    _method = OdeMethod.KVAERNO4
    _order = 4


class Kvaerno5(AbstractESDIRK):
    """Kvaerno's stiff method of order 5."""

    _method = OdeMethod.KVAERNO5
    _order = 5


class Rodas5P(AbstractAdaptiveSolver):
    """Steinebach's Rosenbrock method: stiff, with one factorisation a step and no iteration."""

    linear_solver: Any = None

    _method = OdeMethod.RODAS5P
    _order = 5


class BDF(AbstractAdaptiveSolver):
    """Backward differentiation formulas of orders 1 to 5: stiff, with few factorisations."""

    linear_solver: Any = None

    _method = OdeMethod.BDF
    _order = 5
    _remembers = True


class SemiImplicitEuler(AbstractSolver):
    """Symplectic. It takes a pair of terms and of states; each term sees the other state."""

    term_structure = (AbstractTerm, AbstractTerm)
    _method = OdeMethod.SEMI_IMPLICIT_EULER
    _order = 1

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return terms[0].vector_field(t0, y0[1], args), terms[1].vector_field(t0, y0[0], args)


class ReversibleHeun(AbstractAdaptiveSolver, AbstractStratonovichSolver):
    """A method whose steps can be undone exactly."""

    _method = OdeMethod.REVERSIBLE_HEUN
    _remembers = True
    _order = 2
    _strong_order = 0.5

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> PyTree:
        return tuple(tree_leaves(y0))


class EulerHeun(AbstractStratonovichSolver):
    """Euler's step for the drift and Heun's for the diffusion."""

    _method = OdeMethod.EULER_HEUN
    _order = 1
    _strong_order = 0.5


class StratonovichMilstein(AbstractStratonovichSolver):
    """Strong order 1 where the noise commutes."""

    _method = OdeMethod.STRATONOVICH_MILSTEIN
    _order = 1
    _strong_order = 1


class ItoMilstein(AbstractItoSolver):
    """Strong order 1 where the noise commutes."""

    _method = OdeMethod.ITO_MILSTEIN
    _order = 1
    _strong_order = 1


class LeapfrogMidpoint(AbstractSolver):
    """The two-step midpoint rule, which is reversible but unstable where the solution decays."""

    _method = OdeMethod.LEAPFROG_MIDPOINT
    _order = 2
    _remembers = True

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> PyTree:
        return (*tree_leaves(y0), t0)


class AbstractImplicitExplicit(AbstractESDIRK):
    """For `MultiTerm(explicit, implicit)`. A lone term is taken implicitly."""

    term_structure = MultiTerm


class Sil3(AbstractImplicitExplicit):
    """Whitaker and Kar's method for fast and slow waves."""

    _method = OdeMethod.SIL3
    _order = 2


class KenCarp3(AbstractImplicitExplicit):
    """Kennedy and Carpenter's method of order 3."""

    _method = OdeMethod.KENCARP3
    _order = 3


class KenCarp4(AbstractImplicitExplicit):
    """Kennedy and Carpenter's method of order 4."""

    _method = OdeMethod.KENCARP4
    _order = 4


class KenCarp5(AbstractImplicitExplicit):
    """Kennedy and Carpenter's method of order 5."""

    _method = OdeMethod.KENCARP5
    _order = 5


class AbstractSRK(AbstractSolver):
    """Stochastic Runge-Kutta, for a Brownian path with `levy_area=SpaceTimeLevyArea`."""

    scan_kind: str | None = None
    term_structure = MultiTerm
    minimal_levy_area: ClassVar[type] = AbstractSpaceTimeLevyArea
    _order = 2


class SEA(AbstractSRK, AbstractStratonovichSolver):
    """A shifted Euler step, for noise that does not depend on y."""

    _method = OdeMethod.SEA
    _order = 1
    _strong_order = 1


class SRA1(AbstractSRK, AbstractStratonovichSolver):
    """Roessler's method of strong order 1.5, for noise that does not depend on y."""

    _method = OdeMethod.SRA1
    _strong_order = 1.5


class ShARK(AbstractSRK, AbstractStratonovichSolver):
    """Strong order 1.5, for noise that does not depend on y: the usual choice there."""

    _method = OdeMethod.SHARK
    _strong_order = 1.5


class GeneralShARK(AbstractSRK, AbstractStratonovichSolver):
    """ShARK for any noise: strong order 1 where it commutes."""

    _method = OdeMethod.GENERAL_SHARK
    _strong_order = 0.5


class SPaRK(AbstractSRK, AbstractStratonovichSolver, AbstractAdaptiveSolver):
    """For any noise, with an error estimate: strong order 1 where it commutes."""

    _method = OdeMethod.SPARK
    _strong_order = 0.5


class SlowRK(AbstractSRK, AbstractStratonovichSolver):
    """Strong order 1.5 where the noise commutes."""

    _method = OdeMethod.SLOW_RK
    _strong_order = 1.5


class AbstractWrappedSolver(AbstractSolver):
    """A solver that is made from another."""

    solver: AbstractSolver


class HalfSolver(AbstractAdaptiveSolver, AbstractWrappedSolver):
    """Gives any solver an error estimate, by comparing two half steps with a whole one."""

    def __check_init__(self) -> None:
        if not isinstance(self.solver, AbstractSolver) or isinstance(self.solver, HalfSolver):
            raise TypeError(f"HalfSolver takes an instance such as Euler(), not {self.solver!r}")

    def order(self, terms: Any) -> int | None:
        return self.solver.order(terms)

    def strong_order(self, terms: Any) -> float | None:
        return self.solver.strong_order(terms)

    def error_order(self, terms: Any) -> float | None:
        order = super().error_order(terms)
        return order if order is None or brownian_paths([terms]) else order + 1

    def func(self, terms: Any, t0: Any, y0: PyTree, args: Any) -> PyTree:
        return self.solver.func(terms, t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any) -> PyTree:
        return self.solver.init(terms, t0, t1, y0, args)


def is_custom(solver: Any) -> bool:
    return isinstance(solver, AbstractSolver) and type(solver).step is not AbstractSolver.step


def own_tableau(solver: Any) -> ButcherTableau | MultiButcherTableau | None:
    if type(solver).__module__ == __package__:  # The built-in ones are in C.
        return None
    tableau = next((vars(b)["tableau"] for b in type(solver).__mro__ if "tableau" in vars(b)), None)
    return tableau if isinstance(tableau, ButcherTableau | MultiButcherTableau) else None


def unhalved(solver: Any) -> Any:
    """The solver that takes the steps."""
    return solver.solver if isinstance(solver, HalfSolver) and not is_custom(solver) else solver
