"""The interpreter's frame for one call, and the check of one function that such frames make up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from attrs import define, field
from mypy.nodes import (
    Context,
    Expression,
    FuncDef,
    FuncItem,
    MemberExpr,
    MypyFile,
    NameExpr,
    SymbolNode,
    SymbolTableNode,
    TypeInfo,
    get_member_expr_fullname,
)
from mypy.types import Type

from tfdsl.core.dtypes import Float32
from tfdsl.mypy.adapter.findings import (
    SHAPE,
    UNKNOWN_SHAPE,
    Call,
    Finding,
    Findings,
    Site,
    from_error,
)
from tfdsl.mypy.domain.state import Slot, State
from tfdsl.mypy.domain.values import UNKNOWN, Arguments, Array, NameEnv, TypedFunction, Value
from tfdsl.shapes.errors import RuleError, SuspectError, UndecidedError
from tfdsl.shapes.evidence import Evidence
from tfdsl.shapes.sizes import Dim, Symbol

# The most expressions evaluated for one function. Nested loops and lambdas multiply the count.
MAX_STEPS = 200_000

# The codes under which mypy itself reports operands of the wrong dtype.
_MISMATCH_CODES = ("arg-type", "call-overload", "misc", "operator", "type-var")
_serials = itertools.count()


class OutOfStepsError(Exception):
    pass


class Source(Protocol):
    """The module that a frame's code is in."""

    name: str
    types: Mapping[Expression, Type]
    uses_tfdsl: bool


class Variables(Protocol):
    """What the syntax of a function or a module tells of its variables."""

    @property
    def shared(self) -> set[SymbolNode]: ...
    def is_final_after(self, variable: SymbolNode, line: int, *, mutable: bool) -> bool: ...
    def is_mutated_after(self, variable: SymbolNode, line: int) -> bool: ...


class Services(Protocol):
    """What needs syntax, and so is passed in: expressions contain calls, and vice versa."""

    # A cache of the signatures read so far.
    signatures: dict[SymbolNode, Value]
    # Whether to keep the value of every expression, for an editor.
    records_values: bool

    @property
    def is_strict(self) -> bool: ...
    def evaluate(self, frame: Frame, expression: Expression, /) -> Value: ...
    def lookup(self, fullname: str, /) -> SymbolTableNode | None: ...
    def scope(self, frame: Frame, /) -> Variables: ...
    def is_library(self, fullname: str, /) -> bool: ...
    def methods_named(self, name: str, /) -> list[FuncDef]: ...
    def construct(self, frame: Frame, info: TypeInfo, arguments: Arguments, /) -> Value: ...
    def class_default(self, frame: Frame, info: TypeInfo, name: str, /) -> Value: ...
    def global_value(self, frame: Frame, variable: SymbolNode, /) -> tuple[bool, Value]: ...
    def defaults(self, frame: Frame, function: TypedFunction, /) -> dict[str, Value]: ...
    def follow(
        self, frame: Frame, function: TypedFunction, arguments: Arguments, names: NameEnv, /
    ) -> tuple[bool, Value]: ...


