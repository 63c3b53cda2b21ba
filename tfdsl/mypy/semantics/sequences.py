"""Iteration and indexing of tuples, lists, dicts and tensors."""

import operator
from collections.abc import Sequence

from attrs import evolve

from tfdsl.mypy.domain.copies import varying_seq
from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join_all, length_of, summarize
from tfdsl.mypy.domain.values import (
    MAX_ITEMS,
    UNKNOWN,
    Array,
    AtIndexer,
    DictValue,
    FixedSeq,
    Predicate,
    Record,
    Seq,
    SymbolicSeq,
    UnionValue,
    Value,
    Varying,
    is_dim,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics import host
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import (
    forget_contents,
    get_entry,
    is_constant_key,
    mutate,
    set_item,
    use_up,
)
from tfdsl.mypy.semantics.registry import inherited_model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, next_serial, unknown_size
from tfdsl.shapes.text import format_rank, show


def iterate(frame: Frame, value: Value) -> Seq:
    """Return the items of an iterable. If it is an iterator, this may use them up."""
    value = non_none(frame.state.snapshot(value))
    if isinstance(value, UnionValue):
        parts = [iterate(frame, option) for option in value.options]
        joined = join_all(evolve(part, mutable=False, once=False) for part in parts)
        return joined if isinstance(joined, Seq) else uniform_seq(UNKNOWN)
    if isinstance(value, Seq):
        if value.once:
            use_up(frame, value)
        return value
    if isinstance(value, Array):
        return _rows(frame, value)
    if isinstance(value, DictValue) and value.complete:
        return FixedSeq(tuple(value.entries))
    if isinstance(value, Record) and value.info.is_named_tuple:
        return FixedSeq(tuple(field_of(value, name) for name in field_names(value.info) or ()))
    if isinstance(value, Record) and value.info.get("__iter__"):
        found = invoke(frame, method(frame, value, "__iter__"))
        if isinstance(found, Seq):
            return evolve(found, once=False)
    return uniform_seq(UNKNOWN)


def _rows(frame: Frame, array: Array) -> Seq:
    if array.open:
        row = Array((), array.dtype, True, array.host, array.origin)
        return varying_seq(row, None, Varying(next_serial()))
    if not array.shape:
        # Indexing gives the error of iterating over a scalar.
        return uniform_seq(subscript(frame, array, 0))
    return uniform_seq(evolve(array, shape=array.shape[1:]), frame.state.size(array.shape[0]))


def method(frame: Frame, record: Record, name: str) -> Value:
    return inherited_model(record, name) or member(frame, record, name)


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
    filled = [part for part in parts if length_of(part) != 0]
    if len(filled) == 1:
        return evolve(filled[0], mutable=mutable, once=False)
    summary = summarize(filled, sum(map(length_of, filled)), mutable=mutable)
    first, last = filled[0], filled[-1]

    def at(index: Dim) -> Value:
        # The items at either end are known, as in `[*x.shape[:-1], heads, -1]`.
        back = summary.length - index
        if isinstance(first, FixedSeq) and isinstance(index, int) and index < len(first.items):
            return first.items[index]
        if isinstance(last, FixedSeq) and isinstance(back, int) and 0 < back <= len(last.items):
            return last.items[-back]
        return summary.at(index)

    return evolve(summary, at=at)


def repeat(sequence: Seq, count: Dim) -> Seq:
    length = length_of(sequence) * (max(count, 0) if isinstance(count, int) else count)
    if isinstance(sequence, FixedSeq) and isinstance(length, int) and length <= MAX_ITEMS:
        copies = length and length // len(sequence.items)
        return FixedSeq(sequence.items * copies, sequence.mutable)
    return summarize([sequence], length, mutable=sequence.mutable)


def window(sequence: Seq, start: Dim, length: Dim, *, mutable: bool = False) -> Seq:
    """Return `length` items from `start` on."""
    if isinstance(sequence, FixedSeq) and isinstance(start, int) and isinstance(length, int):
        return FixedSeq(sequence.items[start : start + max(length, 0)], mutable)
    if isinstance(sequence, FixedSeq):
        return summarize([sequence], length, mutable=mutable)
    length = max(length, 0) if isinstance(length, int) else length
    shifted = evolve(sequence, at=lambda i: sequence.at(i + start), length=length)
    return evolve(shifted, mutable=mutable, once=False)


def subscript(frame: Frame, value: Value, index: Value) -> Value:
    value, index = non_none(value), non_none(index)
    if isinstance(value, UnionValue):
        return join_all(subscript(frame, option, index) for option in value.options)
    if isinstance(value, Array):
        index = frame.state.snapshot(index)
        if value.host:
            return host.index(frame, value, index)
        return apply_op(frame, operator.getitem, value, index)
    if isinstance(value, AtIndexer):
        return AtIndexer(value.array, (frame.state.snapshot(index),))
    if isinstance(value, Record) and not value.info.is_named_tuple:
        has_items = value.info.get("__getitem__")
        return invoke(frame, method(frame, value, "__getitem__"), index) if has_items else UNKNOWN
    value = frame.state.snapshot(value)
    if isinstance(value, DictValue):
        is_missing = not (is_constant_key(index) and index in value.entries)
        if value.factory is not None and is_missing:
            new = invoke(frame, value.factory)
            if value.complete and is_constant_key(index):
                mutate(frame, value, set_item(value, index, new))
                return new
            forget_contents(frame, [value])
            return UNKNOWN
        return get_entry(value, index)
    if not isinstance(value, Seq | Record):
        return UNKNOWN
    sequence = iterate(frame, value)
    if isinstance(index, slice):
        return _slice(sequence, index)
    if not is_dim(index):
        return summary_item(sequence) if isinstance(index, bool | Predicate) else UNKNOWN
    index, length = frame.state.size(index), length_of(sequence)
    if isinstance(index, int) and isinstance(length, int) and not -length <= index < length:
        if isinstance(sequence, FixedSeq) and sequence.is_shape:
            has = f"the shape {show(sequence.sizes)}: it has {format_rank(len(sequence.items))}"
            raise ShapeError(f"Cannot take the size of axis {index} of {has}")
        if not sequence.mutable:
            raise ShapeError(f"Cannot take item {index} of a tuple of length {length}")
        if frame.source.uses_tfdsl and length and not (frame.may_catch or frame.state.facts):
            raise ShapeError(f"Cannot take item {index} of a list of length {length}")
    return item_at(sequence, index)


def _slice(sequence: Seq, index: slice) -> Seq:
    bounds = (index.start, index.stop, index.step)
    items = sequence.items if isinstance(sequence, FixedSeq) else known_items(sequence)
    if all(bound is None or type(bound) is int for bound in bounds) and index.step != 0:
        if items is not None:
            return FixedSeq(items[index], sequence.mutable)
        if index.step is None:
            length = length_of(sequence)
            start, stop = index.start or 0, length if index.stop is None else index.stop
            start += length if start < 0 else 0
            stop += length if isinstance(stop, int) and stop < 0 else 0
            return window(sequence, start, stop - start, mutable=sequence.mutable)
    return summarize([sequence], None, mutable=sequence.mutable)
