import collections
import dataclasses
import pickle

import numpy as np
import pytest

import ebbtide
from ebbtide import tree, tree_util
from ebbtide.flatten_util import ravel_pytree

Point = collections.namedtuple("Point", "x y")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: float
    name: str = dataclasses.field(metadata={"static": True})


NESTED = {
    "b": [1, (2, None), Point(3, 4)],
    "a": collections.OrderedDict(z=5, y=6),
    "c": collections.defaultdict(list, k=Layer(7, "first")),
}


def test_flattening_sorts_dicts_and_round_trips():
    leaves, structure = tree.flatten(NESTED)
    assert leaves == [5, 6, 1, 2, 3, 4, 7]
    assert tree.unflatten(structure, leaves) == NESTED
    assert {structure: 1}[tree.structure(tree.map(str, NESTED))] == 1
    with pytest.raises(ValueError, match="7 leaves, but 1"):
        tree.unflatten(structure, [1])


def test_structures():
    structure = tree.structure({"a": (1,), "b": [None, 2]})
    assert repr(structure) == "PyTreeDef({'a': (*,), 'b': [None, *]})"
    assert structure.children() == [tree.structure((1,)), tree.structure([None, 1])]
    assert pickle.loads(pickle.dumps(structure)) == structure
    assert structure.compose(tree.structure([0, 0])).num_leaves == 4


def test_paths():
    paths = [tree_util.keystr(path) for path, _ in tree.leaves_with_path(NESTED)]
    assert paths[0] == "['a']['z']" and paths[-2:] == ["['b'][2].y", "['c']['k'].weight"]
    assert tree.flatten_with_path(NESTED)[1] == tree.structure(NESTED)


def test_mapping_over_several_trees():
    assert tree.map(lambda a, b: [a, b], (1, {"k": 2}), ([3], {"k": 4})) == (
        [1, [3]],
        {"k": [2, 4]},
    )
    assert tree.map(len, [[1], [1, 2]], is_leaf=lambda x: x in ([1], [1, 2])) == [1, 2]
    assert tree_util.broadcast_prefix((0, None), ([1, 2], 3), lambda x: x is None) == [0, 0, None]
    with pytest.raises(ValueError, match=r"expected PyTreeDef\(\{'a': \*\}\).*'b'"):
        tree.map(max, {"a": 1}, {"b": 1})


def test_transposing():
    steps = [{"t": 1, "y": 2}, {"t": 3, "y": 4}]
    assert tree.transpose(tree.structure([0, 0]), None, steps) == {"t": [1, 3], "y": [2, 4]}


def test_a_cycle_is_an_error_not_a_crash():
    loop = []
    loop.append(loop)
    with pytest.raises(RecursionError):
        tree.leaves(loop)


def test_partials_and_static_fields_pass_through_jit():
    f = ebbtide.jit(lambda g, layer: g(layer.weight) + len(layer.name))
    scale = tree_util.Partial(lambda a, x: a * x, 2.0)
    assert (f(scale, Layer(3.0, "a")), f(scale, Layer(3.0, "abc"))) == (7, 9)


def test_ravelling():
    flat, unravel = ravel_pytree({"w": np.eye(2), "n": np.int32(3)})
    assert flat.tolist() == [3, 1, 0, 0, 1]
    doubled = unravel(2 * flat)
    assert doubled["n"].dtype == np.int32 and doubled["w"].tolist() == [[2, 0], [0, 2]]


def test_unravellers_of_like_trees_are_equal():
    first, second, other = (ravel_pytree({"w": np.ones(n)})[1] for n in (2, 2, 3))
    assert first == second != other and hash(first) == hash(second)
    assert pickle.loads(pickle.dumps(first)) == first
    traces = []
    f = ebbtide.jit(lambda x, unravel: traces.append(x.shape) or unravel(x), static_argnums=1)
    for n in (2, 2, 3):
        flat, unravel = ravel_pytree({"w": np.arange(n)})
        assert f(flat, unravel)["w"].tolist() == list(range(n))
    assert traces == [(2,), (3,)]
    assert ebbtide.jit(ebbtide.vmap(first))(np.eye(2))["w"].tolist() == [[1, 0], [0, 1]]
