"""One trace of a model for many data sets, wherever that gives what a trace of each would."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from ebbtide._core import Array, Closure, Trace, as_array
from ebbtide._engine.tracing import cache_for, flatten, function_name
from ebbtide._ext import ppl_inspect
from ebbtide.ppl.infer._blueprint import Arguments, Blueprint
from ebbtide.ppl.infer._kernel import Kernel
from ebbtide.ppl.infer._posterior import Posterior

_MOST_SHAPES = 16  # Whose traces are kept at a time.

# With the closure from the open leaves to its unknowns.
_Shared = tuple[Blueprint, Closure]


class _Rounded:
    """Stands for 64-bit data that are traced in 32 bits. NumPy's arithmetic on the data would keep
    digits that this has lost, so it allows none: `needs_value` is told, and the trace fails."""

    def __init__(self, array: Array, like: Any, needs_value: Callable[[], None]) -> None:
        self._array, self._like, self._needs_value = array, like, needs_value
        self.shape, self.ndim, self.size = array.shape, array.ndim, array.size
        self.dtype = np.result_type(like)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._like)

    def __jax_array__(self) -> Array:
        return self._array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> "_Rounded":
        return _Rounded(self._array[index], self._like, self._needs_value)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._needs_value()
        raise TypeError("the model needs all the digits of its data")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._like, name):
            self._refuse()
        raise AttributeError(name)


def _with_arrays_alone(self: _Rounded, other: Any) -> Any:
    """An Array rounds its other operand in any case."""
    return NotImplemented if type(other) is Array else self._refuse()


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]:
    setattr(_Rounded, f"__{_name}__", _with_arrays_alone)
    setattr(_Rounded, f"__r{_name}__", _with_arrays_alone)
for _name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    setattr(_Rounded, f"__{_name}__", _with_arrays_alone)
for _name in ["array", "bool", "float", "int", "hash", "str", "format", "neg", "abs"]:
    setattr(_Rounded, f"__{_name}__", _Rounded._refuse)


def _may_stay_open(leaf: Any) -> bool:
    """Integers are mostly sizes and indices, which tracing must see."""
    if type(leaf) not in (np.ndarray, Array):
        return isinstance(leaf, float | np.floating)
    return leaf.dtype.kind in "fb"


def _identity_of(leaf: Any) -> Any:
    if type(leaf) in (np.ndarray, Array) or isinstance(leaf, float | np.generic):
        values = np.asarray(leaf)
        if not values.dtype.hasobject:
            return type(leaf), values.shape, values.dtype, values.tobytes()
    if leaf is None or type(leaf) in (int, bool, str):
        return type(leaf), leaf
    raise TypeError("it may change without our seeing")


def _sources(values: list[Array], inputs: Mapping[int, Array]) -> set[int]:
    used = ppl_inspect.used_sources(values, [*inputs.values()])
    return {place for place, x in zip(inputs, used) if x is not None}


def _outputs(posterior: Posterior) -> list[np.ndarray]:
    """The sites' values and log densities, at an arbitrary point."""
    closure = posterior._density.closure
    point = [as_array(np.full(x.shape, 0.6).astype(x.dtype)) for x in closure.input_types]
    return [np.asarray(x, np.float64) for x in closure(point) if x.dtype.kind == "f"]


def _agree(shared: Posterior, alone: Posterior) -> bool:
    """Not if the model can tell traced data from its own, as with `isinstance(scale, float)`."""
    try:
        return shared.sites == alone.sites and all(
            x.shape == y.shape and np.allclose(x, y, 1e-4, 1e-5, equal_nan=True)
            for x, y in zip(_outputs(shared), _outputs(alone), strict=True)
        )
    except Exception:  # A solve or a callback may fail at that point.
        return False


class SharedTraces:
    """The kernel's model, traced once for each shape of its arguments where the model allows.

    Arguments that are `trusted` were made by us: the model only scores them or masks by them."""

    def __init__(self, trusted: bool) -> None:
        self._trusted = trusted
        self._known: dict[Any, _Shared | None] = {}
        self._by_value: set[int] = set()  # The places of leaves that proved unfit to stay open.
        self._agrees: dict[Any, bool] = {}  # For each combination of types.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTraces, (self._trusted,)

    def bind(self, kernel: Kernel, arguments: Arguments) -> tuple[Kernel, Posterior]:
        leaves, tree = flatten(arguments)
        alone = lambda: Posterior(kernel._density(*arguments, None))
        with self._lock:
            shared, values = self._look_up(kernel, leaves, tree)
        if shared is None:
            return kernel, alone()
        bound = shared[0].bind(shared[1](values, cache_for(kernel.model)))
        types = tree, *map(type, leaves)
        with self._lock:
            if types not in self._agrees:
                self._agrees[types] = self._trusted or _agree(bound[1], alone())
        return bound if self._agrees[types] else (kernel, alone())

    def _look_up(
        self, kernel: Kernel, leaves: list[Any], tree: Any
    ) -> tuple[_Shared | None, list[Array]]:
        opened = {
            i: as_array(x)
            for i, x in enumerate(leaves)
            if self._trusted or (_may_stay_open(x) and i not in self._by_value)
        }
        try:
            parts = (
                (type(x), opened[i].shape, opened[i].dtype) if i in opened else _identity_of(x)
                for i, x in enumerate(leaves)
            )
            shape = tree, *parts
            hash(shape)
        except TypeError:
            return None, []
        if shape not in self._known:
            shared = self._traced(kernel, leaves, tree, opened)
            if not self._by_value.isdisjoint(opened):
                return self._look_up(kernel, leaves, tree)
            if len(self._known) == _MOST_SHAPES:
                del self._known[next(iter(self._known))]
            self._known[shape] = shared
        return self._known[shape], list(opened.values())

    def _as_given(self, place: int, leaf: Any, traced: Array) -> Any:
        if self._trusted or type(leaf) is Array or np.result_type(leaf) == traced.dtype:
            return traced
        return _Rounded(traced, leaf, lambda: self._by_value.add(place))

    def _traced(
        self, kernel: Kernel, leaves: list[Any], tree: Any, opened: Mapping[int, Array]
    ) -> _Shared | None:
        """None if the model fails: tracing it on each data set gives the true result or error."""
        graph, unknowns = Trace(function_name(kernel.model), True), list[Array]()
        try:
            inputs = {i: graph.input(x) for i, x in opened.items()}
            own = [
                self._as_given(i, x, inputs[i]) if i in inputs else x for i, x in enumerate(leaves)
            ]
            blueprint = Blueprint(kernel, tree.unflatten(own), None, unknowns)
            if not self._trusted:
                # An index is checked only if it is known. What is not read may have been passed
                # over for its type, in favour of a default that the first data set happens to hold.
                self._by_value |= _sources(blueprint.indexing(unknowns), inputs)
                self._by_value |= inputs.keys() - _sources(blueprint.read(unknowns), inputs)
            graph.set_outputs(unknowns)
            for values in (inputs, own, unknowns):
                values.clear()
            return blueprint, graph.close()
        except (TypeError, ValueError, AttributeError, LookupError, NotImplementedError):
            return None
        finally:
            graph.abandon()
