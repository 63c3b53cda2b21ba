"""Collects what the plugin finds in one function, and in the calls that it follows from there."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from attrs import define, field
from mypy.errorcodes import ErrorCode
from mypy.nodes import Context, Expression, FuncDef, MypyFile

from tfdsl.shapes.errors import DTypeError, RuleError

SHAPE = ErrorCode("shape", "Check the shapes of tensors", "tfdsl")
DTYPE = ErrorCode("dtype", "Check dtypes and literals in tensor operations", "tfdsl")
KEY_REUSE = ErrorCode("key-reuse", "Check that each random key is drawn from once", "tfdsl")
UNUSED_EFFECT = ErrorCode("unused-effect", "Check that no effect is discarded", "tfdsl")
UNKNOWN_SHAPE = ErrorCode(
    "unknown-shape", "Report each demand on a shape that is unproved", "tfdsl", False
)

_SAME_NAME = re.compile(r"sizes (\w+) and \1 differ|both named (\w+)")


class Site(NamedTuple):
    module: str
    context: Context


class Call(NamedTuple):
    site: Site
    callee: str


class Finding(NamedTuple):
    code: ErrorCode
    message: str
    site: Site
    notes: tuple[str, ...] = ()
    # The calls that were followed to get here, outermost first.
    calls: tuple[Call, ...] = ()
    # Whether the sizes that differ are plain integers, so that real calls may prove them equal.
    provisional: bool = False
    # For an unproved demand: where the size or the shape became unknown.
    origin: Site | None = None

    @property
    def refutes(self) -> bool:
        return self.code is SHAPE or self.code is DTYPE


def from_error(error: RuleError, site: Site) -> Finding:
    hint = error.hint
    if match := _SAME_NAME.search(error.message):
        hint = (
            "One name has two sizes here. An int is the size in a shape string only if it is "
            f'an Annotated[Size, "{match[1] or match[2]}"], and a name that only a result has '
            "is a new size at each call."
        )
    code = DTYPE if isinstance(error, DTypeError) else SHAPE
    return Finding(code, error.message, site, (hint,) if hint else ())


@define(eq=False)
class Findings:
    """At most one finding of each kind for each node, however often the node is interpreted."""

    # By node, and by the outermost call that led there.
    errors: dict[tuple[Context, Context | None], Finding] = field(factory=dict)
    doubts: dict[Context, Finding] = field(factory=dict)
    # Each node that demands something of a shape, with its module.
    demands: dict[Context, str] = field(factory=dict)
    # A suspect op in a loop, such as a softmax over one token, may pass in a later iteration.
    suspects: dict[Context, Finding] = field(factory=dict)
    cleared: set[Context] = field(factory=set)
    # The line and code of each mypy error that arises only because mypy cannot see shapes.
    false_positives: set[tuple[int, str]] = field(factory=set)
    # The function that each expression names, and those expressions whose calls were followed.
    references: dict[Context, FuncDef] = field(factory=dict)
    followed_sites: set[Context | None] = field(factory=set)
    followed: set[FuncDef] = field(factory=set)
    # The functions that are called, or may be, without being followed.
    escaped: set[FuncDef] = field(factory=set)
    # The results of the functions defined inside this one.
    nested: list[Report] = field(factory=list)
    # The abstract value of each `reveal_type` and, if asked for, of every expression.
    values: dict[Context, Any] = field(factory=dict)
    revealed: set[Expression] = field(factory=set)
    # The computed arrays that were operands in a dtype error, each with that error's node.
    miscast: dict[object, Context] = field(factory=dict)
    # Whether a function that has an error of its own was called, so that doubts may follow from it.
    tainted: bool = False

    def add(self, finding: Finding) -> None:
        outermost = finding.calls[0].site.context if finding.calls else None
        self.errors.setdefault((finding.site.context, outermost), finding)

    def refutations(self) -> list[Finding]:
        return [finding for finding in self.errors.values() if finding.refutes]

    def merge(self, other: Findings, *, errors: bool = True) -> None:
        if errors:
            self.errors |= other.errors | self.errors
        self.doubts |= other.doubts | self.doubts
        self.suspects |= other.suspects | self.suspects
        self.values |= other.values | self.values
        self.demands |= other.demands
        self.revealed |= other.revealed
        self.cleared |= other.cleared
        self.false_positives |= other.false_positives
        self.references |= other.references
        self.followed_sites |= other.followed_sites
        self.followed |= other.followed
        self.escaped |= other.escaped
        self.nested += other.nested
        self.tainted |= other.tainted


@define(eq=False)
class Report:
    """The result of checking a function for all sizes, or of checking a module's top level."""

    node: FuncDef | MypyFile
    module: str
    findings: Findings
    # Whether it assumed a bound or an exact division, which a call's real sizes could break.
    assumes: bool = False
    # Whether it draws from a key, or reads or changes a mutable object that it did not create.
    has_effects: bool = False
    # The fullnames of the definitions that the result depends on.
    reads: set[str] = field(factory=set)
    # The message of a bug in the plugin that ended the check.
    crash: str | None = None

    @property
    def has_failed(self) -> bool:
        return any(not finding.provisional for finding in self.findings.refutations())

    @property
    def is_unproved(self) -> bool:
        return bool(self.findings.doubts or self.findings.refutations())
