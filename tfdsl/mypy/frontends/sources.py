"""The texts that mypy is given, and the way back from places in them to files and cells."""

import ast
import os
import re
import warnings
from collections.abc import Mapping
from importlib.util import decode_source
from os.path import commonpath
from pathlib import Path

import tfdsl
from tfdsl.editor.results import Diagnostic, Document, Span, split_lines
from tfdsl.mypy.frontends.notebooks import Notebook, as_python, original_names
from tfdsl.mypy.frontends.repairs import repair, without_line
from tfdsl.mypy.interpreter.program import is_installed

_OWN_FOLDER = os.path.dirname(tfdsl.__file__) + os.sep
_STRING_START = re.compile(rb"""[rRfFuU]{0,2}["']""")
_LINE = re.compile(r'\bline (\d+)(?: of "(__notebook\d+__|[^"]+)")?')


def file_stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def read_text(path: str) -> str | None:
    """Return a file's text, or None if it cannot be read or decoded."""
    try:
        return decode_source(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError, LookupError):
        return None


class Source:
    """A file or a notebook as one module of valid Python."""

    def __init__(self, path: str, document: Document) -> None:
        self.path, self.document = path, document
        cells = {None: document} if isinstance(document, str) else dict(document)
        # For each cell, or for None in a file: its lines as written, as Python, and made valid.
        self.written: dict[int | None, list[str]] = {n: split_lines(t) for n, t in cells.items()}
        self._python = {
            n: self.written[n] if n is None else as_python(text).split("\n")
            for n, text in cells.items()
        }
        self._valid: dict[int | None, list[str]] = {}
        self.errors: list[Diagnostic] = []
        for cell, lines in self._python.items():
            self._valid[cell], error = repair(lines, is_cell=cell is not None)
            if error is not None:
                line, column = error.lineno or 1, max((error.offset or 1) - 1, 0)
                end = max((error.end_lineno or 0, (error.end_offset or 0) - 1), (line, column + 1))
                message = error.msg[:1].upper() + error.msg[1:]
                span = Span(path, line, column, *end, cell)
                self.errors.append(Diagnostic(span, message, "syntax"))
        self._assemble()

    def _assemble(self) -> None:
        cells = [(n, "\n".join(lines)) for n, lines in self._valid.items() if n is not None]
        self.notebook = None if None in self._valid else Notebook(cells)
        self.text = self.notebook.source if self.notebook else "\n".join(self._valid[None])
        self.lines = self.text.split("\n")
        self._field_starts: dict[tuple[int | None, ...], tuple[int, int]] | None = None

    def leave_out(self, span: Span) -> bool:
        """Remove the statement at which mypy stopped. Return whether there was one."""
        if span.cell not in self._valid:
            return False
        before = self._valid[span.cell]
        self._valid[span.cell] = without_line(before, span.line)
        self._assemble()
        return self._valid[span.cell] != before

    def is_repaired(self, span: Span) -> bool:
        """Whether mypy was given something other than what is written at this place."""
        lines = slice(span.line - 1, span.line)
        return self._valid.get(span.cell, [])[lines] != self._python.get(span.cell, [])[lines]

    def _position(self, line: int, column: int) -> tuple[int | None, int, int]:
        given = "".join(self.lines[line - 1 : line])
        # mypy counts bytes.
        before = given.encode(errors="replace")[: max(column, 0)].decode(errors="ignore")
        if self.notebook is None:
            return None, line, len(before) if column >= 0 else column
        cell, line = self.notebook.locate(line)
        written = "".join(self.written.get(cell, [])[line - 1 : line]).rstrip()
        given, column = original_names(given).rstrip(), len(original_names(before))
        # What IPython removes, such as `%time` or an indent, comes before the rest of the line.
        if column >= len(commonpath([given, written])):
            column = min(max(column + len(written) - len(given), 0), len(written))
        return cell, line, column

    def exact(self, span: Span) -> Span:
        """Correct mypy's span of an f-string's field, which starts where the string does."""
        given = "".join(self.lines[span.line - 1 : span.line]).encode(errors="replace")
        if not _STRING_START.match(given, span.column) and given[span.column :][:1] != b"{":
            return span
        if self._field_starts is None:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text.encode(errors="replace").decode())
            fields = ((n, n.value) for n in ast.walk(tree) if isinstance(n, ast.FormattedValue))
            self._field_starts = {
                (n.lineno, n.col_offset, v.end_lineno, v.end_col_offset): (v.lineno, v.col_offset)
                for n, v in fields
            }
        line, column = self._field_starts.get(span[1:5], span[1:3])
        return span._replace(line=line, column=column)

    def locate(self, span: Span) -> Span:
        span = self.exact(span)
        cell, line, column = self._position(span.line, span.column)
        _, end_line, end_column = self._position(span.end_line, span.end_column)
        return Span(self.path, line, column, end_line, end_column, cell)


