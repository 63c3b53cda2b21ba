"""Finds the abstract values of a module's variables and expressions in the plugin's reports."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from mypy import nodes
from mypy.nodes import Context, Expression, FuncDef, MypyFile, NameExpr, Statement

from tfdsl.editor.results import Hint, Hover, Shaped, Span
from tfdsl.mypy.adapter.findings import Report, Site
from tfdsl.mypy.adapter.internals import expressions_in
from tfdsl.mypy.domain.forms import patterns_in, read_type
from tfdsl.mypy.domain.values import UNKNOWN, Value
from tfdsl.mypy.frontends.labels import describe, details
from tfdsl.mypy.frontends.notebooks import original_names
from tfdsl.mypy.frontends.sources import Source, Sources
from tfdsl.mypy.interpreter.modules import Module
from tfdsl.mypy.interpreter.program import Program
from tfdsl.mypy.interpreter.scopes import functions_in, walk
from tfdsl.mypy.interpreter.verdicts import with_nested

# The most calls with different shapes that one hint shows.
_MAX_CALLS = 3
Owner = FuncDef | MypyFile


def _names(target: Expression) -> Iterator[NameExpr]:
    if isinstance(target, NameExpr):
        yield target
    elif isinstance(target, nodes.StarExpr):
        yield from _names(target.expr)
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        for item in target.items:
            yield from _names(item)


def _assigned(statement: Statement) -> Iterator[tuple[nodes.RefExpr, Expression]]:
    """Yield each variable that a statement assigns, and the expression that has its value."""
    targets: list[Expression] = []
    if isinstance(statement, nodes.AssignmentStmt) and not statement.is_alias_def:
        targets = [] if isinstance(statement.rvalue, nodes.TempNode) else statement.lvalues
        yield from ((t, statement.rvalue) for t in targets if isinstance(t, nodes.MemberExpr))
    elif isinstance(statement, nodes.OperatorAssignmentStmt):
        targets = [statement.lvalue]
    elif isinstance(statement, nodes.ForStmt):
        targets = [statement.index]
    yield from ((name, name) for target in targets for name in _names(target))


def _body(owner: Owner) -> list[Statement]:
    return owner.defs if isinstance(owner, MypyFile) else owner.body.body


def _doubts(shaped: Shaped | None) -> int:
    """Rate how little a description says."""
    return 1000 if shaped is None else shaped.doubts


class Inference:
    def __init__(self, program: Program, module: Module, source: Source, sources: Sources) -> None:
        self._program, self._sources = program, sources
        self.module, self.source = module, source
        self._reports = {r.node: r for r in with_nested(filter(None, module.reports.values()))}

    @cached_property
    def owners(self) -> list[Owner]:
        """The top level and all functions, each before those inside it."""
        found: dict[Owner, None] = {self.module.checked.tree: None}
        pending = list(found)
        while pending:
            inner = [f for s in walk(_body(pending.pop())) for f in functions_in(s)]
            found |= dict.fromkeys(inner)
            pending += inner
        return [o for o in found if isinstance(o, MypyFile) or (o.line > 0 and o.end_line)]

    @cached_property
    def _callers(self) -> dict[Owner, list[Report]]:
        """For each function, the checks that have followed a call into it."""
        found: dict[Owner, list[Report]] = {}
        for module in self._program.modules.values():
            if module is self.module or self.module.name in module.uses:
                for report in with_nested(filter(None, module.reports.values())):
                    for function in report.findings.followed:
                        found.setdefault(function, []).append(report)
        return found

    def at_calls(self, owner: Owner, expression: Context) -> list[Value]:
        found = (report.findings.values for report in self._callers.get(owner, ()))
        return [values[expression] for values in found if expression in values]

    def own_value(self, owner: Owner, expression: Context) -> Value:
        report = self._reports.get(owner)
        value: Value = report.findings.values.get(expression, UNKNOWN) if report else UNKNOWN
        return value

    def values(self, owner: Owner, expression: Context) -> list[Value]:
        """Return the value for all sizes or, where that says less, the values in real calls."""
        own, called = self.own_value(owner, expression), self.at_calls(owner, expression)
        doubts = _doubts(describe(own, None, lambda site: None)) if called else 0
        better: dict[str, Value] = {}
        for value in called if doubts else ():
            shaped = describe(value, None, lambda site: None)
            if shaped is not None and _doubts(shaped) < doubts:
                better.setdefault(shaped.text, value)
        return list(better.values())[:_MAX_CALLS] or [own]

    def span(self, node: Context) -> Span:
        end = node.end_line or node.line, node.end_column or node.column
        return self.source.locate(Span("", node.line, node.column, *end))

    def _locate(self, site: Site) -> Span | None:
        module, line = self._program.modules.get(site.module), site.context.line
        if module is None or line < 1:
            return None
        return self._sources.locate(Span(module.checked.tree.path, line, 0, line, 0))

    def first_read(self, function: FuncDef, argument: nodes.Argument) -> NameExpr | None:
        """Return an expression whose value is the one that a parameter was given."""
        for statement in walk(function.body.body):
            targets = [name for name, _ in _assigned(statement)]
            is_augmented = isinstance(statement, nodes.OperatorAssignmentStmt)
            for each in expressions_in(statement):
                is_read = each not in targets or is_augmented
                if isinstance(each, NameExpr) and each.node is argument.variable and is_read:
                    return each
            if any(name.node is argument.variable for name in targets):
                break
        return None

    def _variables(self, owner: Owner) -> Iterator[tuple[Span, str, Expression]]:
        """Yield the variables that no annotation gives a shape, with what has their values."""
        for argument in owner.arguments if isinstance(owner, FuncDef) else ():
            name = argument.variable.name
            is_bare = argument.type_annotation is None and not argument.variable.is_self
            is_named = is_bare and not argument.kind.is_star() and isinstance(owner, FuncDef)
            if is_named and owner in self._callers and (read := self.first_read(owner, argument)):  # type: ignore[arg-type]
                span = self.span(argument)
                end = span.column + len(name)
                yield span._replace(end_line=span.line, end_column=end), name, read
        for statement in walk(_body(owner)):
            is_annotated = getattr(statement, "unanalyzed_type", None) is not None
            if not (is_annotated and patterns_in(read_type(getattr(statement, "type", None)))):
                for target, expression in _assigned(statement):
                    yield self.span(target), original_names(target.name), expression  # type: ignore[attr-defined]

    def _describe(self, values: Iterable[Value], expression: Expression) -> tuple[Shaped, ...]:
        typ = self.module.types.get(expression)
        return tuple(filter(None, (describe(value, typ, self._locate) for value in values)))

    def hints(self) -> list[Hint]:
        found = []
        for owner in self.owners:
            for span, name, expression in self._variables(owner):
                shaped = self._describe(self.values(owner, expression), expression)
                if shaped and name != "_" and not self.source.is_repaired(span):
                    found.append(Hint(span, name, shaped))
        return sorted(found, key=lambda hint: (hint.span.cell or 0, hint.span[1:3]))

    def owner_at(self, place: Span) -> Owner:
        """Return the innermost function around a place, or else the top level."""
        inside = (o for o in self.owners[1:] if self.span(o).overlaps(place))
        return max(inside, key=lambda owner: owner.line, default=self.owners[0])

    def hover(self, place: Span) -> Hover | None:
        """Describe the innermost expression at a place that has anything to do with shapes."""
        owner = self.owner_at(place)
        found = [(span, expression) for span, _, expression in self._variables(owner)]
        for argument in owner.arguments if isinstance(owner, FuncDef) else ():
            if read := self.first_read(owner, argument):  # type: ignore[arg-type]
                found.append((self.span(argument), read))
        found += [(self.span(each), each) for each in expressions_in(owner) if each.line > 0]
        # A span does not include its end.
        found = [p for p in found if p[0].overlaps(place) and p[0][3:5] != place[1:3]]
        found.sort(key=lambda pair: (-pair[0].line, -pair[0].column, *pair[0][3:5]))
        for span, expression in [] if self.source.is_repaired(place) else found:
            typ, values = self.module.types.get(expression), self.values(owner, expression)
            parts = ["\n\n".join(details(value, typ, self._locate, span)) for value in values]
            if any(parts):
                doubts = min(_doubts(describe(value, typ, self._locate)) for value in values)
                return Hover(span, "\n\n---\n\n".join(parts), doubts)
        return None
