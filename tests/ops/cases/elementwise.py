"""Arithmetic, functions of one number, comparisons and bits."""

import tfdsl as td
from tests.ops.rows import (
    ANY,
    BITS,
    Input,
    bools,
    case,
    complexes,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError

POSITIVE = "abs(r) + 0.5"
NONZERO = "np.where(r == 0, 3, r)"


def unary(name, admits, values="r", **keywords):
    x = Input("a b", keywords.pop("of", td.Float32), values)
    return case(f"td.{name}(x)", "a b", x=x, admits=admits, elementwise=True, **keywords)


def binary(name, admits, x="r", y="r", of=td.Float32, **keywords):
    inputs = {"x": Input("a b", of, x), "y": Input("b", of, y)}
    return case(f"td.{name}(x, y)", "a b", admits=admits, elementwise=True, **inputs, **keywords)


def next_float(dtype):
    """One step is within any tolerance, so the case itself compares for equality."""
    x, y = (
        f"np.array({items}, td.{dtype}.type)" for items in ("[1, -1, np.inf, 2]", "[2, 2, 0, 2]")
    )
    inputs = {"x": x, "y": y, "z": f"np.nextafter({x}, {y})"}
    inputs = {name: Input("4", dtype, values) for name, values in inputs.items()}
    return case("td.nextafter(x, y) == z", "4", "[True] * 4", dtype=td.Bool, **inputs)


CASES = [
    *(binary(name, td.Numeric) for name in ("add", "subtract", "multiply")),
    binary("divide", td.Inexact, y=POSITIVE),
    binary("floor_divide", td.Real, y=NONZERO),
    binary("remainder", td.Real, y=NONZERO),
    binary("pow", td.Numeric, x=POSITIVE, y="abs(r)"),
    *(binary(name, td.Real) for name in ("maximum", "minimum")),
    *(binary(name, td.Floating) for name in ("atan2", "hypot", "logaddexp", "copysign")),
    case("td.nextafter(x, y)", "a b", x="a b", y="b", admits=td.Floating, gradient=False),
    *map(next_float, (td.Float16, td.BFloat16, td.Float32, td.Float64)),
    *(binary(name, ANY, dtype=td.Bool) for name in ("equal", "not_equal")),
    *(
        binary(n, td.Real, dtype=td.Bool)
        for n in ("less", "less_equal", "greater", "greater_equal")
    ),
    *(binary(f"logical_{name}", td.Bool, of=td.Bool) for name in ("and", "or", "xor")),
    *(binary(f"bitwise_{name}", BITS, of=td.Int32) for name in ("and", "or", "xor")),
    *(
        binary(f"bitwise_{side}_shift", td.Integer, y="abs(r)", of=td.Int32)
        for side in ("left", "right")
    ),
    unary("logical_not", td.Bool, of=td.Bool),
    unary("bitwise_invert", BITS, of=td.Int32),
    *(unary(name, td.Numeric) for name in ("abs", "negative", "positive", "square", "sign")),
    *(unary(name, td.Numeric) for name in ("round", "real", "conj")),
    unary("imag", td.Complex, of=td.Complex64, dtype=td.Float32),
    *(unary(name, td.Real) for name in ("floor", "ceil", "trunc", "nn.relu")),
    *(unary(name, td.Numeric, dtype=td.Bool) for name in ("isfinite", "isinf", "isnan")),
    unary("signbit", td.Floating, dtype=td.Bool),
    *(unary(name, td.Inexact) for name in ("exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh")),
    *(unary(name, td.Inexact) for name in ("atan", "asinh")),
    *(unary(name, td.Inexact, "r / 2.5") for name in ("tan", "asin", "acos", "atanh")),
    *(unary(name, td.Inexact, "r + 3.5") for name in ("sqrt", "rsqrt", "reciprocal", "acosh")),
    *(unary(name, td.Inexact, "r + 2.5") for name in ("log", "log1p", "log2", "log10")),
    *(unary(f"nn.{name}", td.Floating) for name in ("sigmoid", "softplus", "silu", "gelu")),
    case("td.nn.gelu(x, approximate=True)", "a", x="a"),
    case("td.abs(x)", "a", x=complexes("a"), dtype=td.Float32),
    case("td.real(x * td.conj(y))", "a", x=complexes("a"), y=complexes("a"), dtype=td.Float32),
    case("td.floor(td.log2(x))", "4", x=floats("4", "[8, 2**13, 2**15, 2**-26]"), gradient=False),
    case("td.floor(td.log10(x))", "3", x=floats("3", "[10, 1e3, 1e9]"), gradient=False),
    case("td.round(x)", "4", x=floats("4", "[-0.5, 0.5, 1.5, 2.5]"), gradient=False),
    case("td.hypot(x, x) / 1e30", "", x=floats("", "1e30"), gradient=False),
    case("td.logaddexp(x, x)", "a", x="a"),
    case("(x // 0.1, x % 0.1)", ("", ""), x=Input("", td.Float64, "1"), gradient=False),
    case("(x + y) * x - y / 2", "a b", x="a b", y="a b"),
    case("x + y", "a b", x="a 1", y="1 b"),
    case("x * y", "a b c", x="a 1 c", y="1 b c"),
    case("x - y", "a b", x="a b", y=""),
    case("(1 + x, 1 - x, 2 * x, 1 / x, 2**x, -x, +x, abs(x))", ("a",) * 8, x="a"),
    case("(x**0, x**1, x**2, x**3, x**4, x**5)", ("a",) * 6, x="a"),
    case("(x**0.5, x**-0.5, x**-1, x**-2, x**1.5)", ("a",) * 5, x=floats("a", POSITIVE)),
    case("(x**2, x**3, x**7)", ("a",) * 3, x=ints("a"), admits=td.Numeric),
    case("x**y", "2", x=ints("2", "[3, -1]"), y=ints("2", "[70, 129]")),
    case(
        "(x // 3, x % 3, x // -3, x % -3, 7 // y, 7 % y)",
        ("a",) * 6,
        x=ints("a"),
        y=ints("a", NONZERO),
    ),
    case("(x // y, x % y)", ("", ""), x=ints("", "-2**31"), y=ints("", "-1")),
    case("(x & 6, 6 | x, x ^ x, ~x, x << 2, x >> 1, 1 << abs(x))", ("a",) * 7, x=ints("a")),
    case("(x << y, x >> y)", ("2", "2"), x=ints("2", "[-5, 5]"), y=ints("2", "[32, 40]")),
    case("(x < 0, x <= 0, x > 0, x >= 0, x == 0, x != 0)", ("a",) * 6, x=ints("a"), dtype=td.Bool),
    case("x * a / (b + 1)", "a b", x="a b"),
    case("td.where(m, x, y)", "a b", x="a b", y="b", m=bools("a 1"), admits=ANY),
    case("td.where(m, 1.0, 0)", "a", m=bools("a"), dtype=td.Float32),
    case("td.clip(x, 0, 1)", "a b", x="a b", admits=td.Real, elementwise=True),
    case("td.clip(x, max=y)", "a b", x="a b", y="b"),
    case("td.clip(x)", "a", x="a"),
    case("td.stop_gradient(x)", "a", "x", x="a", admits=ANY, gradient=False),
    case("td.check(x, m, 'never')", "a", "x", x="a", m=bools("b", "True"), admits=ANY),
]

REJECTIONS = [
    rejection(
        "x + y",
        ShapeError,
        'Cannot add "a b" and "a c": the sizes b and c differ on axis -1',
        x="a b",
        y="a c",
    ),
    rejection(
        "x + y",
        ShapeError,
        'Cannot add "a b" and "b a": the sizes a and b differ on axis -2',
        "The axes are in a different order. Is a transpose missing?",
        x="a b",
        y="b a",
    ),
    rejection(
        "x - y",
        ShapeError,
        'Cannot subtract "a 1" and "a": the result would be "a a", which is the shape of neither',
        'Drop the axis of size 1 from "a 1", or give "a" the same axes. If "a a" is meant, '
        'index "a" with [None].',
        x="a 1",
        y="a",
    ),
    rejection(
        "x / y",
        ShapeError,
        'Cannot divide "a b" and "a": the sizes b and a differ on axis -1',
        'Axes line up from the right. Index "a" with [:, None], or pass keepdims=True to the '
        "reduction that made it.",
        x="a b",
        y="a",
    ),
    rejection(
        "x < y",
        ShapeError,
        'Cannot compare "2" and "3": the sizes 2 and 3 differ on axis -1',
        x="2",
        y="3",
    ),
    rejection(
        "x * y",
        DTypeError,
        "Cannot apply multiply to Float32 and Int32: dtypes are never promoted",
        "Convert one of them, as in td.astype(x, td.Float32).",
        x="a",
        y=ints("a"),
    ),
    rejection(
        "x / 2",
        DTypeError,
        "Cannot apply divide to Int32: it takes floats or complex numbers",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "x * 0.5",
        DTypeError,
        "The float 0.5 does not fit Int32",
        "Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "x + 256",
        DTypeError,
        "The value 256 does not fit UInt8, which holds 0 to 255",
        "Use a value in that range or a wider dtype.",
        x=Input("a", td.UInt8),
    ),
    rejection(
        "x - 1e10",
        DTypeError,
        "The value 10000000000.0 does not fit Float16, which holds at most 65504 either side "
        "of zero",
        "Use a value in that range or a wider dtype.",
        x=Input("a", td.Float16),
    ),
    rejection(
        "x**-1",
        DTypeError,
        "Cannot raise Int32 to the power -1: the result is not an integer",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "td.exp(x)",
        DTypeError,
        "Cannot apply exp to Int32: it takes floats or complex numbers",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "td.where(x, x, 0.0)",
        DTypeError,
        "The condition of where must be Bool (got Float32)",
        "Compare it with something, as in x != 0.",
        x="a",
    ),
    rejection(
        "td.where(m, x, 0.0)",
        ShapeError,
        'Cannot apply where to "a b", "a" and "": the sizes b and a differ on axis -1',
        'Axes line up from the right. Index "a" with [:, None], or pass keepdims=True to the '
        "reduction that made it.",
        x="a b",
        m=bools("a"),
    ),
    rejection(
        "td.sin([1.0])",
        TypeError,
        "An argument of sin must be a tensor (got list).",
        "Make one with td.stack or td.asarray.",
    ),
]

FAILURES = [
    failure(
        "x // y", "floor_divide failed: integer division by zero", x=ints("a"), y=ints("a", "0")
    ),
    failure("x % 0", "remainder failed: integer division by zero", x=Input("a", td.UInt8)),
    failure(
        "x**y",
        "pow failed: an integer cannot be raised to a negative power",
        x=ints("a"),
        y=ints("", "-1"),
    ),
    failure("td.check(x, x > 9, 'too {small}')", "check failed: too {small}", x="a"),
]
