"""The frequencies of a Fourier transform, and their order."""

from __future__ import annotations

from typing import Any, overload

from tfdsl.core.dtypes import (
    AnyDType,
    D,
    Float32,
    Float64,
    Floating,
    FloatingT,
    as_dtype,
    check_dtype,
)
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import scalar, tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.manipulation import roll
from tfdsl.shapes.axes import Axes, normalize_axes
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.symbolic import as_dim, public_size


@define_op("fftfreq", axes=UNBATCHED, xla=True)
def _frequencies(tf: Any, spacing: Any, *, n: Any, real: bool, dtype: AnyDType) -> Any:
    steps = tf.range(n // 2 + 1) if real else (tf.range(n) + n // 2) % n - n // 2
    return tf.cast(tf.cast(steps, tf.float64) / (tf.cast(n, tf.float64) * spacing), dtype.name)


def _build_frequencies(op: str, n: int, d: float, dtype: AnyDType, *, real: bool) -> Built[Any]:
    size = as_dim(n, f"The n of {op}")
    if not at_most(1, size):
        raise ShapeError(f"The n of {op} must be at least 1 (got {size})")
    check_dtype(op, as_dtype(dtype), Floating, "it makes")
    shape = (size // 2 + 1 if real else size,)
    return apply(_frequencies, (scalar(d, Float64),), shape, dtype, n=size, real=real, dtype=dtype)


@overload
def fftfreq(n: int, /, *, d: float = 1.0, dtype: None = None) -> Built[Float32]: ...
@overload
def fftfreq(n: int, /, *, d: float = 1.0, dtype: type[FloatingT]) -> Built[FloatingT]: ...
def fftfreq(n: int, /, *, d: float = 1.0, dtype: AnyDType | None = None) -> Built[Any]:
    """The frequency of each element of an `fft` of `n` samples with spacing `d`.

    >>> td.fft.fftfreq(4).numpy()
    array([ 0.  ,  0.25, -0.5 , -0.25], dtype=float32)
    """
    return _build_frequencies("fftfreq", n, d, dtype or Float32, real=False)


@overload
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: None = None) -> Built[Float32]: ...
@overload
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: type[FloatingT]) -> Built[FloatingT]: ...
def rfftfreq(n: int, /, *, d: float = 1.0, dtype: AnyDType | None = None) -> Built[Any]:
    """The frequency of each element of an `rfft` of `n` samples with spacing `d`."""
    return _build_frequencies("rfftfreq", n, d, dtype or Float32, real=True)


def _shift(op: str, x: Any, axes: Axes, direction: int) -> Built[Any]:
    x = tensor(op, x)
    indices = normalize_axes(op, x._shape, axes)
    return roll(x, [public_size(direction * (x._shape[i] // 2)) for i in indices], axis=indices)


def fftshift(x: Of[D], /, *, axes: Axes = None) -> Built[D]:
    """Move the zero frequency to the middle of `axes`, or of all axes."""
    return _shift("fftshift", x, axes, 1)


def ifftshift(x: Of[D], /, *, axes: Axes = None) -> Built[D]:
    """The inverse of `fftshift`."""
    return _shift("ifftshift", x, axes, -1)
