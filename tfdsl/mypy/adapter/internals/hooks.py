"""What the plugin's hooks need of mypy's state: its analyzer, its types and its messages."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from mypy import build, errorcodes
from mypy.checker import FineGrainedDeferredNode
from mypy.checker_state import checker_state
from mypy.errorcodes import ErrorCode
from mypy.literals import literal_hash
from mypy.nodes import (
    GDEF,
    Context,
    Expression,
    ExpressionStmt,
    ForStmt,
    FuncDef,
    IfStmt,
    IntExpr,
    MypyFile,
    Statement,
    SymbolTableNode,
    UnaryExpr,
    Var,
    WhileStmt,
)
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext
from mypy.scope import Scope
from mypy.semanal import is_trivial_body
from mypy.server.subexpr import get_subexpressions
from mypy.types import LiteralType, Type, TypeAliasType, TypeStrVisitor

VERSION = "__tfdsl_version__"
MARKER_METHOD = "builtins.int.__invert__"
# The priority of an ordinary `import`.
PRI_MED = build.PRI_MED
expressions_in = get_subexpressions
# Returns a key that is equal for two spellings of one variable, field or test, or else None.
syntax_key = literal_hash


def expand_alias(typ: TypeAliasType) -> Type:
    """Expand an alias by one step, leaving nested aliases intact."""
    assert typ.alias is not None
    return typ._expand_once() if typ.args or typ.alias.no_args else typ.alias.target


def has_body(function: FuncDef) -> bool:
    return not is_trivial_body(function.body)


class Message(NamedTuple):
    line: int
    column: int
    code: str
    is_error: bool


class Analyzer(Protocol):
    # The statement whose annotations are being analyzed.
    statement: Statement | None


class MypyAdapter:
    """Access to the state of one mypy run or one daemon."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._semanal: Any = None
        self._checkers: dict[str, Any] = {}
        # None until mypy has begun to analyze annotations.
        self.analyzer: Analyzer | None = None
        # Whether the next hook request comes from `default_analysis`, and must get no hook.
        self.delegating = False
        # The daemon rechecks single functions without telling plugins. So each function gets a
        # marker expression, `~0`, whose hook queues `_last` to be checked after everything else.
        self._markers: dict[Context, tuple[str, FuncDef | MypyFile]] = {}
        self._last = UnaryExpr("~", IntExpr(0))
        self._due: dict[FuncDef | MypyFile, None] = {}

    @property
    def is_daemon(self) -> bool:
        return self._options.fine_grained_incremental

    def default_analysis(self, ctx: AnalyzeTypeContext) -> Type:
        """Analyze the type as mypy would without the plugin's hook."""
        api: Any = ctx.api
        if hasattr(api.api, "statement"):
            self.analyzer = self._semanal = api.api
        self.delegating = True
        result: Type = api.visit_unbound_type_nonoptional(ctx.type, False)
        return result

    @property
    def module(self) -> MypyFile:
        module: MypyFile = self._semanal.cur_mod_node
        return module

    def resolve(self, name: str, context: Context) -> SymbolTableNode | None:
        found: SymbolTableNode | None = self._semanal.lookup_qualified(name, context, True)
        return found

    @staticmethod
    def reread_on_change(ctx: AnalyzeTypeContext, fullname: str) -> None:
        api: Any = ctx.api
        api.aliases_used.add(fullname)

    def capture_checker(self) -> None:
        checker: Any = checker_state.type_checker
        if checker is not None:
            self._checkers[checker.tree.fullname] = checker

    def take_checked(self, tree: MypyFile) -> CheckedModule | None:
        """Return a module that mypy has just checked, or None if its errors are ignored."""
        checker = self._checkers.pop(tree.fullname, None)
        errors = self._semanal.errors
        if tree.is_stub or tree.path in errors.ignored_files:
            return None
        # No hook sees the checker of a module that has no call, operator or attribute.
        if checker is None or checker.tree is not tree:
            return CheckedModule(tree, {}, errors, self._options.clone_for_module(tree.fullname))
        # mypy clears its own map when it has finished the module.
        return CheckedModule(tree, dict(checker._type_maps[0]), errors, checker.options)

    def keep_body(self, keep: bool) -> None:
        """Say whether mypy must keep the syntax of the module that it is finishing."""
        if not self.is_daemon:
            self._options.preserve_asts = keep

    def stamp(self, tree: MypyFile, version: int) -> None:
        """Give a module a symbol that changes with its text, so the daemon notices any edit."""
        fallback = self._semanal.named_type("builtins.int")
        variable = Var(VERSION, LiteralType(version, fallback))
        variable._fullname = f"{tree.fullname}.{VERSION}"
        tree.names[VERSION] = SymbolTableNode(
            GDEF, variable, module_public=False, module_hidden=True
        )

    def watch(self, tree: MypyFile, targets: Mapping[FuncDef | MypyFile, set[str]]) -> None:
        """Make the daemon recheck each target, and reach its marker, when its names change."""
        if not self.is_daemon:
            return
        for target, names in targets.items():
            tree.alias_deps[target.fullname].update(names)
            if isinstance(target, FuncDef) and not has_body(target):
                continue
            body = tree.defs if isinstance(target, MypyFile) else target.body.body
            if not (body and getattr(body[0], "expr", None) in self._markers):
                marker = UnaryExpr("~", IntExpr(0))
                self._markers[marker] = tree.fullname, target
                body.insert(0, ExpressionStmt(marker))

    def forget_markers(self, module: str) -> None:
        self._markers = {key: at for key, at in self._markers.items() if at[0] != module}

    def rechecked(self, marker: Context) -> tuple[MypyFile, list[FuncDef | MypyFile]] | None:
        """Record a marker that the daemon reached. At the last, return the rechecked targets."""
        checker: Any = checker_state.type_checker
        if marker is self._last and checker.pass_num > checker.last_pass:
            due, self._due = list(self._due), {}
            return checker.tree, due
        if marker is self._last or (marker in self._markers and not self._due):
            module = MypyFile([ExpressionStmt(self._last)], [])
            checker.deferred_nodes.append(FineGrainedDeferredNode(module, None))
        if marker in self._markers:
            self._due[self._markers[marker][1]] = None
        return None


