"""The construction of dicts, and the methods of lists and dicts."""

from collections.abc import Sequence

from attrs import evolve

from tfdsl.mypy.domain.joins import join, join_all, length_of, summarize
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    DictValue,
    FixedSeq,
    Function,
    Seq,
    Value,
    is_dim,
    uniform_seq,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import (
    delete_item,
    dict_values,
    get_entry,
    is_constant_key,
    mutate,
    set_item,
    updated,
)
from tfdsl.mypy.semantics.sequences import chain, item_at, iterate, known_items, summary_item

MUTATORS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort"),
    *("update", "setdefault", "popitem", "appendleft", "popleft"),
}


def dict_of(pairs: Sequence[tuple[Value, Value]]) -> DictValue:
    if all(is_constant_key(key) for key, _ in pairs):
        return DictValue(dict(pairs))
    return DictValue({}, join_all(value for _, value in pairs), complete=False)


def pairs_to_dict(rows: Seq) -> Value:
    items = known_items(rows)
    pairs = [row.items for row in items or () if isinstance(row, FixedSeq) and len(row.items) == 2]
    if items is not None and len(pairs) == len(items):
        return dict_of([(key, value) for key, value in pairs])
    row = summary_item(rows)
    return DictValue({}, item_at(row, 1) if isinstance(row, Seq) else UNKNOWN, complete=False)


def container_method(container: Seq | DictValue, name: str) -> Function:
    def call(frame: Frame, arguments: Arguments) -> Value:
        latest = frame.state.snapshot(container)
        if name == "copy" and isinstance(latest, Seq | DictValue):
            return evolve(latest)
        changed: Value = None
        result: Value = UNKNOWN
        method = "" if arguments.more else name
        if isinstance(latest, DictValue):
            changed, result = _dict_method(latest, method, arguments)
        elif isinstance(latest, Seq) and name in MUTATORS:
            changed, result = _list_method(frame, latest, method, arguments.positional)
        if name in MUTATORS and changed is not None:
            mutate(frame, container, changed)
        return result

    return Function(call)


def _list_method(
    frame: Frame, items: Seq, name: str, given: tuple[Value, ...]
) -> tuple[Value, Value]:
    """Return a list as it is after one of the `MUTATORS`, and the method's result."""
    match name, given:
        case "append", [item]:
            return chain([items, FixedSeq((item,))], mutable=True), None
        case "extend", [more]:
            return chain([items, iterate(frame, more)], mutable=True), None
        case "insert", [int(index), item] if isinstance(items, FixedSeq):
            return FixedSeq((*items.items[:index], item, *items.items[index:]), mutable=True), None
        case "insert", [_, item]:
            return summarize([items, FixedSeq((item,))], length_of(items) + 1, mutable=True), None
        case "reverse", [] if isinstance(items, FixedSeq):
            return FixedSeq(items.items[::-1], mutable=True), None
        case "reverse" | "sort", _:
            return summarize([items], length_of(items), mutable=True), None
        case "clear", []:
            return FixedSeq((), mutable=True), None
        case "pop", ([] | [_]):
            index = given[0] if given else -1
            item = item_at(items, index) if is_dim(index) else summary_item(items)
            return delete_item(items, index), item
        case "remove", _:
            return summarize([items], length_of(items) - 1, mutable=True), None
    return uniform_seq(UNKNOWN, mutable=True), UNKNOWN


def _get(mapping: DictValue, key: Value, default: Value) -> Value:
    if is_constant_key(key) and (mapping.complete or key in mapping.entries):
        return mapping.entries.get(key, default)
    return join(get_entry(mapping, key), default)


def _dict_method(mapping: DictValue, name: str, arguments: Arguments) -> tuple[Value, Value]:
    given, entries = arguments.positional, mapping.entries
    match name, given:
        case "get", [key, *default]:
            return None, _get(mapping, key, default[0] if default else None)
        case "keys", [] if mapping.complete:
            return None, FixedSeq(tuple(entries))
        case "values", [] if mapping.complete:
            return None, FixedSeq(tuple(entries.values()))
        case "items", [] if mapping.complete:
            return None, FixedSeq(tuple(map(FixedSeq, entries.items())))
        case "values" | "items", []:
            values = [dict_values(mapping), dict_values(mapping)]
            rows = values if name == "values" else [FixedSeq((UNKNOWN, x)) for x in values]
            return None, summarize([FixedSeq(tuple(rows))], None, mutable=False)
        case "update", _:
            return updated(mapping, [*given, DictValue(arguments.keywords)]), None
        case "setdefault", [key, default]:
            value = _get(mapping, key, default)
            return set_item(mapping, key, value), value
        case "pop", [key, *default]:
            value = _get(mapping, key, default[0]) if default else get_entry(mapping, key)
            return delete_item(mapping, key), value
        case "clear", []:
            return DictValue({}), None
    return DictValue({}, complete=False), UNKNOWN
