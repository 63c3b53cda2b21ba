"""Models of Python's functions on iterables, records and other functions."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from attrs import evolve

from tfdsl.mypy.domain.copies import varying_seq
from tfdsl.mypy.domain.joins import join, length_of, summarize
from tfdsl.mypy.domain.trees import rebuild
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    NO_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    DictValue,
    FixedSeq,
    Function,
    Record,
    Seq,
    SymbolicSeq,
    UnionValue,
    Value,
    Varying,
    all_dims,
    is_dim,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.calls import call, invoke, replace_fields
from tfdsl.mypy.semantics.containers import pairs_to_dict
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import updated, use_up
from tfdsl.mypy.semantics.numbers import OPERATORS, is_nonnegative
from tfdsl.mypy.semantics.operators import binary
from tfdsl.mypy.semantics.registry import as_function, model
from tfdsl.mypy.semantics.sequences import (
    chain,
    item_at,
    iterate,
    known_items,
    method,
    summary_item,
    window,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, next_serial, symbols_of, unknown_size
from tfdsl.shapes.text import join_with_and

model("attr.evolve", "dataclasses.replace", "copy.replace")(replace_fields)


@model("builtins.range")
def _range(frame: Frame, /, *bounds: Value) -> Value:
    bounds = tuple(bound if is_dim(bound) else unknown_size() for bound in bounds)
    if not 1 <= len(bounds) <= 3 or not all_dims(bounds):
        return UNKNOWN
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    if step == 0:
        return UNKNOWN
    backwards = isinstance(step, int) and step < 0
    span, stride = (start - stop, -step) if backwards else (stop - start, step)
    length = (span - 1) // stride + 1
    length = max(length, 0) if isinstance(length, int) else length
    frame.target.evidence.assumed |= not is_nonnegative(length)
    return SymbolicSeq(lambda i: start + step * i, length, indexed=True)


@model("builtins.len")
def _len(frame: Frame, value: Value, /) -> Value:
    value = non_none(value)
    if isinstance(value, Record) and value.info.get("__len__") and not value.info.is_named_tuple:
        return invoke(frame, method(frame, value, "__len__"))
    if isinstance(value, Array) and value.open:
        return item_at(iterate(frame, attribute(frame, value, "shape")), 0)
    if isinstance(value, FixedSeq) and any(s.pack for s in symbols_of(value.sizes)):
        frame.target.reads_rank = True
    is_sized = isinstance(value, Seq | Array | DictValue | Record | UnionValue)
    return (
        length_of(iterate(frame, value))
        if is_sized
        else len(value)
        if isinstance(value, str)
        else UNKNOWN
    )


def _iterator(sequence: Seq) -> Seq:
    return evolve(sequence, mutable=False, once=True)


def _zip_sequences(parts: list[Seq]) -> Seq:
    lengths = [length_of(part) for part in parts]
    length: Dim = unknown_size()
    if all(isinstance(n, int) for n in lengths):
        length = min(n for n in lengths if isinstance(n, int))
    elif len(set(lengths)) == 1:
        length = lengths[0]
    elif shortest := [n for n in lengths if all(is_nonnegative(m - n) for m in lengths)]:
        length = shortest[0]
    indexed = any(isinstance(part, FixedSeq) or part.indexed for part in parts)
    zipped = SymbolicSeq(
        lambda i: FixedSeq(tuple(item_at(part, i) for part in parts)), length, indexed=indexed
    )
    items = known_items(zipped) if any(isinstance(part, FixedSeq) for part in parts) else None
    if items is not None:
        return FixedSeq(items, once=True)
    if indexed or any(isinstance(part, SymbolicSeq) and part.varying for part in parts):
        return evolve(zipped, indexed=True, once=True)
    return _iterator(uniform_seq(zipped.item, length))


@model("builtins.zip")
def _zip(frame: Frame, /, *iterables: Value, strict: Value = False) -> Seq:
    parts = [iterate(frame, iterable) for iterable in iterables]
    exact = [length for length in map(length_of, parts) if isinstance(length, int)]
    if strict is True and len(set(exact)) > 1 and frame.source.uses_tfdsl and not frame.may_catch:
        raise ShapeError(f"Cannot zip {join_with_and(exact)} items with strict=True")
    if strict is True and exact:
        parts = [p if isinstance(p, FixedSeq) else evolve(p, length=exact[0]) for p in parts]
    elif strict is True and parts:
        parts = [
            evolve(p, length=length_of(parts[0])) if isinstance(p, SymbolicSeq) else p
            for p in parts
        ]
    return _zip_sequences(parts) if parts else FixedSeq((), once=True)


@model("builtins.enumerate")
def _enumerate(frame: Frame, /, iterable: Value, start: Value = 0) -> Value:
    sequence, first = iterate(frame, iterable), start if is_dim(start) else unknown_size()
    indices = SymbolicSeq(lambda i: first + i, length_of(sequence), indexed=True)
    return _zip_sequences([indices, sequence])


@model("builtins.reversed")
def _reversed(frame: Frame, iterable: Value, /) -> Value:
    sequence = iterate(frame, iterable)
    if isinstance(sequence, FixedSeq):
        return FixedSeq(sequence.items[::-1], once=True)
    length = sequence.length
    return _iterator(evolve(sequence, at=lambda i: sequence.at(length - 1 - i)))


@model("itertools.pairwise")
def _pairwise(frame: Frame, iterable: Value, /) -> Value:
    sequence = iterate(frame, iterable)
    items = known_items(sequence)
    if items is None:
        length = length_of(sequence) - 1
        return _zip_sequences([window(sequence, 0, length), window(sequence, 1, length)])
    return FixedSeq(tuple(map(FixedSeq, itertools.pairwise(items))), once=True)


@model("itertools.accumulate")
def _accumulate(
    frame: Frame, iterable: Value, /, func: Value = None, *, initial: Value = None
) -> Value:
    items = known_items(iterate(frame, iterable))
    if items is None:
        return UNKNOWN

    def combine(a: Value, b: Value) -> Value:
        return binary(frame, "+", a, b) if func is None else invoke(frame, func, a, b)

    return FixedSeq(tuple(itertools.accumulate(items, combine, initial=initial)), once=True)


@model("itertools.count")
def _count(frame: Frame, /, start: Value = 0, step: Value = 1) -> Value:
    if not (is_dim(start) and is_dim(step)):
        return UNKNOWN
    return SymbolicSeq(lambda i: start + step * i, unknown_size() + 2, indexed=True, once=True)


@model("builtins.tuple")
def _tuple(frame: Frame, iterable: Value = NO_ITEMS, /) -> Value:
    return chain([iterate(frame, iterable)], mutable=False)


@model("builtins.list")
def _list(frame: Frame, iterable: Value = NO_ITEMS, /) -> Value:
    return chain([iterate(frame, iterable)], mutable=True)


@model("itertools.chain")
def _chain(frame: Frame, /, *iterables: Value) -> Value:
    return _iterator(chain([iterate(frame, iterable) for iterable in iterables], mutable=False))


@model("builtins.dict")
def _dict(frame: Frame, start: Value = None, /, **entries: Value) -> Value:
    if start is not None and not isinstance(start, DictValue):
        start = pairs_to_dict(iterate(frame, start))
    return updated(DictValue({}), [start or DictValue({}), DictValue(entries)])


@model("collections.defaultdict")
def _defaultdict(frame: Frame, factory: Value, /) -> Value:
    return DictValue({}, factory=factory)


@model("builtins.iter")
def _iter(frame: Frame, iterable: Value, /) -> Value:
    is_iterator = isinstance(iterable, Seq) and iterable.once
    return iterable if is_iterator else _iterator(iterate(frame, iterable))


@model("tqdm.std.tqdm")
def _progress(frame: Frame, /, iterable: Value = None, *args: Value, **kwargs: Value) -> Value:
    sequence = iterate(frame, iterable)
    return UNKNOWN if summary_item(sequence) is UNKNOWN else evolve(sequence, mutable=False)


@model("builtins.sorted")
def _sorted(
    frame: Frame, iterable: Value, /, *, key: Value = None, reverse: Value = False
) -> Value:
    sequence = iterate(frame, iterable)
    invoke(frame, key, summary_item(sequence))
    items = known_items(sequence)
    if (
        items
        and key is None
        and isinstance(reverse, bool)
        and {type(x) for x in items} in ({int}, {str})
    ):
        return FixedSeq(tuple(sorted(items, reverse=reverse)), mutable=True)  # type: ignore[type-var]
    return summarize([sequence], length_of(sequence), mutable=True)


@model("itertools.cycle", "itertools.islice")
def _some_items(frame: Frame, iterable: Value, /, *bounds: Value) -> Value:
    return _iterator(summarize([iterate(frame, iterable)], None, mutable=False))


@model("builtins.filter")
def _filter(frame: Frame, function: Value, iterable: Value, /) -> Value:
    sequence = iterate(frame, iterable)
    invoke(frame, function, summary_item(sequence))
    return _iterator(summarize([sequence], None, mutable=False))


@model("builtins.next")
def _next(frame: Frame, iterator: Value, /, *default: Value) -> Value:
    if not isinstance(iterator := non_none(iterator), Seq):
        return (
            invoke(frame, method(frame, iterator, "__next__"))
            if isinstance(iterator, Record)
            else UNKNOWN
        )
    length = length_of(iterator)
    if length == 0:
        return default[0] if default else UNKNOWN
    is_sure = not default or isinstance(length, int)
    use_up(frame, iterator, window(iterator, 1, length - 1) if is_sure else None)
    return item_at(iterator, 0) if is_sure else join(item_at(iterator, 0), default[0])


@model("builtins.map")
def _map(frame: Frame, function: Value, /, *iterables: Value, strict: Value = False) -> Value:
    def apply(row: Value) -> Value:
        return invoke(frame, function, *row.items) if isinstance(row, FixedSeq) else UNKNOWN

    rows = _zip(frame, *iterables)
    items = known_items(rows)
    if items is not None:
        return FixedSeq(tuple(map(apply, items)), once=True)
    since = next_serial()
    return _iterator(varying_seq(apply(summary_item(rows)), length_of(rows), Varying(since)))


@model("builtins.any", "builtins.all")
def _any(frame: Frame, iterable: Value, /) -> Value:
    iterate(frame, iterable)
    return ANY_BOOL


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
    total = combine(start[0], summary_item(sequence)) if start else summary_item(sequence)
    # For no items it is the start. If that is `sum`'s 0, mypy's type shows where it matters.
    if start and not (isinstance(start[0], int) and isinstance(total, Array)):
        total = join(start[0], total)
    total = join(total, combine(total, summary_item(sequence)))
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


@model("builtins.slice")
def _slice(frame: Frame, /, *bounds: Value) -> Value:
    return slice(*bounds) if 1 <= len(bounds) <= 3 else UNKNOWN


@model("copy.copy")
def _copy(frame: Frame, value: Value, /) -> Value:
    if isinstance(value, Record):
        return evolve(value, fields=dict(value.fields))
    return evolve(value) if isinstance(value, Seq | DictValue) else value


model("copy.deepcopy")(lambda frame, value, /: rebuild(value, is_deep=True))


@model("builtins.print", "builtins.repr", "builtins.str", "builtins.id", "builtins.type")
def _reads_only(frame: Frame, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN


@model("functools.partial")
def _partial(frame: Frame, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    def completed(frame: Frame, rest: Arguments) -> Value:
        arguments = Arguments((*args, *rest.positional), {**kwargs, **rest.keywords}, rest.more)
        return call(frame, function, arguments)

    return Function(completed)


model("functools.wraps")(lambda frame, wrapped, /: as_function(lambda frame, wrapper, /: wrapper))
for _symbol, _name in OPERATORS.items():
    if _name not in ("and", "or"):
        model(f"_operator.{_name}")(
            lambda frame, a, b, /, symbol=_symbol: binary(frame, symbol, a, b)
        )
