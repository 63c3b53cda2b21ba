"""Breaks the models in `benchmarks/models` in small ways, and counts the checker's verdicts.

A mutant crashes if its `main`, which builds the model and its loss, raises any exception.
"""

import ast
import copy
import io
import itertools
import re
import subprocess
import sys
import tempfile
import types
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "models"
SOURCES = {p.stem: p.read_text() for p in sorted(FOLDER.glob("*.py")) if p.stem != "__init__"}
# How many mutants one run of the checker takes.
BATCH = 150
VERDICTS = ("refuted", "mypy's own error", "unproved", "passed")
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult}


class Mutant(NamedTuple):
    model: str
    kind: str
    line: int
    change: str
    source: str


def _expressions(node: ast.AST) -> Iterator[tuple[ast.expr, ast.AST]]:
    """Each expression with its parent, except in annotations and decorators."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in (
                "annotation",
                "returns",
                "decorator_list",
            ):
                if isinstance(child, ast.expr):
                    yield child, node
                yield from _expressions(child)


def _swaps(node: ast.AST, field: str) -> Iterator[ast.AST]:
    for i in range(len(getattr(node, field)) - 1):
        changed = copy.deepcopy(node)
        items = getattr(changed, field)
        items[i], items[i + 1] = items[i + 1], items[i]
        yield changed


def _selection(node: ast.AST) -> str | None:
    """The owner of a field or of a constant key, as in `config.width` or `config["width"]`."""
    is_key = isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", None), str)
    if not (is_key or isinstance(node, ast.Attribute)) or not isinstance(node.ctx, ast.Load):
        return None
    owner = ast.unparse(node.value)
    is_array = getattr(node, "attr", "") in ("shape", "T", "mT", "init")
    return None if is_array or re.match(r"(td|np|nn|math|parser|rng)\b|.*\(", owner) else owner


def _sizes_in(scope: ast.AST) -> list[str]:
    """The variables that a function uses in a shape or passes to an `init`."""
    names = []
    for node in ast.walk(scope):
        if isinstance(node, ast.Call) and re.search(
            r"init|reshape|zeros|normal", ast.unparse(node.func)
        ):
            arguments = node.args[not ast.unparse(node.func).endswith("zeros") :]
            parts = (part for argument in arguments for part in ast.walk(argument))
            names += [part.id for part in parts if isinstance(part, ast.Name)]
    owners = {
        ast.unparse(n.value)
        for n in ast.walk(scope)
        if isinstance(n, ast.Attribute | ast.Subscript)
    }
    called = {ast.unparse(n.func) for n in ast.walk(scope) if isinstance(n, ast.Call)}
    return [name for name in dict.fromkeys(names) if name not in owners | called]


def _next_after(text: str, choices: list[str]) -> ast.AST:
    return ast.parse(choices[(choices.index(text) + 1) % len(choices)], mode="eval").body


def _changes(
    node: ast.expr, parent: ast.AST, siblings: dict[str, list[str]], sizes: list[str]
) -> Iterator[tuple[str, ast.AST]]:
    text = ast.unparse(node)
    if re.fullmatch(r"-?\d+", text) and not isinstance(parent, ast.UnaryOp):
        yield "change a number", ast.Constant(int(text) + 1)
        if getattr(parent, "arg", None) == "axis":
            yield "change a number", ast.Constant(int(text) - 1)
    if isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Load):
        yield from (("swap two axes or sizes", changed) for changed in _swaps(node, "elts"))
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("init"):
        yield from (("swap two axes or sizes", x) for x in list(_swaps(node, "args"))[1:])
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "td.permute_dims":
        yield "drop a transpose", node.args[0]
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield "drop a transpose", node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        yield "change arithmetic", ast.BinOp(node.left, OPERATORS[type(node.op)](), node.right)
        yield "change arithmetic", node.left
    if (owner := _selection(node)) is not None:
        yield "use another field", _next_after(text, siblings[owner])
    if isinstance(node, ast.Name) and text in sizes and isinstance(node.ctx, ast.Load):
        yield "use another size", _next_after(text, sizes)
        yield "use another size", ast.BinOp(node, ast.Add(), ast.Constant(1))


def _replaced(source: str, node: ast.expr, text: str) -> str:
    lines = source.splitlines(keepends=True)
    head, tail = lines[node.lineno - 1], lines[node.end_lineno - 1]
    middle = [head[: node.col_offset], text, tail[node.end_col_offset :]]
    return "".join([*lines[: node.lineno - 1], *middle, *lines[node.end_lineno :]])


def mutants(model: str) -> Iterator[Mutant]:
    source = SOURCES[model]
    for statement in ast.parse(source).body:
        siblings = defaultdict(list)
        for node, _ in _expressions(statement):
            if (owner := _selection(node)) and ast.unparse(node) not in siblings[owner]:
                siblings[owner].append(ast.unparse(node))
        for scope in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            sizes = _sizes_in(scope)
            for node, parent in _expressions(scope):
                for kind, changed in _changes(node, parent, siblings, sizes):
                    old, new = ast.unparse(node), ast.unparse(changed)
                    is_index = isinstance(node, ast.Tuple) and node is getattr(
                        parent, "slice", None
                    )
                    text = new[1:-1] if is_index else f"({new})"
                    if old != new:
                        changed_source = _replaced(source, node, text)
                        yield Mutant(model, kind, node.lineno, f"{old} -> {new}", changed_source)


def crash(source: str) -> Exception | None:
    module = sys.modules["mutant"] = types.ModuleType("mutant")
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            exec(compile(source, "mutant", "exec"), vars(module))
            module.main()
    except Exception as error:
        return error
    finally:
        del sys.modules["mutant"]
    return None


def verdicts(sources: list[str], cache: Path) -> list[str]:
    """The most severe verdict on each program. Each is a module, and one run checks many."""
    codes = defaultdict(set)
    for start in range(0, len(sources), BATCH):
        with tempfile.TemporaryDirectory() as folder:
            for number, source in enumerate(sources[start : start + BATCH], start):
                Path(folder, f"m{number}.py").write_text(source)
            options = ["--enable-error-code", "unknown-shape", "--cache-dir", str(cache)]
            command = [sys.executable, "-m", "tfdsl", "check", "--show-traceback", *options, "."]
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode > 1 or result.stderr:
            raise RuntimeError(result.stdout + result.stderr)
        for number, code in re.findall(
            r"^m(\d+)\.py:\d+: error: .*\[([\w-]+)\]$", result.stdout, re.M
        ):
            codes[int(number)].add(code)

    def verdict(found: set[str]) -> str:
        tests = (found & {"shape", "dtype"}, found - {"unknown-shape", "key-reuse"}, found, True)
        return next(itertools.compress(VERDICTS, tests))

    return [verdict(codes[number] - {"key-reuse"}) for number in range(len(sources))]


def main() -> None:
    found = [mutant for model in sys.argv[1:] or SOURCES for mutant in mutants(model)]
    crashes = [crash(mutant.source) for mutant in found]
    with tempfile.TemporaryDirectory() as cache:
        said = verdicts([mutant.source for mutant in found], Path(cache))
    counts = defaultdict(Counter)
    for mutant, error, verdict in zip(found, crashes, said, strict=True):
        for row in (mutant.kind, "all that crash") if error else ("those that run",):
            counts[row][verdict] += 1
        if verdict in VERDICTS[2:] if error else verdict == "refuted":
            cause = f"{type(error).__name__}: {str(error)[:90]!r}" if error else "runs"
            print(f"{verdict} {mutant.model}.py:{mutant.line}: {mutant.change[:110]} ({cause})")
    print(f"{'':24}{'mutants':>8}", *(f"{verdict:>17}" for verdict in VERDICTS))
    for row, count in sorted(counts.items()):
        print(f"{row:24}{count.total():8}", *(f"{count[verdict]:17}" for verdict in VERDICTS))


if __name__ == "__main__":
    main()
