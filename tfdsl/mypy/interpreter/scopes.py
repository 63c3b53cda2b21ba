"""Finds where a scope assigns and mutates variables, to decide which ones a closure can rely on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from mypy import nodes
from mypy.nodes import Block, Expression, FuncDef, NameExpr, Statement, SymbolNode

from tfdsl.mypy.adapter.internals import expressions_in, syntax_key
from tfdsl.mypy.semantics.containers import MUTATORS


def _blocks(s: Statement) -> list[Block | None]:
    if isinstance(s, nodes.IfStmt):
        return [*s.body, s.else_body]
    if isinstance(s, nodes.ForStmt | nodes.WhileStmt):
        return [s.body, s.else_body]
    if isinstance(s, nodes.TryStmt):
        return [s.body, *s.handlers, s.else_body, s.finally_body]
    if isinstance(s, nodes.MatchStmt):
        return list(s.bodies)
    return [s.body] if isinstance(s, nodes.WithStmt) else []


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Yield the statements of one scope, including those in nested blocks."""
    for statement in body:
        yield statement
        for block in _blocks(statement):
            if block is not None and not block.is_unreachable:
                yield from walk(block.body)


def functions_in(s: Statement) -> Iterator[FuncDef]:
    """Yield the functions that a statement defines: itself, its overloads, or its methods."""
    if isinstance(s, FuncDef):
        yield s
    elif isinstance(s, nodes.Decorator):
        yield s.func
    elif isinstance(s, nodes.OverloadedFuncDef):
        for item in [*s.items, *([s.impl] if s.impl else [])]:
            yield from functions_in(item)
    elif isinstance(s, nodes.ClassDef):
        for statement in walk(s.defs.body):
            yield from functions_in(statement)


def _targets(s: Statement) -> list[Expression | None]:
    if isinstance(s, nodes.AssignmentStmt):
        return [] if isinstance(s.rvalue, nodes.TempNode) else list(s.lvalues)
    if isinstance(s, nodes.OperatorAssignmentStmt):
        return [s.lvalue]
    if isinstance(s, nodes.ForStmt):
        return [s.index]
    if isinstance(s, nodes.DelStmt):
        return [s.expr]
    return list(s.target) if isinstance(s, nodes.WithStmt) else []


def _variables(target: Expression | None) -> Iterator[SymbolNode]:
    if isinstance(target, NameExpr) and target.node is not None:
        yield target.node
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        for item in target.items:
            yield from _variables(item)
    elif isinstance(target, nodes.StarExpr):
        yield from _variables(target.expr)


def _owners(e: Expression | None, *, is_part: bool = False) -> Iterator[SymbolNode]:
    """Yield the variables that hold the objects of which `e` names an item or a field."""
    if isinstance(e, nodes.TupleExpr | nodes.ListExpr):
        for item in e.items:
            yield from _owners(item)
    elif isinstance(e, nodes.IndexExpr | nodes.MemberExpr):
        yield from _owners(e.base if isinstance(e, nodes.IndexExpr) else e.expr, is_part=True)
    elif is_part:
        yield from _variables(e)


def names_in(statement: Statement) -> set[SymbolNode]:
    return {e.node for e in expressions_in(statement) if isinstance(e, NameExpr) and e.node}


def _atoms(test: Expression) -> Iterator[Hashable]:
    if isinstance(test, nodes.UnaryExpr) and test.op == "not":
        yield from _atoms(test.expr)
    elif isinstance(test, nodes.OpExpr) and test.op in ("and", "or"):
        yield from (*_atoms(test.left), *_atoms(test.right))
    elif (key := syntax_key(test)) is not None:
        yield key


def is_tested_again(first: nodes.IfStmt, rest: Sequence[Statement]) -> bool:
    """Whether the statements after an `if` make one of its tests again."""
    atoms = {atom for test in first.expr for atom in _atoms(test)}
    if not atoms:
        return False
    tests = [test for s in walk(rest) if isinstance(s, nodes.IfStmt) for test in s.expr]
    found = (e for statement in rest for e in expressions_in(statement))
    tests += [e.cond for e in found if isinstance(e, nodes.ConditionalExpr)]
    return any(atom in atoms for test in tests for atom in _atoms(test))


def assignments(body: Iterable[Statement]) -> dict[SymbolNode, list[Statement]]:
    found = defaultdict(list)
    for statement in walk(body):
        for target in _targets(statement):
            for variable in _variables(target):
                found[variable].append(statement)
    return dict(found)


def _mutations(statements: list[Statement], trees: list[Statement]) -> list[tuple[int, SymbolNode]]:
    """Return the line and the variable of each assignment to a part, and each mutating call."""
    found = [(s.line, v) for s in statements for target in _targets(s) for v in _owners(target)]
    members = (e for tree in trees for e in expressions_in(tree) if isinstance(e, nodes.MemberExpr))
    return found + [(e.line, v) for e in members if e.name in MUTATORS for v in _owners(e)]


class Scope:
    def __init__(self, body: list[Statement]) -> None:
        self._body = body

    @cached_property
    def _assigned(self) -> dict[SymbolNode, list[Statement]]:
        return assignments(self._body)

    @cached_property
    def _changed(self) -> dict[SymbolNode, int]:
        """The last line that mutates the object in each variable, or one inside that object."""
        statements = [*walk(self._body), *(s for body in self._nested_bodies for s in body)]
        return {
            variable: line
            for line, variable in sorted(
                _mutations(statements, self._body), key=lambda pair: pair[0]
            )
        }

    @cached_property
    def shared(self) -> set[SymbolNode]:
        """The variables whose objects a function that is defined here mutates."""
        statements = [statement for body in self._nested_bodies for statement in body]
        return {variable for _, variable in _mutations(statements, statements)}

    def is_mutated_after(self, variable: SymbolNode, line: int) -> bool:
        return self._changed.get(variable, -1) >= line

    @cached_property
    def _nested_bodies(self) -> list[list[Statement]]:
        bodies = []
        pending = [f for statement in walk(self._body) for f in functions_in(statement)]
        while pending:
            bodies.append(list(walk(pending.pop().body.body)))
            pending += [f for statement in bodies[-1] for f in functions_in(statement)]
        return bodies

    @cached_property
    def volatile(self) -> set[SymbolNode]:
        """The variables that a nested function assigns, which may therefore change at any call."""
        found: set[SymbolNode] = set()
        for statements in self._nested_bodies:
            outer = (s for s in statements if isinstance(s, nodes.GlobalDecl | nodes.NonlocalDecl))
            names = {name for statement in outer for name in statement.names}
            if names:
                found |= {
                    variable for variable in assignments(statements) if variable.name in names
                }
        return found

    def is_final_after(self, variable: SymbolNode, line: int, *, mutable: bool) -> bool:
        last = max((s.line for s in self._assigned.get(variable, ())), default=0)
        return last < line and not (mutable and self._changed.get(variable, 0) >= line)

    @cached_property
    def _in_loops(self) -> set[SymbolNode]:
        loops = (s for s in walk(self._body) if isinstance(s, nodes.ForStmt | nodes.WhileStmt))
        return set(assignments(loops))

    def is_constant(self, variable: SymbolNode, *, mutable: bool) -> bool:
        once = len(self._assigned.get(variable, ())) <= 1 and variable not in self._in_loops
        return once and not (mutable and variable in self._changed)
