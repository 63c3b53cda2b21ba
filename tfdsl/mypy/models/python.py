"""Models of builtins and library functions, on sizes, tensors and sequences of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tfdsl as td
from tfdsl.mypy.domain.joins import join, length_of
from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    NO_ENTRIES,
    NO_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    DictValue,
    FixedSeq,
    Function,
    Seq,
    SymbolicSeq,
    Value,
    all_dims,
    is_dim,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import call, invoke, replace_fields
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.operators import binary
from tfdsl.mypy.semantics.registry import model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.mypy.semantics.sequences import chain, item_at, iterate, known_items, summary_item
from tfdsl.shapes.sizes import Dim, unknown_size

model("attr.evolve", "dataclasses.replace", "copy.replace")(replace_fields)


@model("builtins.range")
def _range(frame: Frame, /, *bounds: Value) -> Value:
    if not 1 <= len(bounds) <= 3 or not all_dims(bounds):
        return UNKNOWN
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    if step == 0:
        return UNKNOWN
    backwards = isinstance(step, int) and step < 0
    span, stride = (start - stop, -step) if backwards else (stop - start, step)
    length = (span - 1) // stride + 1
    length = max(length, 0) if isinstance(length, int) else length
    return SymbolicSeq(lambda i: start + step * i, length, indexed=True)


@model("builtins.len")
def _len(frame: Frame, value: Value, /) -> Value:
    value = non_none(value)
    sized = isinstance(value, Seq | Array | DictValue)
    return length_of(iterate(frame, value)) if sized else UNKNOWN


def _zip_sequences(parts: list[Seq]) -> Seq:
    lengths = [length_of(part) for part in parts]
    length: Dim = unknown_size()
    if all(isinstance(n, int) for n in lengths):
        length = min(n for n in lengths if isinstance(n, int))
    elif len(set(lengths)) == 1:
        length = lengths[0]
    indexed = any(isinstance(part, FixedSeq) or part.indexed for part in parts)
    zipped = SymbolicSeq(
        lambda i: FixedSeq(tuple(item_at(part, i) for part in parts)), length, indexed=indexed
    )
    items = known_items(zipped) if any(isinstance(part, FixedSeq) for part in parts) else None
    if items is not None:
        return FixedSeq(items)
    return zipped if indexed else uniform_seq(zipped.item, length)


@model("builtins.zip")
def _zip(frame: Frame, /, *iterables: Value, strict: Value = False) -> Seq:
    parts = [iterate(frame, iterable) for iterable in iterables]
    exact = [len(part.items) for part in parts if isinstance(part, FixedSeq)]
    if strict is True and exact:
        parts = [
            p if isinstance(p, FixedSeq) else SymbolicSeq(p.at, exact[0], indexed=p.indexed)
            for p in parts
        ]
    return _zip_sequences(parts) if parts else NO_ITEMS


@model("builtins.enumerate")
def _enumerate(frame: Frame, /, iterable: Value, start: Value = 0) -> Value:
    sequence, first = iterate(frame, iterable), start if is_dim(start) else unknown_size()
    indices = SymbolicSeq(lambda i: first + i, length_of(sequence), indexed=True)
    return _zip_sequences([indices, sequence])


@model("builtins.reversed")
def _reversed(frame: Frame, iterable: Value, /) -> Value:
    sequence = iterate(frame, iterable)
    if isinstance(sequence, FixedSeq):
        return FixedSeq(sequence.items[::-1])
    length = sequence.length
    return SymbolicSeq(lambda i: sequence.at(length - 1 - i), length, indexed=sequence.indexed)


@model("itertools.pairwise")
def _pairwise(frame: Frame, iterable: Value, /) -> Value:
    sequence = iterate(frame, iterable)
    items = known_items(sequence)
    if items is None:
        pair = FixedSeq((summary_item(sequence), summary_item(sequence)))
        return uniform_seq(pair, length_of(sequence) - 1)
    return FixedSeq(tuple(map(FixedSeq, itertools.pairwise(items))))


@model("builtins.tuple")
def _tuple(frame: Frame, iterable: Value = NO_ITEMS, /) -> Value:
    return chain([iterate(frame, iterable)], mutable=False)


@model("builtins.list")
def _list(frame: Frame, iterable: Value = NO_ITEMS, /) -> Value:
    return chain([iterate(frame, iterable)], mutable=True)


@model("itertools.chain")
def _chain(frame: Frame, /, *iterables: Value) -> Value:
    return chain([iterate(frame, iterable) for iterable in iterables], mutable=False)


@model("builtins.dict")
def _dict(frame: Frame, start: Value = NO_ENTRIES, /, **entries: Value) -> Value:
    if not isinstance(start, DictValue):
        return UNKNOWN
    return DictValue({**start.entries, **entries}, start.rest, start.complete)


@model("builtins.iter", "builtins.sorted", "itertools.cycle", "itertools.islice", "tqdm.std.tqdm")
def _some_items(frame: Frame, iterable: Value, /, *args: Value, **kwargs: Value) -> Value:
    sequence = iterate(frame, iterable)
    return UNKNOWN if summary_item(sequence) is UNKNOWN else uniform_seq(summary_item(sequence))


@model("builtins.next")
def _next(frame: Frame, iterator: Value, /, *default: Value) -> Value:
    item = summary_item(iterate(frame, iterator))
    return join(item, default[0]) if default else item


@model("builtins.map")
def _map(frame: Frame, function: Value, /, *iterables: Value, strict: Value = False) -> Value:
    def apply(row: Value) -> Value:
        return invoke(frame, function, *row.items) if isinstance(row, FixedSeq) else UNKNOWN

    rows = _zip(frame, *iterables)
    items = known_items(rows, 8)
    if items is None:
        return uniform_seq(apply(summary_item(rows)), length_of(rows))
    return FixedSeq(tuple(map(apply, items)))


def _fold(
    frame: Frame, combine: Callable[[Value, Value], Value], iterable: Value, *start: Value
) -> Value:
    sequence = iterate(frame, iterable)
    items = known_items(sequence)
    if items is not None:
        total, *rest = (*start, *items) or (UNKNOWN,)
        for item in rest:
            total = combine(total, item)
        return total
    # Ignore the empty sequence: where it matters, mypy's type covers it.
    total = combine(start[0], summary_item(sequence)) if start else summary_item(sequence)
    return join(total, combine(total, summary_item(sequence)))


@model("builtins.sum")
def _sum(frame: Frame, iterable: Value, /, start: Value = 0) -> Value:
    return _fold(frame, lambda a, b: binary(frame, "+", a, b), iterable, start)


@model("math.prod")
def _prod(frame: Frame, iterable: Value, /, *, start: Value = 1) -> Value:
    return _fold(frame, lambda a, b: binary(frame, "*", a, b), iterable, start)


@model("functools.reduce")
def _reduce(frame: Frame, function: Value, iterable: Value, /, *initial: Value) -> Value:
    return _fold(frame, lambda a, b: invoke(frame, function, a, b), iterable, *initial[:1])


def _extreme(choose: Callable[[Sequence[Any]], int], values: Sequence[Value]) -> Value:
    if len(values) > 1 and all(type(value) is int for value in values):
        return choose(values)
    is_one_size = len(values) == 2 and is_dim(values[0]) and values[0] == values[1]
    return values[0] if is_one_size else UNKNOWN


model("builtins.min")(lambda frame, /, *values: _extreme(min, values))
model("builtins.max")(lambda frame, /, *values: _extreme(max, values))


@model("builtins.abs")
def _abs(frame: Frame, value: Value, /) -> Value:
    if isinstance(value, Array) and not value.host:
        return apply_op(frame, td.abs, value)
    return abs(value) if isinstance(value, int | float) else UNKNOWN


@model("builtins.int")
def _int(frame: Frame, value: Value, /) -> Value:
    return value if is_dim(value) else UNKNOWN


@model("builtins.float")
def _float(frame: Frame, value: Value, /) -> Value:
    if isinstance(value, float) or (isinstance(value, str) and value in ("inf", "-inf", "nan")):
        return float(value)
    return ANY_FLOAT


@model("builtins.pow")
def _pow(frame: Frame, a: Value, b: Value, /) -> Value:
    return binary(frame, "**", a, b)


@model("builtins.slice")
def _slice(frame: Frame, /, *bounds: Value) -> Value:
    return slice(*bounds) if 1 <= len(bounds) <= 3 else UNKNOWN


@model("numpy.sqrt", "numpy.exp", "numpy.log", "numpy.log2", "numpy.cos", "numpy.sin")
def _numpy_function(frame: Frame, value: Value, /) -> Value:
    """For a Python number, NumPy's stubs give the result only as `Any`."""
    return ANY_FLOAT if is_dim(value) or isinstance(value, float) or value is ANY_FLOAT else UNKNOWN


@model("copy.copy", "copy.deepcopy")
def _copy(frame: Frame, value: Value, /) -> Value:
    return value


@model("builtins.print", "builtins.repr", "builtins.str", "builtins.isinstance")
def _reads_only(frame: Frame, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN


@model("functools.partial")
def _partial(frame: Frame, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    def completed(frame: Frame, rest: Arguments) -> Value:
        arguments = Arguments((*args, *rest.positional), {**kwargs, **rest.keywords}, rest.more)
        return call(frame, function, arguments)

    return Function(completed)