@define(eq=False)
class Target:
    """One check of a function or a top level, with all the calls that are followed from it."""

    node: FuncDef | MypyFile
    program: Services
    # Returns whether a variable of an enclosing function is known, and its value.
    outer: Callable[[SymbolNode], tuple[bool, Value]] = lambda variable: (False, UNKNOWN)
    state: State = field(factory=State)
    findings: Findings = field(factory=Findings)
    # The fullnames of the definitions that the result depends on.
    reads: set[str] = field(factory=set)
    # A cache of class variables and other modules' variables, so that each keeps one size.
    constants: dict[SymbolNode, Value] = field(factory=dict)
    # The size that stands for each computation on integers, such as `min(a, b)`.
    derived: dict[Hashable, Value] = field(factory=dict)
    steps: int = 0
    # How many times it has run unknown code, drawn from a key, or used a mutable outside object.
    unknown_calls: int = 0
    effects: int = 0
    # Whether to take a call's result from its annotation where that gives each tensor's shape,
    # and whether it has done so. If that leaves anything unproved, the check is made again.
    is_hasty: bool = False
    has_skipped: bool = False
    # Whether it looked at the rank of a shape that has a `*name`.
    reads_rank: bool = False
    # For each enclosing block that catches exceptions: the states in which one may be raised.
    raising: list[list[State]] = field(factory=list)
    # The lambdas not called so far, each with a function that checks it on unknown arguments.
    uncalled: dict[Expression, Callable[[], None]] = field(factory=dict)
    # The arrays that its parameters hold.
    parameters: set[Value] = field(factory=set)
    # The innermost frame.
    frame: Frame = field(init=False)
    evidence: Evidence = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.evidence = Evidence(lambda dim: self.state.is_zero(dim), lambda: self.frame.site)

    def lookup(self, fullname: str) -> SymbolTableNode | None:
        return self.program.lookup(fullname)


