"""Breaks the example models in small ways, and counts how many of the breaks mypy flags.

NumPy is the judge of which mutants matter: those that crash, or change the shape of what some
function returns.
"""

import ast
import copy
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.numpy_judge import observe

FOLDER = Path(__file__).parents[1] / "examples" / "models"
SOURCES = {p.stem: p.read_text() for p in sorted(FOLDER.glob("*.py")) if p.stem != "__init__"}
MODELS = [name for name in SOURCES if name != "layers"]


class Mutant(NamedTuple):
    file: str
    kind: str
    line: int
    change: str
    source: str


def _integer(node: ast.AST) -> int | None:
    is_number = isinstance(node, ast.Constant | ast.UnaryOp) and re.fullmatch(
        r"-?\d+", ast.unparse(node)
    )
    return int(ast.unparse(node)) if is_number else None


def _swaps(node: ast.AST, field: str) -> Iterator[ast.AST]:
    for i in range(len(getattr(node, field)) - 1):
        changed = copy.deepcopy(node)
        items = getattr(changed, field)
        items[i], items[i + 1] = items[i + 1], items[i]
        yield changed


def _other_axes(call: ast.Call) -> Iterator[ast.AST]:
    for i, keyword in enumerate(call.keywords):
        axis = _integer(keyword.value)
        for other in {0, 1, 2, -1, -2} - {axis} if keyword.arg == "axis" else ():
            changed = copy.deepcopy(call)
            changed.keywords[i].value = ast.Constant(other)
            yield changed


def _changes(
    node: ast.AST, parent: ast.AST, fields: list[str], sizes: list[str]
) -> Iterator[tuple[str, ast.AST]]:
    """Each way to change one expression. `fields` and `sizes` are what could take its place."""
    if isinstance(node, ast.Call):
        yield from (("swap an axis", changed) for changed in _other_axes(node))
        if ast.unparse(node.func) == "td.permute_dims":
            yield "drop a transpose", node.args[0]
    if isinstance(node, ast.Tuple) and isinstance(parent, ast.Call | ast.Subscript):
        yield from (("swap an axis", changed) for changed in _swaps(node, "elts"))
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield "drop a transpose", node.value
    if (
        isinstance(node, ast.Attribute)
        and ast.unparse(node.value) == "self"
        and node.attr in fields
    ):
        for other in fields:
            yield "exchange two weights", ast.Attribute(node.value, other)
    if isinstance(node, ast.Name) and node.id in sizes and isinstance(node.ctx, ast.Load):
        yield from (("change a size", ast.Name(other)) for other in sizes)
        yield "change a size", ast.BinOp(node, ast.Add(), ast.Constant(1))
    number = _integer(node)
    if (
        number is not None
        and not isinstance(parent, ast.UnaryOp)
        and getattr(parent, "arg", "") != "axis"
    ):
        yield "change a size", ast.Constant(number + 1)


def _sizes_in(function: ast.FunctionDef) -> list[str]:
    names = [
        a.arg
        for a in function.args.args
        if a.annotation and ast.unparse(a.annotation).startswith("Annotated[Size")
    ]
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and re.search(
            r"\.shape(\[.*\])?$|^(image|widths)$", ast.unparse(node.value)
        ):
            names += [
                n.id for n in ast.walk(node.targets[0]) if isinstance(n, ast.Name) and n.id != "_"
            ]
    return names


