"""Captures expressions as a `Graph`: their structure alone, with equal pure nodes merged.

A graph contains no data and no user-named symbol, so equal graphs can share an executable.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

from attrs import field, frozen

from tfdsl.core.dtypes import AnyDType
from tfdsl.core.ir.build import dependencies, map_sizes
from tfdsl.core.ir.nodes import NOWHERE, Node, Site, SourceLine
from tfdsl.core.ir.ops import Op, leaf_op
from tfdsl.core.ir.resources import READ
from tfdsl.core.ir.schedule import schedule
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.operands import literal_value
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.relations import Claim, Condition
from tfdsl.shapes.sizes import Expr, Symbol, substitute
from tfdsl.shapes.unranked import known_axes

ARGUMENT = leaf_op("argument")

# The index of a step, and the index of one of its outputs.
Port: TypeAlias = tuple[int, int]
# A node, and the index of one of its outputs.
Output: TypeAlias = tuple[Node, int]


class Step(NamedTuple):
    op: Op
    inputs: tuple[Port, ...]
    params: tuple[tuple[str, Any], ...]
    # The conditions that depend on data, and so can only be checked inside the graph.
    conditions: tuple[Condition, ...] = ()
    site: Site = NOWHERE
    waits: tuple[Port, ...] = ()

    @property
    def subgraphs(self) -> list[Graph]:
        return subgraphs_in(value for _, value in self.params)


@frozen(cache_hash=True)
class Graph:
    steps: tuple[Step, ...]
    outputs: tuple[Port, ...]
    arguments: tuple[AnyDType, ...]
    ranks: tuple[int, ...]
    # For each numbered size: the port and axis that it is read from, or None if it is passed in.
    sizes: tuple[tuple[Port, int] | None, ...]
    where: tuple[SourceLine | None, ...] = field(eq=False)
    # Whether some step has a data-dependent size, so that examples cannot be batched together.
    ragged: bool = False
    # The order in which to lower the steps. Empty if the graph has no effects.
    order: tuple[int, ...] = ()
    # Whether running the graph may block on another thread.
    blocks: bool = False

    @property
    def has_effects(self) -> bool:
        return bool(self.order)

    @cached_property
    def used(self) -> frozenset[Port]:
        """The ports that are outputs, inputs, control dependencies or sources of a size."""
        read = (port for step in self.steps for port in (*step.inputs, *step.waits))
        return frozenset((*self.outputs, *read, *(size[0] for size in self.sizes if size)))

    def all_steps(self) -> Iterator[Step]:
        """Iterate over the steps of this graph and, recursively, of its subgraphs."""
        for step in self.steps:
            yield step
            for graph in step.subgraphs:
                yield from graph.all_steps()


def subgraphs_in(params: Iterable[Any]) -> list[Graph]:
    return [value for value in params if isinstance(value, Graph)]


class Capture(NamedTuple):
    """A graph, and the arguments and sizes with which it computes the captured expressions."""

    graph: Graph
    arguments: list[AnyTensor]
    sizes: list[Symbol]
    # Checked before running, once `sizes` have values.
    conditions: list[tuple[Condition, SourceLine | None]]
    effects: Collection[Node]


@cache
def numbered_size(number: int) -> Symbol:
    return Symbol(str(number))


def capture(
    outputs: Sequence[AnyTensor],
    parameters: Sequence[AnyTensor] = (),
    is_outside: Callable[[Node], bool] = lambda node: False,
    fed: Collection[Output] = (),
    also: Sequence[AnyTensor] = (),
) -> Capture:
    """Capture the graph that computes `outputs` and also runs the tensors in `also`.

    Its arguments are `parameters`, then each tensor that is a leaf node, `is_outside` or `fed`.
    """
    builder = _GraphBuilder(is_outside, fed)
    for tensor in parameters:
        builder.port(tensor)
    builder.visit((*also, *outputs))
    ports = tuple(map(builder.port, outputs))
    graph = Graph(
        tuple(builder.steps),
        ports,
        tuple(x._dtype for x in builder.arguments),
        tuple(len(known_axes(x._shape)) for x in builder.arguments),
        tuple(builder.sources),
        tuple(builder.where),
        builder.ragged,
        builder.order(),
        any(node.op.blocks for node in builder.effects),
    )
    sizes = [symbol for symbol in builder.numbers if symbol.source is None]
    return Capture(graph, builder.arguments, sizes, builder.conditions, builder.effects)


class _GraphBuilder:
    def __init__(self, is_outside: Callable[[Node], bool], fed: Collection[Output]) -> None:
        self.steps: list[Step] = []
        self.where: list[SourceLine | None] = []
        self.arguments: list[AnyTensor] = []
        self.numbers: dict[Symbol, Expr] = {}
        self.sources: list[tuple[Port, int] | None] = []
        self.conditions: list[tuple[Condition, SourceLine | None]] = []
        self.ragged = False
        self.effects: dict[Node, int] = {}
        self._is_outside = is_outside
        self._fed = fed
        self._indices: dict[Node, int] = {}
        self._merged: dict[Any, int] = {}

    def _pending(self, tensors: Sequence[AnyTensor]) -> list[Node]:
        """Return the nodes of `tensors` that become steps rather than arguments."""
        return [
            x._node
            for x in tensors
            if x._node.op.lower is not None
            and not self._is_outside(x._node)
            and not self._is_fed(x)
        ]

    def _is_fed(self, tensor: AnyTensor) -> bool:
        return bool(self._fed) and (tensor._node, tensor._index) in self._fed

    def visit(self, roots: Sequence[AnyTensor]) -> None:
        for node in toposort(self._pending(roots), lambda node: self._pending(dependencies(node))):
            self._indices[node] = self._add(node)

    def order(self) -> tuple[int, ...]:
        if not self.effects:
            return ()
        inputs = [[source for source, _ in step.inputs] for step in self.steps]
        waits = [[source for source, _ in step.waits] for step in self.steps]
        for node, index in self._indices.items():
            waits[index] += [self.port(x)[0] for x in dependencies(node)[len(node.inputs) :]]
        reads = {i: inputs[i][0] for i, step in enumerate(self.steps) if step.op is READ}
        built = sorted(self.effects, key=lambda node: node.serial)
        return schedule(inputs, waits, [self.effects[node] for node in built], reads)

    def port(self, tensor: AnyTensor) -> Port:
        step = self._indices.get(tensor._node)
        if step is not None and not self._is_fed(tensor):
            for size in known_axes(tensor._shape):
                if type(size) is Expr and any(_is_source(tensor, s) for s in size.symbols):
                    self.ragged = True
            return step, tensor._index
        value = literal_value(tensor)
        # Literals are keyed by `repr`, because 0.0 == -0.0 and NaN != NaN.
        key = (tensor._node, tensor._index) if value is None else (tensor._dtype, repr(value))
        if key not in self._merged:
            argument = Step(ARGUMENT, (), (("number", len(self.arguments)),))
            self._merged[key] = self._append(argument, None)
            self.arguments.append(tensor)
        return self._merged[key], 0

    def _append(self, step: Step, where: SourceLine | None) -> int:
        self.steps.append(step)
        self.where.append(where)
        return len(self.steps) - 1

    def _add(self, node: Node) -> int:
        params = map_sizes(tuple(node.params.items()), self._renumber) if node.params else ()
        checks = []
        for condition in node.conditions:
            size, exact = condition.claim
            if any(symbol.source is not None for symbol in size.symbols):
                checks.append(Condition(Claim(self._renumber(size), exact), condition.message))
            else:
                self.conditions.append((condition, node.where))
        ports, site = tuple([self.port(x) for x in node.inputs]), node.site or NOWHERE
        count = len(ports) - site.waits
        step = Step(node.op, ports[:count], params, tuple(checks), site, ports[count:])
        if node.op.effect:
            self.effects[node] = len(self.steps)
        if node.op.effect or not node.op.merges:
            return self._append(step, node.where)
        index = self._merged.get(step)
        if index is None:
            index = self._merged[step] = self._append(step, node.where)
        return index

    def _renumber(self, size: Expr) -> Any:
        for symbol in size.symbols:
            if symbol not in self.numbers:
                self.numbers[symbol] = numbered_size(len(self.numbers)).size
                source = symbol.source
                self.sources.append(source and (self.port(source[0]), source[1]))
        return substitute(size, self.numbers)


def _is_source(tensor: AnyTensor, symbol: Symbol) -> bool:
    return symbol.source is not None and symbol.source[0]._node is tensor._node
