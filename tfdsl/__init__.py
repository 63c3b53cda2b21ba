"""A typed functional language for TensorFlow, with shapes that mypy proves."""

import importlib as _importlib
import typing as _typing

from tfdsl import debug, fft, linalg, nn, optim, random, tree
from tfdsl.core.boundary import wrap_exports as _wrap_exports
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
from tfdsl.core.ir.effects import ControlNode
from tfdsl.core.kinds import Build, Kind, Ref, Value
from tfdsl.core.listof import ListOf
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import BF16, F16, F32, F64, I32, I64, U8, Mask, Tensor
from tfdsl.effects.building import (
    colocate_with,
    control_dependencies,
    device,
    expr,
    group,
    name_scope,
    no_op,
    render,
    value,
)
from tfdsl.effects.gradients import gradients
from tfdsl.effects.queues import Queue
from tfdsl.effects.variables import (
    State,
    add_initializer,
    assign,
    assign_add,
    initial_value,
    uninitialized_variable,
    variable,
    variables,
)
from tfdsl.notebook.descriptions import describe
from tfdsl.ops.arithmetic import (
    abs,
    add,
    divide,
    floor_divide,
    multiply,
    negative,
    positive,
    pow,
    reciprocal,
    remainder,
    sign,
    square,
    subtract,
)
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import eye, full, full_like, ones, ones_like, tril, triu, zeros, zeros_like
from tfdsl.ops.cumulative import cumulative_prod, cumulative_sum, diff
from tfdsl.ops.einsum import einsum
from tfdsl.ops.extending import pad, repeat, tile
from tfdsl.ops.gathering import nonzero, one_hot, take, take_along_axis
from tfdsl.ops.grids import broadcast_arrays, meshgrid
from tfdsl.ops.inputs import asarray, ensure_shape, placeholder
from tfdsl.ops.joining import concat, split, stack, unstack
from tfdsl.ops.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from tfdsl.ops.manipulation import (
    broadcast_to,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    roll,
    squeeze,
)
from tfdsl.ops.parts import (
    ceil,
    conj,
    copysign,
    floor,
    imag,
    isfinite,
    isinf,
    isnan,
    nextafter,
    real,
    round,
    signbit,
    trunc,
)
from tfdsl.ops.products import matmul, tensordot, vecdot
from tfdsl.ops.ranges import arange, linspace
from tfdsl.ops.rearranging import rearrange
from tfdsl.ops.reductions import (
    all,
    any,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from tfdsl.ops.segments import segment_max, segment_mean, segment_min, segment_sum
from tfdsl.ops.selection import check, clip, maximum, minimum, stop_gradient, where
from tfdsl.ops.sorting import argmax, argmin, argsort, searchsorted, sort, top_k
from tfdsl.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    exp,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from tfdsl.ops.windows import dynamic_slice, dynamic_update_slice
from tfdsl.raw_ops.defining import build_op, pure_op
from tfdsl.runtime.devices import devices, to_device
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.feeds import Feed, feed
from tfdsl.runtime.function import Compiled, function
from tfdsl.runtime.run import run
from tfdsl.runtime.sessions.session import Session
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.symbolic import Size, Stacked
from tfdsl.transforms.cond import cond
from tfdsl.transforms.grad import grad, value_and_grad
from tfdsl.transforms.jacobians import hessian, jacobian, jvp
from tfdsl.transforms.pullbacks import custom_gradient, vjp
from tfdsl.transforms.remat import remat
from tfdsl.transforms.scan import scan
from tfdsl.transforms.vmap import vmap
from tfdsl.transforms.while_loop import while_loop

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
    "ControlNode",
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
    "Queue",
    "Real",
    "Ref",
    "Resource",
    "RunError",
    "Session",
    "ShapeError",
    "Size",
    "Stacked",
    "State",
    "String",
    "Tensor",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Value",
    "Variant",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_initializer",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "assign",
    "assign_add",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "broadcast_arrays",
    "broadcast_to",
    "build_op",
    "ceil",
    "check",
    "checked",
    "clip",
    "colocate_with",
    "concat",
    "cond",
    "conj",
    "control_dependencies",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "data",
    "debug",
    "describe",
    "device",
    "devices",
    "diff",
    "dims",
    "divide",
    "dynamic_slice",
    "dynamic_update_slice",
    "einsum",
    "ensure_shape",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "expr",
    "eye",
    "feed",
    "fft",
    "flip",
    "floor",
    "floor_divide",
    "full",
    "full_like",
    "function",
    "grad",
    "gradients",
    "greater",
    "greater_equal",
    "group",
    "hessian",
    "hypot",
    "imag",
    "initial_value",
    "io",
    "isfinite",
    "isinf",
    "isnan",
    "jacobian",
    "jvp",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "name_scope",
    "negative",
    "nextafter",
    "nn",
    "no_op",
    "nonzero",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "optim",
    "pad",
    "permute_dims",
    "placeholder",
    "positive",
    "pow",
    "prod",
    "pure_op",
    "random",
    "real",
    "rearrange",
    "reciprocal",
    "remainder",
    "remat",
    "render",
    "repeat",
    "reshape",
    "roll",
    "round",
    "rsqrt",
    "run",
    "scan",
    "searchsorted",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "to_device",
    "top_k",
    "train",
    "tree",
    "tril",
    "triu",
    "trunc",
    "uninitialized_variable",
    "unstack",
    "value",
    "value_and_grad",
    "var",
    "variable",
    "variables",
    "vecdot",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]

_wrap_exports(globals())


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext tfdsl` calls. From then on, each cell's shapes are checked before it runs."""
    _importlib.import_module("tfdsl.notebook.extension").load(shell)


def unload_ipython_extension(shell: object) -> None:
    """What `%unload_ext tfdsl` calls."""
    _importlib.import_module("tfdsl.notebook.extension").unload(shell)


if _typing.TYPE_CHECKING:
    from tfdsl import data, io, train
else:

    def __getattr__(name: str) -> object:
        # Imported lazily, so only programs that use them pay to load them or to check raw's stub.
        if name in ("data", "io", "raw", "train"):
            return _importlib.import_module(f"tfdsl.{name}")
        raise AttributeError(f"module 'tfdsl' has no attribute {name!r}")
