"""Hides installed libraries from a cell's check, since they are slow to read and add no shapes."""

import ast
import re
from functools import cache
from importlib import metadata

_NEEDED = {"attr", "attrs", "jaxtyping", "numpy", "tfdsl", "typing_extensions"}


@cache
def _skipped_packages() -> set[str]:
    """Return the installed packages, except those needed for shapes and those that use tfdsl."""
    return {
        package
        for package, names in metadata.packages_distributions().items()
        if not any(
            re.match(r"tfdsl\b", need) for name in names for need in metadata.requires(name) or ()
        )
    } - _NEEDED


def _stub_import(statement: ast.Import | ast.ImportFrom) -> str | None:
    """Rewrite an import to use a nonexistent module, so that its names have unknown types."""
    if isinstance(statement, ast.ImportFrom):
        is_skipped = (statement.module or "").partition(".")[0] in _skipped_packages()
        names = ", ".join(map(ast.unparse, statement.names))
        return f"from _unread import {names}" if is_skipped else None
    tops = [alias.name.partition(".")[0] for alias in statement.names]
    if _skipped_packages().isdisjoint(tops):
        return None
    return "import " + ", ".join(
        f"_unread as {alias.asname or top}" if top in _skipped_packages() else ast.unparse(alias)
        for alias, top in zip(statement.names, tops, strict=True)
    )


def without_libraries(source: str) -> str:
    """Replace the imports of skipped packages, keeping every other statement on its line."""
    lines = source.encode().split(b"\n")
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    for node in sorted(imports, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        if text := _stub_import(node):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
            lines[first : last + 1] = [before + text.encode() + after, *[b""] * (last - first)]
    return b"\n".join(lines).decode()
