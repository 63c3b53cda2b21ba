"""Attention and rotary position embeddings."""

import tfdsl as td
from tests.ops import nn_references, references
from tests.ops.rows import bools, case, ints, rejection
from tfdsl import ShapeError
from tfdsl.shapes.errors import SuspectError

references.nn = nn_references


def _case(call, shape, **keywords):
    return case(f"td.nn.{call}", shape, f"ref.nn.{call}", **keywords)


HEADS = {"q": "a d b 3", "k": "a d c 3", "v": "a d c 2"}
GROUPS = HEADS | {"q": "a 2*d b 3"}

CASES = [
    _case("attention(q, k, v, m)", "a d b 2", **HEADS, m=bools("a 1 c"), admits=td.Floating),
    _case("attention(q, k, v, m, causal=True)", "a 2*d b 2", **GROUPS, m=bools("1 2*d b c")),
    _case("attention(q, k, v, bias=y, window=2)", "a 2*d b 2", **GROUPS, y="a 2*d 1 c"),
    _case(
        "attention(q, k, k, causal=True, window=d)",
        "a d b 3",
        q="a d b 3",
        k="a 1 c 3",
        empty=False,
    ),
    _case("rotary(x, i)", "a b 2*d", x="a b 2*d", i=ints("b"), admits=td.Floating),
    _case("rotary(x, i, 100.0)", "a c b 4", x="a c b 4", i=ints("a b")),
]

REJECTIONS = [
    rejection(
        "td.nn.attention(q, k, k)",
        ShapeError,
        'Cannot attend from "a 4 b d" to "a 3 c d": the keys\' 3 heads must divide the queries\' 4',
        q="a 4 b d",
        k="a 3 c d",
    ),
    rejection(
        "td.nn.attention(q, k, k)",
        SuspectError,
        'Cannot attend from "a b c d" to "a c b d": the heads and the tokens are in different '
        "orders",
        'Each must be "batch heads tokens features". Is a transpose missing?',
        q="a b c d",
        k="a c b d",
        static=True,
    ),
    rejection(
        "td.nn.attention(q, q, q, window=0)",
        ShapeError,
        "The window of attention must be at least 1 (got 0)",
        q="a b c d",
    ),
    rejection(
        "td.nn.rotary(x, i)",
        ShapeError,
        'Cannot apply rotary to "a b c 4" and "b c": the positions\' axes "b" must be the first '
        'of "a b"',
        x="a b c 4",
        i=ints("b c"),
    ),
]
