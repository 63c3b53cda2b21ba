"""Writes the annotations that a function lacks, from the values in its calls."""

import ast
import re
import tokenize
from collections.abc import Callable, Hashable, Iterator, Sequence

from mypy import nodes
from mypy.nodes import FuncDef

import tfdsl as td
from tfdsl.editor.results import Edit
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    Array,
    FixedSeq,
    Predicate,
    Record,
    Value,
    is_dim,
    is_float,
)
from tfdsl.mypy.frontends.inference import Inference
from tfdsl.mypy.frontends.labels import ALIASES, sizes_of
from tfdsl.mypy.frontends.notebooks import original_names
from tfdsl.mypy.frontends.suggestions import Syntax
from tfdsl.mypy.interpreter.scopes import walk
from tfdsl.shapes.sizes import Dim, Shape, is_loose
from tfdsl.shapes.text import format_size, show

# Returns the shape string for the shapes that one value has in each call.
Namer = Callable[[Sequence[Shape]], str]


def _namer(taken: set[str], *, keeps_numbers: bool, joins_unknown: bool) -> Namer:
    """Give one name to the axes that are equal in every call."""
    names: dict[Hashable, str] = {}

    def name(sizes: Sequence[Dim]) -> str:
        first = sizes[0]
        if isinstance(first, int) and set(sizes) == {first} and (keeps_numbers or first == 1):
            return str(first)
        key = tuple(None if joins_unknown and is_loose(size) else size for size in sizes)
        if key not in names:
            choices = [format_size(first), *"ndkmhpqrstuvw", f"n{len(taken)}"]
            is_free = (c for c in choices if re.fullmatch(r"[a-z]\w*", c) and c not in taken)
            taken.add(names.setdefault(key, next(is_free)))
        return names[key]

    return lambda shapes: " ".join(map(name, zip(*shapes, strict=True)))


