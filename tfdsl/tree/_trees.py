"""The functions of `td.tree`."""

import builtins
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import dotted_paths, flatten, flatten_like, paths, unflatten
from tfdsl.core.trees.selection import is_array_leaf

T = TypeVar("T")


def map(function: Callable[..., Any], tree: T, /, *rest: T) -> T:
    """Apply `function` to each leaf of `tree` and the leaves at the same path in the `rest` trees.

    Static fields come from the first tree.

    >>> td.tree.map(lambda a, b: a + b, {"x": np.ones(2), "n": 3}, {"x": np.ones(2), "n": 3})
    {'x': array([2., 2.]), 'n': 3}
    """
    return _map("tree.map", lambda _, *leaves: function(*leaves), tree, rest)


def map_with_path(function: Callable[..., Any], tree: T, /, *rest: T) -> T:
    """Like `map`, but `function` takes each leaf's path first.

    A path is the field names, dict keys and list indices that lead to the leaf, joined by dots. It
    is also the leaf's name in a safetensors file.

    >>> tree = {"layers": [{"w": np.ones(1), "b": np.ones(1)}]}
    >>> td.tree.map_with_path(lambda path, x: 0 * x if path == "layers.0.b" else x, tree)
    {'layers': [{'w': array([1.]), 'b': array([0.])}]}
    """
    names = dotted_paths(flatten(tree)[1])
    return _map("tree.map_with_path", lambda i, *leaves: function(names[i], *leaves), tree, rest)


def _map(caller: str, function: Callable[..., Any], tree: T, rest: tuple[T, ...]) -> T:
    """`function` takes a leaf's position, the leaf, and its matches in `rest`."""
    items, structure = flatten(tree)
    others = [flatten_like(structure, other, f"The trees of {caller}") for other in rest]
    for i, (item, *matching) in enumerate(zip(items, *others, strict=True)):
        is_leaf = is_array_leaf(item)
        for other in matching:
            # A number is accepted in place of a leaf, as in a tree of learning rates.
            if (other is None) if is_leaf else is_array_leaf(other):
                found = "a leaf and None" if is_leaf else f"{item!r} and a leaf"
                raise ValueError(
                    f"The trees of {caller} must have the same structure "
                    f'(got {found} at "{paths(structure)[i]}")'
                )
        if is_leaf:
            items[i] = function(i, item, *matching)
    result: T = unflatten(structure, items)
    return result


def leaves(tree: object, /) -> list[AnyTensor]:
    """Return the tensors and arrays of a tree, in field order.

    >>> [leaf.shape for leaf in td.tree.leaves({"w": td.zeros((2, 3)), "name": "dense"})]
    [(2, 3)]
    """
    return [item for item in flatten(tree)[0] if is_array_leaf(item)]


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
    if not is_array_leaf(a) or not is_array_leaf(b):
        return not is_array_leaf(a) and not is_array_leaf(b) and bool(a == b)
    left, right = np.asarray(a), np.asarray(b)
    return left.dtype == right.dtype and np.array_equal(left, right)