def _expressions(node: ast.AST) -> Iterator[tuple[ast.expr, ast.AST]]:
    """Each expression with its parent, annotations aside."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                if isinstance(child, ast.expr):
                    yield child, node
                yield from _expressions(child)


def _replaced(source: str, node: ast.expr, text: str) -> str:
    lines = source.splitlines(keepends=True)
    assert node.end_lineno is not None
    head, tail = (
        lines[node.lineno - 1][: node.col_offset],
        lines[node.end_lineno - 1][node.end_col_offset :],
    )
    return "".join([*lines[: node.lineno - 1], head, text, tail, *lines[node.end_lineno :]])


def mutants(file: str) -> Iterator[Mutant]:
    source = SOURCES[file]
    tree = ast.parse(source)
    for owner in [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]:
        fields = [
            ast.unparse(s.target)
            for s in owner.body
            if isinstance(s, ast.AnnAssign)
            and re.match(r"Annotated\[(?!Size)", ast.unparse(s.annotation))
        ]
        for function in owner.body:
            if isinstance(function, ast.FunctionDef) and function.name != "example":
                for node, parent in _expressions(function):
                    for kind, changed in _changes(node, parent, fields, _sizes_in(function)):
                        old, new = ast.unparse(node), ast.unparse(changed)
                        if old != new:
                            text = (
                                new[1:-1]
                                if isinstance(parent, ast.Subscript)
                                and node is parent.slice
                                and isinstance(node, ast.Tuple)
                                else f"({new})"
                            )
                            yield Mutant(
                                file,
                                kind,
                                node.lineno,
                                f"{old} -> {new}",
                                _replaced(source, node, text),
                            )


def flagged(found: list[Mutant]) -> set[int]:
    """Which mutants mypy rejects. Each is a module of its own, and one run checks them all."""
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "mutants")
        package.mkdir()
        (package / "__init__.py").touch()
        (package / "layers.py").write_text(SOURCES["layers"])
        for number, mutant in enumerate(found):
            (package / f"m{number}.py").write_text(mutant.source)
        Path(folder, "mypy.ini").write_text("[mypy]\nplugins = tfdsl.mypy\nstrict = True\n")
        result = subprocess.run(
            [sys.executable, "-m", "mypy", "mutants"], cwd=folder, capture_output=True, text=True
        )
    if result.returncode > 1:
        raise RuntimeError(result.stdout + result.stderr)
    return set(map(int, re.findall(r"m(\d+)\.py:\d+: error", result.stdout)))


def judge(found: list[Mutant]) -> list[str]:
    """What each mutant does: "crash", "result" or "variable" for a changed shape, or "nothing"."""
    expected = {model: observe(SOURCES, model) for model in MODELS}
    if None in expected.values():
        raise RuntimeError("A model crashes on NumPy before it is changed")

    def verdict(mutant: Mutant, model: str) -> int:
        seen, before = observe({**SOURCES, mutant.file: mutant.source}, model), expected[model]
        assert before is not None
        return 0 if seen is None else 1 if seen[0] - before[0] else 2 if seen[1] - before[1] else 3

    users = ["resnet", "vit", "transformer"]
    return [
        ("crash", "result", "variable", "nothing")[
            min(
                verdict(mutant, model)
                for model in (users if mutant.file == "layers" else [mutant.file])
            )
        ]
        for mutant in found
    ]


def main() -> None:
    found = list(itertools.chain.from_iterable(map(mutants, SOURCES)))
    verdicts, caught = judge(found), flagged(found)
    totals, hits = Counter[str](), Counter[str]()
    for number, (mutant, verdict) in enumerate(zip(found, verdicts, strict=True)):
        matters = verdict in ("crash", "result")
        for row in (
            (mutant.kind, "all that crash or change a result")
            if matters
            else (f"changes {verdict}",)
        ):
            totals[row] += 1
            hits[row] += number in caught
        if verdict != "nothing" and number not in caught:
            print(f"missed ({verdict}) {mutant.file}.py:{mutant.line}: {mutant.change}")
        if verdict == "nothing" and number in caught:
            print(f"flagged, though it runs, {mutant.file}.py:{mutant.line}: {mutant.change}")
    for row in sorted(totals):
        print(f"{row:36} {hits[row]:4} of {totals[row]:4}  {hits[row] / totals[row]:.1%}")


if __name__ == "__main__":
    main()
