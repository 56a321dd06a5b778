"""A kernel and its model, traced once while some of their values are unknown."""

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from ebbtide._core import Array, Closure, is_traced
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.tracing import flatten, trace_flat
from ebbtide._ext import ppl_inspect, transform
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._latents import Call
from ebbtide.ppl.infer._posterior import Posterior
from ebbtide.tree_util import tree_map

Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]


class _Hole:
    def __init__(self, place: int) -> None:
        self.place = place


def _traced_already(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("this function was traced under jit or vmap, and cannot be called again")


def _as_leaf(x: Any) -> Any:
    """What stands for an array may hold a traced one."""
    return x.__jax_array__() if hasattr(type(x), "__jax_array__") else x


def _filled(leaves: Sequence[Any], values: Sequence[Array]) -> list[Any]:
    return [values[x.place] if type(x) is _Hole else x for x in leaves]


def _bound(lifted: tuple[Closure, list[_Hole]], values: Sequence[Array]) -> Closure:
    closure, holes = lifted
    if not holes:
        return closure
    captures = _filled(holes, values)
    examples = closure.input_types[: -len(captures)]
    call = lambda *own: closure([*own, *captures])
    return trace_flat(call, None, examples, root=True, named="a model")[0]


class Blueprint:
    """Made under a trace, whose values it adds to `unknowns`. It keeps none of them, and so keeps
    neither the model nor the init strategy, which may have captured some."""

    def __init__(
        self, kernel: Kernel, arguments: Arguments, example: PyTree, unknowns: list[Array]
    ) -> None:
        def hidden(x: Any) -> Any:
            if not is_traced(x):
                return x
            unknowns.append(x)
            return _Hole(len(unknowns) - 1)

        def lifted(closure: Closure) -> tuple[Closure, list[_Hole]]:
            if not closure.captures_traced:
                return closure, []
            closure, captures = transform.lift(closure)
            return closure, [hidden(x) for x in captures]

        density = kernel._density(*arguments, example, root=False)
        strategy = kernel._init_strategy
        is_uniform = Posterior.uniform_radius(strategy) is not None
        self._start, self._model = None, None
        if density.call is not None:
            if not is_uniform or density.sizes["discrete"]:
                self._start = lifted(density.trace_start(strategy, root=False))
            with contextlib.suppress(TypeError):
                self._model = weakref.ref(kernel.model)
        self._closure = lifted(density.closure)
        self.density = density._replace(closure=self._closure[0], call=None)
        self._arguments = flatten(tree_map(lambda x: hidden(_as_leaf(x)), arguments))
        before = len(unknowns)
        self.kernel = kernel._mapped(
            hidden, _traced_already, strategy if is_uniform else _traced_already
        )
        self._has_unknown_settings = len(unknowns) > before

    def read(self, unknowns: Sequence[Array]) -> list[Array]:
        """Those that the model's trace depends on."""
        return _filled(self._closure[1], unknowns)

    def indexing(self, unknowns: Sequence[Array]) -> list[Array]:
        """Those that an index in the model depends on."""
        found = ppl_inspect.indexing_captures(self._closure[0], self.read(unknowns))
        return [x for x in found if x is not None]

    def bind(self, values: Sequence[Array]) -> tuple[Kernel, Posterior]:
        """With a concrete value for each of the unknowns."""
        model, kernel = self._model and self._model(), self.kernel
        leaves, tree = self._arguments
        call = None if model is None else Call(model, *tree.unflatten(_filled(leaves, values)))
        density = self.density._replace(closure=_bound(self._closure, values), call=call)
        if self._has_unknown_settings:
            kernel = kernel._mapped(lambda x: _filled([x], values)[0])
        return kernel, Posterior(density, self._start and _bound(self._start, values))
