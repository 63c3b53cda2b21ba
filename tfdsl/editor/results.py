"""What the checking service takes and gives: documents, diagnostics, hints and fixes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

# A notebook's code cells, each with its number.
Cells: TypeAlias = tuple[tuple[int, str], ...]
Document: TypeAlias = str | Cells


def split_lines(text: str) -> list[str]:
    """Split as Python and editors do. `str.splitlines` also splits at a form feed, and more."""
    return re.split(r"\r\n?|\n", text)


class Span(NamedTuple):
    """Lines count from 1, in the cell if there is one. Columns count characters, from 0."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None

    def name_line(self, seen_from: Span) -> str:
        is_near = (self.path, self.cell) == (seen_from.path, seen_from.cell)
        cell = "" if is_near or self.cell is None else f" of cell {self.cell}"
        file = "" if self.path == seen_from.path else f" of {os.path.basename(self.path)}"
        return f"line {self.line}{cell}{file}"

    def overlaps(self, other: Span) -> bool:
        return (
            (self.path, self.cell) == (other.path, other.cell)
            and (self.line, self.column) <= (other.end_line, other.end_column)
            and (other.line, other.column) <= (self.end_line, self.end_column)
        )


class Diagnostic(NamedTuple):
    span: Span
    message: str
    code: str | None = None
    severity: str = "error"
    # Advice, at the same place; and then the calls that lead here, innermost first.
    notes: tuple[Diagnostic, ...] = ()
    # The class and the function that it is in.
    scope: tuple[str | None, str | None] = (None, None)

    @property
    def advice(self) -> list[str]:
        return [note.message for note in self.notes if note.span == self.span]

    @property
    def calls(self) -> list[Diagnostic]:
        return [note for note in self.notes if note.span != self.span]

    def at_calls(self) -> list[Diagnostic]:
        """Return this error as seen from each call that leads to it."""
        return [
            self._replace(
                span=call.span,
                message=f"{call.message}: {self.message}",
                notes=tuple(Diagnostic(call.span, text, severity="note") for text in self.advice),
            )
            for call in self.calls
            if call.message.startswith("This call of")
        ]


def with_notes(diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    for diagnostic in diagnostics:
        yield diagnostic
        yield from diagnostic.notes


class Shaped(NamedTuple):
    """A tensor, a NumPy array, a record or a container, as far as it is known."""

    # All of it in short, as in `F32 "n 10"`.
    text: str
    type: str
    kind: str | None = None
    dtype: str | None = None
    shape: str | None = None
    # Where each unknown size or rank was lost.
    lost: tuple[Span, ...] = ()

    @property
    def doubts(self) -> int:
        """Rate how little this says."""
        words = self.text.replace('"', " ").split()
        return 10 * words.count("...") + words.count("_")

    def explain_loss(self, seen_from: Span) -> str | None:
        places = ", ".join(dict.fromkeys(span.name_line(seen_from) for span in self.lost))
        return f"unknown since {places}" if places else None


class Hint(NamedTuple):
    span: Span
    name: str
    # One, or one for each different call of a function whose signature leaves it open.
    values: tuple[Shaped, ...]

    @property
    def label(self) -> str:
        return " | ".join(value.text for value in self.values)

    @property
    def doubts(self) -> int:
        return min(value.doubts for value in self.values)

    @property
    def loss(self) -> str | None:
        return next(filter(None, (value.explain_loss(self.span) for value in self.values)), None)


class Hover(NamedTuple):
    span: Span
    markdown: str
    # As in `Shaped`.
    doubts: int


class Edit(NamedTuple):
    span: Span
    text: str


class Fix(NamedTuple):
    title: str
    edits: tuple[Edit, ...]


class Results(NamedTuple):
    diagnostics: list[Diagnostic]
    # For each open document that the program includes.
    hints: dict[str, list[Hint]]
    # Whether every module has been checked, and not only the edited ones.
    is_complete: bool
