"""Interprets a module that mypy has checked: first its top level, then each function."""

import hashlib
import importlib
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from attrs import evolve
from mypy.nodes import Decorator, FuncDef, MypyFile, SymbolNode, SymbolTableNode
from mypy.types import Instance, TupleType, Type, get_proper_type

import tfdsl as td
from tfdsl.mypy.adapter.annotations import dims_of, imports_tfdsl
from tfdsl.mypy.adapter.findings import UNKNOWN_SHAPE
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.adapter.internals import CheckedModule, MypyAdapter, has_body
from tfdsl.mypy.domain.forms import patterns_in, read_type
from tfdsl.mypy.domain.values import UNKNOWN, Array, Value, is_mutable
from tfdsl.mypy.interpreter.expressions import evaluate
from tfdsl.mypy.interpreter.functions import check_function
from tfdsl.mypy.interpreter.reveal import describe
from tfdsl.mypy.interpreter.scopes import Scope, functions_in, walk
from tfdsl.mypy.interpreter.statements import Interpreter
from tfdsl.mypy.semantics.frame import MAX_STEPS, Frame, OutOfStepsError, Target


@cache
def fingerprint() -> str:
    """Hash tfdsl's source. mypy's cache notices changes to the plugin's file but not to a rule."""
    sources = sorted(Path(td.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def mentions_raw(tree: MypyFile) -> bool:
    """Whether a module may use `td.raw`, whose stub is too large to load for every module."""
    if tree.fullname.partition(".")[0] == "tfdsl" or not imports_tfdsl(tree):
        return False
    path = Path(tree.path)
    return not path.is_file() or re.search(rb"\.\s*raw\b", path.read_bytes()) is not None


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


def _uses_tfdsl(module: CheckedModule, functions: list[FuncDef]) -> bool:
    return (
        imports_tfdsl(module.tree)
        or any(patterns_in(read_type(function.type)) for function in functions)
        or any(map(_is_tfdsl_type, set(module.types.values())))
    )


class _Globals:
    """The module's global variables whose values its functions can rely on."""

    def __init__(self, tree: MypyFile) -> None:
        self.scope = Scope(tree.defs)
        self.frame: Frame | None = None

    def lookup(self, target: Target, variable: SymbolNode) -> tuple[bool, Value]:
        value = self.frame.state.values.get(variable, UNKNOWN) if self.frame else UNKNOWN
        if self.frame is None or value is UNKNOWN or variable in self.scope.volatile:
            return False, UNKNOWN
        target.reads |= self.frame.target.reads
        if not self.scope.is_constant(variable, mutable=is_mutable(value)):
            return False, UNKNOWN
        if isinstance(value, Array) and not value.lost:
            value = evolve(value, origin=None)
        return True, value


class ModuleChecker:
    def __init__(self, mypy: MypyAdapter, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self._mypy = mypy
        self._lookup = lookup
        # Kept only for the daemon, which returns to a module to recheck part of it.
        self._globals: dict[str, _Globals] = {}

    def check(self, tree: MypyFile, only: Iterable[FuncDef | MypyFile] | None = None) -> set[str]:
        """Check a module, or `only` some targets. Return the modules that the result depends on."""
        module = self._mypy.take_checked(tree)
        # Skip tfdsl itself: its ops are rules, and handle shapes that no annotation can state.
        if module is None or tree.fullname.partition(".")[0] == "tfdsl":
            return set()
        defined = dict.fromkeys(f for s in walk(tree.defs) for f in functions_in(s))
        functions = [function for function in defined if not _is_generated(function)]
        nodes: list[FuncDef | MypyFile] = [tree, *functions]
        if only is None:
            self._mypy.forget_markers(tree.fullname)
            self._globals.pop(tree.fullname, None)
        else:
            due = set(only)
            nodes = [node for node in nodes if node in due]
        signatures: dict[SymbolNode, Value] = {}
        targets = {
            node: Target(node, module.types, evaluate, self._lookup, signatures) for node in nodes
        }
        if _uses_tfdsl(module, functions):
            # The models import td.data, td.io and td.train, which a cached run never needs.
            importlib.import_module("tfdsl.mypy.models")
            _allow_empty_bodies(module, tree)
            known = self._globals.get(tree.fullname) or _Globals(tree)
            for target in targets.values():
                with module.reporting(target.node):
                    _check(module, target, known)
            if self._mypy.is_daemon:
                self._globals[tree.fullname] = known
                if only is None:
                    module.recount_ignores()
        self._mypy.watch(tree, {node: target.reads for node, target in targets.items()})
        names = {name for target in targets.values() for name in target.reads}
        return {name.rsplit(".", depth)[0] for name in names for depth in (1, 2)}


def _allow_empty_bodies(module: CheckedModule, tree: MypyFile) -> None:
    """Drop mypy's `empty-body` error for functions whose decorator supplies the body."""
    importers = td.io.from_tensorflow, td.io.import_function, td.io.import_saved_model
    decorators = set(map(fullname, (td.pure_op, td.build_op, *importers)))
    pending = list(tree.defs) if module.has_error("empty-body") else []
    while pending:
        for statement in walk([pending.pop()]):
            pending += [inner for f in functions_in(statement) for inner in f.body.body]
            for call in statement.decorators if isinstance(statement, Decorator) else ():
                if getattr(getattr(call, "callee", None), "fullname", "") in decorators:
                    module.remove_errors(statement.func.line, ["empty-body"])  # type: ignore[attr-defined]


def _check(module: CheckedModule, target: Target, known: _Globals) -> None:
    node = target.node
    try:
        if isinstance(node, MypyFile):
            frame = Frame(target, volatile=lambda: known.scope.volatile)
            known.frame = None
            state = Interpreter(frame, lambda frame, definition: None).block(node.defs, frame.state)
            frame.state, known.frame = state or frame.state, frame
        else:
            enclosing = known.frame.state.names if known.frame else Frame(target).state.names
            frame, _ = check_function(target, node, lambda v: known.lookup(target, v), enclosing)
    except OutOfStepsError:
        message = f"Shapes here are not checked, since inferring them takes over {MAX_STEPS} steps"
        hint = "Move an inner loop to a function of its own."
        module.report(node, UNKNOWN_SHAPE, message, [hint])
        return
    except Exception as error:
        # A plugin bug in one function must not cost the user the rest of mypy's results.
        if module.options.show_traceback:
            raise
        module.note(node, f"Shapes here are not checked, because of a bug in tfdsl: {error!r}")
        return
    frame.findings.report(module)
    for expression, value in frame.revealed.items():
        for note in module.revealed(expression) if expression in module.types else ():
            text = describe(value, module.types[expression], module.type_text)
            note.message = f'Revealed type is "{text}"'
