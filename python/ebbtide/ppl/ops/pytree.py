"""A model's trace as a pytree, so that it can be returned from `jit` or `eval_shape`."""

from collections.abc import Iterable, Mapping
from typing import Any

from ebbtide._core import Array
from ebbtide.tree_util import register_pytree_node_class, tree_flatten

__all__ = ["PytreeTrace"]


@register_pytree_node_class
class PytreeTrace:
    """The arrays in `trace` are its leaves. Names, plates and all else are its structure."""

    def __init__(self, trace: Mapping[str, Any]) -> None:
        self.trace = trace

    def tree_flatten(self) -> tuple[list[Array], Any]:
        leaves, structure = tree_flatten(list(self.trace.values()))
        fixed = tuple(None if isinstance(leaf, Array) else leaf for leaf in leaves)
        return [leaf for leaf in leaves if isinstance(leaf, Array)], (
            tuple(self.trace),
            structure,
            fixed,
        )

    @classmethod
    def tree_unflatten(cls, description: Any, children: Iterable[Any]) -> "PytreeTrace":
        names, structure, fixed = description
        arrays = iter(children)
        sites = structure.unflatten([next(arrays) if leaf is None else leaf for leaf in fixed])
        return cls(dict(zip(names, sites)))
