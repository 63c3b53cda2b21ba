"""The shape rules of the transforms, one leaf at a time. The plugin calls these too.

A `path` locates a leaf within its tree, as in `xs[0].w`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import more_specific, same, same_shape
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.text import format_rank, show


class Mapped(NamedTuple):
    """A leaf, and the axis that `vmap` or `scan` maps over."""

    path: str
    shape: Shape
    axis: int = 0


def mapped_size(caller: str, leaves: Sequence[Mapped]) -> Dim:
    """Return the common size of the mapped axes. There must be at least one leaf."""
    for path, shape, axis in leaves:
        if not -len(shape) <= axis < len(shape):
            raise ShapeError(
                f'Cannot apply {caller} on axis {axis} of "{path}", which has shape '
                f"{show(shape)}: it has {format_rank(len(shape))}"
            )
    first = leaves[0]
    size = first.shape[first.axis]
    for path, shape, axis in leaves[1:]:
        if not same(size, shape[axis]):
            raise ShapeError(
                f'Cannot apply {caller} to "{first.path}" of shape {show(first.shape)} and '
                f'"{path}" of shape {show(shape)}: the sizes {size} and {shape[axis]} differ'
            )
        size = more_specific(size, shape[axis])
    return size


def check_predicate(caller: str, shape: Shape) -> None:
    if shape:
        raise ShapeError(
            f"The condition of {caller} must be a scalar (got {show(shape)})",
            "Reduce it with td.all or td.any, or choose each element with td.where.",
        )


def branch_result(path: str, if_true: Shape, if_false: Shape) -> Shape:
    """Return the shape of one leaf of the result of `cond`."""
    if not same_shape(if_true, if_false):
        raise ShapeError(
            f'The branches of td.cond must give "{path}" one shape '
            f"(got {show(if_true)} and {show(if_false)})"
        )
    return tuple(map(more_specific, if_true, if_false))


def check_carry(caller: str, path: str, before: Shape, after: Shape) -> None:
    if not same_shape(before, after):
        raise ShapeError(
            f'The body of {caller} must keep the shape of "{path}" '
            f"(got {show(before)}, and then {show(after)})",
            "To collect results, return them from td.scan, or fill a buffer with .at[i].set.",
        )


def check_cotangent(
    caller: str, path: str, value: Shape, cotangent: Shape, *, noun: str = "gradient"
) -> None:
    if not same_shape(value, cotangent):
        raise ShapeError(
            f'The {noun} for "{path}" in {caller} must have shape {show(value)} '
            f"(got {show(cotangent)})"
        )
