"""The modules whose bodies are known, and the checks of their functions, made on demand."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath

from mypy.nodes import (
    Expression,
    FuncDef,
    MypyFile,
    Statement,
    SymbolNode,
    SymbolTableNode,
    TypeInfo,
    Var,
)

from tfdsl.mypy.adapter.findings import KEY_REUSE, UNKNOWN_SHAPE, Report
from tfdsl.mypy.adapter.internals import VERSION, CheckedModule
from tfdsl.mypy.domain.forms import forget_types
from tfdsl.mypy.domain.instances import instantiate, variable_form
from tfdsl.mypy.domain.objects import can_change, reachable
from tfdsl.mypy.domain.values import UNKNOWN, Arguments, NameEnv, TypedFunction, Value
from tfdsl.mypy.interpreter import construction, expressions, following, functions
from tfdsl.mypy.interpreter.modules import Module, class_assignment
from tfdsl.mypy.interpreter.scopes import Scope
from tfdsl.mypy.interpreter.statements import Interpreter
from tfdsl.mypy.semantics.classes import has_hooks
from tfdsl.mypy.semantics.frame import Frame, Target
from tfdsl.mypy.semantics.mutation import forget_shared
from tfdsl.mypy.semantics.signatures import own_defaults
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.sizes import Symbol


def is_installed(module: str, path: str) -> bool:
    """Whether a module is a library's, and so no part of the program that is being checked."""
    in_environment = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)
    return in_environment or path.endswith(".pyi") or module.partition(".")[0] == "tfdsl"


def _run_decorators(frame: Frame, definition: Statement) -> None:
    """A decorator of the program's own may register what it is given in a variable."""
    decorators = getattr(definition, "decorators", ())
    names = (getattr(getattr(item, "callee", item), "fullname", "") for item in decorators)
    if not all(map(frame.target.program.is_library, names)):
        forget_shared(frame)


