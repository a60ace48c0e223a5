from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass

import pytest

from eagerflow.utils import _pytree as pytree

theirs = pytest.importorskip("torch.utils._pytree")

Point = namedtuple("Point", "x y")
PLAIN = [1, {"b": (2.0, None), "a": OrderedDict(k=3)}, defaultdict(list, z=4), deque([5], 3), (), {6}]
TREE = [*PLAIN, Point(7, [8.0])]


def is_pair(node):
    return type(node) is tuple


@pytest.mark.parametrize("is_leaf", [None, is_pair])
@pytest.mark.parametrize(
    "use",
    [
        lambda P, leaf: P.tree_leaves(TREE, leaf),
        lambda P, leaf: P.tree_unflatten(*P.tree_flatten(TREE, leaf)),
        lambda P, leaf: P.tree_map(lambda *each: each, TREE, TREE, is_leaf=leaf),
        lambda P, leaf: P.tree_map(lambda *each: each, {"a": 1, "b": 2}, OrderedDict(b=[3], a=4)),
        lambda P, leaf: P.tree_map_(str, TREE, is_leaf=leaf),
        lambda P, leaf: P.tree_map_only(int | float, lambda each: -each, TREE, leaf),
        lambda P, leaf: P.tree_map_only_(callable, print, TREE, leaf),
        lambda P, leaf: P.tree_map_with_path(lambda path, _: P.keystr(path), TREE, is_leaf=leaf),
        lambda P, leaf: [P.key_get(TREE, path) for path, _ in P.tree_flatten_with_path(TREE, leaf)[0]],
        lambda P, leaf: [P.tree_all(bool, TREE, leaf), P.tree_any(is_pair, TREE, leaf)],
        lambda P, leaf: [P.tree_all_only(int, bool, TREE, leaf), P.tree_any_only(str, bool, TREE, leaf)],
        lambda P, leaf: [(s := P.tree_structure(TREE, leaf)).num_nodes, s.num_leaves, s.child(1).context],
        lambda P, leaf: P.treespec_dumps(P.tree_structure(PLAIN, leaf)),
        lambda P, leaf: P.treespec_pprint(P.treespec_loads(P.treespec_dumps(P.tree_structure(PLAIN, leaf)))),
        lambda P, leaf: P.arg_tree_leaves(1, [2], k=(3,)),
    ],
)
def test_as_in_pytorch(use, is_leaf):
    assert repr(use(pytree, is_leaf)) == repr(use(theirs, is_leaf))


def test_registered_classes():
    @dataclass
    class Output:
        loss: object
        extra: object = None

    @dataclass(frozen=True)
    class Mode:
        name: str

    class Box(list):
        pass

    pytree.register_dataclass(Output)
    pytree.register_constant(Mode)
    assert pytree.tree_is_leaf(Box())
    pytree.register_pytree_node(Box, lambda box: (list(box), None), lambda values, _: Box(values))
    doubled = pytree.tree_map(lambda each: each * 2, Box([Output([1]), Mode("a")]))
    assert type(doubled) is Box and doubled == [Output([2]), Mode("a")]
    assert pytree.keystr(pytree.tree_leaves_with_path(Output([1]))[0][0]) == ".loss[0]"
    with pytest.raises(ValueError, match="already registered"):
        pytree.register_dataclass(Output)
    with pytest.raises(ValueError, match="flatten_with_keys_fn"):
        pytree.tree_leaves_with_path(Box())
    with pytest.raises(NotImplementedError, match="serialized_type_name"):
        pytree.treespec_dumps(pytree.tree_structure(Box()))
    for cls in (Output, Mode, Box):
        pytree._deregister_pytree_node(cls)


def test_structures_are_compared():
    spec = pytree.tree_structure([1, {"a": 2}])
    assert {spec} == {pytree.TreeSpec(list, None, [pytree.LeafSpec(), pytree.tree_structure({"a": 0})])}
    assert spec != pytree.tree_structure([1, {"b": 2}])
    for other in ([1], (1, {"a": 2}), [1, {"b": 2}], [1, 2]):
        with pytest.raises(ValueError, match="the trees differ"):
            spec.flatten_up_to(other)
    with pytest.raises(ValueError, match="expected 2 leaves"):
        spec.unflatten([1])
