"""The checking service behind the commands, the language server and the cell checks."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from mypy.options import Options

from tfdsl.editor.results import Diagnostic, Document, Hint, Results
from tfdsl.mypy import ShapePlugin, check_as_one_program
from tfdsl.mypy.adapter.internals import builds
from tfdsl.mypy.adapter.internals.builds import BlockedError, Build, Overlay, Root
from tfdsl.mypy.frontends.inference import Inference
from tfdsl.mypy.frontends.libraries import is_skipped
from tfdsl.mypy.frontends.sources import Sources
from tfdsl.mypy.interpreter.checker import Checker
from tfdsl.mypy.interpreter.program import Program
from tfdsl.mypy.interpreter.verdicts import Counts

CODES = ("shape", "dtype", "key-reuse", "unused-effect", "unknown-shape")


class Service:
    """Checks one program. An interactive one can be updated, and reads few installed packages.

    With `records_values` it also gives shapes, and goes on past any file that is not valid.
    """

    def __init__(self, options: Options, *, is_interactive: bool, records_values: bool) -> None:
        if is_interactive:
            builds.make_interactive(options)
        check_as_one_program(options)
        self.options, self._records_values = options, records_values
        self.sources = Sources(reads_files=is_interactive or records_values)
        self._files = Overlay(
            self.sources.text_of, is_skipped if is_interactive else lambda _: False
        )
        self._build: Build | None = None
        self._checker: Checker
        # The modules whose shapes are yet to be checked, the most urgent first.
        self._due: list[str] = []
        self.count_demands: Callable[[], Counts] = lambda: Counts(0, 0, 0)
        # The last messages with mypy's own places, and the lines on which the plugin has found any.
        self.untranslated: list[Diagnostic] = []
        self._flagged: set[tuple[str, int]] = set()

    @property
    def program(self) -> Program:
        return self._checker.program

    def restart(self) -> None:
        """Make the next update read everything again."""
        self._build = None

    def _past_blockers(self, attempt: Callable[[], object]) -> None:
        while True:
            try:
                attempt()
            except BlockedError as error:
                if error.cause is None or not self.sources.work_around(error.cause):
                    raise BlockedError([*map(self.sources.translate, error.diagnostics)]) from None
            else:
                return

    def _start(self, roots: list[Root]) -> None:
        self._build = Build(roots, self.options, self._files)
        self._checker = next(p.checker for p in self._build.plugins if isinstance(p, ShapePlugin))
        self.program.records_values = self._records_values

    def update(self, documents: Mapping[str, Document], roots: Iterable[Root] = ()) -> None:
        """Take the texts of the open documents, and check those that have changed.

        The program is made of `roots`, the notebooks among the documents, and what they import.
        """
        before = set(self.sources.opened.values())
        changed = self.sources.open(documents)
        roots = list(roots)
        for path, key in self.sources.opened.items():
            if not isinstance(documents[path], str):
                roots.append(Root(key, Path(key).stem, None, os.path.dirname(key)))
        if self._build is None:
            self._past_blockers(lambda: self._start(roots))
            self._due = list(self.program.modules)
        else:
            self._build.begin_edit(roots)
            paths = self._build.paths().items()
            self._build.stale |= {n: p for n, p in paths if os.path.abspath(p) in changed}
        names = {os.path.abspath(path): name for name, path in self._build_paths().items()}
        opened = [key for key in self.sources.opened.values() if key in names]
        edited = [names[key] for key in opened if key in changed or key not in before]
        self._refresh(lambda: self._imported(edited))
        for name in edited:
            self._check(name)
        first = {names[key] for key in opened}
        self._due.sort(key=lambda name: name not in first)

    def path_of(self, module: str) -> str | None:
        return self._build_paths().get(module)

    def _build_paths(self) -> dict[str, str]:
        assert self._build is not None
        return self._build.paths() | self._build.stale

    def _imported(self, names: Iterable[str]) -> set[str]:
        """Return these modules, and those of the project that they import, however indirectly."""
        assert self._build is not None
        found, pending = set(names), list(names)
        while pending:
            new = self._build.imports(pending.pop()) - found
            found |= new
            pending += new & self.program.modules.keys()
        return found

    def _refresh(self, wanted: Callable[[], Iterable[str]]) -> None:
        """Have mypy check those `wanted` modules that are stale, until none is."""
        build, program = self._build, self.program
        assert build is not None

        def update() -> None:
            while stale := sorted(build.stale.keys() & set(wanted())):
                changed = build.update(stale[0], program.modules.__contains__)
                for name in changed - build.paths().keys():
                    program.remove(name)
                self._forget(changed | build.stale.keys())

        self._past_blockers(update)

    def _forget(self, names: set[str]) -> None:
        """Forget the results for these modules, and for all that import them."""
        assert self._build is not None
        modules, new = self.program.modules, names
        while new:
            new = {n for n in modules if n not in names and self._build.imports(n) & new}
            names = names | new
        for name in names & modules.keys():
            modules[name].forget_results()
        lacking = [n for n, module in modules.items() if module.uses_tfdsl and not module.reports]
        self._due = [n for n in dict.fromkeys([*self._due, *lacking]) if n in modules]

    def _check(self, name: str) -> None:
        if name in self._due:
            self._due.remove(name)
            self.program.check(name)

    def advance(self, seconds: float = float("inf")) -> bool:
        """Check other modules for about this long. Return whether all have been checked."""
        build, deadline = self._build, time.monotonic() + seconds
        assert build is not None
        while (self._due or build.stale) and time.monotonic() < deadline:
            name = next(iter(build.stale or self._due))
            if build.stale:
                self._refresh(lambda: [name])  # noqa: B023
            else:
                self._check(name)
        return not (self._due or build.stale)

    def diagnostics(self) -> list[Diagnostic]:
        """Return the messages of mypy and of the plugin, for the modules checked so far."""
        build, modules = self._build, self.program.modules
        assert build is not None
        paths = {name: module.checked.tree.path for name, module in modules.items()}
        build.restore_messages(paths.values())
        verdicts = self._checker.report(list(modules), postponed={*self._due, *build.stale})
        self.count_demands = verdicts.count_demands
        sites = (v.finding.site for v in verdicts.shown if v.finding.refutes)
        self._flagged = {(paths[site.module], site.context.line) for site in sites}
        found = [*build.other_diagnostics(paths.values()), *build.diagnostics(paths.values())]
        self.untranslated = [each for each in found if self._is_real(each)]
        return [*self.sources.errors(), *map(self.sources.translate, self.untranslated)]

    def _is_real(self, diagnostic: Diagnostic) -> bool:
        source = self.sources.get(diagnostic.span.path)
        if source is None:
            return True
        is_top_level = source.notebook is not None and diagnostic.scope[1] is None
        if is_top_level and diagnostic.message.endswith("outside async function"):
            return False
        return not source.is_repaired(source.locate(diagnostic.span))

    def concerns_tensors(self, diagnostic: Diagnostic) -> bool:
        """Whether an untranslated message is one that another language server would not give."""
        span, message = diagnostic.span, diagnostic.message
        if diagnostic.code in CODES or "Tensor[" in message or "bug in tfdsl" in message:
            return True
        is_flagged = diagnostic.severity == "error" and (span.path, span.line) in self._flagged
        return is_flagged or message.startswith("Revealed type")

    def inference(self, path: str) -> Inference | None:
        """Return the values in a module, by the path of its document, once it is checked."""
        assert self._build is not None
        source = self.sources.get(self.sources.opened.get(path, path))
        for name, module in self.program.modules.items():
            is_ready = name not in self._due and name not in self._build.stale
            if is_ready and source and self.sources.get(module.checked.tree.path) is source:
                return Inference(self.program, module, source, self.sources)
        return None

    def hints(self, path: str) -> list[Hint] | None:
        inference = self.inference(path)
        return None if inference is None else inference.hints()

    def results(self) -> Results:
        """Return what an editor shows: messages about tensors, and the open documents' hints."""
        self.diagnostics()
        shown = map(self.sources.translate, filter(self.concerns_tensors, self.untranslated))
        hints = {path: self.hints(path) for path in self.sources.opened}
        found = {path: each for path, each in hints.items() if each is not None}
        return Results([*self.sources.errors(), *shown], found, self.advance(0))
