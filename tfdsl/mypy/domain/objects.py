"""The identity of lists, dicts and records, which lets a mutation show through every alias."""

from collections.abc import Iterator
from typing import TypeVar

from mypy.nodes import TypeInfo

from tfdsl.mypy.domain.values import (
    DictValue,
    FixedSeq,
    Identity,
    Object,
    Record,
    Seq,
    SymbolicSeq,
    TypedFunction,
    UnionValue,
    Value,
)

T = TypeVar("T", bound=Object)


def identity_of(value: Seq | DictValue | Record) -> Identity:
    if value.identity is None:
        value.identity = Identity(value)
    return value.identity


def version_of(original: Seq | DictValue | Record, contents: T) -> T:
    """Mark `contents`, which must be new, as a later state of the object `original`."""
    contents.identity = identity_of(original)
    return contents


def is_frozen(info: TypeInfo) -> bool:
    if info.is_named_tuple or info.fullname.startswith("tfdsl."):
        return True
    return any(info.metadata.get(plugin, {}).get("frozen") for plugin in ("attrs", "dataclass"))


def can_change(value: Value) -> bool:
    if isinstance(value, Seq):
        return value.mutable or value.once
    return isinstance(value, DictValue) or (isinstance(value, Record) and not is_frozen(value.info))


def link(summary: Value, member: Value) -> None:
    """Record that `summary` may be the object `member`, so a change to one may change the other."""
    if isinstance(summary, Object) and isinstance(member, Object) and can_change(member):
        outer, inner = identity_of(summary), identity_of(member)
        if outer is not inner and inner not in outer.covers:
            outer.covers.append(inner)
            inner.covered_by.append(outer)


def aliases_of(identity: Identity) -> list[Identity]:
    """Return the other objects that a change to this one may change."""
    found = {identity: None}
    for direction in ("covers", "covered_by"):
        pending = list(found)
        while pending:
            new = [other for other in getattr(pending.pop(), direction) if other not in found]
            found |= dict.fromkeys(new)
            pending += new
    return list(found)[1:]


def children(value: Value) -> tuple[Value, ...]:
    """Return the values in a container, except a record's fields that have not been read."""
    if isinstance(value, FixedSeq):
        return value.items
    if isinstance(value, Record):
        return (*value.fields.values(), *value.names.types.values())
    if isinstance(value, SymbolicSeq):
        return () if value.indexed and value.varying is None else (value.item,)
    if isinstance(value, DictValue):
        return (*value.entries.values(), *(() if value.complete else (value.rest,)))
    if isinstance(value, TypedFunction):
        return value.bound
    return value.options if isinstance(value, UnionValue) else ()


def reachable(*values: Value) -> Iterator[Value]:
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += children(value)
