"""Attention, sampling, and the options of convolutions and losses."""

import tfdsl as td
from tests.ops import nn_references, references
from tests.ops.rows import bools, case, failure, floats, ints, rejection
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
    _case(
        "conv1d(x, k, 2, 3, dilation=3)", "a (c+1)//2 b", x="a c d", k="3 d b", admits=td.Floating
    ),
    _case("conv1d(x, k, 2, 'same', groups=2)", "a (c+1)//2 2*d", x="a c 2", k="3 1 2*d"),
    _case("conv2d(x, k, 1, (0, 2), dilation=2)", "a b c 2", x="a b c d", k="1 3 d 2"),
    _case(
        "conv2d(x, k, (2, 1), 'same', dilation=(4, 2), groups=2)",
        "a (b+1)//2 c 6",
        x="a b c 2*d",
        k="2 3 d 6",
        admits=td.Floating,
    ),
    _case(
        "conv3d(x, k, 1, (0, 1, 0), dilation=2, groups=2)",
        "a b 2 1 2",
        x="a b 2 3 4",
        k="1 2 2 2 2",
    ),
    _case("depthwise_conv2d(x, k, 1, (2, 0), dilation=2)", "a b 1 2*d", x="a b 3 d", k="3 2 d 2"),
    _case(
        "conv_transpose1d(x, k, 2, 1)",
        "a 2*b 3",
        x="a b d",
        k="4 d 3",
        empty=False,
        admits=td.Floating,
    ),
    case(
        "td.nn.conv_transpose2d(x, k, 2, (1, 0))",
        "a 2*b 3 1",
        "ref.conv_transpose2d(x, k, 2)[:, 1:-1]",
        x="a b 2 d",
        k="4 1 d 1",
        empty=False,
    ),
    _case("resize1d(x, 2 * b)", "a 2*b d", x="a c d", empty=False, admits=td.Floating),
    _case("resize1d(x, b, method='nearest')", "a b d", x="a c d", empty=False),
    _case(
        "cross_entropy(x, i, ignore=-1)",
        "a c",
        x="a c b",
        i=ints("a c", "r % (b + 1) - 1"),
        admits=td.Floating,
    ),
    _case("cross_entropy(x, i, ignore=0, smoothing=0.2)", "a c", x="a c b", i=ints("a c", "r % b")),
    # The exponential makes the dropped logits finite, so that the gradient can be compared.
    case(
        "td.exp(td.nn.keep_top_k(x, 2))",
        "a c",
        "np.exp(ref.nn.keep_top_k(x, 2))",
        x="a c",
        empty=False,
        admits=td.Floating,
    ),
    case(
        "td.exp(td.nn.keep_top_p(x, 0.8))",
        "a c",
        "np.exp(ref.nn.keep_top_p(x, 0.8))",
        x="a c",
        empty=False,
        admits=td.Floating,
    ),
    _case("keep_top_k(x, 3)", "a c", x=floats("a c", "np.sign(r)"), empty=False, gradient=False),
    _case("keep_top_p(x, 0.47)", "a c", x=floats("a c", "np.sign(r)"), empty=False, gradient=False),
    case(
        "td.nn.sample(td.random.key(0), x, temperature=2.0, top_k=2, top_p=0.4)",
        "a",
        "x.argmax(-1)",
        x="a c",
        dtype=td.Int32,
        empty=False,
        gradient=False,
    ),
]

FAILURES = [
    failure(
        "td.nn.cross_entropy(x, i, ignore=-100)",
        "cross_entropy failed: the class id -1 is out of range for 4 classes",
        x="a b",
        i=ints("a", "[0, -100, -1]"),
    ),
]

REJECTIONS = [
    rejection(
        "td.nn.conv1d(x, k, groups=2)",
        ShapeError,
        'Cannot convolve "a b 4" with "3 4 8": the input has 4 channels, but the kernel takes 4 in '
        "each of 2 groups",
        "The kernel's inputs are the channels of one group.",
        x="a b 4",
        k="3 4 8",
    ),
    rejection(
        "td.nn.conv1d(x, k, groups=2)",
        ShapeError,
        'Cannot convolve "a b 4" with "3 2 5": the 2 groups must divide its 5 outputs',
        x="a b 4",
        k="3 2 5",
    ),
    rejection(
        "td.nn.conv1d(x, k, dilation=4)",
        ShapeError,
        'Cannot convolve "a 8 c" with "3 c d": the window\'s length 9 is more than the input\'s 8',
        'Use padding="same", or a smaller window.',
        x="a 8 c",
        k="3 c d",
    ),
    rejection(
        "td.nn.conv1d(x, k, padding=(2, 0))",
        ShapeError,
        'The padding of conv1d must have one integer for each of "length" (got (2, 0))',
        "To pad the two sides of an axis differently, use td.pad first.",
        x="a b c",
        k="3 c d",
    ),
    rejection(
        "td.nn.keep_top_k(x, 0)",
        ShapeError,
        "The k of top-k sampling must be at least 1 (got 0)",
        x="a b",
    ),
    rejection(
        "td.nn.keep_top_p(x, 90.0)",
        ValueError,
        "The p of top-p sampling must be above 0 and at most 1 (got 90.0)",
        x="a b",
    ),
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