@define(eq=False)
class Frame:
    target: Target
    source: Source
    function: FuncItem | None = None
    # The frame in which the function was defined, and the one that called it.
    parent: Frame | None = None
    caller: Frame | None = None
    # The calls that were followed to get here, outermost first.
    calls: tuple[Call, ...] = ()
    # Returns the variables that nested functions assign, whose values are always unknown.
    volatile: Callable[[], set[SymbolNode]] = set
    check_result: Callable[[Frame, Value], None] = lambda frame, value: None
    serial: int = field(factory=lambda: next(_serials))
    # The innermost expression or statement being interpreted.
    context: Context = field(factory=Context)
    # The names that each `ensure_shape` or annotation introduced, and each name's fresh size.
    introduced: dict[Context, list[Symbol]] = field(factory=dict)
    new_sizes: dict[Symbol, Dim] = field(factory=dict)
    # The states in which the function has returned, and the items that it has yielded.
    returns: list[State] = field(factory=list)
    yields: list[Value] = field(factory=list)
    # How many loops, and how many blocks that catch exceptions, enclose the current statement.
    loops: int = 0
    handlers: int = 0
    # Whether a closure was made here, which may read the variables after the call has returned.
    is_captured: bool = False

    @property
    def state(self) -> State:
        return self.target.state

    @state.setter
    def state(self, state: State) -> None:
        self.target.state = state

    @property
    def findings(self) -> Findings:
        return self.target.findings

    @property
    def site(self) -> Site:
        return Site(self.source.name, self.context)

    def stack(self) -> Iterator[Frame]:
        """Yield this frame and its callers, innermost first."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    @property
    def may_catch(self) -> bool:
        return any(frame.handlers for frame in self.stack())

    def slot_of(self, variable: SymbolNode) -> Slot | None:
        """Return the slot of a variable of this call or of an enclosing one, if it has a value."""
        frame: Frame | None = self
        values = self.target.state.values
        while frame is not None and (frame.serial, variable) not in values:
            frame = frame.parent
        return None if frame is None else (frame.serial, variable)

    def evaluate(self, expression: Expression) -> Value:
        return self.target.program.evaluate(self, expression)

    def step(self) -> None:
        self.target.steps += 1
        if self.target.steps > MAX_STEPS:
            raise OutOfStepsError

    def demand(self) -> None:
        """Count the current expression as one that demands something of a shape."""
        self.target.evidence.demanded = True

    def doubt(self, claim: str, origin: Site | None = None) -> None:
        """Record that `claim`, which the current expression needs, is unproved."""
        self.target.evidence.doubt(claim, origin)

    def explain(self, reason: str) -> None:
        """Add to the current expression's doubt why its claim is needed."""
        doubts = self.target.evidence.doubts
        doubts[0] = doubts[0]._replace(claim=f"{doubts[0].claim}: {reason}")

    def settle(self) -> None:
        """Record the verdict on what the current expression has demanded so far."""
        evidence = self.target.evidence
        if evidence.demanded:
            self.findings.demands[self.context] = self.source.name
        if evidence.doubts and self.context not in self.findings.doubts:
            claim, origin = evidence.doubts[0]
            message = f"Cannot prove that {claim}"
            finding = Finding(UNKNOWN_SHAPE, message, self.site, (), self.calls, origin=origin)
            self.findings.doubts[self.context] = finding
        evidence.demanded = evidence.provisional = False
        evidence.doubts.clear()

    def fail(self, error: RuleError) -> None:
        """Record a rule's error at the current expression."""
        evidence, findings = self.target.evidence, self.findings
        finding = from_error(error, self.site)._replace(calls=self.calls)
        self.demand()
        if isinstance(error, SuspectError):
            # A size that is 1 in one call, such as one token, is no sign of a mistake.
            if not self.calls:
                findings.suspects.setdefault(self.context, finding)
        elif isinstance(error, UndecidedError):
            self.doubt("the shapes fit, since this needs the value of a size")
        elif self.calls and (self.state.guesses or self.may_catch):
            self.doubt(f"this is never reached. {error.message}")
        elif not (self.calls and self.has_call_failed()):
            findings.add(self._consider_flags(finding._replace(provisional=evidence.provisional)))
        self.settle()

    def repeats_dtype_error(self, operands: Iterable[Array]) -> bool:
        """Whether the operand to blame was in an earlier dtype error, which says enough of it."""
        # Most programs compute in Float32, so another dtype is the likely slip.
        computed = {
            array for array in operands if array.dtype is not Float32
        } - self.target.parameters
        earlier = self.findings.miscast
        if all(earlier.get(array, self.context) is self.context for array in computed):
            earlier |= dict.fromkeys(computed, self.context)
            return False
        self.findings.false_positives |= {(self.context.line, code) for code in _MISMATCH_CODES}
        return True

    def has_call_failed(self) -> bool:
        """Whether the outermost call has raised already, so that it would not get this far."""
        return any(found.calls[:1] == self.calls[:1] for found in self.findings.refutations())

    def _consider_flags(self, finding: Finding) -> Finding:
        """Adjust an error under a test such as `if self.residual:`, which may imply equal sizes."""
        facts = (fact for (serial, _), fact in self.state.facts.items() if serial == self.serial)
        tests = (fact.test for fact in facts if fact.is_flag)
        flags = [test for test in tests if isinstance(test, NameExpr | MemberExpr)]
        if not flags or finding.code is not SHAPE or " differ" not in finding.message:
            return finding
        flag = flags[-1]
        name = get_member_expr_fullname(flag) if isinstance(flag, MemberExpr) else flag.name
        hint = (
            f'If "{name}" stands for a test of these sizes, make that test here, '
            "as in `if x.shape == y.shape:`, or assert it."
        )
        # A constructor may have set a field from the sizes, which only real calls can show.
        provisional = finding.provisional or isinstance(flag, MemberExpr)
        return finding._replace(notes=finding.notes or (hint,), provisional=provisional)

    @contextmanager
    def at(self, context: Context) -> Iterator[None]:
        """Report a rule's error at `context`, and continue after the block."""
        self.settle()
        before, self.context = self.context, context
        try:
            yield
        except RuleError as error:
            self.fail(error)
        finally:
            self.settle()
            self.context = before

    @contextmanager
    def isolated(self) -> Iterator[Findings]:
        """Collect the block's findings separately, for the caller to merge or discard."""
        self.settle()
        kept, self.target.findings = self.findings, Findings()
        try:
            yield self.findings
        finally:
            provisional = self.target.evidence.provisional
            self.settle()
            self.target.findings, self.target.evidence.provisional = kept, provisional
