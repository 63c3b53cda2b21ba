"""A module whose bodies are known: its functions, its constants and its classes' defaults."""

from __future__ import annotations

from functools import cached_property

from mypy import nodes
from mypy.nodes import Expression, FuncDef, TypeInfo
from mypy.types import Instance, TupleType, Type, get_proper_type

from tfdsl.mypy.adapter.annotations import dims_of, imports_tfdsl
from tfdsl.mypy.adapter.findings import Report
from tfdsl.mypy.adapter.internals import CheckedModule, has_body
from tfdsl.mypy.domain.forms import patterns_in, read_type
from tfdsl.mypy.interpreter.scopes import Scope, functions_in, walk
from tfdsl.mypy.semantics.frame import Frame


def _is_tfdsl_type(typ: Type) -> bool:
    proper = get_proper_type(typ)
    proper = proper.partial_fallback if isinstance(proper, TupleType) else proper
    if isinstance(proper, Instance):
        return proper.type.fullname.startswith("tfdsl.") or bool(dims_of(proper.type))
    return False


def _is_generated(function: FuncDef) -> bool:
    """Whether a plugin generated this bodiless method, as the attrs plugin does for each class."""
    symbol = function.info.names.get(function.name) if function.info else None
    return symbol is not None and symbol.plugin_generated and not has_body(function)


class Module:
    def __init__(self, checked: CheckedModule) -> None:
        self.checked, self.name, self.types = checked, checked.tree.fullname, checked.types
        defined = dict.fromkeys(f for s in walk(checked.tree.defs) for f in functions_in(s))
        self.functions = {function: None for function in defined if not _is_generated(function)}
        self.uses_tfdsl = (
            imports_tfdsl(checked.tree)
            or any(patterns_in(read_type(function.type)) for function in self.functions)
            or any(map(_is_tfdsl_type, set(self.types.values())))
        )
        self.scopes: dict[FuncDef, Scope] = {}
        self.forget_results()

    def forget_results(self) -> None:
        # The result for each function and for the top level, or None while it is being checked.
        self.reports: dict[FuncDef | nodes.MypyFile, Report | None] = {}
        # The frame of the top level, from the time that its check begins.
        self.top: Frame | None = None
        # Whether a function was checked before a constant that it reads had been assigned.
        self.was_early = False
        # The other modules whose bodies these results depend on.
        self.uses: set[str] = set()

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.checked.tree.defs)

    @cached_property
    def methods(self) -> dict[str, list[FuncDef]]:
        found: dict[str, list[FuncDef]] = {}
        for function in self.functions:
            if function.info:
                found.setdefault(function.name, []).append(function)
        return found


def class_assignment(info: TypeInfo, name: str) -> Expression | None:
    """Return what the body of a class assigns to `name`, if it does so once."""
    statements = (s for s in walk(info.defn.defs.body) if isinstance(s, nodes.AssignmentStmt))
    pairs = [(target, s.rvalue) for s in statements for target in s.lvalues]
    for target, value in pairs:
        if isinstance(target, nodes.TupleExpr) and isinstance(value, nodes.TupleExpr):
            pairs += zip(target.items, value.items, strict=False)
    found = [x for target, x in pairs if isinstance(target, nodes.NameExpr) and target.name == name]
    return found[0] if len(found) == 1 else None
