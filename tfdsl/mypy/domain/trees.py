"""Walks stand-in values as the runtime walks trees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from attrs import evolve
from mypy.nodes import TypeInfo

from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    Choice,
    Items,
    Many,
    Names,
    Record,
    Table,
    Value,
    many,
    present,
)

# Given where a leaf is, the leaf, and what is in the same place in the other trees.
Visit: TypeAlias = Callable[..., Value]


def map_leaves(visit: Visit, place: str, tree: Value, *others: Value) -> Value:
    """A tree of what `visit` returns. Any part whose shapes it keeps is returned as it was."""
    return _map(visit, place, tree, others, ())


def leaves(place: str, tree: Value) -> list[tuple[str, Array]]:
    found: list[tuple[str, Array]] = []

    def visit(place: str, leaf: Array) -> Array:
        found.append((place, leaf))
        return leaf

    map_leaves(visit, place, tree)
    return found


def _child(tree: Value, key: int | str | None) -> Value:
    """With no key, a typical child."""
    if isinstance(tree, Record) and isinstance(key, str):
        return field_of(tree, key)
    if isinstance(tree, Table):
        return tree.entries.get(key, UNKNOWN if tree.complete else tree.rest)
    if isinstance(tree, Items):
        if isinstance(key, int) and key < len(tree.items):
            return tree.items[key]
        return join_all(tree.items) if key is None else UNKNOWN
    return tree.item if isinstance(tree, Many) else UNKNOWN


def _kept(old: Array, new: Value) -> Value:
    if not isinstance(new, Array) or (new.shape, new.open) != (old.shape, old.open):
        return new
    return old if new.dtype is old.dtype and new.host == old.host else new


def _map(
    visit: Visit, place: str, tree: Value, others: Sequence[Value], within: tuple[TypeInfo, ...]
) -> Value:
    others = [present(other) for other in others]

    def child(key: int | str | None, step: str, inside: tuple[TypeInfo, ...] = within) -> Value:
        return _map(
            visit, place + step, _child(tree, key), [_child(o, key) for o in others], inside
        )

    if isinstance(tree, Array):
        return _kept(tree, visit(place, tree, *others))
    if isinstance(tree, Choice):
        options = [_map(visit, place, option, others, within) for option in tree.options]
        return tree if _same(options, tree.options) else join_all(options)
    if isinstance(tree, Items):
        items = tuple(child(i, f"[{i}]") for i in range(len(tree.items)))
        return tree if _same(items, tree.items) else evolve(tree, items=items)
    if isinstance(tree, Many) and not tree.counts:
        item = child(None, "[0]")
        return tree if item is tree.item else many(item, tree.length, mutable=tree.mutable)
    if isinstance(tree, Table):
        entries = {key: child(key, f"[{key!r}]") for key in tree.entries}
        return Table(entries, tree.rest if tree.complete else child(None, "[...]"), tree.complete)
    if not isinstance(tree, Record) or (names := field_names(tree.info)) is None:
        return tree
    if tree.info in within and not tree.fields:
        # A recursive record has no end.
        return UNKNOWN
    # A field that is not frozen is read afresh each time, so it is read just once here.
    tree, original = evolve(tree, fields={name: field_of(tree, name) for name in names}), tree
    fields = {name: child(name, f".{name}", (*within, tree.info)) for name in names}
    if _same(list(fields.values()), list(tree.fields.values())):
        return original
    return Record(tree.info, Names(), fields, reshaped=True)


def _same(a: Sequence[Value], b: Sequence[Value]) -> bool:
    return all(x is y for x, y in zip(a, b, strict=True))
