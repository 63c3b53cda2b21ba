"""Chooses the executor of a pure function on the graph backend."""

import math
from typing import Any

# With fewer elements in the average result, handing an op to another thread takes longer than it.
_PARALLEL_ELEMENTS = 2**13
# What an axis counts as if its size is not compiled in.
_UNKNOWN_SIZE = 32
_FREE_OPS = ("Const", "Placeholder", "Identity")


def _elements(x: Any) -> int:
    sizes = () if x.shape.rank is None else x.shape
    return math.prod(_UNKNOWN_SIZE if n is None else n for n in sizes)


def run_ops_in_parallel(function: Any) -> bool:
    """TensorFlow runs a pure graph without loops on one thread, which suits only small ops."""
    ops = [op for op in function.graph.get_operations() if op.type not in _FREE_OPS]
    return sum(_elements(y) for op in ops for y in op.outputs) > _PARALLEL_ELEMENTS * len(ops)
