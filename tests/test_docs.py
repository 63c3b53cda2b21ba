"""The manual's blocks of Python that are not doctests, and its promises of what is public."""

import abc
import importlib
import inspect
import re
from pathlib import Path

import pytest

import tfdsl as td
from tests.mypy.programs import ROOT, mypy

PAGES = sorted((ROOT / "docs").glob("*.md"))
MODULES = re.findall(r"::: (\S+)", (ROOT / "docs" / "reference.md").read_text())


def program(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return "".join(block for block in blocks if not block.startswith(">>>"))


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda p: p.name)
def test_a_pages_program_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path(f"page_{page.stem}.py").write_text(program(page))
    module = importlib.import_module(f"page_{page.stem}")
    assert module.td is td and getattr(module, "accuracy", 1) > 0.95


def test_the_tutorial_checks_as_it_says(tmp_path, cache):
    page = ROOT / "docs" / "tutorial.md"
    (tmp_path / "right_spirals.py").write_text(program(page))
    (tmp_path / "spirals.py").write_text(program(page).replace("radius[:, None]", "radius"))
    said = mypy(tmp_path, cache, "right_spirals.py", "spirals.py")
    line, message = said["spirals.py"][0]
    assert list(said) == ["spirals.py"] and f"spirals.py:{line}: {message}\n" in page.read_text()


def _parameters(f):
    """Those that can be passed by name have it."""
    words = {"POSITIONAL_ONLY": "_", "VAR_POSITIONAL": "*_", "VAR_KEYWORD": "**_"}
    found = inspect.signature(f).parameters.values()
    return ", ".join(
        words.get(p.kind.name, p.name)
        + "=" * (p.kind == p.KEYWORD_ONLY)
        + "?" * (p.default is not p.empty)
        for p in found
        if p.name != "self"
    )


def _entries(path, member):
    if inspect.isfunction(member):
        yield f"{path}({_parameters(member)})"
        return
    yield path
    if type(member) is type or type(member) is abc.ABCMeta:
        for name in sorted(vars(member)) if member.__module__.startswith("tfdsl") else ():
            if not name.startswith("_") or name == "__call__":
                yield from _entries(f"{path}.{name}", getattr(member, name))


def public_names():
    modules = map(importlib.import_module, MODULES)
    return [
        e for m in modules for n in m.__all__ for e in _entries(f"{m.__name__}.{n}", getattr(m, n))
    ]


def test_the_public_names_are_those_of_the_list():
    """Once released, a line of the list may gain optional parameters, and may never be removed."""
    assert public_names() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


@pytest.mark.parametrize("name", MODULES)
def test_nothing_is_exported_by_accident_or_without_a_docstring(name):
    module = importlib.import_module(name)
    members = {name: x for name, x in vars(module).items() if not name.startswith("_")}
    packages = {
        name for name, x in members.items() if getattr(x, "__name__", "") == f"tfdsl.{name}"
    }
    hooks = {"load_ipython_extension", "unload_ipython_extension"}
    assert members.keys() - packages - hooks <= set(module.__all__)
    assert all(x.__doc__ for x in members.values() if inspect.isfunction(x))
