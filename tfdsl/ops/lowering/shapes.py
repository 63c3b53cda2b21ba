"""Reading sizes, and reshaping, when some sizes are known only at run time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.ir.ops import Batch


def size_of(tf: Any, x: Any, axis: int) -> Any:
    """The size of an axis: an int if it is static in the executable, else an int32 scalar."""
    size = x.shape[axis]
    return tf.shape(x)[axis] if size is None else size


def at_least(tf: Any, size: Any, least: int) -> Any:
    """The larger of a size and `least`. A static size stays an int."""
    return max(size, least) if isinstance(size, int) else tf.maximum(size, least)


def shape_vector(tf: Any, shape: Any) -> Any:
    """Convert sizes, each an int or an int32 scalar, to a shape vector."""
    return tf.convert_to_tensor(list(shape), tf.int32)


def sizes_of(tf: Any, x: Any) -> list[Any]:
    return [size_of(tf, x, axis) for axis in range(x.shape.rank)]


def merge_axes(tf: Any, x: Any, *groups: Sequence[int]) -> Any:
    """Transpose and reshape `x` to one axis for each group. Every axis must be in a group."""
    sizes, order = sizes_of(tf, x), [axis for group in groups for axis in group]
    merged = [math.prod(sizes[axis] for axis in group) for group in groups]
    return tf.reshape(permute(tf, x, order), shape_vector(tf, merged))


def permute(tf: Any, x: Any, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else tf.transpose(x, order)


def other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def pad_empty_axes(tf: Any, x: Any, axes: Sequence[int]) -> Any:
    """Pad each of `axes` that is empty to size 1, with zeros."""
    for axis in axes:
        if not x.shape[axis]:
            sizes = sizes_of(tf, x)
            sizes[axis] = tf.maximum(1 - sizes[axis], 0)
            # Not `tf.pad`: oneDNN aborts the process when it fuses that into some convolutions.
            x = tf.concat([x, tf.zeros(sizes, x.dtype)], axis)
    return x


def batched_along_axis(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make the `vmap` lowering for a unary op that works along `axis`."""

    def batched(tf: Any, x: Any, *, batch: Batch, axis: int | None, **params: Any) -> Any:
        return None if axis is None else lower(tf, x, axis=axis + 1, **params)

    return batched
