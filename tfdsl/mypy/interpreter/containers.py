"""Interprets tuple, list and dict displays, and comprehensions."""

from collections.abc import Callable

from attrs import evolve
from mypy import nodes

from tfdsl.mypy.domain.copies import varying_seq
from tfdsl.mypy.domain.joins import length_of, summarize
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.values import UNKNOWN, DictValue, FixedSeq, Seq, Value, Varying
from tfdsl.mypy.interpreter.assignments import assign
from tfdsl.mypy.interpreter.conditions import split
from tfdsl.mypy.semantics.containers import dict_of, pairs_to_dict
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import forget_contents, updated
from tfdsl.mypy.semantics.sequences import chain, item_at, iterate, known_items, summary_item
from tfdsl.shapes.sizes import Symbol, next_serial, symbols_of

_Comprehension = nodes.GeneratorExpr | nodes.DictionaryComprehension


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
    parts = [
        frame.evaluate(item)
        if key is None
        else dict_of([(frame.evaluate(key), frame.evaluate(item))])
        for key, item in e.items
    ]
    return updated(DictValue({}), parts)


def _collect(frame: Frame, e: _Comprehension, element: Callable[[], Value], level: int = 0) -> Seq:
    """Return the elements that the `for` clauses from `level` on produce."""
    if level == len(e.sequences):
        return FixedSeq((element(),))
    sequence = iterate(frame, frame.evaluate(e.sequences[level]))

    def for_item(item: Value) -> Seq:
        assign(frame, e.indices[level], item)
        skipped = []
        for test in e.condlists[level]:
            kept, dropped = split(frame, test)
            skipped += [] if dropped is None else [dropped]
            if kept is None:
                frame.state = merge(*skipped) or frame.state
                return FixedSeq(())
            frame.state = kept
        found = _collect(frame, e, element, level + 1)
        frame.state = merge(frame.state, *skipped) or frame.state
        return summarize([found], None, mutable=False) if skipped else found

    frame.loops += 1
    try:
        items = known_items(sequence)
        if items is None:
            return _for_any_item(frame, sequence, for_item)
        return chain([for_item(item) for item in items], mutable=False)
    finally:
        frame.loops -= 1


def _for_any_item(frame: Frame, sequence: Seq, for_item: Callable[[Value], Seq]) -> Seq:
    """Interpret one iteration that stands for all."""
    before, since = frame.state.copy(), next_serial()
    index = Symbol("i", loose=True)
    found = for_item(item_at(sequence, index.size))
    heap = frame.state.heap
    changed = [
        key.initial
        for key in heap
        if heap[key] is not before.heap.get(key, heap[key] if key.local else None)
    ]
    if changed or frame.state.draws is not before.draws:
        # The iterations affect each other, so what one finds does not hold of the next.
        forget_contents(frame, changed)
        found = summarize([found, for_item(item_at(sequence, 0))], length_of(found), mutable=False)
        forget_contents(frame, changed)
    # It may not run at all.
    frame.state = merge(frame.state, before) or before
    count = length_of(found)
    if isinstance(found, FixedSeq) and count == 1:
        return varying_seq(found.items[0], length_of(sequence), Varying(since), index=index)
    is_regular = not any(Varying(since).covers(symbol) for symbol in symbols_of([count]))
    length = count * length_of(sequence) if is_regular else None
    return varying_seq(summary_item(found), length, Varying(since))


def generator(frame: Frame, e: nodes.GeneratorExpr) -> Value:
    return evolve(_collect(frame, e, lambda: frame.evaluate(e.left_expr)), once=True)


def comprehension(frame: Frame, e: nodes.ListComprehension | nodes.SetComprehension) -> Value:
    items = _collect(frame, e.generator, lambda: frame.evaluate(e.generator.left_expr))
    return evolve(items, mutable=True) if isinstance(e, nodes.ListComprehension) else UNKNOWN


def dict_comprehension(frame: Frame, e: nodes.DictionaryComprehension) -> Value:
    def pair() -> Value:
        return FixedSeq(
            (UNKNOWN if e.key is None else frame.evaluate(e.key), frame.evaluate(e.value))
        )

    return pairs_to_dict(_collect(frame, e, pair))
