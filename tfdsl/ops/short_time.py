"""The short-time Fourier transform and its inverse, with the defaults of `scipy.signal`."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

from tfdsl.core.dtypes import AnyDType, Complex, Complex64, Complex128, Float32, Float64
from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops import reductions
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.extending import pad
from tfdsl.ops.filters import WindowName, get_window
from tfdsl.ops.fourier import irfft, rfft
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.manipulation import broadcast_to, matrix_transpose, with_shape
from tfdsl.ops.selection import where
from tfdsl.ops.transcendental import sqrt
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import at_most, same, value_of
from tfdsl.shapes.sizes import Dim
from tfdsl.shapes.symbolic import as_size, public_size
from tfdsl.shapes.text import show

Window: TypeAlias = WindowName | AnyTensor
Scaling: TypeAlias = Literal["spectrum", "psd"] | None
Boundary: TypeAlias = Literal["zeros", "even", "constant"] | None

_PAD_MODES: dict[str, Any] = {"zeros": "constant", "even": "reflect", "constant": "edge"}


def _positions(tf: Any, count: Any, length: int, hop: int) -> Any:
    return tf.range(count)[:, None] * hop + tf.range(length)


@define_op("stft", axes=on_last(1), xla=True)
def _frames(tf: Any, x: Any, *, count: Any, length: int, hop: int) -> Any:
    x = tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, hop - 1]])
    return tf.gather(x, _positions(tf, count, length, hop), axis=x.shape.rank - 1)


@define_op("istft", axes=on_last(2), xla=True)
def _overlap_add(tf: Any, frames: Any, *, hop: int, trim: int) -> Any:
    rank, count, length = frames.shape.rank, size_of(tf, frames, -2), size_of(tf, frames, -1)
    total = (count - 1) * hop + length
    leading = tf.transpose(frames, [rank - 2, rank - 1, *range(rank - 2)])
    sums = tf.math.unsorted_segment_sum(leading, _positions(tf, count, length, hop), total)
    return tf.transpose(sums[trim : total - trim], [*range(1, rank - 1), 0])


def _segments(
    op: str,
    window: Window,
    nperseg: Dim | None,
    noverlap: int | None,
    default: Dim,
    dtype: AnyDType,
) -> tuple[AnyTensor, int, int]:
    """The window, its length, and the hop from one segment to the next."""
    if isinstance(window, str | tuple):
        size = default if nperseg is None else nperseg
        weights: AnyTensor = get_window(window, public_size(size), dtype=dtype)
    else:
        weights = tensor(op, window)
        if weights._dtype is not dtype:
            raise DTypeError(
                f"The window of {op} must be {dtype} (got {weights._dtype})",
                f"Dtypes are never promoted. Convert it with td.astype(x, td.{dtype}).",
            )
        if len(weights._shape) != 1 or not (nperseg is None or same(nperseg, weights._shape[0])):
            raise ShapeError(
                f"The window of {op} must be a vector of nperseg samples "
                f"(got {show(weights._shape)})"
            )
    length = value_of(weights._shape[0])
    overlap = length // 2 if noverlap is None else value_of(as_size(noverlap, "noverlap"))
    if overlap >= length:
        raise ShapeError(
            f"The noverlap of {op} must be less than nperseg (got {overlap} and {length})"
        )
    return with_shape(weights, (length,)), length, length - overlap


def _transform_size(op: str, nfft: int | None, length: int, default: int) -> int:
    size = default if nfft is None else value_of(as_size(nfft, f"The nfft of {op}"))
    if size < length:
        raise ShapeError(f"The nfft of {op} must be at least nperseg (got {size} and {length})")
    return size


def _scale(op: str, weights: AnyTensor, scaling: Scaling) -> Any:
    if scaling not in ("spectrum", "psd", None):
        raise ValueError(f'The scaling of {op} must be "spectrum", "psd" or None (got {scaling!r})')
    if scaling == "psd":
        return sqrt(reductions.sum(weights * weights))
    return 1 if scaling is None else reductions.sum(weights)


def _optional_size(op: str, nperseg: int | None) -> Dim | None:
    return None if nperseg is None else as_size(nperseg, f"The nperseg of {op}")


class _Options(TypedDict, total=False):
    window: Window
    nperseg: int | None
    noverlap: int | None
    nfft: int | None
    scaling: Scaling


@overload
def stft(
    x: Of[Float32], /, *, boundary: Boundary = ..., padded: bool = ..., **options: Unpack[_Options]
) -> Built[Complex64]: ...
@overload
def stft(
    x: Of[Float64], /, *, boundary: Boundary = ..., padded: bool = ..., **options: Unpack[_Options]
) -> Built[Complex128]: ...
def stft(
    x: Of[Any],
    /,
    *,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    boundary: Boundary = "zeros",
    padded: bool = True,
    scaling: Scaling = "spectrum",
) -> Built[Any]:
    """The `rfft` of windowed segments of the last axis, which becomes (frequencies, segments).

    This is the last of SciPy's three results. A segment has `nperseg` samples: by default 256, or
    the length of `window`, which is a vector or a name for `get_window`. It shares `noverlap` with
    the next, by default half, and is padded with zeros to `nfft`. `x` must fill one segment.

    `boundary` extends each end by half a segment, with "zeros", its mirror image ("even") or its
    last sample ("constant"). `padded` completes a partial last segment, which is otherwise dropped.
    `scaling` divides by the window's sum ("spectrum"), by its norm ("psd"), or by nothing (None).
    PyTorch's defaults are `boundary="even", padded=False, scaling=None`.

    >>> td.signal.stft(td.ones((2, 1024))).shape
    (2, 129, 9)
    """
    x = tensor("stft", x, (Float32, Float64))
    check_min_rank("stft", x._shape, 1)
    if boundary is not None and boundary not in _PAD_MODES:
        raise ValueError(
            f'The boundary of stft must be "zeros", "even", "constant" or None (got {boundary!r})'
        )
    size = _optional_size("stft", nperseg)
    weights, length, hop = _segments("stft", window, size, noverlap, 256, x._dtype)
    points, batch = _transform_size("stft", nfft, length, length), x._shape[:-1]
    if not at_most(length, x._shape[-1]):
        raise ShapeError(
            f"Cannot apply stft to {show(x._shape)}: it is shorter than a segment of {length}"
        )
    if boundary is not None:
        x = pad(x, [(0, 0)] * len(batch) + [(length // 2,) * 2], mode=_PAD_MODES[boundary])
    count = (x._shape[-1] - length + (hop - 1 if padded else 0)) // hop + 1
    shape = (*batch, count, length)
    frames = apply(_frames, (x,), shape, x._dtype, count=count, length=length, hop=hop)
    weights = weights / _scale("stft", weights, scaling)
    return matrix_transpose(rfft(frames * weights, n=points))


@overload
def istft(
    z: Of[Complex64], /, *, boundary: bool = ..., **options: Unpack[_Options]
) -> Built[Float32]: ...
@overload
def istft(
    z: Of[Complex128], /, *, boundary: bool = ..., **options: Unpack[_Options]
) -> Built[Float64]: ...
def istft(
    z: Of[Any],
    /,
    *,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    boundary: bool = True,
    scaling: Scaling = "spectrum",
) -> Built[Any]:
    """The inverse of `stft` with the same options, including any zeros that `padded` added.

    `nperseg` is by default the length of `window`, or else twice the frequencies, less 2. With
    `boundary`, half a segment is cut from each end. A sample at which every window is 0 becomes 0.

    >>> td.signal.istft(td.signal.stft(td.arange(8.0), nperseg=4)).numpy().round(4)[1:]
    array([1., 2., 3., 4., 5., 6., 7.], dtype=float32)
    """
    z = tensor("istft", z, Complex)
    check_min_rank("istft", z._shape, 2)
    bins, count = z._shape[-2:]
    prefix, dtype = f"Cannot apply istft to {show(z._shape)}", real_dtype(z._dtype)
    if not (at_most(1, bins) and at_most(1, count)):
        raise ShapeError(f"{prefix}: it needs at least one frequency and one segment")
    size, even = _optional_size("istft", nperseg), 2 * bins - 2
    weights, length, hop = _segments("istft", window, size, noverlap, even, dtype)
    points = _transform_size("istft", nfft, length, max(length, value_of(even)))
    if not same(points // 2 + 1, bins):
        raise ShapeError(f"{prefix}: {points} points have {points // 2 + 1} frequencies")
    trim = length // 2 if boundary else 0

    def add(frames: AnyTensor) -> Built[Any]:
        shape = (*frames._shape[:-2], (count - 1) * hop + length - 2 * trim)
        return apply(_overlap_add, (frames,), shape, dtype, hop=hop, trim=trim)

    frames = irfft(matrix_transpose(z), n=points)[..., :length]
    coverage = add(broadcast_to(weights * weights, (public_size(count), length)))
    total = add(frames * (weights * _scale("istft", weights, scaling)))
    return total / where(coverage > 1e-10, coverage, 1)
