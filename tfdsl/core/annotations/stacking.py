"""`td.Stacked`: its shape string, and the leading axes that it adds to every leaf of a tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfdsl.core.annotations.forms import Form, RecordForm, StackedForm, UnresolvedForm, dims_of
from tfdsl.core.operands import is_host_leaf
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import flatten, paths
from tfdsl.shapes.grammar import Axis, Pattern, parse, parse_stacked
from tfdsl.shapes.sizes import Symbol

ANY_SHAPE = parse("...")


def stacked_form(form: Form) -> Form:
    """The form of `Stacked[form]`. A class that is not resolved yet is stacked once it is."""
    if isinstance(form, UnresolvedForm):
        return form._replace(resolve=lambda cls: stacked_form(form.resolve(cls)))
    return StackedForm(form)


def with_sizes(form: StackedForm, text: str) -> Form:
    """Apply a shape string: a size for each `Stacked` that lacks one, then the record's dims."""
    depth, inner = 1, form.form
    while isinstance(inner, StackedForm) and inner.length is None:
        depth, inner = depth + 1, inner.form
    record = inner if isinstance(inner, RecordForm) and inner.sizes is None else None
    name, dims = (record.cls.__name__, dims_of(record.cls)) if record else ("...", ())
    lengths, sizes = parse_stacked(text, name, dims, depth)
    if record and dims:
        inner = record._replace(sizes=sizes)
    for length in reversed(lengths):
        inner = StackedForm(inner, length)
    return inner


def length_axis(length: Pattern | None) -> Axis:
    """The leading axis of one stack. If it has no size, its leaves must still agree on one."""
    if length is not None and length.axes[0].size is not None:
        return length.axes[0]
    return Axis(Symbol("length", variable=True, loose=True).size)


def prepend_axes(leading: tuple[Axis, ...], pattern: Pattern) -> Pattern:
    if not leading:
        return pattern
    text = " ".join([*(str(axis.size) for axis in leading), pattern.text])
    return Pattern((*leading, *pattern.axes), text.rstrip())


def array_leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each leaf that a stack gives a leading axis."""
    leaves, structure = flatten(tree)
    for path, leaf in zip(paths(structure), leaves, strict=True):
        if isinstance(leaf, Tensor) or is_host_leaf(leaf):
            yield path, leaf


def stack_hint(record: str, dims: tuple[Symbol, ...], depth: int) -> str:
    """The hint for a record whose leaves have `depth` more leading axes than its fields declare."""
    sizes = " ".join(["l", *(f"l{i + 1}" for i in range(1, depth)), *map(str, dims)])
    annotation = f'Annotated[{"td.Stacked[" * depth}{record}{"]" * depth}, "{sizes}"]'
    return (
        f"Each leaf has {'an extra leading axis' if depth == 1 else 'extra leading axes'}. "
        f"Annotate a stack as {annotation}, and use its members with td.scan or td.vmap."
    )
