"""Pytree structures and the registry of node types. The extension does the common traversals."""

import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ebbtide import _core
from ebbtide._engine.array_types import PyTree
from ebbtide._engine.weak_tables import pop_with

# None for a leaf, or (type, number of children, auxiliary data); an unwrapped key has -1 children.
Node = tuple[Any, int, Any] | None
IsLeaf = Callable[[Any], bool] | None

_flatten = _core.flatten
_unflatten = _core.unflatten


class _Registration(list[Any]):
    """[functions, class]. The functions refer to the class, so the class itself must own them."""

    __slots__ = ("__weakref__",)

    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value is as registered as it is where it arrives."""
        return _registration_of, (self[1],)


# Those of classes that take no attributes, such as the built-in ones.
_permanent: list[_Registration] = []


def _registration_of(kind: type) -> _Registration | None:
    reference: weakref.ref[_Registration] | None = _core.node_types.get(id(kind))
    return reference() if reference else None


def functions_of(kind: type) -> Any:
    """(flatten, unflatten, flatten with keys), as registered or as its metaclass has them."""
    registration = _registration_of(kind)
    return registration[0] if registration else getattr(type(kind), "pytree_functions", None)


def is_node_type(kind: type) -> bool:
    """Whether it is built in or registered. A named tuple is a node without being either."""
    return kind in (tuple, list, dict, type(None)) or bool(functions_of(kind))


def _is_leaf_node(node: Node) -> bool:
    return node is None or node[1] < 0


class PyTreeDef:
    """The structure of a pytree: its nodes, each before its children."""

    __slots__ = ("nodes", "num_leaves")

    def __init__(self, nodes: tuple[Node, ...], num_leaves: int) -> None:
        self.nodes = nodes
        self.num_leaves = num_leaves

    @staticmethod
    def from_nodes(nodes: Iterable[Node]) -> "PyTreeDef":
        listed = tuple(nodes)
        return PyTreeDef(listed, sum(map(_is_leaf_node, listed)))

    @property
    def num_nodes(self) -> int:
        return len(self.nodes)

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        return _unflatten(self.nodes, leaves, self.num_leaves)

    def flatten_up_to(self, tree: PyTree) -> list[Any]:
        """The subtree of `tree` at each leaf of this structure."""
        subtrees: list[Any] | None = _core.flatten_up_to(self.nodes, tree)
        if subtrees is None:
            raise ValueError(
                f"pytree structures do not match: expected {self}, but got {tree_structure(tree)}"
            )
        return subtrees

    def _end_of(self, start: int) -> int:
        """The position after the subtree that begins at `start`."""
        missing = 1
        while missing:
            node = self.nodes[start]
            missing += -1 if node is None else max(node[1], 0) - 1
            start += 1
        return start

    def children(self) -> list["PyTreeDef"]:
        children, start = [], 1
        while start < len(self.nodes):
            end = self._end_of(start)
            children.append(PyTreeDef.from_nodes(self.nodes[start:end]))
            start = end
        return children

    def node_data(self) -> tuple[type, Any] | None:
        node = self.nodes[0]
        if node is None or node[1] < 0:
            return None
        return node[0], list(node[2]) if node[0] is dict else node[2]

    def compose(self, inner: "PyTreeDef") -> "PyTreeDef":
        """This structure with `inner` in place of every leaf."""
        parts = (inner.nodes if _is_leaf_node(node) else (node,) for node in self.nodes)
        return PyTreeDef.from_nodes(node for part in parts for node in part)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PyTreeDef) and self.nodes == other.nodes

    def __hash__(self) -> int:
        """Auxiliary data is left out, since it need not be hashable."""
        return hash(tuple([node and node[:2] for node in self.nodes]))

    def __reduce__(self) -> tuple[Any, ...]:
        return PyTreeDef, (self.nodes, self.num_leaves)

    def __repr__(self) -> str:
        return f"PyTreeDef({_text(iter(self.nodes))})"


def _text(nodes: Iterator[Node]) -> str:
    node = next(nodes)
    if node is None or node[1] < 0:
        return "*" if node is None else "key"
    kind, arity, auxiliary = node
    parts = [_text(nodes) for _ in range(arity)]
    joined = ", ".join(parts)
    if kind is type(None):
        return "None"
    if kind is tuple:
        return f"({joined},)" if arity == 1 else f"({joined})"
    if kind is list:
        return f"[{joined}]"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in zip(auxiliary, parts)) + "}"
    if functions_of(kind):
        return f"CustomNode({kind.__name__}[{auxiliary!r}], [{joined}])"
    return f"CustomNode(namedtuple[{kind.__name__}], [{joined}])"


def flatten(tree: PyTree) -> tuple[list[Any], PyTreeDef]:
    """As `tree_flatten`, but typed PRNG keys become their data, and unflattening wraps it again."""
    leaves, nodes = _flatten(tree, None, True)
    return leaves, PyTreeDef(nodes, len(leaves))


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves in order, and the structure that holds them."""
    leaves, nodes = _flatten(tree, is_leaf)
    return leaves, PyTreeDef(nodes, len(leaves))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> PyTree:
    """The tree with this structure and these leaves."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return _flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: PyTree, *rest: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Applies f to each leaf of `tree`, and to what the other trees have in its place."""
    leaves, nodes = _flatten(tree, is_leaf)
    columns = map(PyTreeDef(nodes, len(leaves)).flatten_up_to, rest) if rest else ()
    return _unflatten(nodes, map(f, leaves, *columns), len(leaves))


def broadcast_prefix(prefix_tree: PyTree, full_tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `full_tree`, the leaf of `prefix_tree` that stands above it."""
    entries, structure = tree_flatten(prefix_tree, is_leaf)
    result = []
    for entry, subtree in zip(entries, structure.flatten_up_to(full_tree)):
        result += [entry] * len(_flatten(subtree)[0])
    return result


def register(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], tuple[Iterable[tuple[Any, Any]], Any]] | None = None,
) -> None:
    """Makes a type a node, given functions to and from (children, other data)."""
    if not isinstance(nodetype, type):
        raise TypeError(f"only a class can be a pytree node type, not {nodetype!r}")
    if is_node_type(nodetype):
        raise ValueError(f"{nodetype.__name__} is already registered as a pytree node type")
    registration = _Registration([(flatten_func, unflatten_func, flatten_with_keys_func), nodetype])
    try:
        type.__setattr__(nodetype, "__pytree_registration__", registration)
    except TypeError:
        _permanent.append(registration)
    _core.node_types[id(nodetype)] = pop_with(registration, _core.node_types, id(nodetype))


def _open_defaultdict(mapping: defaultdict[Any, Any]) -> tuple[Sequence[Any], Any]:
    keys = tuple(sorted(mapping))
    return [mapping[key] for key in keys], (mapping.default_factory, keys)


register(OrderedDict, lambda d: (d.values(), tuple(d)), lambda keys, v: OrderedDict(zip(keys, v)))
register(defaultdict, _open_defaultdict, lambda aux, v: defaultdict(aux[0], zip(aux[1], v)))
