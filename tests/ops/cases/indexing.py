"""Reading by index."""

import tfdsl as td
from tests.ops.rows import (
    ANY,
    COUNTABLE,
    bools,
    case,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError

ROWS = ints("d", "r % (2 * a) - a")
COLUMNS = ints("d", "r % b")

CASES = [
    case("x[1]", "b", x="a b", admits=ANY),
    case("x[-1, -2]", "", x="a b"),
    case("x[a - 1, -d]", "", x="a b"),
    case("(x[()], x[...], x[None])", ("", "", "1"), x=""),
    case("x[None, ..., None, 0]", "1 a b 1", x="a b c"),
    case("(x[:a], x[a:], x[d:a])", ("a", "b-a", "a-d"), x="b", empty=False),
    case("(x[:-1], x[1:], x[1:-1], x[:2], x[-2:])", ("a-1", "a-1", "a-2", "2", "2"), x="a"),
    case("(x[-d:], x[:-d], x[1 - a :])", ("d", "b-d", "a-1"), x="b", empty=False),
    case("(x[::2], x[1::2], x[::3])", ("(a+1)//2", "a//2", "(a+2)//3"), x="a"),
    case("x[::d]", "(b-1)//d+1", x="b"),
    case("x[::-1, ::-2]", "a (b+1)//2", x="a b", admits=ANY),
    case(
        "(x[:0:-1], x[-2::-1], x[d::-1], x[a:d:-1])",
        ("b-1", "b-1", "d+1", "a-d"),
        x="b",
        empty=False,
    ),
    case(
        "(x[:9], x[-9:2], x[7:], x[3:1], x[9:-9:-2], x[1:3:-1])",
        ("5", "2", "0", "0", "3", "0"),
        x="5",
    ),
    case("x[i]", "d b", x="a b", i=ROWS, admits=ANY),
    case("x[:, i]", "a c d", x="a b", i=ints("c d", "r % b")),
    case(
        "td.take(x, i, axis=1)",
        "a c d",
        i=ints("c d", "r % b"),
        x="a b",
        dtype=td.Float32,
        admits=td.Integer,
    ),
    case("x[i]", "b", x="a b", i=ints("", "-1")),
    case("x[i]", "a", x="b", i=ints("a", "0")),
    case("x[[1, 0, -1]]", "3 b", x="a b"),
    case("x[[0, a - 1]]", "2", x="a"),
    case("x[[]]", "0 b", x="a b"),
    case("x[np.array([[0], [1]])]", "2 1", x="a"),
    case("x[i, j]", "d c", x="a b c", i=ROWS, j=COLUMNS),
    case("x[:, i, j]", "c d", x="c a b", i=ROWS, j=COLUMNS),
    case("x[:, i, :, j]", "d 2 c", x="2 a c b", i=ROWS, j=COLUMNS),
    case("x[i[:, None], j[None]]", "d c", x="a b", i=ROWS, j=ints("c", "r % b")),
    case("x[0, :, j]", "d c", x="a c b", j=COLUMNS),
    case("x[:, 0, j]", "c d", x="c a b", j=COLUMNS),
    case("x[:, i, None, j]", "d c 1", x="c a b", i=ROWS, j=COLUMNS),
    case("x[:, i, ..., j]", "d c", x="c a b", i=ROWS, j=COLUMNS),
    case("x[None, 1:, j]", "1 a-1 d", x="a b", j=COLUMNS),
    case("x[td.arange(a), j]", "a", x="a b", j=ints("a", "r % b")),
    case("x[m]", "_ b", x="a b", m=bools("a"), admits=ANY),
    case("x[x > 0]", "_", x="a b"),
    case("x[x > 9]", "_", x="a b"),
    case("x[:, m, 0]", "c _", x="c a b 2", m=bools("a b")),
    case("x[[True, False, True]]", "_", x="3"),
    case("td.sum(x[m] * y[m])", "", x="a b", y="a b", m=bools("a b")),
    case("td.mean(x[m])", "", x="c", m=bools("c", "np.arange(c) % 2 == 0")),
    case(
        "td.nonzero(x)",
        ("_", "_"),
        x=floats("a b", "r * (r.real > 0)"),
        dtype=td.Int32,
        admits=COUNTABLE,
    ),
    case("td.take(x, i)", "d", x="a", i=ROWS),
    case("td.take(x, i, axis=-2)", "c d b", x="c a b", i=ROWS),
    case("td.take(x, 0, axis=1)", "a", x="a b"),
    case("td.take_along_axis(x, i)", "a c", x="a b", i=ints("a c", "r % (2 * b) - b"), admits=ANY),
    case("td.take_along_axis(x, i, axis=0)", "d b c", x="a b 1", i=ints("d 1 c", "r % a")),
    case("td.dynamic_slice(x, (i, 1), (2, d))", "2 d", x="c b", i=ints("", "2"), admits=ANY),
    case(
        "td.dynamic_slice(x, i, (a, d))",
        "a d",
        i=ints("2", "[2, 1]"),
        x="c b",
        dtype=td.Float32,
        admits=td.Integer,
    ),
    case("td.dynamic_slice(x, (), ())", "", x=""),
]

REJECTIONS = [
    rejection(
        "x[3]",
        ShapeError,
        'Cannot index axis 0 of "3" with 3: its size is 3',
        "The last index is -1.",
        x="3",
    ),
    rejection("x[-4]", ShapeError, 'Cannot index axis 0 of "3" with -4: its size is 3', x="3"),
    rejection(
        "x[a]",
        ShapeError,
        'Cannot index axis 0 of "a" with a: its size is a',
        "The last index is -1.",
        x="a",
    ),
    rejection("x[0, 0]", ShapeError, 'Cannot index 2 axes of "a": it has 1 axis', x="a"),
    rejection(
        "x[..., 0, ...]", ShapeError, 'Cannot index "a b": an index may have only one ...', x="a b"
    ),
    rejection(
        "x[: a + 1]",
        ShapeError,
        'Cannot slice axis 0 of "a" with [:a+1]: a+1 is out of range for the size a',
        "Where a size is symbolic, a bound is never clamped.",
        x="a",
    ),
    rejection(
        "x[a + 1 : a]",
        ShapeError,
        'Cannot slice axis 0 of "b" with [a+1:a]: it would have the negative size -1',
        x="b",
    ),
    rejection(
        "x[::0]",
        ShapeError,
        'Cannot slice axis 0 of "a" with [::0]: the step must not be zero',
        x="a",
    ),
    rejection(
        "x[i:]",
        TypeError,
        "A slice must be made of integers or sizes (got a tensor).",
        "To start at a tensor, use td.dynamic_slice or td.dynamic_update_slice.",
        x="a",
        i=ints(""),
    ),
    rejection(
        "x[1.0]",
        TypeError,
        "An index must be an integer, a slice, None, ..., or a tensor of integers or booleans"
        " (got float)",
        x="a",
    ),
    rejection(
        "x[True]",
        TypeError,
        "An index must be an integer, a slice, None, ..., or a tensor of integers or booleans"
        " (got bool)",
        x="a",
    ),
    rejection(
        "x[y]",
        DTypeError,
        "Cannot index with Float32: indices must be integers or booleans",
        "Convert it first, with td.astype(x, td.Int32).",
        x="a",
        y="b",
    ),
    rejection(
        "x[i, j]",
        ShapeError,
        'Cannot combine the indices "c" and "d": the sizes c and d differ on axis -1',
        x="a b",
        i=ints("c"),
        j=ints("d"),
    ),
    rejection(
        "x[i[:, None], j]",
        ShapeError,
        'Cannot combine the indices "c 1" and "d": the result would be "c d", which is the '
        "shape of neither",
        'Drop the axis of size 1 from "c 1", or give "d" the same axes. If "c d" is meant, '
        'index "d" with [None].',
        x="a b",
        i=ints("c"),
        j=ints("d"),
    ),
    rejection(
        "x[m]",
        ShapeError,
        'Cannot index axis 0 of "a b" with the mask "b": it must be "a"',
        "A mask never broadcasts. To keep the shape, use td.where.",
        x="a b",
        m=bools("b"),
    ),
    rejection(
        "x[m]",
        ShapeError,
        'Cannot index with the mask "": it needs at least 1 axis',
        "To choose by one condition, use td.where or td.cond.",
        x="a",
        m=bools(""),
    ),
    rejection(
        "x[:-1] + x",
        ShapeError,
        'Cannot add "a-1" and "a": the sizes a-1 and a differ on axis -1',
        x="a",
    ),
    rejection(
        "td.take(x, i)",
        ShapeError,
        'Cannot apply take to "a b" without an axis: it has 2 axes',
        "Pass axis=, or flatten it first.",
        x="a b",
        i=ints("c"),
    ),
    rejection(
        "td.take_along_axis(x, i)",
        ShapeError,
        'Cannot apply take_along_axis to "a b" and "a": the indices must have 2 axes too',
        "For one index on each line, pass td.expand_dims(indices, axis=1).",
        x="a b",
        i=ints("a"),
    ),
    rejection(
        "td.take_along_axis(x, i)",
        ShapeError,
        'Cannot apply take_along_axis to "a b" and "c 1": the sizes a and c differ on axis -2',
        x="a b",
        i=ints("c 1"),
    ),
    rejection(
        "td.nonzero(x)", ShapeError, 'Cannot apply nonzero to "": it needs at least 1 axis', x=""
    ),
    rejection(
        "td.dynamic_slice(x, (0,), (1, 1))",
        ShapeError,
        'Cannot apply dynamic_slice to "a b" and the block "1 1": it has 2 axes, and each '
        "needs one start and one size",
        x="a b",
    ),
    rejection(
        "td.dynamic_slice(x, (i,), (a + 1,))",
        ShapeError,
        'Cannot apply dynamic_slice to "a" and the block "a+1": 0 to a+1 is outside the size '
        "a of axis 0",
        x="a",
        i=ints(""),
    ),
    rejection(
        "td.dynamic_slice(x, (i,), (1,))",
        ShapeError,
        'Cannot apply dynamic_slice to "a" and the block "1": each start must be a scalar '
        '(got "1")',
        x="a",
        i=ints("1"),
    ),
]

FAILURES = [
    failure(
        "x[i]",
        "getitem failed: the index 3 is out of range for size 3",
        x="a",
        i=ints("2", "[0, 3]"),
    ),
    failure(
        "x[0, i]",
        "getitem failed: the index -5 is out of range for size 4",
        x="a b",
        i=ints("", "-5"),
    ),
    failure("x[[0], [4]]", "getitem failed: the index 4 is out of range for size 4", x="a b"),
    failure("x[[0]]", "getitem failed: the index 0 is out of range for size 0", x="0"),
    failure("td.take(x, [9])", "take failed: the index 9 is out of range for size 3", x="a"),
    failure(
        "td.take_along_axis(x, i)",
        "take_along_axis failed: the index 4 is out of range for size 4",
        x="a b",
        i=ints("a 1", "4"),
    ),
    failure(
        "td.dynamic_slice(x, (i,), (2,))",
        "dynamic_slice failed: the start 4 on axis 0 is out of range: it must be from 0 to 3",
        x="c",
        i=ints("", "4"),
    ),
]
