"""A fitted model's factorisation, kept for as long as all that it came from is the same.

What it came from is the traced computation of its operands, with the arrays that this reads. So no
change can be missed, be it to a parameter, the data, an attribute or a global variable.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ebbtide import linop
from ebbtide._core import Array, Closure, as_array, is_tracing
from ebbtide._engine import trace_store
from ebbtide._engine.tracing import staged, trace_flat
from ebbtide._ext.gp import same_arrays, same_closure
from ebbtide._ext.records import in_order
from ebbtide._tensors.calls import defer
from ebbtide._tensors.deferred import Node, Spelling, part_of, replayed, spelling_of, type_of
from ebbtide._tensors.matrix import LazyMatrix
from ebbtide._tensors.modes import is_grad_enabled, under_current_settings, wide_types
from ebbtide._tensors.tensor import Deferred, Tensor
from ebbtide.gp import _numerics as numerics
from ebbtide.gp.settings import jitter_settings
from ebbtide.tree_util import tree_map

Fit = tuple[Array, linop.LinearOperator]


def _key(find: Callable[[], Sequence[Any]]) -> Closure:
    return trace_flat(lambda: [linop.to_dense(x) for x in find()], None, (), root=True)[0]


def _same(a: Closure | Spelling, b: Closure | Spelling) -> bool:
    if isinstance(a, Spelling) and isinstance(b, Spelling):
        return a.words == b.words and same_arrays(a.arrays, b.arrays)
    if isinstance(a, Closure) and isinstance(b, Closure):
        return not a.is_one_off and same_closure(a, b)
    return False


def _key_of_block(covariance: Any, size: int) -> Closure:
    """Of the first rows and columns. Copies make it the same however those were arrived at."""
    block = tree_map(lambda x: as_array(np.array(x)), covariance[..., :size, :size])
    return _key(lambda: [block])


class _Kept(NamedTuple):
    fit: Fit
    jitter: Any
    keys: tuple[Closure | Spelling, ...]  # With and without gradients may differ.
    of_values: Closure
    of_factor: Closure | None = None


class Keeper:
    """A copy begins with what the original holds, and a pickle with nothing."""

    _all: "weakref.WeakSet[Keeper]" = weakref.WeakSet()

    def __init__(self, kept: _Kept | None = None) -> None:
        self._kept = kept
        self._all.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, ()

    def __deepcopy__(self, memo: Any) -> "Keeper":
        return Keeper(self._kept)

    def clear(self) -> None:
        self._kept = None

    @classmethod
    def release_one(cls) -> bool:
        holder = next((keeper for keeper in list(cls._all) if keeper._kept), None)
        if holder:
            holder.clear()
        return holder is not None

    def _factor_within(self, covariance: Any) -> Any:
        """The kept factor, if it is that of the first rows and columns."""
        kept = self._kept
        if kept is None or kept.of_factor is None or kept.jitter != jitter_settings():
            return None
        lower = numerics.fit_factor(*kept.fit)
        if lower is None or lower.shape[-1] > covariance.shape[-1]:
            return None
        return lower if _same(kept.of_factor, _key_of_block(covariance, lower.shape[-1])) else None

    def _fit_data(self, mean: Array, covariance: Any, y: Array) -> tuple[Fit, Closure | None]:
        lower, size = self._factor_within(covariance), covariance.shape[-1]
        self.clear()

        def build() -> Fit:
            if lower is None:
                return numerics.fit(mean, covariance, y, to_keep=True)
            return numerics.fit(mean, numerics.extend_factor(lower, covariance), y)

        fit = staged(self, build)
        return fit, None if numerics.fit_factor(*fit) is None else _key_of_block(covariance, size)

    def _find(self, function: Callable[..., Fit], nodes: Sequence[Node]) -> Fit:
        key = spelling_of(in_order(nodes, False), nodes) or _key(lambda: replayed(nodes))
        kept, jitter = self._kept, jitter_settings()
        kept = kept if kept and kept.jitter == jitter else None
        if kept and any(_same(key, other) for other in kept.keys):
            return kept.fit
        values = replayed(nodes)
        of_values = _key(lambda: values)
        if kept and _same(of_values, kept.of_values):
            self._kept = kept._replace(keys=(key, kept.keys[0]))
            return kept.fit
        del kept
        if function is numerics.fit:
            fit, of_factor = under_current_settings(self._fit_data)(*values)
        else:
            self.clear()
            fit, of_factor = staged(self, lambda: under_current_settings(function)(*values)), None
        self._kept = _Kept(fit, jitter, (key,), of_values, of_factor)
        return fit

    def fit(self, function: Callable[..., Fit], *operands: Deferred) -> tuple[Tensor, LazyMatrix]:
        """As `defer(function, *operands)`, with the result already known."""
        if is_tracing():
            return defer(function, *operands)
        nodes = [x._node for x in operands]
        whole = Node(None, tracked=is_grad_enabled() and any(node.tracked for node in nodes))
        with wide_types():
            whole.value = self._find(function, nodes)
        if whole.tracked:
            whole.function, whole.operands = under_current_settings(function), nodes
            whole.type = type_of(whole.value)
        weights, spread = part_of(whole, 0), part_of(whole, 1)
        weights.keeper = spread.keeper = self
        return Tensor._of(weights), LazyMatrix._of(spread)


trace_store.releasers.append(Keeper.release_one)


def keeper_of(module: Any) -> Keeper:
    """The release's pickles hold none."""
    keeper: Keeper = vars(module).get("_keeper") or vars(module).setdefault("_keeper", Keeper())
    return keeper
