"""The checker process behind `%load_ext tfdsl`. Requests and replies are lines of JSON."""

import json
import os
import re
import sys
from contextlib import redirect_stdout
from typing import Any

from tfdsl.editor.results import Diagnostic, Hint, with_notes
from tfdsl.mypy.adapter.internals import terminal
from tfdsl.mypy.frontends import listings
from tfdsl.mypy.frontends.history import Cell, History, read_cell
from tfdsl.mypy.frontends.service import Service

# Notebooks are loosely typed, so mypy's other errors would be noise.
_CODES = ("shape", "dtype", "key-reuse", "unused-effect")


def _live_tensors_cell(tensors: dict[str, Any]) -> Cell:
    lines = ["import typing as _typing, tfdsl as _td"]
    for name, (kind, dtype, shape) in tensors.items():
        kind = kind if kind in ("Ref", "Value") else "Kind"
        text = " ".join(map(str, shape))
        hint = f'_typing.Annotated[_td.Tensor[_td.{kind}, _td.{dtype}], "{text}"]'
        lines.append(f"def _live_{name}() -> {hint}: return _unknown")
        lines.append(f"{name} = _live_{name}()")
    names = frozenset(tensors)
    return Cell("\n".join(lines), frozenset(), frozenset(), names, names)


def _new_service() -> Service:
    _, options = terminal.read_arguments(["--config-file="], "tfdsl", needs_paths=False)
    return Service(options, is_interactive=True, records_values=True)


def _without_cell_numbers(text: str) -> str:
    """The cells are numbered among those that the check needs, which means nothing to the user."""
    return re.sub(r"\bof cell \d+", "of an earlier cell", text)


class CellChecker:
    def __init__(self) -> None:
        self._path = os.path.abspath("session.ipynb")
        self._service = _new_service()
        self._history = History()

    def warm_up(self) -> None:
        self.check("import attrs, tfdsl as td\ntd.ones(1) + 1", {})

    def add_to_history(self, text: str, *, is_whole: bool) -> None:
        if (cell := read_cell(text)) is not None:
            self._history.add(cell, is_whole=is_whole)

    def _update(self, text: str, tensors: dict[str, Any]) -> int | None:
        """Check a cell after those that it depends on. Return its number, if it is Python."""
        if (cell := read_cell(text)) is None:
            return None
        used = cell.reads | cell.reads_later
        live = _live_tensors_cell({name: tensors[name] for name in sorted(used & tensors.keys())})
        sources = [each.source for each in (*self._history.dependencies(cell, live), cell)]
        documents = {self._path: tuple(enumerate(sources, 1))}
        try:
            self._service.update(documents)
            self._service.advance()
        except Exception:
            # Some edits crash mypy's incremental update, but pass a fresh check.
            self._service = _new_service()
            self._service.update(documents)
            self._service.advance()
        return len(sources)

    def check(self, text: str, tensors: dict[str, Any]) -> list[tuple[int, str]]:
        """Return the line and text of each error and note in a cell that has not run yet."""
        if (number := self._update(text, tensors)) is None:
            return []
        found: list[Diagnostic] = []
        for error in self._service.diagnostics():
            for each in (error, *error.at_calls()[::-1]) if error.code in _CODES else ():
                if (each.span.path, each.span.cell) == (self._path, number):
                    found.append(each)
                    break
        return [
            (each.span.line, _format(each))
            for each in with_notes(sorted(found, key=lambda error: error.span.line))
            if (each.span.path, each.span.cell) == (self._path, number)
        ]

    def shapes(self, text: str, tensors: dict[str, Any]) -> str:
        """Return a cell that has not run yet, with the shapes of its variables as comments."""
        number = self._update(text, tensors)
        hints: list[Hint] = self._service.hints(self._path) or [] if number else []
        own = [hint for hint in hints if hint.span.cell == number]
        return _without_cell_numbers(listings.annotate(text, own))


def _format(diagnostic: Diagnostic) -> str:
    code = f"  [{diagnostic.code}]" if diagnostic.severity == "error" else ""
    return f"{diagnostic.severity}: {_without_cell_numbers(diagnostic.message)}{code}"


def serve() -> None:
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        cells = CellChecker()
        cells.warm_up()
        for line in sys.stdin:
            request = json.loads(line)
            answer: object = None
            if "ran" in request:
                cells.add_to_history(request["ran"], is_whole=request["whole"])
            elif "shapes" in request:
                answer = cells.shapes(request["shapes"], request["tensors"])
            else:
                answer = cells.check(request["check"], request["tensors"])
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()
    # Freeing mypy's objects one by one would take seconds.
    os._exit(0)
