"""Making tensors, and changing their dtype."""

import tfdsl as td
from tests.ops.rows import (
    ANY,
    COUNTABLE,
    case,
    complexes,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError

CASES = [
    case("td.zeros((a, b))", "a b"),
    case("td.zeros(())", ""),
    case("td.ones(a + b, td.Int8)", "a+b", dtype=td.Int8),
    case("td.full((a, 2), 7)", "a 2", dtype=td.Int32),
    case("td.full(b, x)", "b", x="", admits=ANY),
    case("td.full(2, a, td.Float64)", "2", dtype=td.Float64),
    case("td.zeros_like(x)", "a b", x="a b", admits=COUNTABLE),
    case("td.ones_like(x)", "a b", x="a b", admits=COUNTABLE),
    case("td.ones_like(x, dtype=td.Bool)", "a", x="a", dtype=td.Bool),
    case("td.full_like(x, 3)", "a b", x="a b", admits=td.Numeric),
    case("td.arange(a)", "a", dtype=td.Int32),
    case("td.arange(a, a + b)", "b", dtype=td.Int32),
    case("td.arange(0, a, 2)", "(a+1)//2", dtype=td.Int32),
    case("td.arange(b, 0, -1)", "b", dtype=td.Int32),
    case("td.arange(5, 2)", "0", dtype=td.Int32),
    case("td.arange(0, 1, 0.25)", "4"),
    case("x + td.arange(a, dtype=x.dtype)", "a", x="a", admits=td.Real),
    case("td.linspace(0, 1, a)", "a"),
    case("td.linspace(x, y, b, endpoint=False)", "b", x="", y="", admits=td.Inexact),
    case("td.linspace(0.1, 0.7, 1, dtype=td.Float64)", "1", dtype=td.Float64),
    case("td.eye(a)", "a a"),
    case("td.eye(a, b, k=d, dtype=x.dtype)", "a b", x="", admits=COUNTABLE),
    case("td.tril(x)", "c a b", x="c a b", admits=COUNTABLE),
    case("td.triu(x, k=-d)", "a b", x="a b", admits=COUNTABLE),
    case("td.asarray([[1, 2, 3]])", "1 3", dtype=td.Int32),
    case("td.asarray(x)", "a", x="a", admits=ANY),
    case("td.asarray(a * b)", "", dtype=td.Int32),
    case("td.ensure_shape(x, (a, b))", "a b", "x", x="a b", admits=ANY),
    case("td.ensure_shape(x, '_ 2')", "a 2", "x", x="a 2"),
    case("td.astype(x, td.Bool)", "a", x="a", dtype=td.Bool, admits=COUNTABLE),
    case("td.astype(x, td.Complex128)", "a", x="a", dtype=td.Complex128, admits=COUNTABLE),
    case("td.astype(x, td.Float64)", "a", x="a", dtype=td.Float64, admits=(td.Real, td.Bool)),
    case("td.astype(x, td.Int16)", "a", x="a", dtype=td.Int16, admits=(td.Real, td.Bool)),
    case("td.astype(x, y.dtype)", "a", y="", x=ints("a", "abs(r)"), admits=COUNTABLE),
    case(
        "td.astype(x, td.UInt8)",
        "4",
        "[0, 255, 0, 255]",
        x=floats("4", "[-3, 300, np.nan, np.inf]"),
        dtype=td.UInt8,
    ),
    case(
        "td.astype(x, td.Int64)",
        "2",
        "[-2**63, 2**63 - 1]",
        x=floats("2", "[-1e30, 1e30]"),
        dtype=td.Int64,
    ),
    case("td.one_hot(i, b)", "a d b", i=ints("a d", "r % b"), dtype=td.Float32, admits=td.Integer),
    case("td.one_hot(i, 3, dtype=x.dtype)", "3", x="", i=ints("", "2"), admits=COUNTABLE),
    case("td.meshgrid(x, y)", ("b a", "b a"), x="a", y="b", admits=ANY),
    case("td.meshgrid(x, y, z, indexing='ij')", ("a b c",) * 3, x="a", y="b", z="c"),
    case("td.meshgrid(x)", ("a",), x="a"),
    case(
        "td.broadcast_arrays(x, y)",
        ("a b", "a b"),
        x="a 1",
        y=ints("1 b"),
        dtype=(td.Float32, td.Int32),
    ),
]

REJECTIONS = [
    rejection("td.zeros((2, -1))", ShapeError, "A size must not be negative (got -1)"),
    rejection("td.zeros((2.0,))", TypeError, "Each item of a shape must be an integer (got 2.0)"),
    rejection(
        "td.zeros(2, np.float32)",
        DTypeError,
        "dtype must be one of tfdsl's, such as td.Float32 (got <class 'numpy.float32'>)",
    ),
    rejection(
        "td.full(2, x)",
        ShapeError,
        'The fill value of full must be a scalar (got "a")',
        "To repeat a tensor along new axes, use td.broadcast_to.",
        x="a",
    ),
    rejection(
        "td.full_like(x, 0.5)",
        DTypeError,
        "The float 0.5 does not fit Int32",
        "Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).",
        x=ints("a"),
    ),
    rejection("td.arange(0, 5, 0)", ValueError, "The step of arange must not be zero"),
    rejection(
        "td.arange(300, dtype=td.UInt8)",
        DTypeError,
        "The value 299 does not fit UInt8, which holds 0 to 255",
        "Use a value in that range or a wider dtype.",
    ),
    rejection(
        "td.arange(x)",
        TypeError,
        "The bounds and step of arange must be numbers or sizes (got Tensor).",
        "To start at a tensor, write start + td.arange(n).",
        x=ints(""),
    ),
    rejection(
        "td.tril(x)", ShapeError, 'Cannot apply tril to "a": it needs at least 2 axes', x="a"
    ),
    rejection(
        "td.astype(x, td.Float32)",
        DTypeError,
        "Cannot convert Complex64 to Float32: that would drop the imaginary part",
        "Take td.real(x) or td.abs(x) first.",
        x=complexes("a"),
    ),
    rejection(
        "td.asarray(x, td.Int32)",
        DTypeError,
        "asarray does not convert a tensor (got Float32, and dtype=Int32)",
        "Write td.astype(x, td.Int32).",
        x="a",
    ),
    rejection(
        "td.ensure_shape(x, (a + 1, b))",
        ShapeError,
        'The argument of "ensure_shape" must have shape "a+1 b" (got "a b"): the sizes a+1 and a '
        "differ",
        x="a b",
    ),
    rejection(
        "td.one_hot(x, 3)",
        DTypeError,
        "Cannot apply one_hot to Float32: its class ids must be integers",
        "Convert it first, with td.astype(x, td.Int32).",
        x="a",
    ),
    rejection(
        "td.meshgrid(x, x)",
        ShapeError,
        'Cannot apply meshgrid to "a b" and "a b": each needs exactly 1 axis',
        x="a b",
    ),
    rejection(
        "td.broadcast_arrays(x, y)",
        ShapeError,
        'Cannot broadcast "a" and "b": the sizes a and b differ on axis -1',
        x="a",
        y="b",
    ),
]

FAILURES = [
    failure(
        "td.one_hot(i, b)",
        "one_hot failed: the class id 4 is out of range for 4 classes",
        i=ints("a", "4"),
    ),
    failure(
        "td.one_hot(i, b)",
        "one_hot failed: the class id -1 is out of range for 4 classes",
        i=ints("a", "-1"),
    ),
]
