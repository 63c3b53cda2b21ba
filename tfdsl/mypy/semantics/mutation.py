"""Changes to lists, dicts and records: by their methods, by assignment and by unknown code."""

from collections.abc import Iterable, Sequence

from attrs import evolve

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.copies import one_of
from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join, join_all, length_of, summarize
from tfdsl.mypy.domain.merges import store
from tfdsl.mypy.domain.objects import can_change, identity_of, reachable
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    DictValue,
    FixedSeq,
    Function,
    NameEnv,
    Record,
    Seq,
    TypedFunction,
    Value,
    is_dim,
    uniform_seq,
)
from tfdsl.mypy.semantics.frame import Frame


def mutate(frame: Frame, target: Seq | DictValue | Record, contents: Value) -> None:
    if not identity_of(target).local:
        frame.target.effects += 1
    store(frame.state, target, contents)
    owner = frame.state.latest(getattr(identity_of(target).initial, "owner", None))
    if isinstance(owner, Record):
        if isinstance(contents, DictValue) and contents.rest is UNKNOWN and contents.entries:
            mutate(frame, owner, evolve(owner, fields=owner.fields | dict(contents.entries)))
        else:
            forget_contents(frame, [owner])


def attributes_of(record: Record) -> DictValue:
    """Return `vars(record)`. A change to it changes the record."""
    names = field_names(record.info) or ()
    view = DictValue(
        record.fields | {name: field_of(record, name) for name in names}, complete=record.exact
    )
    view.owner = record
    return view


def use_up(frame: Frame, iterator: Seq, rest: Seq | None = None) -> None:
    """Leave `rest` in an iterator, or by default any number of its items."""
    rest = rest or summarize([iterator], None, mutable=False)
    facts = frame.state.facts
    mutate(frame, iterator, evolve(rest, once=True))
    frame.state.facts = facts


def forget_shared(frame: Frame) -> None:
    """Forget what is in the variables that other functions mutate, since one may have run."""
    for outer in frame.stack():
        slots = ((outer.serial, variable) for variable in frame.target.program.scope(outer).shared)
        forget_contents(
            frame, [frame.state.values[slot] for slot in slots if slot in frame.state.values]
        )


def forget_contents(frame: Frame, values: Iterable[Value], *, records: bool = True) -> None:
    """Forget what is in each mutable object in `values`, since unknown code has had it."""
    values = list(values)
    for value in list(reachable(*values)):
        if isinstance(value, Function | TypedFunction) and value.closure is not None:
            owner = value.closure.serial
            values += [held for slot, held in frame.state.values.items() if slot[0] == owner]
    for value in list(reachable(*map(frame.state.snapshot, values))):
        if isinstance(value, Seq) and value.once:
            use_up(frame, value)
        elif isinstance(value, Seq) and value.mutable:
            mutate(frame, value, uniform_seq(UNKNOWN, mutable=True))
        elif isinstance(value, DictValue):
            mutate(frame, value, DictValue({}, complete=False))
        elif isinstance(value, Record) and records and can_change(value):
            names, sizes = NameEnv(types=value.names.types), value.names.binding.sizes
            names.binding.sizes = {n: sizes[n] for n in dims_of(value.info) if n in sizes}
            mutate(frame, value, Record(value.info, names, is_stale=True))


def is_constant_key(value: Value) -> bool:
    return isinstance(value, int | str)


def get_entry(mapping: DictValue, key: Value) -> Value:
    if not is_constant_key(key):
        return dict_values(mapping)
    if key in mapping.entries or mapping.complete:
        return mapping.entries.get(key, UNKNOWN)
    if mapping.lookup is not None:
        return mapping.lookup(key)
    return dict_values(evolve(mapping, entries={}))


def dict_values(mapping: DictValue) -> Value:
    """Return a value that stands for any one in the dict."""
    members = list(mapping.entries.values())
    # `rest` stands for many values, so each reading has unknown sizes of its own.
    rest = [] if mapping.complete else [one_of(mapping.rest)]
    return join_all([*members, *rest])


def set_item(container: Seq | DictValue, key: Value, value: Value) -> Value:
    """Return `container` as it is after `container[key] = value`."""
    if isinstance(container, DictValue):
        if is_constant_key(key):
            return evolve(container, entries={**container.entries, key: value})
        empty = container.complete and not container.entries
        rest = value if empty else join(dict_values(container), value)
        return DictValue({}, rest, complete=False)
    if not is_dim(key):
        return uniform_seq(UNKNOWN, mutable=True)
    items = list(container.items) if isinstance(container, FixedSeq) else []
    if isinstance(key, int) and -len(items) <= key < len(items):
        items[key] = value
        return FixedSeq(tuple(items), mutable=True)
    return summarize([container, FixedSeq((value,))], length_of(container), mutable=True)


def delete_item(container: Seq | DictValue, key: Value) -> Value:
    """Return `container` as it is after `del container[key]`."""
    if isinstance(container, DictValue):
        if is_constant_key(key) and container.complete:
            return DictValue({k: v for k, v in container.entries.items() if k != key})
        return DictValue({}, dict_values(container), complete=False)
    items = list(container.items) if isinstance(container, FixedSeq) else []
    if isinstance(key, int) and -len(items) <= key < len(items):
        del items[key]
        return FixedSeq(tuple(items), mutable=True)
    return summarize([container], length_of(container) - 1 if is_dim(key) else None, mutable=True)


def updated(mapping: DictValue, others: Sequence[Value]) -> DictValue:
    """Return a new dict: `mapping`, updated from each of `others`."""
    for other in others:
        if isinstance(other, DictValue) and other.complete:
            mapping = evolve(mapping, entries={**mapping.entries, **other.entries})
        elif isinstance(other, DictValue) and mapping.complete and not mapping.entries:
            mapping = other
        else:
            rest = dict_values(other) if isinstance(other, DictValue) else UNKNOWN
            mapping = DictValue({}, join(dict_values(mapping), rest), complete=False)
    return evolve(mapping)
