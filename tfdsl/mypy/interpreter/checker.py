"""Connects the interpreter to a run of mypy: takes its modules, and adds to its messages."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from mypy.nodes import Decorator, FuncDef, MemberExpr, MypyFile
from mypy.options import Options

import tfdsl as td
from tfdsl.mypy.adapter.annotations import imports_tfdsl
from tfdsl.mypy.adapter.findings import UNKNOWN_SHAPE, Report
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.adapter.internals import CheckedModule, MypyAdapter, expressions_in
from tfdsl.mypy.adapter.overlaps import resolve_overlap
from tfdsl.mypy.interpreter.program import Program, is_installed
from tfdsl.mypy.interpreter.reveal import describe
from tfdsl.mypy.interpreter.scopes import functions_in, walk
from tfdsl.mypy.interpreter.verdicts import Verdict, Verdicts, decide, place, with_nested


@cache
def fingerprint() -> str:
    """Hash tfdsl's source. mypy's cache notices changes to the plugin's file but not to a rule."""
    sources = sorted(Path(td.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def mentions_raw(tree: MypyFile, *, has_body: bool) -> bool:
    """Whether a module may use `td.raw`, whose stub is too large to load for every module."""
    if tree.fullname.partition(".")[0] == "tfdsl" or not imports_tfdsl(tree):
        return False
    if has_body:
        return any(isinstance(e, MemberExpr) and e.name == "raw" for e in expressions_in(tree))
    # In a parallel run, mypy has read only the imports so far.
    path = Path(tree.path)
    return not path.is_file() or re.search(rb"\.\s*raw\b", path.read_bytes()) is not None


class Checker:
    """Takes each module as mypy finishes it, and reports then or, if `is_whole`, on demand."""

    def __init__(self, mypy: MypyAdapter, options: Options, *, is_whole: bool) -> None:
        self._mypy, self._is_whole = mypy, is_whole
        # A proof needs the bodies of the modules that one imports, at the cost of their cache.
        self._keeps = is_whole or UNKNOWN_SHAPE.code in options.enable_error_code
        self.program = Program(is_counted=is_whole, catches_bugs=not options.show_traceback)
        self._versions: dict[str, int] = {}

    def keeps(self, name: str, path: str) -> bool:
        """Whether the bodies of a module are kept, so that calls into it can be followed."""
        return self._keeps and not is_installed(name, path)

    def check(self, tree: MypyFile, only: Iterable[FuncDef | MypyFile] | None = None) -> set[str]:
        """Take a module of which `only` some targets may be new. Return those it depends on."""
        checked, program, name = self._mypy.take_checked(tree), self.program, tree.fullname
        is_kept = checked is not None and self.keeps(name, tree.path)
        self._mypy.keep_body(is_kept)
        # Skip tfdsl itself: its ops are rules, and handle shapes that no annotation can state.
        if checked is None or name.partition(".")[0] == "tfdsl":
            if name in program.modules:
                program.remove(name)
            return set()
        if only is None:
            self._mypy.forget_markers(name)
            self._versions[name] = self._versions.get(name, 0) + 1
        elif name in program.modules:
            checked.types = {**program.modules[name].types, **checked.types}
        module = program.add(checked, is_shared=is_kept)
        if module.uses_tfdsl:
            _allow_empty_bodies(checked, tree)
        if self._is_whole and is_kept:
            # The caller asks for the results, and sees to it that no module is checked in part.
            return set()
        if is_kept and self._mypy.is_daemon:
            self._mypy.stamp(tree, self._versions[name])
        self.report([name], only)
        reads = program.reads(name)
        # Whether one function's demands are proved depends on the others, so all are checked again.
        self._mypy.watch(tree, dict.fromkeys([tree, *module.functions], reads))
        if not (is_kept or self._mypy.is_daemon):
            program.remove(name)
        return {read.rsplit(".", depth)[0] for read in reads for depth in (1, 2)}

    def report(
        self,
        names: Sequence[str],
        only: Iterable[FuncDef | MypyFile] | None = None,
        postponed: Collection[str] = (),
    ) -> Verdicts:
        """Check these modules as one program, and add the findings to mypy's messages.

        The `postponed` ones are not checked, but get the errors that the others' calls lead to.
        """
        modules = {name: self.program.modules[name].checked for name in names}
        reports = [r for name in names if name not in postponed for r in self.program.check(name)]
        verdicts, due = decide(reports, names), None if only is None else set(only)
        for module in modules.values():
            module.read_messages()
        for report in reports:
            if due is None or report.node in due:
                _adjust_messages(modules[report.module], report)
        for verdict in verdicts.shown:
            if due is None or verdict.owner.node in due:
                _show(modules, verdict)
        if due is None and (self._is_whole or self._mypy.is_daemon):
            for module in modules.values():
                module.recount_ignores()
        return verdicts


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


def _adjust_messages(module: CheckedModule, report: Report) -> None:
    """Remove mypy's errors that arise because it sees no shapes, and add shapes to its notes."""
    for part in with_nested([report]):
        if part.crash is not None:
            with module.reporting(report.node):
                module.note(part.node, part.crash)
        for line, code in part.findings.false_positives if module.has_messages else ():
            module.remove_errors(line, [code])
        for expression in part.findings.revealed:
            for note in module.revealed(expression) if expression in module.types else ():
                value, typ = part.findings.values[expression], module.types[expression]
                note.message = f'Revealed type is "{describe(value, typ, module.type_text)}"'


def _show(modules: Mapping[str, CheckedModule], verdict: Verdict) -> None:
    finding, owner = verdict.finding, verdict.owner
    site, module = finding.site, modules[finding.site.module]

    def target_in(name: str) -> FuncDef | MypyFile:
        return owner.node if name == owner.module else modules[name].tree

    has_error = any(message.is_error for message in module.messages(site.context.line))
    if has_error if finding.code is UNKNOWN_SHAPE else not resolve_overlap(module, finding):
        return
    lines = [call.site.context.line for call in verdict.calls if call.site.module == site.module]
    with module.reporting(target_in(site.module)):
        error = module.report(site.context, finding.code, finding.message, finding.notes, lines)
    for call in verdict.calls if error is not None else ():
        where = place(site, call.site.module)
        with modules[call.site.module].reporting(target_in(call.site.module)):
            message = f'This call of "{call.callee}" leads to the error on {where}'
            modules[call.site.module].add_call(error, call.site.context, message)
