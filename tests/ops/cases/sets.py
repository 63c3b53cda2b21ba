"""Membership and distinct elements."""

import tfdsl as td
from tests.ops.rows import case, complexes, floats, ints, rejection
from tfdsl import DTypeError

ORDERED = (td.Real, td.Bool)
REPEATS = ints("a b", "r % 3")
ODD = floats("6", "[np.nan, 0.0, 1, -0.0, np.nan, 1]")
DYNAMIC = {"xla": (), "gradient": False}

CASES = [
    case("td.isin(x, y)", "a b", x=REPEATS, y=ints("d 2", "r % 2"), dtype=td.Bool, admits=ORDERED),
    case("td.isin(x, y, invert=True)", "b", x=ints("b"), y=ints("a"), dtype=td.Bool),
    case("td.isin(x, x[:2])", "6", x=ODD, dtype=td.Bool),
    case("td.isin(1, x)", "", x=REPEATS, dtype=td.Bool),
    case("td.unique_values(x)", "_", "np.unique(x)", x=REPEATS, admits=ORDERED, **DYNAMIC),
    case("td.unique_values(x)", "_", "np.unique(x)", x="a b", xla=()),
    case("td.unique_all(x)", ("_", "_", "a b", "_"), x=REPEATS, **DYNAMIC),
    case("td.unique_counts(x)", ("_", "_"), x=ODD, dtype=(td.Float32, td.Int32), **DYNAMIC),
    case("td.unique_inverse(x)", ("_", "a b"), x=REPEATS, **DYNAMIC),
]

REJECTIONS = [
    rejection(
        "td.unique_values(x)",
        DTypeError,
        "Cannot apply unique_values to Complex64: it takes real numbers or Bool",
        "Convert it first, with td.astype(x, td.Float32).",
        x=complexes("a"),
    ),
]
