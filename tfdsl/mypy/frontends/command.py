"""`tfdsl check` and `tfdsl shapes`: one run of the service on files, folders and notebooks."""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path

from tfdsl.editor.results import Cells, Diagnostic, Hint, Span, split_lines
from tfdsl.mypy.adapter.internals import builds, terminal
from tfdsl.mypy.adapter.internals.builds import BlockedError, Root
from tfdsl.mypy.frontends import listings
from tfdsl.mypy.frontends.notebooks import NotebookError, OtherLanguageError, as_python, read_cells
from tfdsl.mypy.frontends.service import Service
from tfdsl.mypy.frontends.sources import read_text
from tfdsl.mypy.interpreter.verdicts import Counts
from tfdsl.notebook.extra import MissingExtraError


def _files(folder: str, suffixes: tuple[str, ...]) -> list[Path]:
    """List files by suffix. Like mypy, skip hidden folders (checkpoints) and installed packages."""
    found = []
    for root, folders, names in os.walk(folder):
        skipped = ("site-packages", "node_modules", "__pycache__")
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in skipped)
        found += [Path(root, name) for name in sorted(names) if name.lower().endswith(suffixes)]
    return found


class _Run:
    """Reads a command's arguments, and checks what they name."""

    def __init__(self, program: str, arguments: list[str], *, records_values: bool) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        self.notebooks: dict[str, Cells] = {}
        # The errors that kept a file from being checked, and all the others.
        self.failures: list[Diagnostic] = []
        self.found: list[Diagnostic] = []
        self.hints: dict[str, list[Hint]] = {}
        self.counts: Counts | None = None
        self.is_blocked = False
        self._records_values = records_values
        self._read(program, list(arguments))
        if records_values:
            builds.use_exact_columns(self.options)
        self.printer = terminal.Printer(self.options, self.lines_at)
        for roots, notebooks in self._programs():
            self._check(roots, notebooks)
        # A module that several programs import is reported by each.
        places = ((os.path.abspath(e.span.path), e.span[1:], e.message) for e in self.found)
        self.found = list(dict(zip(places, self.found, strict=True)).values())
        self.is_blocked |= bool(self.failures)

    def _read(self, program: str, arguments: list[str]) -> None:
        candidates: dict[Path, bool] = {}
        self._named = terminal.paths_in(arguments, program)
        for path in self._named:
            if os.path.isdir(path):
                inside = _files(path, (".ipynb",))
                candidates = dict.fromkeys(inside, False) | candidates
                if inside and not _files(path, (".py", ".pyi")):
                    arguments.remove(path)
            elif path.lower().endswith(".ipynb"):
                candidates[Path(path)] = True
                arguments.remove(path)
        read = terminal.read_arguments(arguments, program, needs_paths=not candidates)
        self.roots, self.options = read
        for notebook, is_named in candidates.items():
            try:
                if is_named or not builds.is_excluded(str(notebook), self.options):
                    cells = tuple(read_cells(notebook))
                    # This fails if the extra is missing.
                    as_python("")
                    self.notebooks[str(notebook)] = cells
            except (NotebookError, MissingExtraError) as error:
                if is_named or not isinstance(error, OtherLanguageError):
                    self.failures.append(
                        Diagnostic(Span(str(notebook), -1, -1, -1, -1), str(error))
                    )

    def _programs(self) -> Iterator[tuple[list[Root], dict[str, Cells]]]:
        """Yield one program, or one for each folder if two have modules of the same name."""
        roots: dict[str, list[Root]] = defaultdict(list)
        notebooks: dict[str, dict[str, Cells]] = defaultdict(dict)
        for root in self.roots:
            roots[root.base_dir or ""].append(root)
        for path, cells in self.notebooks.items():
            notebooks[os.path.dirname(os.path.abspath(path))][path] = cells
        folders = list(dict.fromkeys([*roots, *notebooks]))
        names = [
            name
            for folder in folders
            for name in {root.module.partition(".")[0] for root in roots[folder]}
            | (_importable(folder) if notebooks[folder] else set())
        ]
        if folders and len(names) == len(set(names)):
            yield self.roots, self.notebooks
            return
        configured = self.options.mypy_path
        for folder in folders:
            # Each folder's own modules come first, and the others' can still be imported.
            self.options.mypy_path = list(filter(None, [folder, *configured, *folders]))
            yield roots[folder], notebooks[folder]

    def _check(self, roots: list[Root], notebooks: dict[str, Cells]) -> None:
        service = Service(self.options, is_interactive=False, records_values=self._records_values)
        try:
            service.update(notebooks, roots)
        except BlockedError as error:
            self.failures += error.diagnostics
            return
        service.advance()
        self.found += service.diagnostics()
        self.is_blocked |= bool(service.sources.errors())
        before = self.counts or Counts(0, 0, 0)
        self.counts = Counts(*map(sum, zip(before, service.count_demands(), strict=True)))
        if self._records_values:
            # With `-m`, mypy finds the file. With `-p`, it may give a folder, and in full.
            files = (root.path or service.path_of(root.module) for root in roots)
            paths = [path for path in files if path and os.path.isfile(path)]
            paths = [*(paths if self._named else map(_shorten, paths)), *notebooks]
            self.hints |= {path: service.hints(path) or [] for path in paths}

    def lines_at(self, span: Span) -> list[str] | None:
        cells = dict(self.notebooks.get(span.path, ()))
        text = read_text(span.path) if span.cell is None else cells.get(span.cell)
        return None if text is None else split_lines(text)

    @property
    def status(self) -> int:
        """mypy's exit status: 0 for success, 1 for errors, and 2 if something was not checked."""
        return 2 if self.is_blocked else int(any(e.severity == "error" for e in self.found))


def _shorten(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(os.getcwd()) else path


def _importable(folder: str) -> set[str]:
    """Return the names of the modules and packages that a script in `folder` can import."""
    packages = (path.parent.name for path in Path(folder).glob("*/__init__.py"))
    return {*(path.stem for path in Path(folder).glob("*.py")), *packages}


def check(arguments: list[str]) -> int:
    start = time.monotonic()
    run = _Run("tfdsl check", arguments, records_values=False)
    printer, is_data, everything = run.printer, bool(run.options.output), run.failures + run.found
    printer.show(run.failures, to_stderr=not is_data)
    printer.show(run.found)
    printer.write_junit(everything, time.monotonic() - start, blocked=run.is_blocked)
    if run.counts is not None:
        print(run.counts, file=sys.stderr if is_data else sys.stdout)
    if (count := len(run.roots) + len(run.notebooks)) or not run.failures:
        printer.summarize(everything, count, blocked=run.is_blocked)
    return run.status


def shapes(arguments: list[str]) -> int:
    given = [argument for argument in arguments if argument != "--json"]
    run = _Run("tfdsl shapes", given, records_values=True)
    if "--json" in arguments:
        records = [listings.as_data(p, hint) for p, hints in run.hints.items() for hint in hints]
        print("[" + ",".join(f"\n{json.dumps(record)}" for record in records) + "\n]")
    else:
        has_titles = len(run.hints) > 1
        for path, hints in run.hints.items():
            for cell, text in run.notebooks.get(path, [(None, read_text(path) or "")]):
                if has_titles or cell is not None:
                    print(f"# {path}" + ("" if cell is None else f":cell {cell}"))
                listing = listings.annotate(text, [h for h in hints if h.span.cell == cell])
                print(listing + "\n" * (has_titles or cell is not None))
    sys.stdout.flush()
    run.printer.show(run.failures + run.found, to_stderr=True)
    return run.status
