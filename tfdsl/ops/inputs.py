"""`asarray` and `placeholder`, which bring data in, and `ensure_shape`, which checks it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tfdsl.core import dtypes
from tfdsl.core.dtypes import AnyDType, D, as_dtype
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.build import apply, identity
from tfdsl.core.ir.nodes import FED, Node, user_line
from tfdsl.core.ir.ops import PLACEHOLDER
from tfdsl.core.kinds import Kind, Value
from tfdsl.core.operands import from_host, scalar, scalar_dtype, tensor
from tfdsl.core.signatures import current_call
from tfdsl.core.tensor import AnyTensor, Built, HostData, Of, Tensor, new_tensor
from tfdsl.core.trees.flatten import flatten
from tfdsl.ops.declared import as_declared, with_rank
from tfdsl.ops.lists import from_lists
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.casting import cast_shape
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.grammar import Axis, Pattern, parse
from tfdsl.shapes.sizes import Dim, Expr, Symbol, substitute
from tfdsl.shapes.symbolic import SymbolicSize, as_shape
from tfdsl.shapes.text import show

_Floats = float | Sequence["_Floats"]
_Ints = int | Sequence["_Ints"]
_Bools = bool | Sequence["_Bools"]


@overload
def asarray(data: Of[Any] | HostData, /, dtype: type[D]) -> Tensor[Kind, D]: ...
@overload
def asarray(data: Of[D], /, dtype: None = None) -> Tensor[Kind, D]: ...
@overload
def asarray(data: np.generic | NDArray[Any], /, dtype: None = None) -> Tensor[Kind, Any]: ...
@overload
def asarray(data: str | bytes, /, dtype: None = None) -> Tensor[Kind, dtypes.String]: ...  # type: ignore[overload-overlap]
@overload
def asarray(data: _Bools, /, dtype: None = None) -> Tensor[Kind, dtypes.Bool]: ...  # type: ignore[overload-overlap]
@overload
def asarray(data: _Ints, /, dtype: None = None) -> Tensor[Kind, dtypes.Int32]: ...  # type: ignore[overload-overlap]
@overload
def asarray(data: _Floats, /, dtype: None = None) -> Tensor[Kind, dtypes.Float32]: ...
@overload
def asarray(data: HostData, /, dtype: None = None) -> Tensor[Kind, Any]: ...
def asarray(data: Any, /, dtype: AnyDType | None = None) -> AnyTensor:
    """A tensor that holds a copy of `data`.

    Python floats become `Float32` and ints `Int32`; an array keeps its dtype. With `dtype=`, every
    value must fit: nothing overflows, and no float becomes an integer. A symbolic size, alone or in
    a list, counts as an int and stays symbolic.

    >>> td.asarray([[1, 2, 3]])
    <Tensor[Value, Int32] "1 3" [[1, 2, 3]]>
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        if dtype in (None, data._dtype):
            return data
        raise DTypeError(
            f"asarray does not convert a tensor (got {data._dtype}, and dtype={dtype})",
            f"Write td.astype(x, td.{dtype}).",
        )
    if isinstance(data, SymbolicSize | Expr) or type(data) is SymbolicFloat:
        return scalar(data, dtype or scalar_dtype(data))
    if isinstance(data, list | tuple) and isinstance(next(iter(flatten(data[:1])[0]), 0), Tensor):
        raise TypeError("asarray takes data from the host. To join tensors, use td.stack.")
    return from_lists(data, dtype)


@cache
def _placeholder_size(name: str) -> Dim:
    return Symbol(name, awaited=True).size


def placeholder(shape: str, dtype: type[D], /) -> Tensor[Value, D]:
    """An input to be fed in each run. A size name means the same in all placeholders of a run.

    >>> td.placeholder("b 784", td.Float32)
    <Tensor[Value, Float32] "b 784" from placeholder>
    """
    pattern = parse(shape)
    if any(axis.variadic or axis.broadcastable for axis in pattern.axes):
        raise ShapeError(
            f"A placeholder's shape must have one plain size for each axis (got {pattern})",
            "To leave the rank open, write a td.function with this annotation.",
        )
    names = {name: _placeholder_size(name.name) for name in pattern.variables}
    sizes = tuple(
        Symbol("_", loose=True, awaited=True).size if size is None else substitute(size, names)
        for size, _, _ in pattern.axes
    )
    node = Node(PLACEHOLDER, scope=FED, where=user_line())
    return new_tensor(node, sizes, as_dtype(dtype), Value)


def ensure_shape(x: Of[D], shape: str | Sequence[int], /) -> Built[D]:
    """Check the shape of `x`, and declare it. Use it where data enters, or to equate two sizes.

    `shape` is a shape string or a sequence of sizes. A name from the enclosing function's
    annotations refers to that size, and any other name is a new size. The result has the declared
    sizes. Those that have no value yet are checked when the graph runs.

    >>> td.ensure_shape(td.asarray(np.zeros((5, 784), np.float32)), "b 784").shape
    (5, 784)
    """
    x = tensor("ensure_shape", x)
    if isinstance(shape, str):
        pattern = parse(shape)
    else:
        sizes = as_shape(shape)
        pattern = Pattern(tuple(map(Axis, sizes)), show(sizes)[1:-1])
    call, where = current_call(), user_line()
    earlier = None
    if call is not None:
        if where in call.ensured:
            for site in list(call.ensured)[list(call.ensured).index(where) :]:
                del call.ensured[site]
        earlier = next(reversed(call.ensured.values()), call.binding)
    binding = Binding(earlier)
    x = with_rank(x, pattern, binding)
    cast = cast_shape(x._shape, pattern, binding, Subject("The argument", ' of "ensure_shape"'))
    if call is not None:
        call.ensured[where] = binding
    return apply(identity, (x,), as_declared(cast, pattern, binding), x._dtype)


def from_dlpack(x: object, /) -> Tensor[Value, Any]:
    """A copy of another library's array on the CPU, such as a PyTorch tensor, read by DLPack.

    >>> import numpy as np
    >>> td.from_dlpack(np.ones((2, 3), np.float32)).shape
    (2, 3)
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(
            f"from_dlpack needs an array with a __dlpack__ method (got {type(x).__name__}).\n"
            "For other data, use td.asarray."
        )
    return from_host(np.from_dlpack(x).copy())
