"""`run`: lowers only what a tree depends on, and returns the same tree holding data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from tfdsl.context import context
from tfdsl.core.dtypes import D, Inexact, Int32
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.effects import DONE, ControlNode, unwrap_token
from tfdsl.core.ir.graph import Capture, Graph, Output, capture
from tfdsl.core.ir.nodes import FED, STATEFUL, Node, Scope, escaped_error, is_traced
from tfdsl.core.ir.ops import DATA, LITERAL
from tfdsl.core.ir.rendering import ROOT_PLACEMENT
from tfdsl.core.ir.resources import is_handle
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.kinds import Kind, Value
from tfdsl.core.operands import OPERAND_TYPES, data, from_host, size_tensor
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Tensor, concrete_value, host_copy
from tfdsl.core.trees.flatten import TREES_HINT, flatten, replace_at, unflatten
from tfdsl.ops.selection import STOP_GRADIENT
from tfdsl.runtime.backend.cache import ExecutableCache
from tfdsl.runtime.backend.eager import can_run_eagerly, run_eagerly
from tfdsl.runtime.backend.executables import Specialization, device_scalar
from tfdsl.runtime.backend.loader import device_array, outside_graphs
from tfdsl.runtime.feeds import Feed, bind_sizes, describe, unpack_feeds
from tfdsl.runtime.options import Backend, check_backend
from tfdsl.runtime.sessions.stores import current_store
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.sizes import Dim, Symbol, substitute
from tfdsl.shapes.symbolic import SymbolicSize
from tfdsl.shapes.text import join_with_and

T = TypeVar("T")

executables = ExecutableCache()


@overload
def run(tree: ControlNode, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto") -> None: ...
@overload
def run(
    tree: Tensor[Kind, D], /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto"
) -> Tensor[Value, D]: ...
@overload
def run(tree: T, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto") -> T: ...
def run(tree: Any, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto") -> Any:
    """Compute every tensor in a tree, and return the same tree with `Value` tensors.

    Each effect that the tree holds or depends on happens once. `feeds` gives placeholders their
    values: see `td.feed`. `backend` is "xla" to compile with XLA. "graph" uses TensorFlow's graph
    executor, and so does "auto", except that it runs a small new expression op by op.

    >>> x = td.asarray([1.0, 2.0])
    >>> td.run({"total": td.sum(x), "twice": x * 2})
    {'total': <Tensor[Value, Float32] "" 3.>, 'twice': <Tensor[Value, Float32] "2" [2., 4.]>}
    """
    check_backend(backend)
    leaves, structure = flatten(tree)
    check_field_kinds("td.run", structure)
    if structure is None and not isinstance(tree, (*OPERAND_TYPES, NoneType, ControlNode)):
        raise TypeError(
            f"td.run must be given a tensor or a tree (got {type(tree).__name__}).\n{TREES_HINT}"
        )
    pairs = unpack_feeds(feeds)
    pairs = list(zip([x for x, _ in pairs], compute([data for _, data in pairs]), strict=True))
    effects = [i for i, leaf in enumerate(leaves) if type(leaf) is ControlNode]
    leaves = list(map(unwrap_token, leaves))
    sizes = bind_sizes(pairs) if pairs else {}
    measured = measure_sizes(leaves)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, np.ndarray):
            leaves[i] = from_host(leaf)
        elif isinstance(leaf, SymbolicSize):
            leaves[i] = _size_value(leaf.dim, sizes)
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    fed = {(x._node, x._index): value for x, value in pairs}
    with current_store().on_device(context.placement.device):
        values = compute(_render([leaves[i] for i in positions]), fed, sizes, backend)
    if isinstance(tree, ControlNode):
        return None
    leaves = replace_at(leaves, positions, values[: len(positions)])
    leaves = replace_at(leaves, effects, [DONE] * len(effects))
    return unflatten(structure, replace_at(leaves, measured, [int(leaves[i]) for i in measured]))


def _render(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """Render `tensors` in the current placement, and append its control dependencies."""
    placement = context.placement
    if placement is ROOT_PLACEMENT:
        return list(tensors)
    return [*placement.render(tensors), *placement.waits]


def measure_sizes(leaves: list[Any]) -> list[int]:
    """Replace each data-dependent size in the list with a tensor, and return their positions."""
    positions = [
        i
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, SymbolicSize) and any(s.source is not None for s in leaf.dim.symbols)
    ]
    for i in positions:
        leaves[i] = size_tensor(leaves[i].dim)
    return positions


def read_value(x: AnyTensor, use: str) -> NDArray[Any]:
    """Copy the value of `x` to the host. `use` names the caller in error messages."""
    _check_readable(x, use)
    if x._node.op is not DATA:
        x = compute(_render([x]))[0]
    return host_copy(x)


def _check_readable(x: AnyTensor, use: str) -> None:
    scope = x._node.scope
    # In eager mode, a debugger must be able to read any tensor that has a value.
    is_strict = bool(context.scopes) and "eager" not in context.debugging
    if scope is STATEFUL and is_strict:
        raise TypeError(
            f"Cannot use state or an effect in {use} while {context.scopes[-1].name} is being "
            "traced: that would happen once, and not in each call.\n"
            "Return it, or use it in an expression."
        )
    if scope is not None and is_traced(x._node):
        if scope.closed:
            raise escaped_error(x._node)
        raise TypeError(
            f"Cannot use a traced tensor in {use}: it has no value while {scope.name} is being "
            "traced.\nTo choose by a tensor, use td.where or td.cond. To see one, return it."
        )
    if is_strict and (transform := _differentiating_scope(x)):
        raise TypeError(
            f"Cannot use this tensor in {use}: {transform.name} would take the result for a "
            "constant, and give a wrong gradient.\nUse tfdsl's ops, or read td.stop_gradient(x)."
        )


def _differentiating_scope(x: AnyTensor) -> Scope | None:
    """The transform in progress, if any, whose gradient flows through `x`."""
    watched = {leaf._node: scope for scope in context.scopes for leaf in scope.watched}
    start = min((node.serial for node in watched), default=math.inf)

    def differentiable(tensors: Sequence[AnyTensor]) -> list[Node]:
        return [
            y._node for y in tensors if y._node.serial >= start and issubclass(y._dtype, Inexact)
        ]

    def inputs_of(node: Node) -> list[Node]:
        return [] if node in watched or node.op is STOP_GRADIENT else differentiable(node.inputs)

    reached = toposort(differentiable([x]), inputs_of)
    return next((watched[node] for node in reached if node in watched), None)


def compute(
    tensors: Sequence[AnyTensor],
    fed: Mapping[Output, AnyTensor] = {},
    sizes: Mapping[Symbol, Dim] = {},
    backend: Backend = "auto",
) -> list[AnyTensor]:
    """Run `tensors`, and return a data tensor for each."""
    results = [fed.get((x._node, x._index), x) if fed else _concrete_or_self(x) for x in tensors]
    positions = [i for i, x in enumerate(results) if x._node.op is not DATA]
    if not positions:
        return results
    for i in positions:
        _check_readable(results[i], "td.run")
    captured = capture([results[i] for i in positions], fed=fed)
    arguments = [fed.get((x._node, x._index), x) for x in captured.arguments]
    check_fed(arguments)
    verify_conditions(captured, sizes)
    values = [_size_value(symbol.size, sizes) for symbol in captured.sizes]
    with outside_graphs():
        outputs = _execute(captured.graph, arguments, values, backend)
    pairs = zip(positions, outputs, strict=True)
    held = [data(output, tuple(output.shape), results[i]._dtype) for i, output in pairs]
    return replace_at(results, positions, held)


def _execute(
    graph: Graph, arguments: Sequence[AnyTensor], sizes: Sequence[int], backend: Backend
) -> list[Any]:
    store, has_handles = current_store(), any(map(is_handle, arguments))
    may_run_eagerly = backend == "auto" and store.is_plain and "nans" not in context.debugging
    if may_run_eagerly and not has_handles and can_run_eagerly(graph) and executables.is_new(graph):
        outputs = run_eagerly(graph, list(map(device_tensor, arguments)), sizes)
        if outputs is not None:
            return outputs
    # Python scalars are arguments too, so a loop with a changing learning rate compiles once.
    specialization = Specialization(
        tuple(x._shape for x in arguments),  # type: ignore[misc]
        tuple(sizes),
        (None,) * len(arguments),
    )
    executable = executables.executable(graph, specialization, backend)
    handles = iter(store.handles([x._node.payload for x in arguments if is_handle(x)], compute))

    def to_input(position: int, x: AnyTensor) -> Any:
        if is_handle(x):
            return next(handles)
        return x._node.payload if position in executable.on_host else device_tensor(x)

    inputs = [to_input(position, x) for position, x in enumerate(arguments)]
    inputs += [device_scalar(sizes[i], Int32) for i in executable.sizes]
    return store.execute(executable, inputs, graph)


def _concrete_or_self(x: AnyTensor) -> AnyTensor:
    value = concrete_value(x)
    return x if value is None else value


def check_fed(arguments: Sequence[AnyTensor]) -> None:
    missing = [describe(x) for x in arguments if x._node.scope is FED]
    if missing:
        raise ValueError(
            f"There is no feed for {join_with_and(missing)}.\n"
            "Pass one, as in td.run(tree, feeds=[td.feed(x, data)])."
        )


def verify_conditions(captured: Capture, sizes: Mapping[Symbol, Dim]) -> None:
    for (claim, message), where in captured.conditions:
        values = {symbol: _size_value(symbol.size, sizes) for symbol in claim.size.symbols}
        if not claim.holds(values.__getitem__):
            known = join_with_and(f"{symbol} is {value}" for symbol, value in values.items())
            raise ShapeError(f"{where}: {message}, but in this run {known}")


def _size_value(size: Dim, sizes: Mapping[Symbol, Dim]) -> int:
    size = substitute(size, sizes)
    for symbol in () if isinstance(size, int) else size.symbols:
        if symbol.value is None and symbol.source is None:
            raise ValueError(
                f"No feed gives the size {symbol} a value.\n"
                "Feed a placeholder that has it as the size of an axis."
            )
    return value_of(size)


def device_tensor(x: AnyTensor) -> Any:
    """The TensorFlow tensor for data or a literal. Data moves to the device once, and stays."""
    node = x._node
    payload = node.payload
    if node.op is LITERAL:
        value = float(payload) if type(payload) is SymbolicFloat else payload
        return device_scalar(value, x._dtype)
    if isinstance(payload, np.ndarray):
        payload = node.payload = device_array(payload, x._dtype.name)
    return payload
