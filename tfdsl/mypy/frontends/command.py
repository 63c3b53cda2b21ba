"""`tfdsl check`: runs mypy with the plugin on files, folders and notebooks."""

import os
import re
import sys
import tempfile
from pathlib import Path

from tfdsl.mypy import ShapePlugin, check_as_one_program
from tfdsl.mypy.adapter import internals
from tfdsl.mypy.frontends.notebooks import Notebook, NotebookError, OtherLanguageError, read_cells
from tfdsl.notebook.extra import MissingExtraError

_IN_NOTEBOOK = re.compile(r".*?__notebook(\d+)__\.py:(\d+)(?::\d+)*: (.*)", re.DOTALL)


def _files(folder: str, suffixes: tuple[str, ...]) -> list[Path]:
    """List files by suffix. Like mypy, skip hidden folders (checkpoints) and installed packages."""
    found = []
    for root, folders, names in os.walk(folder):
        skipped = ("site-packages", "node_modules", "__pycache__")
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in skipped)
        found += [Path(root, name) for name in sorted(names) if name.lower().endswith(suffixes)]
    return found


def check(arguments: list[str]) -> int:
    """Return mypy's exit status: 0 for success, 1 for errors, and 2 if it could not check."""
    arguments = list(arguments)
    candidates: dict[Path, bool] = {}
    for path in internals.paths_in(arguments):
        if os.path.isdir(path):
            inside = _files(path, (".ipynb",))
            candidates = dict.fromkeys(inside, False) | candidates
            if inside and not _files(path, (".py", ".pyi")):
                arguments.remove(path)
        elif path.lower().endswith(".ipynb"):
            candidates[Path(path)] = True
            arguments.remove(path)

    sources, options = internals.read_arguments(arguments, needs_paths=not candidates)
    check_as_one_program(options)

    notebooks = []
    for path_, is_named in candidates.items():
        try:
            if is_named or not internals.is_excluded(path_, options):
                notebooks.append((path_, Notebook(read_cells(path_))))
        except (NotebookError, MissingExtraError) as error:
            if is_named or not isinstance(error, OtherLanguageError):
                print(f"{path_}: error: {error}", file=sys.stderr)
                return 2
    # `--pretty` would quote the generated module, which differs slightly from the notebook.
    options.pretty &= not notebooks

    def translate(message: str) -> str:
        match = _IN_NOTEBOOK.match(message)
        if not match:
            return message
        path, notebook = notebooks[int(match[1])]
        cell, line, text = notebook.locate(int(match[2]), match[3])
        return f"{path}:cell {cell}:{line}: {text}"

    with tempfile.TemporaryDirectory() as folder:
        for number, (path_, notebook) in enumerate(notebooks):
            module = Path(folder, f"__notebook{number}__.py")
            module.write_text(notebook.source, encoding="utf-8", errors="backslashreplace")
            sources.append(internals.source(module, path_.parent))
        return internals.run(sources, options, translate, _check_shapes)


def _check_shapes(plugins: list[object]) -> tuple[list[str], str]:
    """Check the shapes of all the modules together, once mypy has read them."""
    checker = next(plugin.checker for plugin in plugins if isinstance(plugin, ShapePlugin))
    modules = checker.program.modules
    verdicts = checker.report(list(modules))
    return [module.checked.tree.path for module in modules.values()], str(verdicts.counts)
