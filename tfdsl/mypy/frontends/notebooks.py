"""Converts a notebook to one module, in cell order, and maps messages back to cells."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

from tfdsl.notebook.extra import import_extra

_PRELUDE = [
    '# mypy: disable-error-code="top-level-await, await-not-async"',
    "from typing import Any as _Any; get_ipython: _Any; display: _Any; _unknown: _Any",
]
# These magics run the Python that follows them in the notebook's own namespace.
_WRAPPING_CELL = re.compile(r"\A(\s*)%%(shapes|time|timeit|capture|prun)\b.*")
_WRAPPING_LINE = re.compile(r"^([ \t]*(?:[\w, ]+=[ \t]*)?)%time[ \t]+", re.MULTILINE)
# `%run` of a script in or below the notebook's folder defines its names, as an import would.
_RUN = re.compile(
    r"""^%run(?: +-[a-zA-Z])* +["']?(?:\./)?((?:[^\W\d]\w*/)*[^\W\d]\w*)(?:\.py)?["']?"""
    r"(?: (?:.*\\\n)*.*)?$",
    re.MULTILINE,
)
_UNFOLLOWED_RUN = "get_ipython().run_line_magic('run',"
_EARLIER = "__earlier"
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class NotebookError(Exception):
    pass


class OtherLanguageError(NotebookError):
    pass


def read_cells(path: Path) -> list[tuple[int, str]]:
    """Return each code cell's number, counting all cells from 1, and its text."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise NotebookError(f"Cannot read the notebook: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise NotebookError(f"The notebook is not valid JSON: {error}") from None
    try:
        metadata = content.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language", "python")
        if not language.lower().startswith("python"):
            raise OtherLanguageError(f"The notebook must be in Python (got {language})")
        cells = enumerate(content["cells"], 1)
        return [(n, "".join(cell["source"])) for n, cell in cells if cell["cell_type"] == "code"]
    except (AttributeError, KeyError, TypeError):
        raise NotebookError(
            "The file is not a notebook of format 4, with a list of cells"
        ) from None


def _transformer() -> Any:
    """Return IPython's translator, made to leave a blank line for each line that it joins."""
    transformers = import_extra("IPython.core.inputtransformer2", "Checking a notebook")
    manager = transformers.TransformerManager()
    translate_one = manager.do_one_token_transform

    def keep_lines(before: list[str]) -> tuple[bool, list[str]]:
        is_changed, after = translate_one(before)
        if lost := len(before) - len(after):
            pairs = enumerate(zip(before, after, strict=False), 1)
            end = next((number for number, (old, new) in pairs if old != new), len(after))
            after = [*after[:end], *["\n"] * lost, *after[end:]]
        return is_changed, after

    manager.do_one_token_transform = keep_lines
    return manager


@lru_cache(maxsize=1024)
def as_python(cell: str) -> str:
    """Translate IPython's magics and shell lines to Python, keeping line numbers."""
    manager = _transformer()
    cell = "\n".join(re.split(r"\r\n?|\n", cell))
    cell = _WRAPPING_LINE.sub(r"\1", _WRAPPING_CELL.sub(r"\1", cell))
    cell = _RUN.sub(
        lambda run: f"from {run[1].replace('/', '.')} import *" + "\n" * run[0].count("\n"), cell
    )
    blank = re.match(r"([ \t]*\n)*", cell)
    assert blank is not None
    python = cell[blank.end() :]
    # IPython gives up on some invalid code, which is then reported as Python.
    with suppress(SyntaxError, TokenError, RuntimeError):
        python = manager.transform_cell(cell)
    return "\n" * blank[0].count("\n") + python.lstrip("\n").rstrip()


def _definitions(tree: ast.Module) -> set[str]:
    """Return the names that mypy would not let a later cell redefine."""
    names = set()
    for s in tree.body:
        if isinstance(s, _Definition):
            names.add(s.name)
        elif isinstance(s, ast.AnnAssign):
            names.add(ast.unparse(s.target))
        elif isinstance(s, ast.Assign) and "Annotated[" in ast.unparse(s.value):
            names.add(ast.unparse(s.targets[0]))
    return names


def _uses(node: ast.AST, names: set[str]) -> Iterator[tuple[int, int, str]]:
    """Yield each position where one of `names` is used, unless a parameter shadows it."""
    if isinstance(node, ast.Name) and node.id in names:
        yield node.lineno, node.col_offset, node.id
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        names = names - {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    for child in ast.iter_child_nodes(node):
        is_field = isinstance(node, ast.ClassDef) and isinstance(child, ast.AnnAssign)
        hidden = {ast.unparse(child.target)} if is_field else set()  # type: ignore[attr-defined]
        yield from _uses(child, names - hidden)


def _rename(cell: str, tree: ast.Module, suffixes: dict[str, str]) -> str:
    lines = [line.encode() for line in cell.split("\n")]
    positions = list(_uses(tree, set(suffixes)))
    for s in tree.body:
        if isinstance(s, _Definition) and s.name in suffixes:
            keyword = re.match(rb"(async\s+)?(def|class)\s+", lines[s.lineno - 1])
            positions += [(s.lineno, keyword.end(), s.name)] if keyword else []
    for number, column, name in sorted(positions, reverse=True):
        line, end = lines[number - 1], column + len(name.encode())
        if line[column:end] == name.encode():
            lines[number - 1] = line[:end] + suffixes[name].encode() + line[end:]
    return b"\n".join(lines).decode()


def _rename_redefinitions(cells: list[str]) -> list[str]:
    """Give a definition a unique name if a later cell defines the same name."""
    try:
        trees = [ast.parse(cell) for cell in cells]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # mypy will report the syntax error.
        return cells
    later = Counter(name for tree in trees for name in _definitions(tree))
    suffixes: dict[str, str] = {}
    result = []
    for cell, tree in zip(cells, trees, strict=True):
        for name in _definitions(tree):
            later[name] -= 1
            suffixes[name] = f"{_EARLIER}{later[name]}" if later[name] else ""
        result.append(_rename(cell, tree, {n: suffix for n, suffix in suffixes.items() if suffix}))
    return result


class Notebook:
    """Cells of Python as one module."""

    def __init__(self, numbered: list[tuple[int, str]]) -> None:
        lines = list(_PRELUDE)
        if any(_UNFOLLOWED_RUN in cell for _, cell in numbered):
            # It may define any name.
            lines[0] = lines[0].replace('="', '="name-defined, ')
        # For each line of the module: its cell, and its line number in that cell.
        self._positions = [(numbered[0][0] if numbered else 1, 1)] * len(lines)
        cells = _rename_redefinitions([cell for _, cell in numbered])
        for (number, _), cell in zip(numbered, cells, strict=True):
            for index, line in enumerate(cell.split("\n"), 1):
                # This import is legal at the top of any cell, and mypy does not need it.
                lines.append("" if line.startswith("from __future__ import annotations") else line)
                self._positions.append((number, index))
        self.source = "\n".join(lines) + "\n"

    def locate(self, line: int) -> tuple[int, int]:
        """Translate a line of `source` to its cell, and its line in that cell."""
        return self._positions[min(max(line, 1), len(self._positions)) - 1]


def original_names(text: str) -> str:
    """Undo the renaming of definitions, and drop the name of the generated module."""
    return re.sub(rf"{_EARLIER}\d+|__notebook\d+__\.", "", text)
