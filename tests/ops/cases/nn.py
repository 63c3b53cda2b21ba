"""Softmax, losses, convolution and pooling."""

import tfdsl as td
from tests.ops.rows import (
    Input,
    case,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError
from tfdsl.shapes.errors import SuspectError

IMAGES = "a b+2 c+1 d"

CASES = [
    case("td.nn.conv2d(td.pad(x, 1), td.pad(k, 1))", "a+2 b c 3", x="a b c d", k="1 1 d 1"),
    *(
        case(f"td.nn.{op}(x)", "a b", x="a b", admits=td.Floating)
        for op in ("softmax", "log_softmax")
    ),
    *(case(f"td.nn.{op}(x, axis=0)", "a b c", x="a b c") for op in ("softmax", "log_softmax")),
    case("td.nn.softmax(x)", "3", x=floats("3", "[-np.inf, 1, 2]"), gradient=False),
    case("td.nn.cross_entropy(x, i)", "a d", x="a d b", i=ints("a d", "r % b"), admits=td.Floating),
    case(
        "td.nn.cross_entropy(x, i)", "", i=ints("", "1"), x="b", dtype=td.Float32, admits=td.Integer
    ),
    case("td.nn.squared_error(x, y)", "a b", "(x - y) ** 2", x="a b", y="a b", admits=td.Floating),
    case(
        "td.nn.sigmoid_cross_entropy(x, y)",
        "a b",
        "np.logaddexp(0, x) - x * y",
        x="a b",
        y="a b",
        admits=td.Floating,
    ),
    case(
        "td.nn.embedding_lookup([x, y], i)",
        "a d c",
        "np.stack([x, y], axis=1).reshape(2 * len(x), x.shape[1])[i]",
        x="b c",
        y="b c",
        i=ints("a d", "r % (2 * b)"),
    ),
    case("td.nn.conv2d(x, k)", "a b c 3", x=IMAGES, k="3 2 d 3", admits=td.Floating),
    case("td.nn.conv2d(x, k, padding='same')", "a b+2 c+1 3", x=IMAGES, k="3 2 d 3"),
    case("td.nn.conv2d(x, k, stride=2)", "a (b+1)//2 (c+1)//2 3", x=IMAGES, k="3 2 d 3"),
    case("td.nn.conv2d(x, k, (2, 1), 'same')", "2 (b+1)//2 c a", x="2 b c 1", k="d d 1 a"),
    case("td.nn.conv2d(x, k)", "1 c-d+1 c-d+1 2", x="1 c c a", k="d d a 2"),
    *(
        row
        for op in ("td.nn.max_pool2d", "td.nn.avg_pool2d")
        for row in (
            case(f"{op}(x, 2)", "a b//2 c//2 d", x="a b c d", admits=td.Floating),
            case(f"{op}(x, (3, 2), stride=1)", "a b-2 c-1 d", x="a b c d"),
            case(f"{op}(x, 3, (2, 1), 'same')", "d (b+1)//2 c a", x="d b c a"),
            case(f"{op}(x, 3, 2, 1)", "a (b+1)//2 (c+1)//2 d", x="a b c d"),
            case(f"{op[:-2]}1d(x, 7, 1, 'same')", "a b d", x="a b d"),
            case(f"{op[:-2]}1d(x, 2)", "a c//2 d", x="a c d"),
            case(f"{op[:-2]}3d(x, 2, 1, 'same')", "a b c 2 d", x="a b c 2 d"),
        )
    ),
    case("td.nn.conv1d(x, k, 2, 1)", "a (c+1)//2 b", x="a c d", k="3 d b", admits=td.Floating),
    case("td.nn.conv2d(x, k, 1, 2)", "1 b c 1", x="1 b c d", k="5 5 d 1"),
    case("td.nn.conv2d(x, k, 1, 1)", "a b c 2", x="a b c d", k="3 3 d 2"),
    case("td.nn.conv3d(x, k, 1, 1)", "a b 3 3 2", x="a b 2 2 d", k="3 2 2 d 2", admits=td.Floating),
    case("td.nn.depthwise_conv2d(x, k)", "a b c 2*d", x=IMAGES, k="3 2 d 2", admits=td.Floating),
    case("td.nn.depthwise_conv2d(x, k, 2, 1)", "a (b+1)//2 2 d", x="a b 4 d", k="3 3 d 1"),
    case(
        "td.nn.conv_transpose2d(x, k, 2, 1)",
        "a 2*b 4 3",
        x="a b 2 d",
        k="4 4 d 3",
        empty=False,
        admits=td.Floating,
    ),
    case(
        "td.nn.conv_transpose2d(x, k, 2, 'same')",
        "a 2*b 4 1",
        x="a b 2 d",
        k="3 3 d 1",
        empty=False,
    ),
    case("td.nn.resize(x, (2 * b, 3))", "a 2*b 3 d", x="a b c d", empty=False, admits=td.Floating),
    case("td.nn.resize(x, (c, b), method='nearest')", "a c b d", x="a b c d", empty=False),
    case("td.nn.leaky_relu(x, 0.1)", "a b", "np.maximum(x, x / 10)", x="a b", admits=td.Floating),
    case("td.nn.elu(x)", "a b", "np.where(x > 0, x, np.expm1(x))", x="a b", admits=td.Floating),
    case("td.nn.absolute_error(x, y)", "a b", "abs(x - y)", x="a b", y="a b", admits=td.Floating),
    case(
        "td.nn.huber_error(x, y)",
        "a b",
        "np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5)",
        x="a b",
        y="a b",
        admits=td.Floating,
    ),
    case(
        "td.nn.soft_cross_entropy(x, y)",
        "a",
        "-(y * ref.log_softmax(x)).sum(-1)",
        empty=False,
        x="a b",
        y="a b",
        admits=td.Floating,
    ),
]

REJECTIONS = [
    rejection(
        "td.nn.softmax(x)",
        SuspectError,
        'Cannot apply softmax on axis 2 of "a b 1": its size is 1, so the result is always 1',
        "Did you mean another axis? For the probability of one score, use td.nn.sigmoid.",
        x="a b 1",
        static=True,
    ),
    rejection(
        "td.nn.cross_entropy(x, i)",
        ShapeError,
        'Cannot apply cross_entropy to "a b" and "a b": the class ids must be "a", and the '
        "ranks 1 and 2 differ",
        "If the labels are one-hot, pass td.argmax(labels, axis=-1).",
        x="a b",
        i=ints("a b"),
    ),
    rejection(
        "td.nn.cross_entropy(x, x)",
        DTypeError,
        "Cannot apply cross_entropy to Float32: its class ids must be integers",
        "If the labels are one-hot, pass td.argmax(labels, axis=-1).",
        x="a b",
    ),
    rejection(
        "td.nn.cross_entropy(x, i)",
        ShapeError,
        'Cannot apply cross_entropy to "a b" and "1 a": the class ids must be "a", and the '
        "ranks 1 and 2 differ",
        'Drop the axis of size 1 from "1 a" with td.squeeze(x, axis=0).',
        x="a b",
        i=ints("1 a"),
    ),
    rejection(
        "td.nn.cross_entropy(x, i)",
        ShapeError,
        'Cannot apply cross_entropy to "a b" and "b": the class ids must be "a", and the '
        "sizes a and b differ on axis 0",
        "The classes must be the last axis of the logits.",
        x="a b",
        i=ints("b"),
    ),
    rejection(
        "td.nn.cross_entropy(x, i)",
        SuspectError,
        'Cannot apply cross_entropy to "a 1" and "a": there is one class, so the loss is always 0',
        "For two classes, give the model two outputs.",
        x="a 1",
        i=ints("a"),
        static=True,
    ),
    rejection(
        "td.nn.squared_error(x, y)",
        ShapeError,
        'Cannot apply squared_error to "a 1" and "a": the ranks 2 and 1 differ',
        'Drop the axis of size 1 from "a 1" with td.squeeze(x, axis=1).',
        x="a 1",
        y="a",
    ),
    rejection(
        "td.nn.squared_error(x, y)",
        ShapeError,
        'Cannot apply squared_error to "a b" and "b": the ranks 2 and 1 differ',
        "A loss never broadcasts. If that is meant, use td.broadcast_to.",
        x="a b",
        y="b",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        ShapeError,
        'Cannot convolve "a 3 b c" with "3 3 3 8": the input has c channels, but the kernel '
        "takes 3",
        "Channels come last. Did you mean td.permute_dims(x, (0, 2, 3, 1))?",
        x="a 3 b c",
        k="3 3 3 8",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        ShapeError,
        'Cannot convolve "a b b c" with "3 3 d c": the input has c channels, but the kernel '
        "takes d",
        "The kernel's last two axes are its inputs, then its outputs.",
        x="a b b c",
        k="3 3 d c",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        ShapeError,
        'Cannot convolve "b b c" with "3 3 c d": the input must be "batch height width channels"',
        "Add the batch axis with x[None], or the channel axis with x[..., None].",
        x="b b c",
        k="3 3 c d",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        ShapeError,
        'Cannot convolve "a b b c" with "3 3": the kernel must be "height width inputs outputs"',
        x="a b b c",
        k="3 3",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        ShapeError,
        'Cannot convolve "a 4 4 c" with "5 5 c d": the window\'s height 5 is more than the '
        "input's 4",
        'Use padding="same", or a smaller window.',
        x="a 4 4 c",
        k="5 5 c d",
    ),
    rejection(
        "td.nn.conv2d(x, k, stride=0)",
        ShapeError,
        "The stride of conv2d must be a positive integer or a pair of them (got 0)",
        x="a b b c",
        k="1 1 c d",
    ),
    rejection(
        "td.nn.conv2d(x, k, padding='SAME')",
        ValueError,
        'padding must be "valid", "same" or an integer (got \'SAME\')',
        x="a b b c",
        k="1 1 c d",
    ),
    rejection(
        "td.nn.conv2d(x, k)",
        DTypeError,
        "Cannot apply conv2d to Float64 and Float32: dtypes are never promoted",
        "Convert one of them, as in td.astype(x, td.Float64).",
        x=Input("a b b c", td.Float64),
        k="1 1 c d",
    ),
    rejection(
        "td.nn.max_pool2d(x, 2)",
        ShapeError,
        "Cannot apply max_pool2d to \"a 1 1 c\": the window's height 2 is more than the input's 1",
        'Use padding="same", or a smaller window.',
        x="a 1 1 c",
    ),
]

FAILURES = [
    failure(
        "td.nn.cross_entropy(x, i)",
        "cross_entropy failed: the class id 4 is out of range for 4 classes",
        x="a b",
        i=ints("a", "[0, 4, 1]"),
    ),
    failure(
        "td.nn.cross_entropy(x, i)",
        "cross_entropy failed: the class id -1 is out of range for 4 classes",
        x="a b",
        i=ints("a", "-1"),
    ),
]
