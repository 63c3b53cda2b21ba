"""Calls of raw ops: the name, the inputs and the attributes. Inputs are NumPy arrays, or lists."""

import numpy as np

import tfdsl as td

_rng = np.random.default_rng(0)


def floats(*shape):
    return _rng.uniform(0.1, 0.9, shape).astype(np.float32)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def longs(values):
    return ints(values, np.int64)


def text(values):
    return np.array(values, object)


def each(names, *inputs, **attributes):
    return [(name, inputs, attributes) for name in names.split()]


X, Y, V, IMAGES = floats(3, 4), floats(3, 4), floats(4), floats(2, 4, 4, 4)
SQUARE = floats(3, 3) + 3 * np.eye(3, dtype=np.float32)
COMPLEX = (X + 1j * Y).astype(np.complex64)
WORDS = text([b" Ab c", b"d"])
SLIDE = {"strides": [1, 1, 1, 1], "padding": "SAME"}

USES = [
    *each(
        "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Erfinv Exp Expm1 Floor "
        "Identity Inv IsFinite IsInf IsNan L2Loss Lgamma Log Log1p LogSoftmax Ndtri Neg OnesLike "
        "Rank Reciprocal Relu Relu6 Rint Round Rsqrt Selu Shape Sigmoid Sign Sin Sinh Size Softmax "
        "Softplus Softsign Sqrt Square StopGradient Tan Tanh ZerosLike BesselI0e Dawsn",
        X,
    ),
    *each(
        "Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Igamma Less "
        "LessEqual Maximum Minimum Mul NotEqual Pow RealDiv ReluGrad SquaredDifference Sub Xlogy "
        "SoftmaxCrossEntropyWithLogits Complex",
        X,
        Y,
    ),
    *each("BitwiseAnd BitwiseOr BitwiseXor LeftShift TruncateMod", ints([5, 9]), ints([1, 2])),
    *each("LogicalAnd LogicalOr", X > 0.5, Y > 0.5),
    *each("Sum Mean Max Min Prod EuclideanNorm", X, ints([1]), keep_dims=True),
    *each("Cumsum Cumprod", X, ints(1), exclusive=True, reverse=True),
    *each("ArgMax ArgMin", X, ints(0), output_type=td.Int32),
    *each("Real Imag Conj ComplexAbs Angle FFT IFFT2D", COMPLEX),
    *each("MatrixInverse MatrixDeterminant LogMatrixDeterminant Qr Lu MatrixDiagPart", SQUARE),
    *each("SegmentSum SegmentMax", X, ints([0, 0, 1])),
    *each("StringLower StringStrip StringLength EncodeBase64", WORDS),
    *each("MaxPool AvgPool", IMAGES, ksize=[1, 2, 2, 1], **SLIDE),
    *each("Conv2D DepthwiseConv2dNative", IMAGES, floats(2, 2, 4, 3), **SLIDE),
    *each("ResizeBilinear ResizeBicubic", IMAGES, ints([3, 5]), half_pixel_centers=True),
    *each("SpaceToDepth DepthToSpace", IMAGES, block_size=2),
    *each("Unique UniqueWithCounts", ints([3, 1, 3]), out_idx=td.Int64),
    *each("AddN Pack ShapeN", [X, Y]),
    *each("IdentityN", [X, ints([1]), WORDS]),
    *each("ConcatV2", [X, Y], ints(1)),
    *each("DynamicStitch", [ints([0, 2]), ints([1])], [floats(2, 3), floats(1, 3)]),
    *each("StringJoin", [WORDS, WORDS], separator="-"),
    *each("StringFormat", [V, ints(2)], template="%s and %s"),
    *each("Einsum", [X, Y], equation="ij,kj->ik"),
    *each("Unpack", X, num=4, axis=1),
    *each("Split", ints(1), X, num_split=2),
    *each("SplitV", X, longs([1, 3]), ints(1), num_split=2),
    *each("DynamicPartition", X, ints([1, 0, 1]), num_partitions=3),
    *each("DecodeCSV", text([b"1,a"]), [ints([0]), text([b""])]),
    *each("Cast", X * 9, DstT=td.UInt8),
    *each("Bitcast", X, type=td.Int8),
    *each("Const", value=ints([1, 2]), dtype=td.Int32),
    *each("EnsureShape", X, shape=[3, None]),
    *each("LeakyRelu", X - 0.5, alpha=0.3),
    *each("Bucketize", X, boundaries=[0.3, 0.6]),
    *each("Squeeze", floats(1, 3, 1), axis=[0]),
    *each("MirrorPad", X, ints([[1, 1], [0, 2]]), mode="REFLECT"),
    *each("MatMul", X, Y, transpose_b=True),
    *each("BiasAdd", X, V),
    *each("TopKV2", X, ints(2)),
    *each("Reshape", X, ints([2, -1])),
    *each("Transpose", X, ints([1, 0])),
    *each("Range", ints(1), ints(9), ints(3)),
    *each("OneHot", ints([0, 2]), ints(3), floats(), floats()),
    *each("Where", X > 0.5),
    *each("SelectV2", X > 0.5, X, Y),
    *each("GatherNd", X, ints([[0, 1], [2, 3]])),
    *each("StridedSlice", X, ints([0, 3]), ints([2, 0]), ints([1, -1]), shrink_axis_mask=1),
    *each("StringSplitV2", WORDS, text(b" ")),
    *each("AsString", X, precision=2),
    *each("DecodeRaw", text([b"abcd"]), out_type=td.UInt16),
    *each("StatelessRandomUniform", ints([2, 2]), longs([1, 2]), dtype=td.Float64),
    *each("QuantizeV2", X, np.float32(0), np.float32(1), T=td.raw.QUInt8),
    *each("LRN", IMAGES, depth_radius=1, bias=2.0),
    *each("RaggedRange", ints([0, 1]), ints([2, 4]), ints(1)),
    *each(
        "ParseSingleExample",
        text(b""),
        [floats(2)],
        num_sparse=1,
        sparse_keys=["s"],
        dense_keys=["d"],
        sparse_types=[td.Int64],
        dense_shapes=[[2]],
    ),
    *each("CheckNumerics", X, message="finite"),
    *each("Assert", np.True_, [X]),
    *each("NoOp"),
]
