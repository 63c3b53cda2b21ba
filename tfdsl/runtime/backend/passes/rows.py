"""Faster ways for the loop of a `scan` or a `vmap` to read its inputs and to stack its results.

TensorFlow's gradients for the items of a `TensorArray` make or copy a whole array in each step,
which takes time quadratic in the length.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tfdsl.runtime.backend.internals import recompute_in_loop_gradient, set_gradient
from tfdsl.transforms.backward import is_float
from tfdsl.transforms.stepping import Rows

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Target

# TensorFlow has no kernel to slice a tensor with more axes.
_MAX_SLICED_RANK = 8


def slice_in_place(target: Target) -> type[Rows] | None:
    """The graph backend copies an input into a list, which only a gradient needs."""
    return None if target.xla or target.gradient_depth() else _Slices


def push_and_pop(target: Target) -> type[Rows] | None:
    """Each is the other's gradient, and the graph backend does both in place."""
    return None if target.xla else _Stacks


def reread_slices(target: Target) -> type[Rows] | None:
    """XLA would save a copy of each slice. A second gradient would be as large as the input."""
    return _Reread if target.xla and target.gradient_depth() == 1 else None


def write_rows_once(target: Target) -> type[Rows] | None:
    """A write's gradient clears that row's cotangent, for which XLA copies all the rows."""
    return _WrittenOnce if target.xla else None


def _shape(tf: Any, shape: Any) -> Any:
    return tf.constant([-1 if n is None else n for n in shape], tf.int32)


class _Slices(Rows):
    def open(self, x: Any) -> Any:
        return ()

    def read(self, x: Any, state: Any, index: Any) -> tuple[Any, Any]:
        return state, x[index] if x.shape.rank <= _MAX_SLICED_RANK else self.tf.gather(x, index)


class _Stacks(_Slices):
    """Only floats have gradients, so the rest are left as they are."""

    def _places(self, are_reversed: bool) -> Any:
        places = self.tf.range(self.length)
        return self.length - 1 - places if are_reversed else places

    def open(self, x: Any) -> Any:
        if not is_float(x):
            return super().open(x)
        return self.tf.raw_ops.TensorListScatter(
            tensor=x,
            indices=self._places(not self.reverse),
            element_shape=_shape(self.tf, x.shape[1:]),
        )

    def read(self, x: Any, state: Any, index: Any) -> tuple[Any, Any]:
        if not is_float(x):
            return super().read(x, state, index)
        rest, row = self.tf.raw_ops.TensorListPopBack(
            input_handle=state, element_shape=_shape(self.tf, x.shape[1:]), element_dtype=x.dtype
        )
        return rest, row

    def reserve(self, spec: Any) -> Any:
        if not is_float(spec):
            return super().reserve(spec)
        return self.tf.raw_ops.EmptyTensorList(
            element_shape=_shape(self.tf, spec.shape), max_num_elements=-1, element_dtype=spec.dtype
        )

    def write(self, rows: Any, index: Any, y: Any) -> Any:
        if not is_float(y):
            return super().write(rows, index, y)
        return self.tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=y)

    def stack(self, rows: Any, spec: Any) -> Any:
        if not is_float(spec):
            return super().stack(rows, spec)
        return self.tf.raw_ops.TensorListGather(
            input_handle=rows,
            indices=self._places(self.reverse),
            element_shape=_shape(self.tf, spec.shape),
            element_dtype=spec.dtype,
        )


class _WrittenOnce(Rows):
    def write(self, rows: Any, index: Any, y: Any) -> Any:
        def gradient(op: Any, cotangents: Any) -> list[Any]:
            row = self.tf.raw_ops.TensorListGetItem(
                input_handle=cotangents,
                index=index,
                element_shape=self.tf.shape(y),
                element_dtype=y.dtype,
            )
            return [cotangents, None, row]

        written = super().write(rows, index, y)
        set_gradient(written.flow.op, gradient)
        return written


class _Reread(_WrittenOnce):
    def __init__(self, tf: Any, length: Any, reverse: bool) -> None:
        super().__init__(tf, length, reverse)
        self._inputs: list[Any] = []

    def open(self, x: Any) -> Any:
        # The gradient can read only a tensor of the graph that holds the loop.
        self._inputs.append(self.tf.identity(x))
        return super().open(x)

    def end_step(self, outputs: list[Any], index: Any, slices: Sequence[Any]) -> list[Any]:
        def gradient(op: Any, cotangent: Any) -> list[Any]:
            for x, row in zip(self._inputs, slices, strict=True):
                recompute_in_loop_gradient(row, partial(self.tf.gather, x, index))
            return [cotangent]

        # The gradient of a step begins at these, before it needs any slice.
        outputs = list(map(self.tf.identity, outputs))
        for y in outputs:
            set_gradient(y.op, gradient)
        return outputs
