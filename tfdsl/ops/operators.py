"""The ops behind `Tensor`'s operators and properties. `core` imports no other op module."""

# ruff: noqa: F401
from tfdsl.core.operands import OPERAND_TYPES
from tfdsl.ops.arithmetic import (
    abs,
    add,
    divide,
    floor_divide,
    multiply,
    negative,
    positive,
    pow,
    remainder,
    subtract,
)
from tfdsl.ops.indexing import getitem
from tfdsl.ops.inputs import asarray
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
    not_equal,
)
from tfdsl.ops.manipulation import matrix_transpose, transpose
from tfdsl.ops.products import matmul
from tfdsl.ops.updates import At
