"""Windows, short-time Fourier transforms and mel filters."""

import tfdsl as td
from tests.ops.rows import case, complexes, failure, floats, rejection
from tfdsl import DTypeError, ShapeError

TO_COMPLEX = {"dtype": td.Complex64}
TO_REAL = {"dtype": td.Float32}
WINDOW = floats("4", "abs(r) + 0.5")


def signal(source, shape, **keywords):
    return case(f"td.signal.{source}", shape, f"ref.{source}", **keywords)


CASES = [
    *(
        signal(f"get_window({window!r}, c, fftbins={periodic})", "c")
        for window in ("hann", "hamming", "blackman", "bartlett", "boxcar", ("kaiser", 6.5))
        for periodic in (True, False)
    ),
    signal("get_window('hann', 1)", "1"),
    case(
        "td.signal.get_window('hann', a, dtype=x.dtype)",
        "a",
        "ref.get_window('hann', a)",
        x="",
        admits=td.Floating,
        gradient=False,
    ),
    signal("mel_filters(a, 8 * b, 16000)", "a 4*b+1"),
    signal("mel_filters(c, 33, 8000.0, fmin=100, fmax=3000, htk=True, norm=None)", "c 17"),
    signal(
        "stft(x, nperseg=4)",
        "a 3 (c+1)//2+1",
        x="a c",
        admits=(td.Float32, td.Float64),
        **TO_COMPLEX,
    ),
    signal(
        "stft(x, nperseg=3, noverlap=2, nfft=6, boundary=None, scaling='psd')",
        "4 c-2",
        x="c",
        empty=False,
        **TO_COMPLEX,
    ),
    signal(
        "stft(x, window=y, noverlap=1, boundary='even', padded=False)",
        "a 3 c//3+1",
        x="a c",
        y=WINDOW,
        **TO_COMPLEX,
    ),
    signal(
        "stft(x, window=('kaiser', 2.0), nperseg=4, boundary='constant', scaling=None)",
        "3 (c+1)//2+1",
        x="c",
        **TO_COMPLEX,
    ),
    signal("istft(x, scaling=None)", "a 2*c-2", x=complexes("a 3 c"), admits=td.Complex, **TO_REAL),
    signal(
        "istft(x, nperseg=5, noverlap=3, scaling='psd')", "2*c-1", x=complexes("3 c"), **TO_REAL
    ),
    signal(
        "istft(x, window=y, nfft=7, noverlap=1, boundary=False)",
        "3*c+1",
        x=complexes("4 c"),
        y=WINDOW,
        **TO_REAL,
    ),
]

REJECTIONS = [
    rejection(
        "td.signal.stft(x, nperseg=8, boundary=None)",
        ShapeError,
        'Cannot apply stft to "a 5": it is shorter than a segment of 8',
        x="a 5",
    ),
    rejection(
        "td.signal.stft(x, nperseg=4, noverlap=4)",
        ShapeError,
        "The noverlap of stft must be less than nperseg (got 4 and 4)",
        x="a",
    ),
    rejection(
        "td.signal.stft(x, nperseg=4, nfft=3)",
        ShapeError,
        "The nfft of stft must be at least nperseg (got 3 and 4)",
        x="a",
    ),
    rejection(
        "td.signal.stft(x, window=y, nperseg=4)",
        ShapeError,
        'The window of stft must be a vector of nperseg samples (got "5")',
        x="a",
        y="5",
    ),
    rejection(
        "td.signal.stft(x, window=td.astype(y, td.Float64))",
        DTypeError,
        "The window of stft must be Float32 (got Float64)",
        "Dtypes are never promoted. Convert it with td.astype(x, td.Float32).",
        x="a",
        y="5",
    ),
    rejection(
        "td.signal.istft(x, nperseg=8)",
        ShapeError,
        'Cannot apply istft to "3 c": 8 points have 5 frequencies',
        x=complexes("3 c"),
    ),
    rejection(
        "td.signal.get_window('kaiser', 4)",
        ValueError,
        'A window must be "hann", "hamming", "blackman", "bartlett", "boxcar" or ("kaiser", beta) '
        "(got 'kaiser')",
    ),
]

FAILURES = [
    failure(
        "td.signal.mel_filters(4, 16, 8000, fmin=5000)",
        "mel_filters failed: it needs fs > 0 and 0 <= fmin < fmax",
    ),
]
