"""Evenly spaced numbers."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np

from tfdsl.core import dtypes
from tfdsl.core.dtypes import AnyDType, InexactT, RealT, as_dtype, check_dtype
from tfdsl.core.host import fit_scalar
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import operands, scalar
from tfdsl.core.tensor import Built, Operand, Tensor
from tfdsl.ops.creation import as_scalar
from tfdsl.ops.lowering.dtypes import to_dtype
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, has_value, peek
from tfdsl.shapes.sizes import Dim
from tfdsl.shapes.symbolic import as_dim, as_size, is_integer


@define_op("arange", axes=UNBATCHED, xla=True)
def _arange(tf: Any, *start_and_step: Any, count: Any, dtype: AnyDType) -> Any:
    values = tf.range(count)
    if start_and_step:
        start, step = start_and_step
        values = start + step * tf.cast(values, step.dtype)
    return tf.cast(values, dtype.name)


def _integer_count(start: Dim, stop: Dim, step: Dim) -> Dim:
    backwards = isinstance(step, int) and step < 0
    span, stride = (start - stop, -step) if backwards else (stop - start, step)
    if isinstance(span, int) and span <= 0:
        return 0
    count = (span - 1) // stride + 1
    if not (at_most(1, stride) and at_most(0, count)):
        raise ShapeError(
            f"Cannot count from {start} to {stop} in steps of {step}: the size would be {count}",
            "With symbolic sizes, the step must lead towards the end.",
        )
    return count


@overload
def arange(start: int, /, stop: int | None = None, step: int = 1) -> Built[dtypes.Int32]: ...
@overload
def arange(
    start: float, /, stop: float | None = None, step: float = 1
) -> Built[dtypes.Float32]: ...
@overload
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: type[RealT]
) -> Built[RealT]: ...
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: AnyDType | None = None
) -> Built[Any]:
    """Evenly spaced numbers up to but not including `stop`. `arange(n)` has size `n`.

    >>> td.arange(2, 9, 3).numpy()
    array([2, 5, 8], dtype=int32)
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    for value in given:
        if not is_integer(value) and not isinstance(value, float | np.floating):
            raise TypeError(
                "The bounds and step of arange must be numbers or sizes "
                f"(got {type(value).__name__}).\n"
                "To start at a tensor, write start + td.arange(n)."
            )
    integers = all(map(is_integer, given))
    dtype = as_dtype(dtype or (dtypes.Int32 if integers else dtypes.Float32))
    check_dtype("arange", dtype, dtypes.Real if integers else dtypes.Floating, "these bounds need")
    bounds: list[Any] = [as_dim(v, "A bound") if integers else float(v) for v in given]
    start, stop, step = bounds
    if step == 0:
        raise ValueError("The step of arange must not be zero")
    if integers:
        count = _integer_count(start, stop, step)
    else:
        count = max(0, math.ceil((stop - start) / step))
    for end in (start, start + (count - 1) * step) if count != 0 else ():
        if isinstance(end, int | float):
            fit_scalar(end, dtype)
        elif has_value(end) and has_value(count) and peek(count):
            fit_scalar(peek(end), dtype)
    wide = dtypes.Int64 if integers else dtypes.Float64
    inputs = () if (start, step) == (0, 1) else (scalar(start, wide), scalar(step, wide))
    return apply(_arange, inputs, (count,), dtype, count=count, dtype=dtype)


@define_op("linspace", axes=UNBATCHED, xla=True)
def _linspace(tf: Any, start: Any, stop: Any, *, num: Any, endpoint: bool, dtype: AnyDType) -> Any:
    wide = tf.complex128 if start.dtype.is_complex else tf.float64
    start, stop = tf.cast(start, wide), tf.cast(stop, wide)
    index, steps = tf.range(num), tf.maximum(num - int(endpoint), 1)
    values = start + to_dtype(tf, index, wide) * ((stop - start) / to_dtype(tf, steps, wide))
    return tf.cast(tf.where(tf.equal(index, steps), stop, values), dtype.name)


@overload
def linspace(
    start: float, stop: float, /, num: int, *, endpoint: bool = True
) -> Built[dtypes.Float32]: ...
@overload
def linspace(
    start: Operand[InexactT],
    stop: Operand[InexactT],
    /,
    num: int,
    *,
    dtype: type[InexactT] | None = None,
    endpoint: bool = True,
) -> Built[InexactT]: ...
def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: AnyDType | None = None, endpoint: bool = True
) -> Built[Any]:
    """`num` evenly spaced numbers from `start` to `stop`, which is included if `endpoint`.

    >>> td.linspace(0, 1, 5).numpy()
    array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    size = as_size(num, "The num of linspace")
    # The extra 0.0 makes integer bounds default to a float dtype.
    dtype = as_dtype(dtype or operands("linspace", (start, stop, 0.0), dtypes.Inexact)[0]._dtype)
    check_dtype("linspace", dtype, dtypes.Inexact, "it makes")
    wide = dtypes.Complex128 if issubclass(dtype, dtypes.Complex) else dtypes.Float64
    has_tensor = any(isinstance(end, Tensor | np.ndarray) for end in (start, stop))
    for end in (start, stop):
        as_scalar("linspace", "bound", end, dtype)
    ends = [as_scalar("linspace", "bound", x, dtype if has_tensor else wide) for x in (start, stop)]
    return apply(_linspace, ends, (size,), dtype, num=size, endpoint=bool(endpoint), dtype=dtype)