class Signature:
    def __init__(self, inference: Inference, function: FuncDef, syntax: Syntax) -> None:
        self._inference, self._function, self._syntax = inference, function, syntax
        definitions = (n for n in ast.walk(syntax.tree) if isinstance(n, ast.FunctionDef))
        named = [n for n in definitions if n.name == function.name]
        self._node = min(named, key=lambda n: abs(n.lineno - function.line), default=None)

    def _class_name(self, record: Record) -> str | None:
        info = record.info
        for name, symbol in self._inference.module.checked.tree.names.items():
            # A class that is defined further down cannot be named yet.
            is_later = info.module_name == self._inference.module.name and (
                (info.defn.end_line or 0) >= self._function.line
            )
            if symbol.node is info:
                is_later |= name in self._syntax.later_names
                return None if is_later else original_names(name)
        for prefix, module in (("", td), ("nn.", td.nn), ("random.", td.random)):
            if info.fullname.startswith("tfdsl.") and hasattr(module, info.name):
                return f"{self._syntax.td}.{prefix}{info.name}"
        return None

    def _annotation(self, values: Sequence[Value], namer: Namer) -> str | None:
        """Return an annotation that fits all of these values, if there is a plain one."""
        first, prefix = values[0], self._syntax.td
        arrays = [value for value in values if isinstance(value, Array)]
        records = [value for value in values if isinstance(value, Record)]
        tuples = [v.items for v in values if isinstance(v, FixedSeq) and not v.mutable]
        if len(arrays) == len(values):
            dtypes = {array.dtype for array in arrays}
            if len(dtypes) > 1 or None in dtypes or any(a.host for a in arrays):
                return None
            dtype = str(arrays[0].dtype)
            alias = ALIASES.get(dtype)
            name = f"{prefix}.{alias}" if alias else f"{prefix}.Of[{prefix}.{dtype}]"
            name = self._syntax.imported("tfdsl").get(alias or "", name)
            shapes = [array.shape for array in arrays]
            if any(a.open for a in arrays) or len(set(map(len, shapes))) > 1:
                return name
            return f'Annotated[{name}, "{namer(shapes)}"]'
        if len(records) == len(values) and len({record.info for record in records}) == 1:
            known = [sizes for sizes in map(sizes_of, records) if sizes is not None]
            found = self._class_name(records[0])
            has_sizes = found and len(known) == len(values)
            return f'Annotated[{found}, "{namer(known)}"]' if has_sizes else found
        if len(tuples) == len(values) and len(set(map(len, tuples))) == 1 and tuples[0]:
            items = [self._annotation(each, namer) or "" for each in zip(*tuples, strict=True)]
            return f"tuple[{', '.join(items)}]" if all(items) else None
        if all(isinstance(value, bool | Predicate) or value is ANY_BOOL for value in values):
            return "bool"
        if all(is_dim(value) or is_float(value) for value in values):
            return "int" if all(map(is_dim, values)) else "float"
        return "str" if isinstance(first, str) else None

    def parameter_edits(self) -> Iterator[tuple[Edit, ...]]:
        """Yield ways to annotate the parameters, the most general first."""
        node, function = self._node, self._function
        if node is None:
            return
        given = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        bare = {each.arg: each for each in given if each.annotation is None}
        values = {}
        for argument in function.arguments:
            name, read = argument.variable.name, self._inference.first_read(function, argument)
            if name in bare and read and not argument.variable.is_self:
                values[name] = self._inference.at_calls(function, read)
        taken = set(re.findall(r"\w+", " ".join(re.findall(r"'(.*?)'", ast.unparse(node.args)))))
        defaults = dict(zip(reversed(node.args.args), reversed(node.args.defaults), strict=False))
        defaults |= {
            a: d for a, d in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if d
        }
        seen = set()
        for keeps_numbers, joins_unknown in ((0, 0), (0, 1), (1, 0), (1, 1)):
            namer = _namer(
                set(taken), keeps_numbers=bool(keeps_numbers), joins_unknown=bool(joins_unknown)
            )
            texts = {n: self._annotation(each, namer) for n, each in values.items() if each}
            edits = tuple(
                self._annotate(bare[name], defaults.get(bare[name]), text)
                for name, text in texts.items()
                if text
            )
            if edits not in seen and any("Annotated[" in edit.text for edit in edits):
                seen.add(edits)
                yield edits

    def _annotate(self, parameter: ast.arg, default: ast.expr | None, text: str) -> Edit:
        edit = self._syntax.after(parameter, f": {text}")
        if default and (default.lineno, default.col_offset - 1) == (
            parameter.lineno,
            parameter.end_col_offset,
        ):
            return Edit(edit.span._replace(end_column=edit.span.column + 1), f": {text} = ")
        return edit

    def result_annotation(self) -> str | None:
        """Return the annotation of the result, in terms of the parameters' annotations."""
        function = self._function
        returns = [s for s in walk(function.body.body) if isinstance(s, nodes.ReturnStmt)]
        if self._node is None or self._node.returns or function.is_generator:
            return None
        if not any(each.expr for each in returns):
            return "None"
        values = [self._inference.own_value(function, s.expr) if s.expr else None for s in returns]

        def as_inferred(shapes: Sequence[Shape]) -> str:
            if len(set(shapes)) == 1 and not any(map(is_loose, shapes[0])):
                return show(shapes[0])[1:-1]
            axes = zip(*shapes, strict=True)
            return " ".join("_" if len(set(a)) > 1 or is_loose(a[0]) else str(a[0]) for a in axes)

        return self._annotation(values, as_inferred)

    def result_edit(self, annotation: str) -> Edit:
        assert self._node is not None
        lines, start, depth = self._inference.source.lines, self._node.lineno - 1, 0
        rest = (f"{line}\n" for line in lines[start:])
        for token in tokenize.generate_tokens(rest.__next__):
            if token.type == tokenize.OP:
                depth += (token.string in "([{") - (token.string in ")]}")
                if token.string == ")" and depth == 0:
                    break
        line, column = token.end
        column = len(lines[start + line - 1][:column].encode(errors="replace"))
        return self._syntax.at(start + line, column, f" -> {annotation}")

    @property
    def header_lines(self) -> range:
        node = self._node
        last = max(node.lineno, node.body[0].lineno - 1) if node else 0
        return range(node.lineno, last + 1) if node else range(0)
