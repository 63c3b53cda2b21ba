"""Reducing, accumulating and ordering along axes."""

import tfdsl as td
from tests.ops.rows import (
    COUNTABLE,
    Input,
    bools,
    case,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError
from tfdsl.shapes.errors import SuspectError

SPECIAL = floats("2 4", "[[1, np.nan, -np.inf, np.nan], [0.0, np.inf, -0.0, -1]]")
WITH_ZEROS = floats("2 4", "[[2, 0, 3, 1.5], [0, 2, 0, 3]]")
SOME_ZERO = floats("a b", "r * (r.real > 0)")
FAMILIES = {
    "sum": td.Numeric,
    "prod": td.Numeric,
    "mean": td.Inexact,
    "var": td.Floating,
    "std": td.Floating,
    "max": td.Real,
    "min": td.Real,
    "logsumexp": td.Floating,
}

CASES = [
    *(case(f"td.{op}(x, axis=1)", "a", x="a b", admits=admits) for op, admits in FAMILIES.items()),
    *(case(f"td.{op}(x, axis=(0, -1), keepdims=True)", "1 b 1", x="a b c") for op in FAMILIES),
    *(case(f"td.{op}(x)", "", x="", gradient=op != "std") for op in FAMILIES),
    *(case(f"td.{op}(x, axis=1)", "2", x=SPECIAL, gradient=False) for op in FAMILIES),
    case("td.sum(x)", "", x="a b"),
    case("td.sum(x, axis=())", "a b", x="a b"),
    case("td.sum(x, dtype=td.Int32)", "", x=Input("c", td.UInt8, "200"), dtype=td.Int32),
    case("td.sum(x)", "", x=Input("5000", td.Float16, "1"), gradient=False),
    case("td.prod(x, axis=1)", "2", x=WITH_ZEROS),
    case("td.var(x, axis=0, correction=1)", "b", x="a b"),
    *(
        case(f"td.{op}(x, axis=0)", "b", x=SOME_ZERO, dtype=td.Bool, admits=COUNTABLE)
        for op in ("all", "any")
    ),
    case("td.count_nonzero(x, axis=1)", "a", x=SOME_ZERO, dtype=td.Int32, admits=COUNTABLE),
    case("td.cumulative_sum(x, axis=1)", "a b", x="a b", admits=td.Numeric),
    case("td.cumulative_sum(x, include_initial=True)", "a+1", x="a"),
    case("td.cumulative_sum(x, dtype=td.Int32)", "a", x=bools("a"), dtype=td.Int32),
    case("td.cumulative_prod(x, axis=0)", "a b", x="a b", admits=td.Numeric),
    case("td.cumulative_prod(x, axis=-1, include_initial=True)", "2 5", x=WITH_ZEROS),
    case("td.cumulative_prod(x, axis=1)", "2 4", x=SPECIAL, gradient=False),
    case("td.diff(x)", "a b-1", x="a b", admits=td.Numeric, empty=False),
    case("td.diff(x, axis=0, n=2, prepend=y, append=x)", "2*a+d-2 b", x="a b", y="d b"),
    case("td.diff(x, n=3)", "0", x="2"),
    *(
        case(f"td.{op}(x, axis=1)", "a", x="a b", dtype=td.Int32, admits=(td.Real, td.Bool))
        for op in ("argmax", "argmin")
    ),
    *(
        case(f"td.{op}(x, axis=1, keepdims=True)", "2 1", x=SPECIAL, dtype=td.Int32)
        for op in ("argmax", "argmin")
    ),
    case(
        "td.argmax(x, keepdims=True, dtype=td.Int64)",
        "1 1",
        "np.argmax(x, keepdims=True)",
        x="a b",
        dtype=td.Int64,
    ),
    case("td.argmin(x)", "", x="", dtype=td.Int32),
    case("td.sort(x)", "a b", x="a b", admits=td.Real),
    case("td.sort(x, axis=0, descending=True)", "a b c", x="a b c"),
    case("td.sort(x)", "2 4", x=SPECIAL, gradient=False),
    case("td.argsort(x)", "2 4", x=SPECIAL, dtype=td.Int32),
    case("td.argsort(x, descending=True)", "a 40", x=ints("a 40", "r % 3")),
    case("td.argsort(x, axis=0)", "40 a", x=ints("40 a", "r % 3")),
    case("td.top_k(x, d)", ("a d", "a d"), x="a b", dtype=(td.Float32, td.Int32), admits=td.Real),
    case("td.top_k(x, a, axis=0)", ("a b", "a b"), x="c b", dtype=(td.Float32, td.Int32)),
    case(
        "td.searchsorted(x, y)",
        "a b",
        x=floats("c", "np.sort(r)"),
        y="a b",
        dtype=td.Int32,
        admits=td.Real,
    ),
    case("td.searchsorted(x, 1, side='right', sorter=td.argsort(x))", "", x=ints("a", "r % 3")),
]

REJECTIONS = [
    rejection(
        "td.sum(x, axis=2)",
        ShapeError,
        'Cannot apply sum on axis 2 of "a b": it has 2 axes',
        x="a b",
    ),
    rejection(
        "td.sum(x, axis=(0, -2))",
        ShapeError,
        'Cannot apply sum on axes (0, -2) of "a b": an axis is repeated',
        x="a b",
    ),
    rejection(
        "td.mean(x)",
        DTypeError,
        "Cannot apply mean to Int32: it takes floats or complex numbers",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "td.max(x, axis=0)", ShapeError, 'Cannot apply max on axis 0 of "0 a": it is empty', x="0 a"
    ),
    rejection(
        "td.argmax(x, axis=1)",
        SuspectError,
        'Cannot apply argmax on axis 1 of "a 1": its size is 1, so the result is always 0',
        "Did you mean another axis? If each example has one score, compare it to a threshold.",
        x="a 1",
        static=True,
    ),
    rejection(
        "td.argmax(x, dtype=td.Int8)",
        DTypeError,
        "The value 199 does not fit Int8, which holds -128 to 127",
        "Use a value in that range or a wider dtype.",
        x="200",
    ),
    rejection(
        "td.cumulative_sum(x)",
        ShapeError,
        'Cannot apply cumulative_sum to "a b" without an axis: it has 2 axes',
        "Pass axis=, or flatten it first.",
        x="a b",
    ),
    rejection(
        "td.diff(x, prepend=y)",
        ShapeError,
        'Cannot concatenate "c 1" and "a b": the sizes c and a differ on axis 0',
        x="a b",
        y="c 1",
    ),
    rejection("td.sort(x)", ShapeError, 'Cannot apply sort on axis -1 of "": it has 0 axes', x=""),
    rejection(
        "td.top_k(x, a + 1)",
        ShapeError,
        'Cannot take the top a+1 on axis 0 of "a": its size is only a',
        x="a",
    ),
    rejection(
        "td.searchsorted(x, 0)",
        ShapeError,
        'Cannot search "a b" for "": it needs exactly 1 axis',
        "To search each row, use td.vmap.",
        x="a b",
    ),
    rejection(
        "td.searchsorted(x, 0, sorter=i)",
        ShapeError,
        'Cannot search "a" with the sorter "b": they must have the same shape',
        x="a",
        i=ints("b"),
    ),
]

FAILURES = [
    failure(
        "td.searchsorted(x, 0, sorter=i)",
        "searchsorted failed: the index 2 is out of range for size 2",
        x="2",
        i=ints("2", "[0, 2]"),
    ),
]
