"""The functions of `td.tree`."""

import builtins
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tfdsl.core.operands import is_host_leaf
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten, flatten_like, paths, unflatten

T = TypeVar("T")


def _is_leaf(item: object) -> bool:
    return isinstance(item, Tensor) or is_host_leaf(item)


def map(function: Callable[..., Any], tree: T, /, *rest: T) -> T:
    """Apply `function` to each leaf of `tree` and the leaves at the same path in the `rest` trees.

    Static fields come from the first tree.

    >>> td.tree.map(lambda a, b: a + b, {"x": np.ones(2), "n": 3}, {"x": np.ones(2), "n": 3})
    {'x': array([2., 2.]), 'n': 3}
    """
    items, structure = flatten(tree)
    others = [flatten_like(structure, other, "The trees of tree.map") for other in rest]
    for i, (item, *matching) in enumerate(zip(items, *others, strict=True)):
        is_leaf = _is_leaf(item)
        for other in matching:
            # A number is accepted in place of a leaf, as in a tree of learning rates.
            if (other is None) if is_leaf else _is_leaf(other):
                found = "a leaf and None" if is_leaf else f"{item!r} and a leaf"
                raise ValueError(
                    "The trees of tree.map must have the same structure "
                    f'(got {found} at "{paths(structure)[i]}")'
                )
        if is_leaf:
            items[i] = function(item, *matching)
    result: T = unflatten(structure, items)
    return result


def leaves(tree: object, /) -> list[AnyTensor]:
    """Return the tensors and arrays of a tree, in field order.

    >>> [leaf.shape for leaf in td.tree.leaves({"w": td.zeros((2, 3)), "name": "dense"})]
    [(2, 3)]
    """
    return [item for item in flatten(tree)[0] if _is_leaf(item)]


def equal(a: object, b: object, /) -> bool:
    """Whether two trees have the same structure, static fields, dtypes, shapes and values.

    >>> td.tree.equal([td.ones(2) + 1], [td.full(2, 2.0)])
    True
    """
    items, structure = flatten(a)
    try:
        others = flatten_like(structure, b, "The trees")
    except ValueError:
        return False
    return all(builtins.map(_items_equal, items, others))


def _items_equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if not _is_leaf(a) or not _is_leaf(b):
        return not _is_leaf(a) and not _is_leaf(b) and bool(a == b)
    left, right = np.asarray(a), np.asarray(b)
    return left.dtype == right.dtype and np.array_equal(left, right)
