"""Iteration, indexing and mutation of tuples, lists, dicts and tensors."""

import operator
from collections.abc import Sequence

from attrs import evolve

from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join, join_all, length_of
from tfdsl.mypy.domain.values import (
    MAX_ITEMS,
    UNKNOWN,
    Array,
    AtIndexer,
    DictValue,
    FixedSeq,
    Record,
    Seq,
    SymbolicSeq,
    UnionValue,
    Value,
    is_dim,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, unknown_size
from tfdsl.shapes.text import format_rank, show

# A loop or a comprehension over a `range` of at most this length is unrolled.
MAX_UNROLLED = 8

MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem"),
}


def is_key(value: Value) -> bool:
    return isinstance(value, int | str)


def iterate(frame: Frame, value: Value) -> Seq:
    value = non_none(value)
    if isinstance(value, Seq):
        return value
    if isinstance(value, Array) and value.shape and not value.open:
        return uniform_seq(evolve(value, shape=value.shape[1:]), frame.state.size(value.shape[0]))
    if isinstance(value, DictValue) and value.complete:
        return FixedSeq(tuple(value.entries))
    if isinstance(value, Record) and value.info.is_named_tuple:
        return FixedSeq(tuple(field_of(value, name) for name in field_names(value.info) or ()))
    if isinstance(value, Record):
        found = invoke(frame, member(frame, value, "__iter__"))
        if isinstance(found, SymbolicSeq):
            return found
    return uniform_seq(UNKNOWN)


def item_at(sequence: Seq, index: Dim) -> Value:
    if isinstance(sequence, SymbolicSeq):
        backwards = isinstance(index, int) and index < 0
        return sequence.at(sequence.length + index if backwards else index)
    if isinstance(index, int) and -len(sequence.items) <= index < len(sequence.items):
        return sequence.items[index]
    return join_all(sequence.items)


def summary_item(sequence: Seq) -> Value:
    return item_at(sequence, unknown_size())


def known_items(sequence: Seq, limit: int = MAX_ITEMS) -> tuple[Value, ...] | None:
    """Return the items if their number is known and small, else None."""
    if isinstance(sequence, FixedSeq):
        return sequence.items if len(sequence.items) <= MAX_ITEMS else None
    if isinstance(sequence.length, int) and sequence.length <= limit:
        return tuple(map(sequence.at, range(sequence.length)))
    return None


def chain(parts: Sequence[Seq], *, mutable: bool) -> Seq:
    known = [part.items if isinstance(part, FixedSeq) else known_items(part) for part in parts]
    if None not in known:
        return FixedSeq(tuple(item for items in known for item in items or ()), mutable)
    item = join_all(summary_item(part) for part in parts if length_of(part) != 0)
    return uniform_seq(item, sum(map(length_of, parts)), mutable=mutable)


def repeat(sequence: Seq, count: Dim) -> Seq:
    length = length_of(sequence) * count
    if isinstance(sequence, FixedSeq) and isinstance(length, int) and length <= MAX_ITEMS:
        copies = length and length // len(sequence.items)
        return FixedSeq(sequence.items * copies, sequence.mutable)
    return uniform_seq(summary_item(sequence), length, mutable=sequence.mutable)


def subscript(frame: Frame, value: Value, index: Value) -> Value:
    value, index = non_none(value), non_none(index)
    if isinstance(value, UnionValue):
        return join_all(subscript(frame, option, index) for option in value.options)
    if isinstance(value, Array):
        return UNKNOWN if value.host else apply_op(frame, operator.getitem, value, index)
    if isinstance(value, AtIndexer):
        return AtIndexer(value.array, (index,))
    if isinstance(value, DictValue):
        return get_entry(value, index)
    if isinstance(value, Record) and not value.info.is_named_tuple:
        return invoke(frame, member(frame, value, "__getitem__"), index)
    if not isinstance(value, Seq | Record):
        return UNKNOWN
    sequence = iterate(frame, value)
    length = length_of(sequence)
    is_fixed = not sequence.mutable
    if is_fixed and type(index) is int and type(length) is int and not -length <= index < length:
        if isinstance(sequence, FixedSeq) and sequence.is_shape:
            has = f"the shape {show(sequence.sizes)}: it has {format_rank(len(sequence.items))}"
            raise ShapeError(f"Cannot take the size of axis {index} of {has}")
        raise ShapeError(f"Cannot take item {index} of a tuple of length {length}")
    if not isinstance(index, slice):
        return item_at(sequence, frame.state.size(index)) if is_dim(index) else UNKNOWN
    bounds = (index.start, index.stop, index.step)
    items = known_items(sequence) if all(b is None or type(b) is int for b in bounds) else None
    if items is None or index.step == 0:
        return uniform_seq(summary_item(sequence), mutable=sequence.mutable)
    return FixedSeq(items[index], sequence.mutable)


def get_entry(mapping: DictValue, key: Value) -> Value:
    if is_key(key):
        return mapping.entries.get(key, UNKNOWN if mapping.complete else mapping.rest)
    return dict_values(mapping)


def dict_values(mapping: DictValue) -> Value:
    return join_all([*mapping.entries.values(), *([] if mapping.complete else [mapping.rest])])


def set_item(container: Value, key: Value, value: Value) -> Value:
    """Return `container` as it is after `container[key] = value`."""
    if isinstance(container, DictValue):
        if is_key(key):
            return evolve(container, entries={**container.entries, key: value})
        empty = container.complete and not container.entries
        rest = value if empty else join(dict_values(container), value)
        return DictValue({}, rest, complete=False)
    if not (isinstance(container, Seq) and is_dim(key)):
        return UNKNOWN
    items = list(container.items) if isinstance(container, FixedSeq) else []
    if isinstance(key, int) and -len(items) <= key < len(items):
        items[key] = value
        return FixedSeq(tuple(items), mutable=True)
    return uniform_seq(join(summary_item(container), value), length_of(container), mutable=True)


def apply_mutator(
    frame: Frame, container: Value, method: str, arguments: Sequence[Value]
) -> tuple[Value, Value]:
    """Return a list or dict as it is after one of the `MUTATORS`, and the method's result."""
    if not isinstance(container, Seq):
        return UNKNOWN, UNKNOWN
    match method, arguments:
        case "append", [item]:
            return chain([container, FixedSeq((item,))], mutable=True), None
        case "extend", [items]:
            return chain([container, iterate(frame, items)], mutable=True), None
        case "insert", [0, item]:
            return chain([FixedSeq((item,)), container], mutable=True), None
        case "reverse", [] if isinstance(container, FixedSeq):
            return FixedSeq(container.items[::-1], mutable=True), None
        case "pop", ([] | [-1] | [0]) if isinstance(container, FixedSeq) and container.items:
            items = list(container.items)
            item = items.pop(*arguments)
            return FixedSeq(tuple(items), mutable=True), item
        case "pop" | "remove" | "reverse" | "sort", _:
            item = summary_item(container)
            return uniform_seq(item, mutable=True), item if method == "pop" else None
    return UNKNOWN, UNKNOWN
