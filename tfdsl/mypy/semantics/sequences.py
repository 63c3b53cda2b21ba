"""Iterating, indexing and changing tuples, lists, dicts and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from attrs import evolve

from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join, join_all, length_of
from tfdsl.mypy.domain.values import (
    MAX_ITEMS,
    UNKNOWN,
    Array,
    Choice,
    Items,
    Many,
    Record,
    Table,
    Updater,
    Value,
    is_dim,
    many,
    present,
)
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.rules import operate
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, unknown_size
from tfdsl.shapes.text import axes_count, show

# A loop or a comprehension over a `range` of at most this length is followed step by step.
MAX_UNROLLED = 8

MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem"),
}


def is_key(value: Value) -> bool:
    return isinstance(value, int | str)


def iterate(frame: Frame, value: Value) -> Items | Many:
    value = present(value)
    if isinstance(value, Items | Many):
        return value
    if isinstance(value, Array) and value.shape and not value.open:
        return many(evolve(value, shape=value.shape[1:]), frame.state.size(value.shape[0]))
    if isinstance(value, Table) and value.complete:
        return Items(tuple(value.entries))
    if isinstance(value, Record) and value.info.is_named_tuple:
        return Items(tuple(field_of(value, name) for name in field_names(value.info) or ()))
    if isinstance(value, Record):
        found = invoke(frame, member(frame, value, "__iter__"))
        if isinstance(found, Many):
            return found
    return many(UNKNOWN)


def item_at(sequence: Items | Many, index: Dim) -> Value:
    if isinstance(sequence, Many):
        backwards = isinstance(index, int) and index < 0
        return sequence.at(sequence.length + index if backwards else index)
    if isinstance(index, int) and -len(sequence.items) <= index < len(sequence.items):
        return sequence.items[index]
    return join_all(sequence.items)


def typical(sequence: Items | Many) -> Value:
    return item_at(sequence, unknown_size())


def listed(sequence: Items | Many, limit: int = MAX_ITEMS) -> tuple[Value, ...] | None:
    """Each item, if there is a known and small number of them."""
    if isinstance(sequence, Items):
        return sequence.items if len(sequence.items) <= MAX_ITEMS else None
    if isinstance(sequence.length, int) and sequence.length <= limit:
        return tuple(map(sequence.at, range(sequence.length)))
    return None


def chain(parts: Sequence[Items | Many], *, mutable: bool) -> Items | Many:
    known = [part.items if isinstance(part, Items) else listed(part) for part in parts]
    if None not in known:
        return Items(tuple(item for items in known for item in items or ()), mutable)
    item = join_all(typical(part) for part in parts if length_of(part) != 0)
    return many(item, sum(map(length_of, parts)), mutable=mutable)


def repeated(sequence: Items | Many, count: Dim) -> Items | Many:
    length = length_of(sequence) * count
    if isinstance(sequence, Items) and isinstance(length, int) and length <= MAX_ITEMS:
        return Items(sequence.items * (length and length // len(sequence.items)), sequence.mutable)
    return many(typical(sequence), length, mutable=sequence.mutable)


def subscript(frame: Frame, value: Value, index: Value) -> Value:
    value, index = present(value), present(index)
    if isinstance(value, Choice):
        return join_all(subscript(frame, option, index) for option in value.options)
    if isinstance(value, Array):
        return UNKNOWN if value.host else operate(frame, operator.getitem, value, index)
    if isinstance(value, Updater):
        return Updater(value.array, (index,))
    if isinstance(value, Table):
        return entry(value, index)
    if isinstance(value, Record) and not value.info.is_named_tuple:
        return invoke(frame, member(frame, value, "__getitem__"), index)
    if not isinstance(value, Items | Many | Record):
        return UNKNOWN
    sequence = iterate(frame, value)
    length = length_of(sequence)
    if (
        type(index) is int
        and type(length) is int
        and not (sequence.mutable or -length <= index < length)
    ):
        if isinstance(sequence, Items) and sequence.is_shape:
            has = f"the shape {show(sequence.sizes)}: it has {axes_count(len(sequence.items))}"
            raise ShapeError(f"Cannot take the size of axis {index} of {has}")
        raise ShapeError(f"Cannot take item {index} of a tuple of length {length}")
    if not isinstance(index, slice):
        return item_at(sequence, frame.state.size(index)) if is_dim(index) else UNKNOWN
    bounds = (index.start, index.stop, index.step)
    items = listed(sequence) if all(b is None or type(b) is int for b in bounds) else None
    if items is None or index.step == 0:
        return many(typical(sequence), mutable=sequence.mutable)
    return Items(items[index], sequence.mutable)


def entry(table: Table, key: Value) -> Value:
    if is_key(key):
        return table.entries.get(key, UNKNOWN if table.complete else table.rest)
    return table_values(table)


def table_values(table: Table) -> Value:
    return join_all([*table.entries.values(), *([] if table.complete else [table.rest])])


def stored(container: Value, key: Value, value: Value) -> Value:
    """`container` after `container[key] = value`."""
    if isinstance(container, Table):
        if is_key(key):
            return evolve(container, entries={**container.entries, key: value})
        empty = container.complete and not container.entries
        return Table({}, value if empty else join(table_values(container), value), complete=False)
    if not (isinstance(container, Items | Many) and is_dim(key)):
        return UNKNOWN
    items = list(container.items) if isinstance(container, Items) else []
    if isinstance(key, int) and -len(items) <= key < len(items):
        items[key] = value
        return Items(tuple(items), mutable=True)
    return many(join(typical(container), value), length_of(container), mutable=True)


def mutated(
    frame: Frame, container: Value, method: str, arguments: Sequence[Value]
) -> tuple[Value, Value]:
    """A list or a dict after one of its `MUTATORS`, and what that returns."""
    if not isinstance(container, Items | Many):
        return UNKNOWN, UNKNOWN
    match method, arguments:
        case "append", [item]:
            return chain([container, Items((item,))], mutable=True), None
        case "extend", [items]:
            return chain([container, iterate(frame, items)], mutable=True), None
        case "insert", [0, item]:
            return chain([Items((item,)), container], mutable=True), None
        case "reverse", [] if isinstance(container, Items):
            return Items(container.items[::-1], mutable=True), None
        case "pop", ([] | [-1] | [0]) if isinstance(container, Items) and container.items:
            items = list(container.items)
            item = items.pop(*arguments)
            return Items(tuple(items), mutable=True), item
        case "pop" | "remove" | "reverse" | "sort", _:
            item = typical(container)
            return many(item, mutable=True), item if method == "pop" else None
    return UNKNOWN, UNKNOWN
