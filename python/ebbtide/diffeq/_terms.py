"""The terms of an equation: what multiplies dt, and what multiplies any other control."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import ebbtide.numpy as xp
from ebbtide._engine.array_types import PyTree
from ebbtide.diffeq._brownian import AbstractBrownianPath
from ebbtide.diffeq._paths import AbstractPath
from ebbtide.module import Module
from ebbtide.nonlinear._arguments import require_structure
from ebbtide.nonlinear.lineax import AbstractLinearOperator, DiagonalLinearOperator
from ebbtide.tree_util import tree_leaves, tree_map, tree_structure

Field = Callable[[Any, PyTree, Any], PyTree]
_STEP_METHODS = "contr", "prod", "vf_prod"


def add_trees(trees: list[PyTree]) -> PyTree:
    return tree_map(lambda *leaves: functools.reduce(operator.add, leaves), *trees)


class AbstractTerm(Module):
    """Over a step from t0 to t1, a term adds `prod(vf(t, y, args), contr(t0, t1))` to y."""

    def __class_getitem__(cls, parameters: Any) -> Any:
        return cls

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define vf")

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define contr")

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        raise NotImplementedError(f"{type(self).__name__} must define prod")

    def vf_prod(self, t: Any, y: PyTree, args: Any, control: PyTree) -> PyTree:
        return self.prod(self.vf(t, y, args), control)


class ODETerm(AbstractTerm):
    """`vector_field(t, y, args) dt`"""

    vector_field: Field

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        rates = self.vector_field(t, y, args)
        require_structure("the vector field", tree_structure(rates), tree_structure(y))
        return tree_map(lambda rate, leaf: xp.broadcast_to(rate, xp.shape(leaf)), rates, y)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> Any:
        return t1 - t0

    def prod(self, vf: PyTree, control: Any) -> PyTree:
        return tree_map(lambda rate: control * rate, vf)


class MassMatrixTerm(AbstractTerm):
    """The whole equation `mass @ dy/dt = vector_field(t, y, args)`, for `Rodas5P` or `BDF`.

    `mass` is a constant square matrix, or its diagonal, that acts on all the leaves of y joined in
    one vector. Where it is singular, the equations are constraints, which must have index 1.
    """

    vector_field: Field
    mass: Any

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        raise ValueError("a MassMatrixTerm must be the only term, and needs Rodas5P or BDF")

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> Any:
        return t1 - t0


class _FunctionPath(AbstractPath):
    increment: Callable[[Any, Any], PyTree]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> PyTree:
        return self.increment(t0, t1)


class ControlTerm(AbstractTerm):
    """`vector_field(t, y, args) dx(t)`, summed over the axes of the control x.

    The control is a path, or a function from two times to its increment.
    """

    vector_field: Field
    control: Any

    def __init__(self, vector_field: Field, control: Any) -> None:
        self.vector_field = vector_field
        self.control = control if hasattr(control, "evaluate") else _FunctionPath(control)

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.vector_field(t, y, args)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        return self.control.evaluate(t0, t1, **kwargs)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        if isinstance(vf, AbstractLinearOperator):
            return vf.mv(control)
        return tree_map(_contract, vf, control)

    def vf_prod(self, t: Any, y: PyTree, args: Any, control: PyTree) -> PyTree:
        change = self.prod(self.vf(t, y, args), control)
        require_structure("the control term", tree_structure(change), tree_structure(y))
        for given, leaf in zip(tree_leaves(change), tree_leaves(y)):
            if xp.shape(given) != xp.shape(leaf):
                raise ValueError(
                    f"the control term gave shape {xp.shape(given)} for a state of shape "
                    f"{xp.shape(leaf)}. Its vector field needs the axes of y and then those of the "
                    "control; for diagonal noise, return a lineax.DiagonalLinearOperator"
                )
        return change

    def to_ode(self) -> ODETerm:
        """The same term as `vector_field(t, y, args) x'(t) dt`, for a differentiable control."""
        return ODETerm(_AlongPath(self))


def _contract(matrix: Any, control: Any) -> Any:
    rank = xp.ndim(control)
    return xp.tensordot(matrix, control, rank) if rank else xp.multiply(matrix, control)


class _AlongPath(Module):
    term: ControlTerm

    def __call__(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return self.term.vf_prod(t, y, args, self.term.control.derivative(t))


class WeaklyDiagonalControlTerm(ControlTerm):
    """A control term whose vector field multiplies the control element by element."""

    def __check_init__(self) -> None:
        warnings.warn(
            "Diffrax has deprecated WeaklyDiagonalControlTerm: give ControlTerm a vector "
            "field that returns a lineax.DiagonalLinearOperator",
            DeprecationWarning,
            stacklevel=3,
        )

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return DiagonalLinearOperator(super().vf(t, y, args))


class MultiTerm(AbstractTerm):
    """A sum of terms."""

    terms: tuple[AbstractTerm, ...]

    def __init__(self, *terms: AbstractTerm) -> None:
        self.terms = terms

    def vf(self, t: Any, y: PyTree, args: Any) -> PyTree:
        return tuple(term.vf(t, y, args) for term in self.terms)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> PyTree:
        return tuple(term.contr(t0, t1, **kwargs) for term in self.terms)

    def prod(self, vf: PyTree, control: PyTree) -> PyTree:
        return add_trees([term.prod(*pair) for term, *pair in zip(self.terms, vf, control)])

    def vf_prod(self, t: Any, y: PyTree, args: Any, control: PyTree) -> PyTree:
        return add_trees([term.vf_prod(t, y, args, dx) for term, dx in zip(self.terms, control)])


def _inherits(kind: type, base: type, *methods: str) -> bool:
    return all(getattr(kind, name) is getattr(base, name) for name in methods)


def sort_terms(terms: Any) -> tuple[list[Field], list[AbstractTerm]]:
    """The vector fields that multiply dt, and the terms with other controls."""
    kind = type(terms)
    if kind is ODETerm:
        return [terms.vector_field], []
    if isinstance(terms, MultiTerm) and _inherits(kind, MultiTerm, "vf", *_STEP_METHODS):
        parts = [sort_terms(term) for term in terms.terms]
        return [f for fields, _ in parts for f in fields], [t for _, rest in parts for t in rest]
    if not isinstance(terms, AbstractTerm):
        raise ValueError(
            f"the terms do not suit the solver: expected a term, not a {kind.__name__}. Wrap a "
            "vector field in ODETerm, and add terms with MultiTerm"
        )
    if _inherits(kind, ODETerm, *_STEP_METHODS):
        return [terms.vf], []
    return [], [terms]


def brownian_paths(terms: list[AbstractTerm]) -> list[AbstractBrownianPath]:
    is_path = lambda node: isinstance(node, AbstractBrownianPath)
    return [node for node in tree_leaves(terms, is_leaf=is_path) if is_path(node)]
