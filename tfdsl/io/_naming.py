"""The names of a tree's entries in a file. Existing files use them, so they must not change."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple

from attrs import field, frozen

from tfdsl.core.annotations import forms
from tfdsl.core.annotations.collect import field_forms
from tfdsl.core.dtypes import D
from tfdsl.core.tensor import Of
from tfdsl.core.trees.flatten import (
    Structure,
    adds_no_path,
    field_names,
    flatten,
    reject_hidden_arrays,
    unflatten,
)
from tfdsl.effects.variables import State
from tfdsl.ops.joining import concat
from tfdsl.shapes.relations import value_of

# The entry name of a tree that is a single tensor.
ROOT_NAME = "value"


@frozen
class Partitioned(Generic[D]):
    """A tensor split into `parts` along `axis`. A checkpoint stores it as slices under one name.

    >>> td.io.save(folder / "table", td.io.Partitioned([td.zeros(1), td.ones(3)]))
    >>> halves = td.io.load(folder / "table", like=td.io.Partitioned([td.zeros(2)] * 2))
    >>> halves.parts[0].numpy()
    array([0., 1.], dtype=float32)
    """

    __module__ = "tfdsl.io"

    parts: tuple[Of[D], ...] = field(converter=tuple)
    axis: int = 0

    def _blocks(self) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
        """Return the full shape and the offset of each part."""
        shape = tuple(map(value_of, concat(list(self.parts), axis=self.axis)._shape))
        offset, starts = [0] * len(shape), []
        for part in self.parts:
            starts.append(tuple(offset))
            offset[self.axis] += part.shape[self.axis]
        return shape, starts


class Entry(NamedTuple):
    name: str
    # A leaf, a `Partitioned` or a static value.
    value: Any
    # Whether it is a field of a `@dims` record, or in a container of sizes there, such as a stride.
    in_sized: bool


def _child_names(cls: type, keys: Any, count: int) -> list[str]:
    names = field_names(cls) or (keys[0] if issubclass(cls, dict) else range(count))
    for key in names:
        if not isinstance(key, str) and re.search(" at 0x[0-9a-fA-F]+>", str(key)):
            raise TypeError(
                f"The dict key {key} cannot be used as a name in a file, since it prints as a "
                "memory address.\nUse a string, a number or an enum."
            )
    return list(map(str, names))


def _is_sized(cls: type, step: str, child: Structure, in_sized: bool) -> bool:
    """`Entry.in_sized` for the child `step` of a `cls`, given that of the `cls` itself."""
    if not forms.dims_of(cls):
        return in_sized
    form = field_forms(cls).get(step)
    parts = () if form is None else forms.walk(form)
    return child is None or any(isinstance(x, forms.SizeForm) and x.pattern for x in parts)


def map_entries(
    function: Callable[[Entry], Any],
    tree: Any,
    separator: str,
    root: tuple[str, ...] = (),
    *,
    resize: Callable[[tuple[str, ...], list[Any]], list[Any]] | None = None,
) -> Any:
    """Map `function` over the entries of a tree. A `State` is replaced by its variables.

    `resize(path, mapped_items)`, if given, builds each list of the result.
    """
    leaves, structure = flatten(tree)
    remaining = iter(leaves)

    def visit(structure: Structure, path: tuple[str, ...], in_sized: bool) -> Any:
        value = unflatten(structure, remaining)
        if isinstance(value, State):
            return map_entries(function, value.read(), separator, path)
        return function(Entry(separator.join(path) or ROOT_NAME, value, in_sized))

    return _walk(visit, resize, structure, root, False)


def _walk(
    visit: Callable[[Structure, tuple[str, ...], bool], Any],
    resize: Callable[[tuple[str, ...], list[Any]], list[Any]] | None,
    structure: Structure,
    path: tuple[str, ...],
    in_sized: bool,
) -> Any:
    """A recursive closure would be a cycle, and keep the leaves until a garbage collection."""
    if structure is None or structure[0] is Partitioned:
        return visit(structure, path, in_sized)
    (cls, keys, children), values = structure, []
    for step, x in zip(_child_names(cls, keys, len(children)), children, strict=True):
        inner = path if adds_no_path(cls) else (*path, step)
        values.append(_walk(visit, resize, x, inner, _is_sized(cls, step, x, in_sized)))
    if resize and cls is list:
        return resize(path, values)
    return unflatten((cls, keys, (None,) * len(values)), values)


def collect_entries(tree: Any, separator: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}

    def collect(entry: Entry) -> None:
        if found.setdefault(entry.name, entry) is not entry:
            raise ValueError(f'Two entries of the tree would both have the name "{entry.name}"')

    map_entries(collect, tree, separator)
    return found


def reject_hidden_entries(verb: str, found: Mapping[str, Entry]) -> None:
    """Raise if an entry is an object that hides tensors, since those would have no names."""
    advice = "If it is not learned, leave it out of the tree."
    for name, value, _ in found.values():
        if not isinstance(value, Partitioned):
            reject_hidden_arrays(f'Cannot {verb} "{name}"', value, advice)