class Sources:
    """The open documents and, if `reads_files`, the other files of the project, as mypy asks."""

    def __init__(self, *, reads_files: bool) -> None:
        self._reads_files = reads_files
        # By the absolute path that mypy knows, which for a notebook is that of no real file.
        self._sources: dict[str, Source] = {}
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._notebooks: dict[str, str] = {}
        # The same paths, by those of the open documents.
        self.opened: dict[str, str] = {}

    def _module_path(self, path: str, document: Document) -> str:
        if isinstance(document, str):
            return os.path.abspath(path)
        name = f"__notebook{len(self._notebooks)}__.py"
        folder = os.path.dirname(os.path.abspath(path))
        return self._notebooks.setdefault(path, os.path.join(folder, name))

    def open(self, documents: Mapping[str, Document]) -> set[str]:
        """Make these the open documents. Return the modules' paths whose texts have changed."""
        opened = {path: self._module_path(path, each) for path, each in documents.items()}
        before = dict(self._sources)
        outdated = [key for key, stamp in self._stamps.items() if file_stamp(key) != stamp]
        for key in {*self.opened.values(), *outdated} - {*opened.values()}:
            self._read(key)
        for path, key in opened.items():
            self._stamps.pop(key, None)
            self._set(key, path, documents[path])
        self.opened = opened
        pairs = (
            (key, before.get(key), self._sources.get(key)) for key in {*before, *self._sources}
        )
        return {key for key, old, new in pairs if old is not new}

    def _set(self, key: str, path: str, document: Document) -> None:
        earlier = self._sources.get(key)
        if earlier is None or earlier.document != document:
            self._sources[key] = Source(path, document)

    def _read(self, key: str) -> None:
        self._stamps[key] = file_stamp(key)
        if (text := read_text(key)) is not None:
            self._set(key, key, text)
        elif os.path.isfile(key):
            self._sources[key] = Source(key, "")
            message = "Cannot read or decode the file"
            self._sources[key].errors.append(Diagnostic(Span(key, 1, 0, 1, 0), message))
        else:
            self._sources.pop(key, None)

    def get(self, path: str) -> Source | None:
        if not path.endswith((".py", ".pyi")):
            return None
        key = os.path.abspath(path)
        is_new = self._reads_files and key not in self._sources and key not in self._stamps
        is_library = is_new and (is_installed("", key) or key.startswith(_OWN_FOLDER))
        if is_new and not is_library and os.path.isfile(key):
            self._read(key)
        return self._sources.get(key)

    def text_of(self, path: str) -> str | None:
        source = self.get(path)
        return None if source is None else source.text

    def errors(self) -> list[Diagnostic]:
        return [error for source in self._sources.values() for error in source.errors]

    def locate(self, span: Span) -> Span:
        source = self.get(span.path)
        return span if source is None else source.locate(span)

    def translate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Translate a message's place, and the lines and names in its text."""
        source, span = self.get(diagnostic.span.path), self.locate(diagnostic.span)

        def name_line(match: re.Match[str]) -> str:
            named = (k for k in self._notebooks.values() if Path(k).stem == match[2])
            other = self.get(next(named, "")) if match[2] else source
            if other is None or other.notebook is None:
                return match[0]
            cell, line = other.notebook.locate(int(match[1]))
            place = f"line {line}" + ("" if cell == span.cell else f" of cell {cell}")
            return place if other is source else f'{place} of "{Path(other.path).name}"'

        message = original_names(_LINE.sub(name_line, diagnostic.message))
        notes = tuple(map(self.translate, diagnostic.notes))
        return diagnostic._replace(span=span, message=message, notes=notes)

    def work_around(self, blocker: Diagnostic) -> bool:
        """Keep an error that stops mypy, and hide its cause. Return whether that was possible."""
        source, error = self.get(blocker.span.path), self.translate(blocker)
        if source is None or not source.leave_out(error.span):
            return False
        source.errors.append(error)
        return True
