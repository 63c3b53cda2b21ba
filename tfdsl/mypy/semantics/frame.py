"""The interpreter's frame for one function or module top level, and its abstract state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

from attrs import define, field
from mypy.nodes import Context, Expression, FuncDef, MypyFile, SymbolNode, SymbolTableNode
from mypy.types import Type

from tfdsl.mypy.adapter.findings import Findings
from tfdsl.mypy.domain.joins import Join
from tfdsl.mypy.domain.values import UNKNOWN, Value
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.errors import RuleError, UndecidedError
from tfdsl.shapes.relations import solve_for_name
from tfdsl.shapes.sizes import Dim, Shape, Symbol, substitute

# The most expressions evaluated for one function. Nested loops and lambdas multiply the count.
MAX_STEPS = 200_000


class OutOfStepsError(Exception):
    pass


@define(eq=False)
class State:
    values: dict[SymbolNode, Value] = field(factory=dict)
    # The equalities learned from conditions such as `if t == 1:`.
    equal: dict[Symbol, Dim] = field(factory=dict)
    # The signature's names, and those that `ensure_shape` and annotated variables have added.
    names: Binding = field(factory=Binding)

    def copy(self) -> State:
        return State(dict(self.values), self.equal, self.names)

    def assuming(self, pairs: Iterable[tuple[Dim, Dim]]) -> State:
        state = self.copy()
        for a, b in pairs:
            if solved := solve_for_name(substitute(a - b, state.equal)):
                known = {s: substitute(dim, dict([solved])) for s, dim in state.equal.items()}
                state.equal = known | dict([solved])
        return state

    def size(self, dim: Dim) -> Dim:
        return substitute(dim, self.equal) if self.equal else dim

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.size, shape)) if self.equal else shape


def _merge_two(a: State, b: State, in_loop: bool) -> State:
    join = Join(a.equal, b.equal, in_loop=in_loop)
    values = b.values | a.values
    for variable, value in b.values.items():
        if values[variable] is not value:
            values[variable] = join(values[variable], value)
    names = a.names
    if names is not b.names:
        names = Binding(names)
        others = b.names.sizes
        names.sizes = {n: join.size(s, others[n]) for n, s in names.sizes.items() if n in others}
    return State(values, {s: dim for s, dim in a.equal.items() if b.equal.get(s) == dim}, names)


def merge(*states: State | None, in_loop: bool = False) -> State | None:
    """Join the states where control-flow paths meet. None is an unreachable path."""
    reached = [state for state in states if state is not None]
    return reduce(lambda a, b: _merge_two(a, b, in_loop), reached) if reached else None


@define(eq=False)
class Target:
    """The daemon's unit of rechecking: a function with its nested definitions, or a top level."""

    node: FuncDef | MypyFile
    types: Mapping[Expression, Type]
    # Passed in, since importing it would be circular: expressions contain calls, and vice versa.
    evaluate: Callable[[Frame, Expression], Value]
    lookup: Callable[[str], SymbolTableNode | None]
    # A cache of the signatures read so far in this module.
    signatures: dict[SymbolNode, Value]
    # The fullnames of the definitions that this target's result depends on.
    reads: set[str] = field(factory=set)
    # A cache of class variables and other modules' variables, so that each keeps one size.
    constants: dict[SymbolNode, Value] = field(factory=dict)
    steps: int = 0


@define(eq=False)
class Frame:
    target: Target
    # Returns whether a variable of an enclosing scope is known, and its value.
    outer: Callable[[SymbolNode], tuple[bool, Value]] = lambda variable: (False, UNKNOWN)
    function: FuncDef | None = None
    # Returns the variables that nested functions assign, whose values are always unknown.
    volatile: Callable[[], set[SymbolNode]] = set
    # Takes the frame, since capturing it would make a cycle, which is slow to collect in mypy.
    check_result: Callable[[Frame, Value], None] = lambda frame, value: None
    state: State = field(factory=State)
    findings: Findings = field(factory=Findings)
    revealed: dict[Expression, Value] = field(factory=dict)
    # The innermost expression or statement being interpreted.
    context: Context = field(factory=Context)
    # Where the shape of one of that expression's operands was lost.
    origin: Context | None = None
    # The names that each `ensure_shape` or annotation introduced, and each name's fresh size.
    introduced: dict[Context, list[Symbol]] = field(factory=dict)
    new_sizes: dict[Symbol, Dim] = field(factory=dict)
    # The lambdas not called so far, each with a function that checks it on unknown arguments.
    uncalled: dict[Expression, Callable[[], None]] = field(factory=dict)

    def evaluate(self, expression: Expression) -> Value:
        return self.target.evaluate(self, expression)

    def step(self) -> None:
        self.target.steps += 1
        if self.target.steps > MAX_STEPS:
            raise OutOfStepsError

    @contextmanager
    def at(self, context: Context) -> Iterator[None]:
        """Report a rule's error at `context`, and continue after the block."""
        before, self.context = self.context, context
        try:
            yield
        except UndecidedError:
            pass
        except RuleError as error:
            self.findings.fail(context, error)
        finally:
            self.context = before

    @contextmanager
    def isolated(self) -> Iterator[Findings]:
        """Collect the block's findings separately, for the caller to merge or discard."""
        kept, self.findings = self.findings, Findings()
        try:
            yield self.findings
        finally:
            self.findings = kept
