"""Turns the advice in a message into edits. The caller finds out which of them work."""

import ast
import re
import warnings
from collections.abc import Iterator

from tfdsl.editor.results import Diagnostic, Edit, Fix, Span
from tfdsl.mypy.frontends.notebooks import original_names
from tfdsl.mypy.frontends.sources import Source

_PRIMARY = ast.Name | ast.Attribute | ast.Call | ast.Subscript
_DTYPE = r"\b(?:Bool|B?Float\d+|U?Int\d+|Complex\d+)\b"


class Syntax:
    """A module's syntax tree, for making edits to the document that it came from.

    The edits are at `place`, so they cannot use what is imported further down.
    """

    def __init__(self, source: Source, place: Span) -> None:
        self.source = source
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(source.text.encode(errors="replace").decode())
        self._imports: list[ast.Import | ast.ImportFrom] = []
        self.later_names: set[str] = set()
        for each in self.tree.body:
            if isinstance(each, ast.Import | ast.ImportFrom):
                span = self.span(each)
                if (span.cell or 0, span.line) <= (place.cell or 0, place.line):
                    self._imports.append(each)
                else:
                    self.later_names |= {alias.asname or alias.name for alias in each.names}
        self.later_names -= {a.asname or a.name for s in self._imports for a in s.names}
        imports = [s for s in self._imports if isinstance(s, ast.Import)]
        aliases = (a.asname or a.name for s in imports for a in s.names if a.name == "tfdsl")
        self._alias = next(aliases, None)
        self.td = self._alias or "td"

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        end = node.end_lineno or node.lineno, node.end_col_offset or 0
        return self.source.locate(Span("", node.lineno, node.col_offset, *end))

    def at(self, line: int, column: int, text: str) -> Edit:
        return Edit(self.source.locate(Span("", line, column, line, column)), text)

    def after(self, node: ast.expr | ast.arg, text: str) -> Edit:
        return self.at(node.end_lineno or node.lineno, node.end_col_offset or 0, text)

    def wrap(self, node: ast.expr, before: str, after: str) -> tuple[Edit, ...]:
        opening = [self.at(node.lineno, node.col_offset, before)] if before else []
        return (*opening, self.after(node, after))

    def text(self, node: ast.expr) -> str:
        return original_names(ast.get_source_segment(self.source.text, node) or "")

    def imported(self, module: str) -> dict[str, str]:
        """Return the local name of each name that is imported from a module."""
        imports = (s for s in self._imports if isinstance(s, ast.ImportFrom) and s.module == module)
        return {alias.name: alias.asname or alias.name for s in imports for alias in s.names}

    def add_imports(self, text: str) -> tuple[Edit, ...]:
        """Return the edit, if any, that imports what `text` uses."""
        lines = [f"import tfdsl as {self.td}\n"] * ("td." in text and self._alias is None)
        has_name = any("Annotated" in self.imported(m) for m in ("typing", "typing_extensions"))
        if "Annotated[" in text and not has_name:
            lines.insert(0, "from typing import Annotated\n")
        for statement in self.tree.body if lines else ():
            is_generated = self.source.notebook is not None and statement.lineno <= 2
            is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            if not (is_generated or is_text or getattr(statement, "module", "") == "__future__"):
                first = min(
                    n.lineno for n in [statement, *getattr(statement, "decorator_list", [])]
                )
                return (self.at(first, 0, "".join(lines)),)
        return ()


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp():
            return [node.left, node.right]
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Call():
            given = [*node.args, *(keyword.value for keyword in node.keywords)]
            items = [item for each in given for item in getattr(each, "elts", [each])]
            return [item for item in items if not isinstance(item, ast.Constant | ast.Starred)]
        case ast.AugAssign() | ast.AnnAssign() | ast.Assign() | ast.Return() if node.value:
            return [node.value]
    return []


def suggest(syntax: Syntax, error: Diagnostic) -> Iterator[Fix]:
    """Yield the edits that an error's advice may mean. Its span must be mypy's own."""
    advice, td = " ".join(error.advice), syntax.td
    span = syntax.source.exact(error.span)
    at = [
        node
        for node in ast.walk(syntax.tree)
        if isinstance(node, ast.expr | ast.stmt) and not isinstance(node, ast.Expr)
        if (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset) == span[1:5]
    ]
    if not at:
        return
    node = at[0]
    operands = _operands(node) or ([node] if isinstance(node, ast.expr) else [])

    def name(operand: ast.expr) -> str:
        text = " ".join(syntax.text(operand).split())
        return f"`{text if len(text) <= 30 else text[:29] + '…'}`"

    def call(title: str, operand: ast.expr, function: str, argument: str) -> Fix:
        edits = syntax.wrap(operand, f"{td}.{function}(", f", {argument})")
        return Fix(title, (*syntax.add_imports("td."), *edits))

    if (side := re.search(r"transpose the (left|right) operand", advice)) and len(operands) == 2:
        operand = operands[side[1] == "right"]
        brackets = ("", "") if isinstance(operand, _PRIMARY) else ("(", ")")
        edits = syntax.wrap(operand, brackets[0], f"{brackets[1]}.mT")
        if isinstance(operand, ast.Attribute) and operand.attr in ("T", "mT"):
            span = syntax.span(operand)
            dot = span._replace(line=span.end_line, column=span.end_column - len(operand.attr) - 1)
            yield Fix(f"Remove the transpose from {name(operand)}", (Edit(dot, ""),))
        else:
            yield Fix(f"Transpose {name(operand)}", edits)
    if "swap the operands" in advice and len(operands) == 2:
        texts = [
            syntax.text(x) if isinstance(x, _PRIMARY) else f"({syntax.text(x)})" for x in operands
        ]
        yield Fix("Swap the operands", tuple(map(Edit, map(syntax.span, operands), texts[::-1])))
    if "astype" in advice:
        # A float is the likelier aim, and loses nothing.
        named = re.findall(_DTYPE, f"{advice} {error.message}")
        for dtype in sorted(dict.fromkeys(named), key=lambda dtype: "Float" not in dtype):
            for operand in operands:
                yield call(
                    f"Convert {name(operand)} to {dtype}", operand, "astype", f"{td}.{dtype}"
                )
    if order := re.search(r"Did you mean (?:td\.)?permute_dims\(x, (\([\d, ]+\))\)", advice):
        receiver = getattr(getattr(node, "func", None), "value", None)
        is_method = receiver is not None and not syntax.text(receiver).startswith(td)
        for operand in [*operands[:1], *([receiver] if receiver and is_method else [])]:
            yield call(f"Permute {name(operand)} to {order[1]}", operand, "permute_dims", order[1])
    if (axis := re.search(r"Did you mean axis=(-?\d+)", advice)) and isinstance(node, ast.Call):
        for given in [*(k.value for k in node.keywords if k.arg == "axis"), *node.args[1:2]]:
            yield Fix(f"Use axis={axis[1]}", (Edit(syntax.span(given), axis[1]),))
