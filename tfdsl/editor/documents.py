"""The texts that an editor has open, and the conversion between its positions and ours."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from urllib.parse import unquote, urlparse

from attrs import frozen
from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path

from tfdsl.editor.results import Document, Span, split_lines

# Returns the length of a text in the editor's units, which are those of UTF-16 by default.
Measure = Callable[[str], int]
_BOM = "\ufeff"


def _index(line: str, units: int, measure: Measure) -> int:
    if line.isascii():
        return min(units, len(line))
    for index, character in enumerate(line):
        if units <= 0:
            return index
        units -= measure(character)
    return len(line)


def apply_changes(
    text: str, changes: Iterable[types.TextDocumentContentChangeEvent], measure: Measure
) -> str:
    """Apply an editor's changes, in order."""

    def offset(position: types.Position) -> int:
        parts = re.split(r"(\r\n?|\n)", text, maxsplit=position.line + 1)
        before = sum(map(len, parts[: 2 * position.line]))
        line = "".join(parts[2 * position.line : 2 * position.line + 1])
        return before + _index(line, position.character, measure)

    for change in changes:
        if isinstance(change, types.TextDocumentContentChangePartial):
            text = (
                text[: offset(change.range.start)] + change.text + text[offset(change.range.end) :]
            )
        else:
            text = change.text
    return text


def path_of(uri: str, root: str) -> str:
    """Return a document's path. One that is not a file yet gets a path in `root`."""
    if uri.startswith("file:") and (path := to_fs_path(uri)):
        # JupyterLab joins a notebook's cells, in a hidden copy of the project's folders.
        return os.path.normpath(path).replace(f"{os.sep}.virtual_documents{os.sep}", os.sep)
    return os.path.join(root, re.sub(r"\W", "_", unquote(urlparse(uri).path)))


@frozen(slots=False)
class Text:
    """A file or a cell, as it is in the editor."""

    uri: str
    path: str
    cell: int | None
    text: str
    version: int

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)


class Snapshot:
    """All the open texts at one moment."""

    def __init__(self, texts: Iterable[Text], measure: Measure) -> None:
        self.texts: Mapping[str, Text] = {text.uri: text for text in texts}
        self._places = {(text.path, text.cell): text for text in self.texts.values()}
        self._measure = measure

    def documents(self) -> dict[str, Document]:
        found: dict[str, Document] = {}
        for (path, cell), each in self._places.items():
            text, earlier = each.text.removeprefix(_BOM), found.get(path, ())
            found[path] = (
                text if cell is None or isinstance(earlier, str) else (*earlier, (cell, text))
            )
        return found

    def text_at(self, span: Span) -> Text | None:
        return self._places.get((span.path, span.cell))

    def line_ending(self, span: Span) -> str:
        text = self.text_at(span)
        first = re.search(r"\r\n?|\n", text.text) if text else None
        return first[0] if first else "\n"

    def uri(self, span: Span) -> str:
        text = self.text_at(span)
        return text.uri if text else from_fs_path(span.path) or span.path

    def _position(self, text: Text | None, line: int, column: int) -> types.Position:
        line, column = max(line - 1, 0), max(column, 0)
        if text is not None:
            line = min(line, len(text.lines) - 1)
            column = self._measure(text.lines[line][: column + text.lines[line].startswith(_BOM)])
        return types.Position(line, column)

    def range(self, span: Span) -> types.Range:
        text = self.text_at(span)
        return types.Range(self._position(text, *span[1:3]), self._position(text, *span[3:5]))

    def span(self, text: Text, start: types.Position, end: types.Position) -> Span:
        def convert(position: types.Position) -> tuple[int, int]:
            line = "".join(text.lines[position.line : position.line + 1])
            column = _index(line, position.character, self._measure) - line.startswith(_BOM)
            return position.line + 1, max(column, 0)

        return Span(text.path, *convert(start), *convert(end), text.cell)