def _last_line(context: Context) -> int:
    is_block = isinstance(context, FuncDef | MypyFile | ForStmt | IfStmt | WhileStmt)
    return context.line if is_block else context.end_line or context.line


class CheckedModule:
    """A module that mypy has checked, with its inferred types and its messages."""

    def __init__(
        self, tree: MypyFile, types: Mapping[Expression, Type], errors: Any, options: Options
    ) -> None:
        self.tree = tree
        self.types = types
        self.options = options
        self._errors = errors
        self.read_messages()

    def read_messages(self) -> None:
        """Index the messages so far, and allow more even if mypy has printed them."""
        self._errors.flushed_files.discard(self.tree.path)
        self._by_line: dict[int, list[Any]] = {}
        for info in self._errors.error_info_map.get(self.tree.path, ()):
            self._by_line.setdefault(info.line, []).append(info)

    def messages(self, line: int) -> list[Message]:
        infos = self._by_line.get(line, ())
        codes = ((i, i.code.code if i.code else "") for i in infos)
        return [Message(line, i.column, code, i.severity == "error") for i, code in codes]

    @property
    def has_messages(self) -> bool:
        return bool(self._by_line)

    def has_error(self, code: str) -> bool:
        return any(m.code == code for line in self._by_line for m in self.messages(line))

    def is_ignored(self, line: int, codes: Collection[str]) -> bool:
        """Whether a `type: ignore` has silenced a mypy error with one of these codes."""
        used = self._errors.used_ignored_lines[self.tree.path].get(line, ())
        return any(code in codes for code in used)

    def remove_errors(self, line: int, codes: Collection[str]) -> None:
        """Remove mypy's errors with these codes from a line, along with their notes."""
        infos = self._by_line.get(line, [])
        matching = [i for i in infos if i.code and i.code.code in codes]
        gone = [i for i in matching if not i.message.startswith("Revealed")]
        gone += [i for i in infos if gone and i.code is None]
        for info in gone:
            infos.remove(info)
            self._errors.error_info_map[self.tree.path].remove(info)

    def type_text(self, typ: Type) -> str:
        return typ.accept(TypeStrVisitor(options=self.options))

    def revealed(self, context: Context) -> Iterator[Any]:
        """Yield mypy's notes for a `reveal_type`. The caller may change their `message`."""
        for info in self._by_line.get(context.line, ()):
            if info.column == context.column and info.message.startswith("Revealed type is"):
                yield info

    @contextmanager
    def reporting(self, target: FuncDef | MypyFile) -> Iterator[None]:
        """Attribute errors to `target`, so that the daemon clears them before a recheck."""
        errors, scope = self._errors, Scope()
        before = errors.file, errors.target_module, errors.options, errors.scope
        errors.set_file(self.tree.path, self.tree.fullname, self.options, scope)
        with ExitStack() as stack:
            stack.callback(errors.set_file, *before)
            stack.enter_context(scope.module_scope(self.tree.fullname))
            if isinstance(target, FuncDef):
                if target.info:
                    stack.enter_context(scope.class_scope(target.info))
                stack.enter_context(scope.function_scope(target))
            yield

    def report(
        self,
        context: Context,
        code: ErrorCode,
        message: str,
        notes: Collection[str],
        also: Collection[int] = (),
    ) -> Any:
        """Report an error, and return it unless it is ignored: on its own lines, or on `also`."""
        last = _last_line(context)
        lines = [*range(context.line, last + 1), *also]
        where = {"origin_span": lines, "end_line": last, "end_column": context.end_column}
        report = partial(self._errors.report, context.line, context.column, **where)
        error = report(message, code)
        is_shown = error in self._errors.error_info_map.get(self.tree.path, ())
        for note in notes if is_shown else ():
            report(note, code, severity="note", parent_error=error)
        return error if is_shown else None

    def add_call(self, error: Any, context: Context, message: str) -> None:
        """Add a note at a call that led to `error`, which may be in another module."""
        where = {
            "origin_span": [],
            "end_line": _last_line(context),
            "end_column": context.end_column,
        }
        self._errors.report(
            context.line, context.column, message, severity="note", parent_error=error, **where
        )

    def note(self, context: Context, message: str) -> None:
        self._errors.report(context.line, context.column, message, severity="note")

    def recount_ignores(self) -> None:
        """Find unused `type: ignore`s again, since the daemon does so before the plugin runs."""
        unused = errorcodes.UNUSED_IGNORE
        lines = [n for n, infos in self._by_line.items() if any(i.code is unused for i in infos)]
        if lines:
            for line in lines:
                self.remove_errors(line, [unused.code])
            with self.reporting(self.tree):
                self._errors.generate_unused_ignore_errors(self.tree.path)
