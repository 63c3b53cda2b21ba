"""Splits the tensors of a tree in two, and joins them again."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from attrs import frozen
from typing_extensions import TypeAliasType

from tfdsl.core.trees.flatten import flatten, flatten_like, paths, unflatten
from tfdsl.core.trees.selection import check_selector, hide_leaves, is_array_leaf, select_arrays
from tfdsl.tree._annotations import check_combined

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# The plugin follows the shapes of a whole `T`, but the run-time check would reject each None.
if TYPE_CHECKING:
    _WithGaps = TypeAliasType("_WithGaps", T, type_params=(T,))
else:
    _WithGaps = TypeAliasType("_WithGaps", Any, type_params=(T,))


@frozen
class Part(Generic[T_co]):
    """Some of the tensors of a `T`, from `partition`. `combine` makes a `T` of two again.

    It is a tree, so it can be differentiated, optimized and saved. It is not a `T`, so a model
    with missing weights cannot be called by mistake.
    """

    __module__ = "tfdsl.tree"
    # Its leaves keep the paths that they have in the whole tree, so its file loads into that.
    _adds_no_path: ClassVar[bool] = True

    part: _WithGaps[T_co]
    """The whole tree, with None for each tensor of the other part."""


def partition(tree: T, part: Callable[[T], object], /) -> tuple[Part[T], Part[T]]:
    """Split a tree into the tensors in `part(tree)`, and the others.

    `part` may return any tree of the parts of its argument. To select by path, have it return
    `td.tree.map_with_path(lambda path, x: x if ... else None, tree)`.

    >>> model = {"base": td.ones(3), "head": td.zeros(2)}
    >>> head, rest = td.tree.partition(model, lambda m: m["head"])
    >>> [x.shape for x in td.tree.leaves(head)], td.tree.equal(td.tree.combine(head, rest), model)
    ([(2,)], True)
    """
    check_selector("tree.partition", part)
    (leaves, structure), chosen = flatten(tree), select_arrays("tree.partition", part, tree)
    others = [is_array_leaf(x) and not is_in for x, is_in in zip(leaves, chosen, strict=True)]
    first, second = (Part(hide_leaves(structure, leaves, mask)) for mask in (others, chosen))
    return first, second


def combine(first: Part[T], second: Part[T], /) -> T:
    """Join the two parts that `partition` made, in either order. Static values are the first's.

    The records in the result must fit their annotations.

    >>> head, rest = td.tree.partition([td.ones(()), td.ones(())], lambda m: m[1])
    >>> td.tree.map(float, td.tree.combine(td.tree.map(lambda x: 2 * x, head), rest))
    [1.0, 2.0]
    """
    for each in (first, second):
        if not isinstance(each, Part):
            raise TypeError(
                f"tree.combine takes the parts that tree.partition made (got {type(each).__name__})"
            )
    leaves, structure = flatten(first.part)
    others = flatten_like(structure, second.part, "The parts of tree.combine")
    aligned = unflatten(structure, others)
    for i, (a, b) in enumerate(zip(leaves, others, strict=True)):
        if any(map(is_array_leaf, (a, b))) and a is not None and b is not None:
            raise ValueError(
                f'Both parts of tree.combine have "{paths(structure, "tree")[i]}".\n'
                "Pass the two parts of one partition."
            )
        leaves[i] = b if a is None else a
    result: T = unflatten(structure, leaves)
    check_combined("tree.combine", result, first.part, aligned, "tree")
    return result
