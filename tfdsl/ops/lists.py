"""Converts nested Python lists to tensors. The sizes and floats of a trace stay symbolic."""

from collections import UserList, deque
from itertools import groupby
from typing import Any

import numpy as np

from tfdsl.core.dtypes import AnyDType
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.host import to_array
from tfdsl.core.operands import from_host, scalar
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.joining import concat, stack
from tfdsl.ops.manipulation import with_shape
from tfdsl.shapes.sizes import Expr
from tfdsl.shapes.symbolic import SymbolicSize

_LISTS = (list, tuple, deque, UserList)
_SYMBOLIC = (SymbolicSize, Expr, SymbolicFloat)


def _zero_symbols(data: Any, index: tuple[int, ...], found: dict[tuple[int, ...], Any]) -> Any:
    """Replace each symbolic number with a zero of its type, and put it in `found` by its index."""
    if type(data) in _SYMBOLIC:
        found[index] = data
        return 0.0 if type(data) is SymbolicFloat else 0
    if isinstance(data, _LISTS) and any(
        issubclass(cls, _LISTS + _SYMBOLIC) for cls in set(map(type, data))
    ):
        return [_zero_symbols(item, (*index, i), found) for i, item in enumerate(data)]
    return data


def from_lists(data: Any, dtype: AnyDType | None = None) -> AnyTensor:
    """`from_host`, except that lists may hold symbolic sizes and floats, as ints and floats."""
    found: dict[tuple[int, ...], Any] = {}
    zeroed = _zero_symbols(data, (), found)
    if not found:
        return from_host(data, dtype)
    array, dtype = to_array(zeroed, dtype)
    symbols = {int(np.ravel_multi_index(index, array.shape)): x for index, x in found.items()}
    runs = [
        stack([scalar(symbols[i], dtype) for i in run])
        if is_symbolic
        else from_host(array.flat[list(run)], dtype)
        for is_symbolic, run in groupby(range(array.size), symbols.__contains__)
    ]
    return with_shape(concat(runs), array.shape)
