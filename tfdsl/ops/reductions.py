"""Reductions over axes."""

from __future__ import annotations

from typing import Any

from tfdsl.core.build import apply, tensor
from tfdsl.core.dtypes import Family, Inexact, InexactT, Numeric, NumericT
from tfdsl.core.nodes import Op
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.kernels import kernel
from tfdsl.shapes.axes import Axes, many_axes


def _reduce(op: Op, family: Family, x: Any, axis: Axes, keepdims: bool) -> Built[Any]:
    x = tensor(op.name, x, family)
    axes = many_axes(op.name, x._shape, axis)
    kept = [(i, size) for i, size in enumerate(x._shape) if keepdims or i not in axes]
    shape = tuple(1 if i in axes else size for i, size in kept)
    return apply(op, (x,), shape, x._dtype, axis=axes, keepdims=bool(keepdims))


_sum = kernel("sum", "reduce_sum")
_mean = kernel("mean", "reduce_mean")


def sum(x: Of[NumericT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[NumericT]:
    """The sum over `axis`, or over all axes.

    >>> td.sum(td.ones((2, 3)), axis=1).numpy()
    array([3., 3.], dtype=float32)
    """
    return _reduce(_sum, Numeric, x, axis, keepdims)


def mean(x: Of[InexactT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[InexactT]:
    """The mean over `axis`, or over all axes. It refuses integers."""
    return _reduce(_mean, Inexact, x, axis, keepdims)
