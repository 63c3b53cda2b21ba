import dataclasses
from collections import OrderedDict, defaultdict
from typing import NamedTuple

import numpy as np
import pytest
from attrs import field, frozen

import tfdsl as td


@frozen
class Record:
    _private: td.F32 = field(converter=lambda x: x * 2)
    name: str = "r"


@dataclasses.dataclass(frozen=True, slots=True)
class Data:
    x: object
    size: int = 3


class Named(NamedTuple):
    x: object
    y: object


def tree(x):
    return {
        "records": [Record(x), Data(np.ones(1, np.float32))],
        "tuples": (Named(x, None), td.ListOf(x, "s")),
        "mappings": [OrderedDict(b=x, a=x), defaultdict(list, {1: x})],
    }


def test_map_keeps_every_container_and_static_field():
    result = td.tree.map(lambda x: x + 1, tree(td.zeros(1)))
    assert [float(x[0]) for x in td.tree.leaves(result)] == [1, 2, 1, 1, 1, 1, 1]
    assert td.tree.equal(td.tree.map(lambda x: x - 1, result), tree(td.zeros(1)))
    assert list(result["mappings"][0]) == ["b", "a"]
    assert result["mappings"][1].default_factory is list


def test_dicts_are_matched_by_key():
    a, b = td.asarray(1), td.asarray(10)
    result = td.tree.map(td.subtract, {"x": a, "y": b}, {"y": b, "x": a})
    assert [int(x) for x in result.values()] == [0, 0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": (td.ones(1),)}, r"""got list and tuple at "\['a'\]"""),
        ({"a": []}, "got length 1 and length 0"),
        ({"b": []}, r"got the keys \['a'\] and \['b'\]"),
        ({"a": [[td.ones(1)]]}, "got a leaf and list"),
        ({"a": [None]}, r"""got a leaf and None at "\['a'\]\[0\]"""),
    ],
)
def test_map_names_where_trees_differ(other, message):
    with pytest.raises(ValueError, match=message):
        td.tree.map(td.add, {"a": [td.ones(1)]}, other)


@pytest.mark.parametrize(
    "other",
    [
        Data(td.ones(2), 4),
        Data(td.ones(1)),
        Data(td.zeros(2)),
        Data(td.ones(2, td.Float64)),
        Data(None),
        Named(td.ones(2), 3),
    ],
)
def test_equal_sees_every_difference(other):
    assert td.tree.equal(Data(td.ones(2)), Data(np.ones(2, np.float32)))
    assert not td.tree.equal(Data(td.ones(2)), other)


def test_a_tree_that_holds_itself():
    items = []
    items.append(items)
    with pytest.raises(ValueError, match="A tree must not contain itself"):
        td.run(items)


def test_attributes_that_are_not_fields_are_not_lost_silently():
    @dataclasses.dataclass
    class Scaled:
        w: td.F32

        def __post_init__(self):
            self.twice = self.w * 2

    with pytest.raises(TypeError, match='Scaled has the attribute "twice", which is not a field'):
        td.run(Scaled(td.ones(2)))


def test_a_numpy_scalar_that_grad_differentiates_is_a_leaf():
    model = {"scale": np.float32(3), "steps": np.int64(2)}
    grads = td.grad(lambda model: model["scale"] * td.asarray(2.0))(model)
    moved = td.tree.map(lambda weight, grad: weight - grad, model, grads)
    assert float(moved["scale"]) == 1
    assert moved["steps"] == 2
    assert td.tree.leaves(model) == [3]
