import copy
import pickle

import pytest

import tfdsl as td
from tfdsl import ListOf

A, B, C = td.ones((2, 3)), td.asarray([1, 2]), td.asarray("c")
EXPECTED = [(td.Float32, (2, 3)), (td.Int32, (2,)), (td.String, ())]


def _unpacked(items):
    first, *rest = items
    return ListOf(first, *rest)


@pytest.mark.parametrize(
    "through",
    [
        lambda items: items[:1] + items[1:],
        lambda items: items[::-1][::-1],
        lambda items: (items * 2)[3:],
        _unpacked,
        copy.copy,
        copy.deepcopy,
        lambda items: pickle.loads(pickle.dumps(items)),
        lambda items: pickle.loads(pickle.dumps(items, protocol=0)),
        td.run,
        td.function(lambda items: items),
        lambda items: td.tree.map(lambda x: x, items),
        lambda items: td.scan(lambda carry, _: (carry, None), items, None, length=2)[0],
    ],
)
def test_each_member_keeps_its_dtype_and_shape(through):
    result = through(ListOf(A, B, C))
    assert type(result) is ListOf
    assert [(x.dtype, x.shape) for x in result] == EXPECTED
    assert td.tree.equal(result, ListOf(A, B, C))


@pytest.mark.parametrize("items", [ListOf(), ListOf(ListOf(B)), ListOf((B, B))])
def test_nesting_is_kept(items):
    for result in (td.run(items), copy.deepcopy(items), pickle.loads(pickle.dumps(items))):
        assert td.tree.equal(result, items)


def test_it_is_immutable():
    with pytest.raises(TypeError, match="does not support item assignment"):
        ListOf(A)[0] = B
