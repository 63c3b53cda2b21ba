"""Finds the parts of a tree that a function such as `lambda model: model.encoder` returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.operands import is_host_leaf
from tfdsl.core.tensor import Tensor, new_tensor
from tfdsl.core.trees.flatten import Structure, container_of, flatten, split_node, unflatten

# The index of a child at each level, from the root down to a part.
Address = tuple[int, ...]


class Location(NamedTuple):
    """Where a part is. `leaves` are the positions of its leaves among those of the whole tree."""

    address: Address
    leaves: range


class _Marker:
    """Takes the place of a static value, since one `None` or `1` may occur at many paths."""


def is_array_leaf(leaf: object) -> bool:
    return isinstance(leaf, Tensor) or is_host_leaf(leaf)


def _is_empty_tuple(node: object) -> bool:
    """Python has only one, so like a static value it cannot be told apart by identity."""
    return type(node) is tuple and not node


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return new_tensor(leaf._node, leaf._shape, leaf._dtype, leaf._kind, leaf._index)
    return leaf.view() if isinstance(leaf, np.ndarray) else np.asarray(leaf)[()]


class Selection:
    """Applies `part` to a copy of a tree in which each node is a new object, known by identity.

    With `statics`, the static values are replaced too, so that `part` can return one.
    """

    def __init__(self, part: Callable[[Any], object], tree: Any, *, statics: bool = False) -> None:
        leaves, structure = flatten(tree)
        self._locations: dict[int, Location] = {}
        self._leaves, self._count, self._statics = leaves, 0, statics
        # Keeps each node alive, so that its id is not reused.
        self._copy = self._copy_node(structure, ())
        self.result: Any = part(self._copy)

    def _copy_node(self, structure: Structure, address: Address) -> Any:
        start = self._count
        if structure is None:
            node, self._count = self._leaves[start], start + 1
            if not (is_array_leaf(node) or self._statics):
                return node
            node = _copy_leaf(node) if is_array_leaf(node) else _Marker()
        else:
            children = [self._copy_node(x, (*address, i)) for i, x in enumerate(structure[2])]
            node = container_of(structure).join(structure[1], children)
            if _is_empty_tuple(node):
                if not self._statics:
                    return node
                node = _Marker()
        self._locations[id(node)] = Location(address, range(start, self._count))
        return node

    def locate(self, node: Any) -> Location | None:
        """The location of a node of `result`, or None if it is not a part of the tree."""
        return self._locations.get(id(node))

    def parts(self, node: Any) -> Iterator[tuple[Any, Location | None]]:
        """The largest parts in `node`, and with no location, each of its other leaves."""
        location = self.locate(node)
        structure, children = (None, []) if location else split_node(node)
        if structure is None or _is_empty_tuple(node):
            yield node, location
        for child in children:
            yield from self.parts(child)


def not_parts_error(caller: str) -> ValueError:
    return ValueError(
        f"The function given to {caller} must return parts of the model, such as "
        "`lambda model: model.encoder`, and compute nothing"
    )


def check_selector(caller: str, part: object) -> None:
    # A layer is callable too, and is the likeliest thing to be passed by mistake.
    if not callable(part) or any(map(is_array_leaf, flatten(part)[0])):
        raise TypeError(
            f"{caller} takes a function that returns parts of the model, such as "
            f"`lambda model: model.encoder` (got {type(part).__name__})"
        )


def select_arrays(caller: str, part: Callable[[Any], object], tree: Any) -> list[bool]:
    """For each leaf of `tree`, whether it is a tensor or an array in what `part` returns."""
    selection, chosen = Selection(part, tree), set[int]()
    for node, location in selection.parts(selection.result):
        if location is None and is_array_leaf(node):
            raise not_parts_error(caller)
        chosen.update(location.leaves if location else ())
    mask = [i in chosen and is_array_leaf(leaf) for i, leaf in enumerate(flatten(tree)[0])]
    if not any(mask):
        raise ValueError(f"{not_parts_error(caller)} (what it returns has no tensor)")
    return mask


def hide_leaves(structure: Structure, leaves: Sequence[Any], mask: Sequence[bool]) -> Any:
    """Build a tree that has None in place of each leaf where `mask` is true."""
    return unflatten(structure, (None if hide else x for x, hide in zip(leaves, mask, strict=True)))
