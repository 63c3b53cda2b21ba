"""One pass over one function, or over a module's own statements, and what is known at a point."""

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

# How many expressions are followed in one function. Nested loops and lambdas multiply them.
MAX_STEPS = 200_000


class OutOfStepsError(Exception):
    pass


@define(eq=False)
class State:
    values: dict[SymbolNode, Value] = field(factory=dict)
    # What conditions such as `if t == 1:` have shown.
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
    """Where paths meet. None stands for a path that does not get there."""
    reached = [state for state in states if state is not None]
    return reduce(lambda a, b: _merge_two(a, b, in_loop), reached) if reached else None


@define(eq=False)
class Target:
    """What the daemon rechecks as one: a function with all that is nested in it, or a module."""

    node: FuncDef | MypyFile
    types: Mapping[Expression, Type]
    # Expressions hold calls and calls hold lambdas, so this is handed down and not imported.
    evaluate: Callable[[Frame, Expression], Value]
    lookup: Callable[[str], SymbolTableNode | None]
    # Those read so far in this module.
    signatures: dict[SymbolNode, Value]
    # The full names of the definitions that its verdict depends on.
    reads: set[str] = field(factory=set)
    # The values of variables in other modules and in classes, so that each is one size.
    constants: dict[SymbolNode, Value] = field(factory=dict)
    steps: int = 0


@define(eq=False)
class Frame:
    target: Target
    # Whether a variable of an enclosing scope is known, and its value.
    outer: Callable[[SymbolNode], tuple[bool, Value]] = lambda variable: (False, UNKNOWN)
    function: FuncDef | None = None
    # Its variables that the functions in it assign, and so nothing can be known of.
    volatile: Callable[[], set[SymbolNode]] = set
    # It is handed the frame. To hold that would be a cycle, and mypy's collections are costly.
    check_result: Callable[[Frame, Value], None] = lambda frame, value: None
    state: State = field(factory=State)
    findings: Findings = field(factory=Findings)
    revealed: dict[Expression, Value] = field(factory=dict)
    # The innermost expression or statement being followed.
    context: Context = field(factory=Context)
    # Where the shape of one of that expression's operands was lost.
    origin: Context | None = None
    # The names that each `ensure_shape` or annotation introduced, and the new size of each name.
    introduced: dict[Context, list[Symbol]] = field(factory=dict)
    new_sizes: dict[Symbol, Dim] = field(factory=dict)
    # Lambdas that nothing has called yet, each with a way to follow it all the same.
    uncalled: dict[Expression, Callable[[], None]] = field(factory=dict)

    def evaluate(self, expression: Expression) -> Value:
        return self.target.evaluate(self, expression)

    def step(self) -> None:
        self.target.steps += 1
        if self.target.steps > MAX_STEPS:
            raise OutOfStepsError

    @contextmanager
    def at(self, context: Context) -> Iterator[None]:
        """Report a rule's error at `place`, and go on after the block."""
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
        """Keep what is found in the block apart, for the caller to use or drop."""
        kept, self.findings = self.findings, Findings()
        try:
            yield self.findings
        finally:
            self.findings = kept
