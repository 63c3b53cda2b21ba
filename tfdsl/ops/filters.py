"""Windows and mel filters. They are computed in float64, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, overload

from tfdsl.core.dtypes import AnyDType, Float32, Float64, Floating, FloatingT, as_dtype, check_dtype
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import scalar
from tfdsl.core.tensor import Built
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.symbolic import as_size

WindowName: TypeAlias = str | tuple[str, float]


def _cosines(*weights: float) -> Callable[[Any, Any], Any]:
    return lambda tf, t: sum(w * tf.cos(k * math.pi * t) for k, w in enumerate(weights))


def _kaiser(tf: Any, t: Any, beta: Any) -> Any:
    beta = tf.abs(beta)
    x = beta * tf.sqrt((1 - t) * (1 + t))
    return tf.math.bessel_i0e(x) / tf.math.bessel_i0e(beta) * tf.exp(x - beta)


# Each is a function of the position, which runs from -1 to 1.
_WINDOWS: dict[str, Callable[..., Any]] = {
    "boxcar": _cosines(1.0),
    "bartlett": lambda tf, t: 1 - tf.abs(t),
    "hann": _cosines(0.5, 0.5),
    "hamming": _cosines(0.54, 0.46),
    "blackman": _cosines(0.42, 0.5, 0.08),
    "kaiser": _kaiser,
}


@define_op("get_window", axes=UNBATCHED, xla=True)
def _window(tf: Any, *parameters: Any, name: str, n: Any, periodic: bool, dtype: AnyDType) -> Any:
    span = tf.cast(n if periodic else n - 1, tf.float64)
    positions = 2 * tf.cast(tf.range(n), tf.float64) / tf.maximum(span, 1) - 1
    # A window of one sample is its centre.
    positions = tf.where(tf.equal(n, 1), tf.zeros_like(positions), positions)
    return tf.cast(_WINDOWS[name](tf, positions, *parameters), dtype.name)


@overload
def get_window(window: WindowName, n: int, /, *, fftbins: bool = True) -> Built[Float32]: ...
@overload
def get_window(
    window: WindowName, n: int, /, *, fftbins: bool = True, dtype: type[FloatingT]
) -> Built[FloatingT]: ...
def get_window(
    window: WindowName, n: int, /, *, fftbins: bool = True, dtype: AnyDType = Float32
) -> Built[Any]:
    """`n` samples of "hann", "hamming", "blackman", "bartlett", "boxcar" or `("kaiser", beta)`.

    With `fftbins` the window is periodic, for spectra. Otherwise it is symmetric, for filters.

    >>> td.signal.get_window("hann", 4).numpy()
    array([0. , 0.5, 1. , 0.5], dtype=float32)
    """
    name, *given = window if isinstance(window, tuple) and window else (window,)
    if not isinstance(name, str) or name not in _WINDOWS or len(given) != (name == "kaiser"):
        raise ValueError(
            'A window must be "hann", "hamming", "blackman", "bartlett", "boxcar" or '
            f'("kaiser", beta) (got {window!r})'
        )
    check_dtype("get_window", as_dtype(dtype), Floating, "it makes")
    size, parameters = as_size(n, "The n of get_window"), [scalar(x, Float64) for x in given]
    params = {"name": name, "n": size, "periodic": bool(fftbins), "dtype": dtype}
    return apply(_window, parameters, (size,), dtype, **params)


# Slaney's scale is linear up to 1000 Hz, which is 15 mels, and then logarithmic with this step.
_LOG_STEP = math.log(6.4) / 27
_BAD_RANGE = "it needs fs > 0 and 0 <= fmin < fmax"


def _to_mels(tf: Any, hertz: Any, htk: bool) -> Any:
    if htk:
        return tf.math.log1p(hertz / 700)
    return tf.where(hertz < 1000, hertz * 0.015, 15 + tf.math.log(hertz / 1000) / _LOG_STEP)


def _to_hertz(tf: Any, mels: Any, htk: bool) -> Any:
    if htk:
        return 700 * tf.math.expm1(mels)
    return tf.where(mels < 15, mels / 0.015, 1000 * tf.exp((mels - 15) * _LOG_STEP))


@define_op("mel_filters", axes=UNBATCHED, xla=True, contextual=True)
def _mel_filters(
    tf: Any,
    fs: Any,
    fmin: Any,
    fmax: Any,
    *,
    sizes: Any,
    htk: bool,
    normalized: bool,
    dtype: AnyDType,
    cx: LoweringContext,
) -> Any:
    def fractions(count: Any, divisor: Any) -> Any:
        return tf.cast(tf.range(count), tf.float64) / tf.cast(divisor, tf.float64)

    cx.require((fs > 0) & (fmin >= 0) & (fmin < fmax), _BAD_RANGE)
    (n_mels, nfft), low, high = sizes, _to_mels(tf, fmin, htk), _to_mels(tf, fmax, htk)
    edges = _to_hertz(tf, low + (high - low) * fractions(n_mels + 2, n_mels + 1), htk)[:, None]
    start, peak, end, bins = edges[:-2], edges[1:-1], edges[2:], fs * fractions(nfft // 2 + 1, nfft)
    weights = tf.maximum(
        tf.minimum((bins - start) / (peak - start), (end - bins) / (end - peak)), 0
    )
    return tf.cast(weights * 2 / (end - start) if normalized else weights, dtype.name)


@overload
def mel_filters(
    n_mels: int,
    nfft: int,
    fs: float,
    *,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: Literal["slaney"] | None = "slaney",
) -> Built[Float32]: ...
@overload
def mel_filters(
    n_mels: int,
    nfft: int,
    fs: float,
    *,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: Literal["slaney"] | None = "slaney",
    dtype: type[FloatingT],
) -> Built[FloatingT]: ...
def mel_filters(
    n_mels: int,
    nfft: int,
    fs: float,
    *,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: Literal["slaney"] | None = "slaney",
    dtype: AnyDType = Float32,
) -> Built[Any]:
    """A matrix of `n_mels` triangular filters, for the `rfft` of `nfft` samples at `fs` hertz.

    They are evenly spaced from `fmin` to `fmax` (by default `fs / 2`) on Slaney's mel scale, or
    with `htk` on HTK's. With `norm="slaney"` each has an area of 1, and with None, a height of 1.

    >>> power = td.abs(td.signal.stft(td.ones(16000), nperseg=400, noverlap=240)) ** 2
    >>> (td.signal.mel_filters(80, 400, 16000) @ power).shape
    (80, 101)
    """
    if norm not in ("slaney", None):
        raise ValueError(f'The norm of mel_filters must be "slaney" or None (got {norm!r})')
    check_dtype("mel_filters", as_dtype(dtype), Floating, "it makes")
    sizes = as_size(n_mels, "The n_mels of mel_filters"), as_size(nfft, "The nfft of mel_filters")
    if not at_most(1, sizes[1]):
        raise ShapeError(f"The nfft of mel_filters must be at least 1 (got {sizes[1]})")
    rate = scalar(fs, Float64)
    inputs = rate, scalar(fmin, Float64), rate / 2 if fmax is None else scalar(fmax, Float64)
    params = {"sizes": sizes, "htk": bool(htk), "normalized": norm is not None, "dtype": dtype}
    return apply(_mel_filters, inputs, (sizes[0], sizes[1] // 2 + 1), dtype, **params)