class Program:
    def __init__(self, *, is_counted: bool, catches_bugs: bool) -> None:
        self._is_counted, self.catches_bugs = is_counted, catches_bugs
        self.records_values = False
        self.modules: dict[str, Module] = {}
        self.signatures: dict[SymbolNode, Value] = {}
        # The modules that others may follow calls into.
        self._shared: set[str] = set()
        self._nested: dict[SymbolNode, tuple[Report, set[Symbol]]] = {}
        # The methods of each name, by module.
        self._methods: dict[str, dict[str, list[FuncDef]]] = {}
        self._trees: Mapping[str, MypyFile] = {}
        self._lookup: Callable[[str], SymbolTableNode | None] = lambda fullname: None
        # The module whose function is being checked, innermost last.
        self._checking: list[Module] = []

    evaluate = staticmethod(expressions.evaluate)

    @property
    def is_thorough(self) -> bool:
        """Whether to make the checks that can leave a demand unproved, but never refute one."""
        enabled = self._checking[-1].checked.options.enabled_error_codes
        return self._is_counted or UNKNOWN_SHAPE in enabled

    @property
    def is_strict(self) -> bool:
        """Whether `unknown-shape` or `key-reuse` was asked for."""
        return bool(
            {UNKNOWN_SHAPE, KEY_REUSE} & self._checking[-1].checked.options.enabled_error_codes
        )

    def set_modules(
        self, trees: Mapping[str, MypyFile], lookup: Callable[[str], SymbolTableNode | None]
    ) -> None:
        self._trees, self._lookup = trees, lookup

    def lookup(self, fullname: str) -> SymbolTableNode | None:
        return self._lookup(fullname)

    def add(self, checked: CheckedModule, *, is_shared: bool) -> Module:
        """Add a module or replace it, and forget the results that depended on its old text."""
        name = checked.tree.fullname
        if checked.options.fine_grained_incremental:
            # The daemon keeps a definition's node when its signature changes.
            self.signatures.clear()
            forget_types()
        self.remove(name)
        self._shared |= {name} if is_shared else set()
        module = self.modules[name] = Module(checked)
        for method, found in module.methods.items():
            self._methods.setdefault(method, {})[name] = found
        return module

    def remove(self, name: str) -> None:
        if (removed := self.modules.pop(name, None)) is None:
            return
        for method in removed.methods:
            del self._methods[method][name]
        for module in [m for m in self.modules.values() if name in self.uses(m.name)]:
            module.forget_results()
        self._shared.discard(name)
        is_current = {m.name for m in self.modules.values() if m.reports}
        self._nested = {f: x for f, x in self._nested.items() if x[0].module in is_current}

    def uses(self, name: str) -> set[str]:
        """Return the other modules whose bodies the results for one depend on."""
        found, pending = set[str](), [name]
        while pending:
            module = self.modules.get(pending.pop())
            new = module.uses - found if module else set()
            found |= new
            pending += new
        return found - {name}

    def reads(self, name: str) -> set[str]:
        """Return the fullnames of the definitions that the results for a module depend on."""
        used = self.uses(name)
        modules = [self.modules[each] for each in (name, *used) if each in self.modules]
        reports = (report for module in modules for report in module.reports.values() if report)
        return {f"{each}.{VERSION}" for each in used}.union(*(report.reads for report in reports))

    def check(self, name: str) -> list[Report]:
        """Check a module's top level, and then each of its functions."""
        module = self.modules[name]
        if not module.uses_tfdsl:
            return []
        self._check_top(module)
        reports = [
            module.reports[module.checked.tree],
            *(self._check(module, f) for f in module.functions),
        ]
        return [report for report in reports if report is not None]

    def _check_top(self, module: Module) -> None:
        tree = module.checked.tree
        if module.top is not None:
            return
        # The models import td.data, td.io and td.train, which a cached run never needs.
        importlib.import_module("tfdsl.mypy.models")
        frame = module.top = Frame(
            Target(tree, self), module, volatile=lambda: module.scope.volatile
        )

        def body() -> None:
            end = Interpreter(frame, _run_decorators).block(tree.defs, frame.state)
            frame.state = end or frame.state

        self._checking.append(module)
        try:
            report = functions.run_check(frame, body, catches=self.catches_bugs)
        finally:
            self._checking.pop()
        module.reports = ({} if module.was_early else module.reports) | {tree: report}

    def _check(self, module: Module, function: FuncDef) -> Report | None:
        self._check_top(module)
        if function not in module.reports:
            module.reports[function] = None
            names = (
                module.top.state.names
                if module.top and module.checked.tree in module.reports
                else Binding()
            )
            self._checking.append(module)
            try:
                module.reports[function] = functions.check_function(self, module, function, names)[
                    0
                ]
            finally:
                self._checking.pop()
        return module.reports[function]

    def _module_named(self, fullname: str) -> str | None:
        while fullname and fullname not in self._trees:
            fullname = fullname.rpartition(".")[0]
        return fullname or None

    def _owner(self, fullname: str) -> Module | None:
        """Return the module that defines a name, if the one being checked may look into it."""
        name, current = self._module_named(fullname), self._checking[-1]
        if name is None or name == current.name:
            return current if name else None
        if name not in self._shared or name not in self._trees:
            return None
        current.uses.add(name)
        return self.modules[name]

    def is_library(self, fullname: str) -> bool:
        name = self._module_named(fullname)
        return name is not None and is_installed(name, self._trees[name].path)

    def module_of(self, function: FuncDef) -> Module | None:
        module = self._owner(function.fullname)
        return module if module and function in module.functions else None

    def report_of(self, function: FuncDef) -> Report | None:
        """Return the result of a function's check for all sizes, if it has one yet."""
        module = self.module_of(function)
        if module is not None and module.uses_tfdsl:
            return self._check(module, function)
        return self._nested[function][0] if function in self._nested else None

    def add_nested(self, report: Report, shared: set[Symbol]) -> None:
        self._nested[report.node] = report, shared

    def shared_names(self, function: FuncDef) -> set[Symbol]:
        return self._nested[function][1] if function in self._nested else set()

    def scope_of(self, function: FuncDef) -> Scope:
        scopes = (self.module_of(function) or self._checking[-1]).scopes
        if function not in scopes:
            scopes[function] = Scope(function.body.body)
        return scopes[function]

    def scope(self, frame: Frame) -> Scope:
        if isinstance(frame.function, FuncDef):
            return self.scope_of(frame.function)
        return (
            frame.source.scope
            if frame.function is None and isinstance(frame.source, Module)
            else Scope([])
        )

    def volatile(self, function: FuncDef) -> Callable[[], set[SymbolNode]]:
        scope = self.scope_of(function)
        return lambda: scope.volatile

    def methods_named(self, name: str) -> list[FuncDef]:
        current = self._checking[-1].name
        found = self._methods.get(name, {})
        return [
            f
            for module in found
            if module == current or module in self._shared
            for f in found[module]
        ]

    def follow(
        self, frame: Frame, function: TypedFunction, arguments: Arguments, names: NameEnv
    ) -> tuple[bool, Value]:
        return following.follow(self, frame, function, arguments, names)

    def define_closure(self, frame: Frame, statement: Statement) -> None:
        functions.define_closure(self, frame, statement)

    def construct(self, frame: Frame, info: TypeInfo, arguments: Arguments) -> Value:
        return construction.construct(frame, info, arguments, partial(self._read_field, frame))

    def _read_field(
        self, frame: Frame, info: TypeInfo, name: str
    ) -> tuple[construction.FieldOptions, Callable[[Expression], Value]] | None:
        owner = next((base for base in info.mro if name in base.names), None)
        module = None if owner is None else self._owner(owner.fullname)
        value = class_assignment(owner, name) if owner and module else None
        if module is None or value is None:
            return None
        return construction.field_options(value), partial(self._evaluate_in, frame, module)

    def _evaluate_in(self, frame: Frame, module: Module, expression: Expression) -> Value:
        """Evaluate a default, which sees only its module's constants."""
        inner = Frame(frame.target, module, None, None, frame, frame.calls)
        if len([*frame.stack()]) > following.MAX_DEPTH:
            return UNKNOWN
        with frame.isolated() as found:
            value = inner.evaluate(expression)
        frame.findings.references |= found.references
        return value

    def class_default(self, frame: Frame, info: TypeInfo, name: str) -> Value:
        """Return what the body of a class assigns to an attribute, unless that may be changed."""
        variable, found = info[name].node, self._read_field(frame, info, name)
        module, constants = self._owner(info.fullname), frame.target.constants
        if (
            variable is None
            or found is None
            or found[0].default is None
            or info.is_enum
            or has_hooks(info)
        ):
            return UNKNOWN
        if module is None or not module.scope.is_constant(info, mutable=True):
            return UNKNOWN
        if variable not in constants:
            constants[variable] = found[1](found[0].default)
        return constants[variable]

    def defaults(self, frame: Frame, function: TypedFunction) -> dict[str, Value]:
        definition = function.definition
        if definition is None or function.defaults is not None:
            given = function.defaults or {}
        elif function.library:
            return own_defaults(definition.fullname) if function.keeps_shapes else {}
        elif (module := self.module_of(definition)) is not None:
            pairs = ((a.variable.name, a.initializer) for a in definition.arguments)
            given = {name: self._evaluate_in(frame, module, x) for name, x in pairs if x}
        else:
            return {}
        # A default is made once, so an earlier call may have changed it.
        if definition is None or not any(map(can_change, given.values())):
            return given
        report, scope = self.report_of(definition), self.scope_of(definition)
        variables = [argument.variable for argument in definition.arguments]
        changed = {
            v.name
            for v in variables
            if (report and report.has_effects) or scope.is_mutated_after(v, 0)
        }
        return {
            name: UNKNOWN if name in changed and can_change(x) else x for name, x in given.items()
        }

    def global_value(self, frame: Frame, variable: SymbolNode) -> tuple[bool, Value]:
        """Return whether more than its type is known of a module's variable, and its value."""
        if not isinstance(variable, Var):
            return False, UNKNOWN
        if variable.info:
            return (
                value := self.class_default(frame, variable.info, variable.name)
            ) is not UNKNOWN, value
        module = self._owner(variable.fullname)
        if module is None or variable.final_value is not None:
            return False, UNKNOWN
        self._check_top(module)
        assert module.top is not None
        state, slot = module.top.state, (module.top.serial, variable)
        value = state.snapshot(state.values.get(slot, UNKNOWN))
        frame.target.reads |= module.top.target.reads
        is_mutable = any(map(can_change, reachable(value)))
        if variable in module.scope.volatile or not module.scope.is_constant(
            variable, mutable=is_mutable
        ):
            # Only a call from the top level knows its value. Otherwise its annotation is all.
            frame.target.effects += 1
            return True, instantiate(variable_form(variable), NameEnv())
        module.was_early |= slot not in state.values and module.checked.tree not in module.reports
        frame.target.effects += is_mutable
        return value is not UNKNOWN, value
