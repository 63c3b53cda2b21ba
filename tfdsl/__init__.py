"""A typed functional language for TensorFlow, with shapes that mypy proves."""

from tfdsl import tree
from tfdsl.core.dtypes import (
    BFloat16,
    Bool,
    Complex,
    Complex64,
    Complex128,
    DType,
    Float16,
    Float32,
    Float64,
    Floating,
    Inexact,
    Int8,
    Int16,
    Int32,
    Int64,
    Integer,
    Numeric,
    Real,
    Resource,
    String,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Variant,
)
from tfdsl.core.kinds import Build, Kind, Ref, Value
from tfdsl.core.listof import ListOf
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import BF16, F16, F32, F64, I32, I64, U8, Mask, Tensor
from tfdsl.ops.arithmetic import add, divide, multiply, subtract
from tfdsl.ops.inputs import asarray, ensure_shape, placeholder
from tfdsl.ops.products import matmul
from tfdsl.ops.reductions import mean, sum
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.feeds import Feed, feed
from tfdsl.runtime.function import Compiled, function
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.symbolic import Size
from tfdsl.transforms.grad import grad, value_and_grad

__all__ = [
    "BF16",
    "F16",
    "F32",
    "F64",
    "I32",
    "I64",
    "U8",
    "BFloat16",
    "Bool",
    "Build",
    "Compiled",
    "Complex",
    "Complex64",
    "Complex128",
    "DType",
    "DTypeError",
    "Feed",
    "Float16",
    "Float32",
    "Float64",
    "Floating",
    "Inexact",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Integer",
    "Kind",
    "ListOf",
    "Mask",
    "Numeric",
    "Real",
    "Ref",
    "Resource",
    "RunError",
    "ShapeError",
    "Size",
    "String",
    "Tensor",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Value",
    "Variant",
    "add",
    "asarray",
    "checked",
    "dims",
    "divide",
    "ensure_shape",
    "feed",
    "function",
    "grad",
    "matmul",
    "mean",
    "multiply",
    "placeholder",
    "run",
    "subtract",
    "sum",
    "tree",
    "value_and_grad",
]
