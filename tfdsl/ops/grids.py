"""Broadcasting several tensors to one shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, overload

from tfdsl.core.dtypes import D, DType
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.manipulation import broadcast_to, with_shape
from tfdsl.shapes.axes import replace_axis
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import as_shape, public_shape
from tfdsl.shapes.text import show_all

E = TypeVar("E", bound=DType)


@overload
def broadcast_arrays(x1: Of[D], x2: Of[E], /) -> tuple[Built[D], Built[E]]: ...
@overload
def broadcast_arrays(*arrays: Of[D]) -> tuple[Built[D], ...]: ...
@overload
def broadcast_arrays(*arrays: Of[Any]) -> tuple[Built[Any], ...]: ...
def broadcast_arrays(*arrays: Of[Any]) -> tuple[Built[Any], ...]:
    """Broadcast the tensors to their common shape, as an elementwise op would.

    >>> [x.shape for x in td.broadcast_arrays(td.ones((2, 1)), td.ones((1, 3)))]
    [(2, 3), (2, 3)]
    """
    inputs = [tensor("broadcast_arrays", x) for x in arrays]
    shapes = sorted((x._shape for x in inputs), key=len, reverse=True)
    shape = public_shape(broadcast("broadcast", *shapes or [()]))
    return tuple(broadcast_to(x, shape) for x in inputs)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to.

    >>> td.broadcast_shapes((2, 1), (1, 3))
    (2, 3)
    """
    ordered = sorted(map(as_shape, shapes), key=len, reverse=True)
    return public_shape(broadcast("broadcast", *ordered or [()]))


def meshgrid(*arrays: Of[D], indexing: Literal["xy", "ij"] = "xy") -> tuple[Built[D], ...]:
    """Broadcast each vector over a grid that has one axis for each vector.

    With `indexing="ij"` the axes are in the order of the arguments. "xy" swaps the first two.

    >>> [x.shape for x in td.meshgrid(td.arange(2), td.arange(3), indexing="ij")]
    [(2, 3), (2, 3)]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'The indexing of meshgrid must be "xy" or "ij" (got {indexing!r})')
    inputs = [tensor("meshgrid", x) for x in arrays]
    if any(len(x._shape) != 1 for x in inputs):
        raise ShapeError(
            f"Cannot apply meshgrid to {show_all(x._shape for x in inputs)}: "
            "each needs exactly 1 axis"
        )
    axes = list(range(len(inputs)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = public_shape(tuple(inputs[axis]._shape[0] for axis in axes))
    return tuple(
        broadcast_to(with_shape(x, replace_axis((1,) * len(axes), axis, x._shape)), shape)
        for x, axis in zip(inputs, axes, strict=True)
    )
