"""Builds op calls into nodes, through the interceptors, and converts their arguments to tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfdsl.context import context
from tfdsl.core.axis_rules import INDEPENDENT, UNBATCHED
from tfdsl.core.dtypes import AnyDType, DType, Family, Float16, Int32, Int64, Numeric, need_dtype
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.host import default_dtype, fit_scalar, limits, to_array
from tfdsl.core.kinds import Build, Value
from tfdsl.core.nodes import (
    DATA,
    FED,
    LITERAL,
    PARAMETER,
    Node,
    Op,
    Scope,
    define_op,
    escaped_error,
    user_line,
)
from tfdsl.core.tensor import AnyTensor, Tensor, new_tensor
from tfdsl.core.trees import flatten, unflatten
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.relations import at_most, sign_of, take_conditions, value_of
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, bound_of, evaluate, magnitude, symbols_of
from tfdsl.shapes.symbolic import SymbolicSize
from tfdsl.shapes.text import listing

T = TypeVar("T")

OPERAND_TYPES = (Tensor, int, float, complex, SymbolicSize, np.ndarray, np.generic, bytes, str)


class OpCall(NamedTuple):
    """A call of an op that its rule has accepted, and that is about to become a node."""

    op: Op
    inputs: tuple[AnyTensor, ...]
    results: Sequence[tuple[Shape, AnyDType]]
    params: dict[str, Any]


Builder: TypeAlias = Callable[[OpCall], Sequence[AnyTensor]]
# Takes the builder below it on the stack and an op call, and returns the call's results.
Interceptor: TypeAlias = Callable[[Builder, OpCall], Sequence[AnyTensor]]


def map_sizes(value: Any, function: Callable[[Expr], Any]) -> Any:
    """An op's parameter, with `function` applied to each symbolic size in it."""
    if type(value) is tuple:
        return tuple([map_sizes(item, function) for item in value])
    return function(value) if type(value) is Expr else value


def innermost_scope(inputs: tuple[AnyTensor, ...], params: dict[str, Any] | None) -> Scope | None:
    scope = None
    if params:
        # A size that only a run can tell ties the node to its feed or to the tensor that has it.
        sizes: list[Expr] = []
        map_sizes(tuple(params.values()), sizes.append)
        for symbol in symbols_of(sizes):
            if symbol.source is not None:
                inputs += (symbol.source[0],)
            elif symbol.awaited:
                scope = FED
    for tensor in inputs:
        inner = tensor._node.scope
        if inner is not None:
            if inner.closed:
                raise escaped_error(tensor._node)
            if scope is None or inner.depth > scope.depth:
                scope = inner
    return scope


def _new_node(op: Op, inputs: tuple[AnyTensor, ...], params: dict[str, Any]) -> Node:
    conditions = take_conditions() if context.conditions else ()
    return Node(op, inputs, params, innermost_scope(inputs, params), user_line(), conditions)


def apply(
    op: Op, inputs: Sequence[AnyTensor], shape: Shape, dtype: AnyDType, /, **params: Any
) -> Tensor[Build, Any]:
    """Build a use of `op`, whose rule has given `shape` and `dtype`. `params` must be hashable."""
    if context.interceptors:
        return apply_many(op, inputs, [(shape, dtype)], **params)[0]
    return new_tensor(_new_node(op, tuple(inputs), params), shape, dtype, Build)


def apply_many(
    op: Op, inputs: Sequence[AnyTensor], results: Sequence[tuple[Shape, AnyDType]], /, **params: Any
) -> tuple[Tensor[Build, Any], ...]:
    """The same for an op whose lowering returns a list."""
    return tuple(dispatch(OpCall(op, tuple(inputs), results, params), build_node))


def build_node(call: OpCall) -> list[Tensor[Build, Any]]:
    """Make the node for `call`, with no interceptor."""
    node = _new_node(call.op, call.inputs, call.params)
    return [new_tensor(node, *result, Build, i) for i, result in enumerate(call.results)]


def dispatch(call: OpCall, build: Builder) -> Sequence[Any]:
    """Pass `call` down the stack of interceptors to `build`."""
    for interceptor in context.interceptors:
        build = partial(interceptor, build)
    return build(call)


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Push an interceptor for a block. The ops that it builds pass through the whole stack."""
    outer = context.interceptors
    context.interceptors = (*outer, interceptor)
    try:
        yield
    finally:
        context.interceptors = outer


@define_op("identity", axes=INDEPENDENT, xla=True)
def identity(tf: Any, x: Any) -> Any:
    return x


def attach_conditions(tree: T) -> T:
    """Make the tensors in `tree` take the pending conditions, so that running them checks those."""
    if not (conditions := take_conditions()):
        return tree
    atoms, structure = flatten(tree)
    positions = [i for i, x in enumerate(atoms) if isinstance(x, Tensor)]
    for i in positions:
        context.conditions = conditions
        atoms[i] = apply(identity, (atoms[i],), atoms[i]._shape, atoms[i]._dtype)
    result: T = unflatten(structure, atoms) if positions else tree
    return result


def needs_of(node: Node) -> Sequence[AnyTensor]:
    """A node's inputs, and the tensors whose data decide the sizes that it uses."""
    if not node.params and not node.conditions:
        return node.inputs
    sizes = [condition.claim.size for condition in node.conditions]
    map_sizes(tuple((node.params or {}).values()), sizes.append)
    sources = [s.source[0] for size in sizes for s in size.symbols if s.source is not None]
    return (*node.inputs, *sources)


def data_dependent_size() -> Symbol:
    """A size that only running can tell. Set its `source` to the (tensor, axis) that has it."""
    return Symbol("_", loose=True, awaited=not context.static)


