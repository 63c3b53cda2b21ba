"""Special functions, against SciPy. test_special.py covers the edges of their domains."""

import tfdsl as td
from tests.ops.rows import case, floats, ints, rejection
from tfdsl import DTypeError, ShapeError

FLOATS = {"admits": td.Floating}
POSITIVE, OTHER = floats("a b", "abs(r) + 0.25"), floats("b", "abs(r) + 0.5")
FRACTION = floats("a b", "r / 5 + 0.5")
DOMAINS = {
    **dict.fromkeys(["erf", "erfc", "ndtr", "log_ndtr", "i0", "i0e", "i1", "i1e"], "a b"),
    **dict.fromkeys(
        ["gamma", "gammaln", "digamma"], floats("a b", "np.round(2 * r) + r / 9 + 0.5")
    ),
    **dict.fromkeys(["ndtri", "logit"], FRACTION),
    "erfinv": floats("a b", "r / 2.2"),
}

CASES = [
    *(
        case(f"td.special.{name}(x)", "a b", x=x, elementwise=True, **FLOATS)
        for name, x in DOMAINS.items()
    ),
    case("td.special.polygamma(1, x)", "a b", x=DOMAINS["gamma"], elementwise=True, **FLOATS),
    case("td.special.polygamma(2, x)", "a b", x=DOMAINS["gamma"], elementwise=True),
    *(
        case(f"td.special.{name}(x, y)", "a b", x=POSITIVE, y=OTHER, **FLOATS)
        for name in ("beta", "betaln", "gammainc", "gammaincc")
    ),
    case("td.special.zeta(y, x)", "a b", x=POSITIVE, y=floats("b", "abs(r) + 1.5"), **FLOATS),
    case("td.special.xlogy(x, y)", "a b", x="a b", y=OTHER, elementwise=True, **FLOATS),
    case("td.special.xlog1py(x, y)", "a b", x="a b", y=OTHER, elementwise=True, **FLOATS),
    case("td.special.betainc(2.5, 0.75, x)", "a b", x=FRACTION, **FLOATS),
    case("td.special.betainc(y, 2, x)", "a b", x=FRACTION, y=OTHER, gradient=False),
]

REJECTIONS = [
    rejection(
        "td.special.erf(x)",
        DTypeError,
        "Cannot apply erf to Int32: it takes floats",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "td.special.polygamma(-1, x)",
        ShapeError,
        "The n of polygamma must not be negative (got -1)",
        x="a",
    ),
    rejection(
        "td.special.polygamma(171, x)",
        ValueError,
        "The n of polygamma must be at most 170 (got 171)",
        x="a",
    ),
]
