"""Tracks the cells that a kernel has run, and finds those that a new cell depends on."""

import ast
import symtable
from collections.abc import Iterator
from typing import NamedTuple

from tfdsl.mypy.frontends.notebooks import as_python


class Cell(NamedTuple):
    source: str
    # The globals that the cell reads when it runs, and that its functions read when called.
    reads: frozenset[str]
    reads_later: frozenset[str]
    # The globals that the cell may bind, always binds, and may mutate in place.
    changes: frozenset[str]
    binds: frozenset[str]
    mutates: frozenset[str] = frozenset()


def _globals_in(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for child in table.get_children():
        yield from (symbol for symbol in child.get_symbols() if symbol.is_global())
        yield from _globals_in(child)


def _bound_names(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield statement.name
        case ast.Import() | ast.ImportFrom():
            yield from (alias.asname or alias.name for alias in statement.names)
        case ast.Assign() | ast.AnnAssign(value=ast.expr()):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = (node for target in targets for node in ast.walk(target))
            yield from (
                n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
            )


def _read_names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target.id


def _mutated_names(tree: ast.Module) -> Iterator[str]:
    """Yield names that may be mutated: by item, attribute or method, or as an argument."""
    for node in ast.walk(tree):
        targets: list[ast.expr] = []
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets = [node.value]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            targets = [node.func.value]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            targets = node.value.args
        for target in targets:
            while isinstance(target, ast.Subscript | ast.Attribute):
                target = target.value
            if isinstance(target, ast.Name):
                yield target.id


def read_cell(text: str) -> Cell | None:
    """Analyze the names that a cell uses. Return None if it is not valid Python."""
    try:
        source = as_python(text)
        tree, table = ast.parse(source), symtable.symtable(source, "cell", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    inner = list(_globals_in(table))
    written = {
        s.get_name() for s in (*table.get_symbols(), *inner) if s.is_assigned() or s.is_imported()
    }
    later = {symbol.get_name() for symbol in inner}
    reads, binds = set[str](), set[str]()
    for statement in tree.body:
        reads |= set(_read_names(statement)) - binds
        binds.update(_bound_names(statement))
    # Exclude the local variables of the cell's functions.
    reads &= later | set(table.get_identifiers())
    sets = reads, later, written | binds, binds - {"*"}, set(_mutated_names(tree))
    return Cell(source, *map(frozenset, sets))


def unknown_cell(names: frozenset[str]) -> Cell:
    """Return a cell that makes these names unknown."""
    names = frozenset(filter(str.isidentifier, names))
    source = "\n".join(f"{name}: _Any = _unknown" for name in sorted(names))
    return Cell(source, frozenset(), frozenset(), names, names)


def _only_imports(cell: Cell) -> Cell:
    imports = (s for s in ast.parse(cell.source).body if isinstance(s, ast.Import | ast.ImportFrom))
    kept = read_cell("\n".join(map(ast.unparse, imports)))
    assert kept is not None
    return kept


class History:
    def __init__(self) -> None:
        self._cells: list[Cell] = []
        self._imported: frozenset[str] = frozenset()

    def add(self, cell: Cell, *, is_whole: bool) -> None:
        imports = _only_imports(cell)
        self._imported = (self._imported - cell.changes) | imports.changes
        # `td.run(x)` does not mutate `td`.
        mutated = cell.mutates - self._imported
        if is_whole:
            self._cells.append(cell._replace(changes=cell.changes | mutated))
        else:
            # The cell failed, so any name that it binds or mutates is now unknown.
            self._cells += [imports, unknown_cell((cell.changes | mutated) - self._imported)]

    def dependencies(self, cell: Cell, live: Cell) -> list[Cell]:
        """Return the cells that define the names that `cell` uses, in the order they ran."""
        deferred = cell.reads_later
        while True:
            needed, found = {"*", *cell.reads, *deferred}, []
            for earlier in reversed([*self._cells, live]):
                if earlier.changes & needed:
                    found.append(earlier)
                    needed = (needed - earlier.binds) | earlier.reads | earlier.reads_later
            # A function reads its globals when called, so a later cell may bind them.
            more = deferred.union(*(each.reads_later for each in found))
            if more == deferred:
                return found[::-1]
            deferred = more
