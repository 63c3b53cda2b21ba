"""Validation of `axis=` arguments and of ranks."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.text import format_rank, show

Axes: TypeAlias = int | Sequence[int] | None


def normalize_axis(op: str, shape: Shape, axis: int, *, new: int = 0) -> int:
    """Return `axis` as an index from 0. `new` is how many axes the op adds (1 in `stack`)."""
    rank = len(shape) + new
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"The axis of {op} must be an integer (got {axis!r})")
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise ShapeError(
            f"Cannot apply {op} on axis {index} of {show(shape)}: it has {format_rank(len(shape))}"
        )
    return index % rank


def normalize_axes(op: str, shape: Shape, axis: Axes, *, new: int = 0) -> tuple[int, ...]:
    """Return distinct non-negative axes, in the order given. None means all axes."""
    if axis is None:
        return tuple(range(len(shape)))
    given = axis if isinstance(axis, Sequence) else (axis,)
    axes = tuple(normalize_axis(op, shape, item, new=new) for item in given)
    if len(set(axes)) != len(axes):
        raise ShapeError(f"Cannot apply {op} on axes {axis} of {show(shape)}: an axis is repeated")
    return axes


def replace_axis(shape: Shape, axis: int, sizes: Shape) -> Shape:
    """Replace one axis of `shape` with zero or more `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def check_min_rank(op: str, shape: Shape, least: int) -> None:
    if len(shape) < least:
        raise ShapeError(
            f"Cannot apply {op} to {show(shape)}: it needs at least {format_rank(least)}"
        )
