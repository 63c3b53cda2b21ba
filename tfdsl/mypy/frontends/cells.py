"""The checker process behind `%load_ext tfdsl`. Requests and replies are lines of JSON."""

import json
import os
import re
import signal
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from tfdsl.mypy.adapter.internals import Daemon
from tfdsl.mypy.frontends.history import Cell, History, read_cell
from tfdsl.mypy.frontends.notebooks import Notebook

_MESSAGE = re.compile(r".*__notebook0__\.py:(\d+): ((error|note): .*?(?:  \[([\w-]+)\])?)")
# Notebooks are loosely typed, so mypy's other errors would be noise.
_CODES = ("shape", "dtype", "unused-effect")
_SETTINGS = "[mypy]\nplugins = tfdsl.mypy\nignore_missing_imports = True\n"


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


class CellChecker:
    def __init__(self, folder: Path) -> None:
        self._module, self._imports = folder / "__notebook0__.py", folder / "__imports__.py"
        self._settings = folder / "mypy.ini"
        self._settings.write_text(_SETTINGS)
        self._daemon = Daemon(self._settings)
        self._history = History()
        # Always imported, or the daemon would drop and reload a module that one cell omits.
        self._modules = {"tfdsl", "attrs"}
        self._edits = 0

    def _messages(self, source: str) -> list[str]:
        self._edits += 1
        imports = "".join(f"import {name}\n" for name in sorted(self._modules))
        for path, text in ((self._module, source), (self._imports, imports)):
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
            # mypy would miss an edit that keeps the file's size within the same second.
            os.utime(path, (self._edits, self._edits))
        given = [self._module, self._imports], Path.cwd()
        try:
            return self._daemon.check(*given)
        except Exception:
            # Some edits crash the daemon's incremental update, but pass a fresh check.
            self._daemon = Daemon(self._settings)
            return self._daemon.check(*given)

    def warm_up(self) -> None:
        for text in ("", "import tfdsl as td\ntd.ones(1) + 1"):
            self.check(text, {})

    def add_to_history(self, text: str, *, is_whole: bool) -> None:
        if (cell := read_cell(text)) is not None:
            self._history.add(cell, is_whole=is_whole)

    def check(self, text: str, tensors: dict[str, Any]) -> list[tuple[int, str]]:
        """Return the line and text of each error and note in a cell that has not run yet."""
        if (cell := read_cell(text)) is None:
            return []
        self._modules |= cell.imports
        used = cell.reads | cell.reads_later
        live = _live_tensors_cell({name: tensors[name] for name in sorted(used & tensors.keys())})
        sources = [each.source for each in (*self._history.dependencies(cell, live), cell)]
        notebook = Notebook(list(enumerate(sources, 1)))
        found, is_wanted = [], False
        for message in self._messages(notebook.source):
            if match := _MESSAGE.fullmatch(message):
                number, line, content = notebook.locate(int(match[1]), match[2])
                if match[3] == "error":
                    is_wanted = number == len(sources) and match[4] in _CODES
                found += [(line, content)] if is_wanted and number == len(sources) else []
        return found


def serve() -> None:
    answers = sys.stdout
    # The default handler of SIGTERM would leave the temporary folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        cells = CellChecker(Path(folder))
        cells.warm_up()
        for line in sys.stdin:
            request, answer = json.loads(line), None
            if "ran" in request:
                cells.add_to_history(request["ran"], is_whole=request["whole"])
            else:
                answer = cells.check(request["check"], request["tensors"])
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    with suppress(SystemExit):
        serve()
    # Freeing mypy's objects one by one would take seconds.
    os._exit(0)
