"""Turns expressions into a `Graph`: their structure alone, with equal pure nodes merged.

A graph holds no data and no user's symbol, so equal graphs can share what is compiled for them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from attrs import field, frozen

from tfdsl.core.build import literal_value, map_sizes
from tfdsl.core.dtypes import AnyDType
from tfdsl.core.nodes import Node, Op, Where
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.relations import Claim, Condition
from tfdsl.shapes.sizes import Expr, Symbol, substitute

ARGUMENT = Op("argument")

# A step, and one of its outputs.
Port: TypeAlias = tuple[int, int]


class Step(NamedTuple):
    op: Op
    inputs: tuple[Port, ...]
    params: tuple[tuple[str, Any], ...]
    # Those that depend on data, and so can only be verified in the graph.
    conditions: tuple[Condition, ...] = ()


@frozen(cache_hash=True)
class Graph:
    steps: tuple[Step, ...]
    outputs: tuple[Port, ...]
    # The dtype and rank of each argument.
    arguments: tuple[tuple[AnyDType, int], ...]
    # For each numbered size: the port and axis that it is read from, or None if it is passed in.
    sizes: tuple[tuple[Port, int] | None, ...]
    where: tuple[Where | None, ...] = field(eq=False)
    # Whether some step's size depends on its data, so that examples could not share a batch.
    ragged: bool = False


class Capture(NamedTuple):
    """A graph, and what it must be given to compute the expressions that it came from."""

    graph: Graph
    arguments: list[AnyTensor]
    sizes: list[Symbol]
    # To verify before running, once `sizes` have values.
    conditions: list[tuple[Condition, Where | None]]


@cache
def numbered_size(number: int) -> Symbol:
    return Symbol(str(number))


def capture(
    outputs: Sequence[AnyTensor],
    parameters: Sequence[AnyTensor] = (),
    is_outside: Callable[[Node], bool] = lambda node: False,
) -> Capture:
    """The graph of `outputs`. Its arguments are `parameters`, then leaves and outside nodes."""
    walk = _Walk(is_outside)
    for tensor in parameters:
        walk.port(tensor)
    for tensor in outputs:
        walk.visit(tensor._node)
    ports = tuple(map(walk.port, outputs))
    graph = Graph(
        tuple(walk.steps),
        ports,
        tuple((x._dtype, len(x._shape)) for x in walk.arguments),
        tuple(walk.sources),
        tuple(walk.where),
        walk.ragged,
    )
    sizes = [symbol for symbol in walk.numbers if symbol.source is None]
    return Capture(graph, walk.arguments, sizes, walk.conditions)


class _Walk:
    def __init__(self, is_outside: Callable[[Node], bool]) -> None:
        self.steps: list[Step] = []
        self.where: list[Where | None] = []
        self.arguments: list[AnyTensor] = []
        self.numbers: dict[Symbol, Expr] = {}
        self.sources: list[tuple[Port, int] | None] = []
        self.conditions: list[tuple[Condition, Where | None]] = []
        self.ragged = False
        self._is_outside = is_outside
        self._done: dict[Node, int] = {}
        self._merged: dict[Any, int] = {}

    def _is_pending(self, node: Node) -> bool:
        return node not in self._done and node.op.lower is not None and not self._is_outside(node)

    def visit(self, root: Node) -> None:
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                self._done[node] = self._add(node)
            elif self._is_pending(node):
                stack.append((node, True))
                stack += [(x._node, False) for x in reversed(_needs(node))]

    def port(self, tensor: AnyTensor) -> Port:
        step = self._done.get(tensor._node)
        if step is not None:
            for size in tensor._shape:
                if type(size) is Expr and any(_is_source(tensor, s) for s in size.symbols):
                    self.ragged = True
            return step, tensor._index
        value = literal_value(tensor)
        # By `repr`, since 0.0 equals -0.0 and NaN equals nothing.
        key = (tensor._node, tensor._index) if value is None else (tensor._dtype, repr(value))
        if key not in self._merged:
            step_ = Step(ARGUMENT, (), (("number", len(self.arguments)),))
            self._merged[key] = self._append(step_, None)
            self.arguments.append(tensor)
        return self._merged[key], 0

    def _append(self, step: Step, where: Where | None) -> int:
        self.steps.append(step)
        self.where.append(where)
        return len(self.steps) - 1

    def _add(self, node: Node) -> int:
        params = map_sizes(tuple(node.params.items()), self._number) if node.params else ()
        checks = []
        for condition in node.conditions:
            size, exact = condition.claim
            if any(symbol.source is not None for symbol in size.symbols):
                checks.append(Condition(Claim(self._number(size), exact), condition.message))
            else:
                self.conditions.append((condition, node.where))
        step = Step(node.op, tuple([self.port(x) for x in node.inputs]), params, tuple(checks))
        if not node.op.merges:
            return self._append(step, node.where)
        index = self._merged.get(step)
        if index is None:
            index = self._merged[step] = self._append(step, node.where)
        return index

    def _number(self, size: Expr) -> Any:
        for symbol in size.symbols:
            if symbol not in self.numbers:
                self.numbers[symbol] = numbered_size(len(self.numbers)).size
                source = symbol.source
                self.sources.append(source and (self.port(source[0]), source[1]))
        return substitute(size, self.numbers)


def _is_source(tensor: AnyTensor, symbol: Symbol) -> bool:
    return symbol.source is not None and symbol.source[0]._node is tensor._node


def _needs(node: Node) -> Sequence[AnyTensor]:
    """A node's inputs, and the tensors whose data decide the sizes that it uses."""
    if not node.params and not node.conditions:
        return node.inputs
    sizes = [condition.claim.size for condition in node.conditions]
    map_sizes(tuple((node.params or {}).values()), sizes.append)
    sources = [s.source[0] for size in sizes for s in size.symbols if s.source is not None]
    return (*node.inputs, *sources)
