"""Writing by index, and reducing by id."""

import tfdsl as td
from tests.ops.rows import (
    ANY,
    bools,
    case,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError

# With more indices than rows, some repeat.
ROWS = ints("c", "r % (2 * a) - a")
COLUMNS = ints("c", "r % b")
IDS = ints("c", "r % a")
FAMILIES = {"set": ANY, "add": td.Numeric, "multiply": td.Numeric, "min": td.Real, "max": td.Real}
EXTREMES = floats("6", "[np.nan, 1, -np.inf, np.inf, 1, np.nan]")

CASES = [
    *(
        case(f"x.at[i].{how}(v)", "a b", x="a b", i=ROWS, v="c b", admits=admits)
        for how, admits in FAMILIES.items()
    ),
    *(case(f"x.at[:, 1].{how}(v)", "a b", x="a b", v="a") for how in FAMILIES),
    *(case(f"x.at[m].{how}(v)", "a b", x="a b", m=bools("a"), v="b") for how in FAMILIES),
    case("x.at[i].set(v)", "a b", x="a b", i=ints("", "-1"), v="b", admits=ANY),
    case("x.at[()].set(2.0)", "", x=""),
    case("x.at[...].add(v)", "a b", x="a b", v="a 1"),
    case("x.at[::-2, None, :d].set(v)", "a b", x="a b", v="(a+1)//2 1 d", empty=False),
    case("x.at[1:].add(x[:-1])", "a", x="a", empty=False),
    case("x.at[i, j].add(v)", "a b", x="a b", i=ROWS, j=COLUMNS, v="c"),
    case("x.at[:, i, :, j].set(v)", "2 a d b", x="2 a d b", i=ROWS, j=COLUMNS, v="c 2 d"),
    case("x.at[0, :, j].set(v)", "a d b", x="a d b", j=COLUMNS, v="c d"),
    case("x.at[:, i].multiply(2)", "b a", x="b a", i=ROWS),
    case("x.at[i].set(1)", "b", x="b", i=ints("a", "0")),
    case("x.at[x < 0].set(0)", "a b", x="a b"),
    case("x.at[m].set(y[m])", "a b", x="a b", y="a b", m=bools("a b"), xla=()),
    case("x.at[:, m].add(1)", "a b", x="a b", m=bools("b"), xla=()),
    case("x.at[[0, 0]].multiply(v)", "2", x="2", v=floats("2", "[0, 3]")),
    case(
        "x.at[[0, 0, 1, 2, 3, 3]].max(v)", "4", x=floats("4", "-np.inf"), v=EXTREMES, gradient=False
    ),
    case(
        "td.dynamic_update_slice(x, v, (0, i))",
        "a c",
        x="a c",
        v="a d",
        i=ints("", "2"),
        admits=ANY,
    ),
    case("td.dynamic_update_slice(x, v, (i, 1))", "c b", x="c b", v="a d", i=ints("", "2")),
    case("td.dynamic_update_slice(x, v, ())", "", x="", v=""),
    case("td.segment_sum(x, i, b)", "b d", x="c d", i=IDS, admits=td.Numeric),
    case("td.segment_mean(x, i, b)", "b d", x="c d", i=IDS, admits=td.Inexact),
    case("td.segment_max(x, i, b)", "b d", x="c d", i=IDS, admits=td.Real, gradient=False),
    case("td.segment_min(x, i, b)", "b d", x="c d", i=IDS, admits=td.Real, gradient=False),
    case("td.segment_max(x, td.arange(c) % 2, 2)", "2 a", x="c a"),
    case("td.segment_min(x, td.arange(c) % 2, 2)", "2 a", x="c a"),
    case(
        "td.segment_sum(x, i, 3)",
        "3",
        i=ints("a b", "r % 3"),
        x="a b",
        dtype=td.Float32,
        admits=td.Integer,
    ),
    case("td.segment_sum(x, 1, 2)", "2", x=""),
    case("td.segment_min(x, [0, 0, 1, 2, 3, 3], 5)", "5", x=EXTREMES, gradient=False),
]

REJECTIONS = [
    rejection(
        "x.at[0].set(v)",
        ShapeError,
        'Cannot update "b" with "a": the sizes a and b differ on axis -1',
        x="a b",
        v="a",
    ),
    rejection(
        "x.at[i].add(v)",
        ShapeError,
        'Cannot update "c b" with "c": the sizes c and b differ on axis -1',
        'Axes line up from the right. Index "c" with [:, None], or pass keepdims=True to the '
        "reduction that made it.",
        x="a b",
        i=ints("c"),
        v="c",
    ),
    rejection(
        "x.at[3].set(0)",
        ShapeError,
        'Cannot index axis 0 of "3" with 3: its size is 3',
        "The last index is -1.",
        x="3",
    ),
    rejection(
        "x.at[m].set(0)",
        ShapeError,
        'Cannot index axis 0 of "a b" with the mask "b": it must be "a"',
        "A mask never broadcasts. To keep the shape, use td.where.",
        x="a b",
        m=bools("b"),
    ),
    rejection(
        "x.at[0].set(0.5)",
        DTypeError,
        "The float 0.5 does not fit Int32",
        "Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection(
        "x.at[0].set(v)",
        DTypeError,
        "Cannot apply .at[].set to Float32 and Int32: dtypes are never promoted",
        "Convert one of them, as in td.astype(x, td.Float32).",
        x="a",
        v=ints(""),
    ),
    rejection(
        "td.dynamic_update_slice(x, v, (2,))",
        ShapeError,
        'Cannot apply dynamic_update_slice to "3" and the block "2": 2 to 4 is outside the '
        "size 3 of axis 0",
        x="3",
        v="2",
    ),
    rejection(
        "td.dynamic_update_slice(x, v, (0, 0))",
        ShapeError,
        'Cannot apply dynamic_update_slice to "a b" and the block "b": it has 2 axes, and '
        "each needs one start and one size",
        x="a b",
        v="b",
    ),
    rejection(
        "td.segment_sum(x, i, 2)",
        ShapeError,
        'Cannot apply segment_sum to "a b" and the ids "b": the data\'s shape must start with '
        "that of the ids",
        "Give one id for each row.",
        x="a b",
        i=ints("b"),
    ),
    rejection(
        "td.segment_sum(x, x, 2)",
        DTypeError,
        "Cannot apply segment_sum to Float32: its ids must be integers",
        "Convert it first, with td.astype(x, td.Int32).",
        x="a",
    ),
]

FAILURES = [
    failure(
        "x.at[i].set(0)",
        ".at[].set failed: the index 3 is out of range for size 3",
        x="a b",
        i=ints("", "3"),
    ),
    failure(
        "x.at[:, [0, 4]].add(1)",
        ".at[].add failed: the index 4 is out of range for size 4",
        x="a b",
    ),
    failure("x.at[[0]].add(1)", ".at[].add failed: the index 0 is out of range for size 0", x="0"),
    failure(
        "td.dynamic_update_slice(x, v, (i,))",
        "dynamic_update_slice failed: the start -1 on axis 0 is out of range: it must be "
        "from 0 to 2",
        x="c",
        v="a",
        i=ints("", "-1"),
    ),
    failure(
        "td.segment_sum(x, [0, 2], 2)",
        "segment_sum failed: the segment id 2 is out of range for 2 segments",
        x="2",
    ),
    failure(
        "td.segment_max(x, [0], 0)",
        "segment_max failed: the segment id 0 is out of range for 0 segments",
        x="1",
    ),
]