def data(payload: Any, shape: Shape, dtype: AnyDType) -> Tensor[Value, Any]:
    """A tensor that holds a NumPy array or a TensorFlow tensor, which nothing else may change."""
    return new_tensor(Node(DATA, payload=payload), shape, dtype, Value)


def is_host_leaf(atom: object) -> bool:
    """Whether a tree's atom is an array, or a NumPy scalar that no Python scalar can stand for."""
    if isinstance(atom, np.generic):
        return not isinstance(atom, np.float64 | np.integer | np.bool_ | np.str_)
    return isinstance(atom, np.ndarray)


def from_host(value: Any, dtype: AnyDType | None = None) -> Tensor[Value, Any]:
    array, dtype = to_array(value, dtype)
    return data(array, array.shape, dtype)


def parameter(scope: Scope, shape: Shape, dtype: AnyDType) -> Tensor[Value, Any]:
    """What a traced function is given in place of an argument."""
    return new_tensor(Node(PARAMETER, scope=scope, where=scope.where), shape, dtype, Value)


@define_op("size", axes=UNBATCHED, xla=True)
def _size(tf: Any, *, size: Any, dtype: AnyDType) -> Any:
    return tf.cast(tf.convert_to_tensor(size), dtype.name)


@define_op("astype", axes=INDEPENDENT, xla=True)
def _cast(tf: Any, x: Any, *, dtype: AnyDType) -> Any:
    return tf.cast(x, dtype.name)


def size_tensor(size: Dim, dtype: AnyDType = Int32) -> Tensor[Build, Any]:
    """A size as a scalar tensor. It stays symbolic, as long as it cannot overflow."""
    if isinstance(size, int):
        return scalar(size, dtype)
    if not issubclass(dtype, Numeric):
        raise DTypeError(f"The size {size} does not fit {dtype}")
    least, greatest = limits(dtype)
    fits = size.symbol is not None or _stays_within(magnitude(size), 0, 2**63 - 1)
    if not (fits and _stays_within(size, least, greatest)):
        return scalar(value_of(size), dtype)
    if size.symbol is not None or context.static:
        return apply(_size, (), (), dtype, size=size, dtype=dtype)
    # Each name has 32 bits in a graph, so the arithmetic on them is done here, in 64.
    wide = evaluate(size, lambda symbol: size_tensor(symbol.size, Int64))
    return apply(_cast, (wide,), (), dtype, dtype=dtype)


def _stays_within(size: Dim, least: int, greatest: int) -> bool:
    """Whether it is in range. That is verified in each call, unless no shape could break it."""
    if bound_of(size) <= greatest and (least < 0 or sign_of(size) == 1):
        return True
    return at_most(least, size) and at_most(size, greatest)


def scalar(value: Any, dtype: AnyDType) -> Tensor[Build, Any]:
    """A Python scalar or a size as a tensor of `dtype`, which it must fit."""
    if type(value) is SymbolicFloat:
        fit_scalar(value.value, dtype)
    elif isinstance(value, SymbolicSize | Expr):
        return size_tensor(value if isinstance(value, Expr) else value.dim, dtype)
    else:
        value = fit_scalar(value.item() if isinstance(value, np.generic) else value, dtype)
    return new_tensor(Node(LITERAL, payload=value), (), dtype, Build)


def scalar_dtype(value: Any) -> AnyDType:
    if isinstance(value, SymbolicSize | Expr):
        return Int32
    return default_dtype(value.item() if isinstance(value, np.generic) else value)


def literal_value(x: AnyTensor) -> Any:
    """The Python scalar that `x` was made from, if it is the same in every run. Else None."""
    node = x._node
    return node.payload if node.op is LITERAL and type(node.payload) is not SymbolicFloat else None


def tensor(op: str, x: Any, family: Family = DType) -> AnyTensor:
    """One argument of `op`, as a tensor whose dtype is in `family`."""
    return operands(op, (x,), family)[0]


def operands(
    op: str, values: Sequence[Any], family: Family = DType, *, offsets: bool = False
) -> list[AnyTensor]:
    """Arguments that must share one dtype. Python scalars and sizes take that of the others.

    With `offsets`, a Python float may be an epsilon, and so must not round to zero.
    """
    dtype = None
    items = list(values)
    for i, item in enumerate(items):
        if type(item) is not Tensor:
            if not isinstance(item, np.ndarray):
                _need_scalar(op, item)
                continue
            item = items[i] = from_host(item)
        if dtype is None:
            dtype = item._dtype
        elif item._dtype is not dtype:
            raise DTypeError(
                f"Cannot apply {op} to {listing((dtype, item._dtype))}: dtypes are never promoted",
                f"Convert one of them, as in td.astype(x, td.{dtype}).",
            )
    if dtype is None:
        alone = [scalar_dtype(item) for item in items]
        dtype = max(alone, key=lambda d: ("int32", "float32", "complex64", d.name).index(d.name))
    need_dtype(op, dtype, family)
    if offsets and dtype is Float16:
        _refuse_lost_epsilon(items)
    return [item if type(item) is Tensor else scalar(item, dtype) for item in items]


def _refuse_lost_epsilon(items: Sequence[Any]) -> None:
    for item in items:
        if type(item) is float and 0 < abs(item) <= 2**-25:
            raise DTypeError(
                f"The value {item} does not fit Float16, in which it would be 0",
                "Use an epsilon of 1e-7 or more, or compute this in Float32.",
            )


def _need_scalar(op: str, value: object) -> None:
    if not isinstance(value, OPERAND_TYPES) and not isinstance(value, Expr):
        hint = "td.stack or td.asarray" if isinstance(value, list | tuple) else "td.asarray"
        raise TypeError(
            f"An argument of {op} must be a tensor (got {type(value).__name__}).\n"
            f"Make one with {hint}."
        )
