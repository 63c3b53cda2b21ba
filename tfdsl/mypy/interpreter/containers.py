"""Interprets tuple, list and dict displays, and comprehensions."""

from collections.abc import Iterator, Sequence

from attrs import evolve
from mypy import nodes

from tfdsl.mypy.domain.joins import join_all, length_of
from tfdsl.mypy.domain.values import UNKNOWN, DictValue, FixedSeq, Seq, Value, uniform_seq
from tfdsl.mypy.interpreter.assignments import assign
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.operators import truth
from tfdsl.mypy.semantics.sequences import (
    MAX_UNROLLED,
    chain,
    dict_values,
    is_key,
    iterate,
    known_items,
    summary_item,
)
from tfdsl.shapes.sizes import Dim, unknown_size


def display(frame: Frame, e: nodes.TupleExpr | nodes.ListExpr | nodes.SetExpr) -> Value:
    parts = [
        iterate(frame, frame.evaluate(item.expr))
        if isinstance(item, nodes.StarExpr)
        else FixedSeq((frame.evaluate(item),))
        for item in e.items
    ]
    sequence = chain(parts, mutable=isinstance(e, nodes.ListExpr))
    return UNKNOWN if isinstance(e, nodes.SetExpr) else sequence


def dict_display(frame: Frame, e: nodes.DictExpr) -> Value:
    pairs = []
    for key, item in e.items:
        value = frame.evaluate(item)
        if key is not None:
            pairs.append((frame.evaluate(key), value))
        elif isinstance(value, DictValue) and value.complete:
            pairs += value.entries.items()
        else:
            pairs.append((UNKNOWN, dict_values(value) if isinstance(value, DictValue) else UNKNOWN))
    return _dict_value(pairs)


def _dict_value(pairs: Sequence[tuple[Value, Value]]) -> DictValue:
    if all(is_key(key) for key, _ in pairs):
        return DictValue(dict(pairs))
    return DictValue({}, join_all(value for _, value in pairs), complete=False)


def _iterations(
    frame: Frame, e: nodes.GeneratorExpr | nodes.DictionaryComprehension, level: int = 0
) -> Iterator[Dim | None]:
    """Bind each iteration's variables. Yield how many iterations it summarizes, or None for one."""
    if level == len(e.sequences):
        yield None
        return
    sequence = iterate(frame, frame.evaluate(e.sequences[level]))
    items = known_items(sequence, MAX_UNROLLED)
    for item in (summary_item(sequence),) if items is None else items:
        assign(frame, e.indices[level], item)
        answers = [truth(frame.evaluate(condition))[0] for condition in e.condlists[level]]
        for inner in _iterations(frame, e, level + 1) if False not in answers else ():
            if None in answers or (items is None and level + 1 < len(e.sequences)):
                yield unknown_size()
            else:
                yield length_of(sequence) if items is None else inner


def generator(frame: Frame, e: nodes.GeneratorExpr) -> Value:
    parts: list[Seq] = []
    for count in _iterations(frame, e):
        item = frame.evaluate(e.left_expr)
        parts.append(FixedSeq((item,)) if count is None else uniform_seq(item, count))
    return chain(parts, mutable=False)


def comprehension(frame: Frame, e: nodes.ListComprehension | nodes.SetComprehension) -> Value:
    items = frame.evaluate(e.generator)
    if isinstance(e, nodes.ListComprehension) and isinstance(items, Seq):
        return evolve(items, mutable=True)
    return UNKNOWN


def dict_comprehension(frame: Frame, e: nodes.DictionaryComprehension) -> Value:
    pairs = []
    for count in _iterations(frame, e):
        key = frame.evaluate(e.key) if e.key is not None else UNKNOWN
        pairs.append((key if count is None else UNKNOWN, frame.evaluate(e.value)))
    return _dict_value(pairs)
