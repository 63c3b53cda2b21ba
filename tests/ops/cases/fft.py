"""Fourier transforms."""

import tfdsl as td
from tests.ops.rows import (
    case,
    complexes,
    rejection,
)
from tfdsl import DTypeError, ShapeError

WIDE = (td.Float32, td.Float64)
TO_COMPLEX = {"dtype": td.Complex64}
TO_REAL = {"dtype": td.Float32}

CASES = [
    case("td.fft.fft(x)", "a b", x=complexes("a b"), admits=td.Complex),
    case("td.fft.fft(x, n=b, axis=0, norm='ortho')", "b d", x=complexes("a d")),
    case("td.fft.ifft(x, n=d, norm='forward')", "a d", x=complexes("a b"), admits=td.Complex),
    case("td.fft.rfft(x)", "a b//2+1", x="a b", admits=WIDE, **TO_COMPLEX),
    case("td.fft.rfft(x, n=c, axis=0, norm='forward')", "c//2+1 b", x="a b", **TO_COMPLEX),
    case("td.fft.irfft(x)", "a 2*b-2", x=complexes("a b"), admits=td.Complex, **TO_REAL),
    case("td.fft.irfft(x, n=c, axis=0, norm='ortho')", "c a", x=complexes("b a"), **TO_REAL),
    case("td.fft.irfft(td.fft.rfft(x), n=c)", "c", "x", x="c"),
    case("td.fft.hfft(x)", "a 2*b-2", x=complexes("a b"), admits=td.Complex, **TO_REAL),
    case("td.fft.hfft(x, n=c, norm='forward')", "c", x=complexes("b"), **TO_REAL),
    case("td.fft.ihfft(x)", "a b//2+1", x="a b", admits=WIDE, **TO_COMPLEX),
    case("td.fft.ihfft(x, norm='ortho')", "c//2+1", x="c", **TO_COMPLEX),
    case("td.fft.fftn(x)", "a b", x=complexes("a b"), admits=td.Complex),
    case("td.fft.ifftn(x, s=(d, -1), axes=(2, 0))", "a b d", x=complexes("a b c")),
    case("td.fft.rfftn(x)", "a b c//2+1", x="a b c", admits=WIDE, **TO_COMPLEX),
    case("td.fft.rfftn(x, s=(d, c), axes=(1, 0), norm='ortho')", "c//2+1 d", x="a b", **TO_COMPLEX),
    case("td.fft.irfftn(x)", "a 2*b-2", x=complexes("a b"), admits=td.Complex, **TO_REAL),
    case("td.fft.irfftn(x, s=(b, c), axes=(0, 1))", "b c", x=complexes("a b"), **TO_REAL),
    case("td.fft.fftfreq(c, d=0.1)", "c"),
    case("td.fft.fftfreq(b, dtype=x.dtype)", "b", "np.fft.fftfreq(b)", x="", admits=td.Floating),
    case("td.fft.rfftfreq(b, d=2)", "b//2+1"),
    case("td.fft.fftshift(x)", "a b", x="a b"),
    case("td.fft.ifftshift(x, axes=0)", "a b", x="a b"),
]

REJECTIONS = [
    rejection(
        "td.fft.fft(x)",
        DTypeError,
        "Cannot apply fft to Float32: it takes complex numbers",
        "Convert it first, with td.astype(x, td.Complex64).",
        x="a",
    ),
    rejection(
        "td.fft.rfft(x, n=0)",
        ShapeError,
        'Cannot apply rfft on axis 0 of "a": it needs at least 1 point, and has 0',
        x="a",
    ),
    rejection(
        "td.fft.irfft(x)",
        ShapeError,
        'Cannot apply irfft on axis 0 of "1": it needs at least 1 point, and has 0',
        x=complexes("1"),
    ),
    rejection(
        "td.fft.rfft(x, norm='unit')",
        ValueError,
        'The norm of rfft must be "backward", "ortho" or "forward" (got \'unit\')',
        x="a",
    ),
    rejection(
        "td.fft.rfftn(x, s=(2,))",
        ShapeError,
        'Cannot apply rfftn to "a b": s needs axes, to say which axis has each size',
        x="a b",
    ),
    rejection(
        "td.fft.rfftn(x, s=(2,), axes=(0, 1))",
        ShapeError,
        'Cannot apply rfftn to "a b": it needs at least one axis, and one size in s for each',
        x="a b",
    ),
    rejection("td.fft.fftfreq(0)", ShapeError, "The n of fftfreq must be at least 1 (got 0)"),
]
