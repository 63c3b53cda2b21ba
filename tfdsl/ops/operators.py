"""What `Tensor`'s operators and properties call. It is the one way up from `core`."""

from tfdsl.core.build import OPERAND_TYPES
from tfdsl.ops.arithmetic import add, divide, multiply, subtract
from tfdsl.ops.inputs import asarray
from tfdsl.ops.products import matmul

__all__ = ["OPERAND_TYPES", "add", "asarray", "divide", "matmul", "multiply", "subtract"]
