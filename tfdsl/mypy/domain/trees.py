"""Traverses abstract values as the runtime traverses trees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from attrs import evolve
from mypy.nodes import TypeInfo

from tfdsl.mypy.domain.copies import with_item
from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import identical, join_all
from tfdsl.mypy.domain.objects import can_change, reachable
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    NameEnv,
    Record,
    SymbolicSeq,
    UnionValue,
    Value,
    non_none,
    options_of,
)
from tfdsl.shapes.sizes import Dim, next_serial

# How deep a tree is copied, since an object may contain itself.
_MAX_DEPTH = 16

# Called with a leaf's path, the leaf, and the values at that path in the other trees.
Visit: TypeAlias = Callable[..., Value]


def map_leaves(visit: Visit, path: str, tree: Value, *others: Value) -> Value:
    """Map `visit` over the leaves. A subtree whose shapes are unchanged keeps its identity."""
    return _map(visit, path, tree, others, ())


def leaves(path: str, tree: Value) -> list[tuple[str, Array]]:
    found: list[tuple[str, Array]] = []

    def visit(path: str, leaf: Array) -> Array:
        found.append((path, leaf))
        return leaf

    map_leaves(visit, path, tree)
    return found


def add_leading_axis(tree: Value, size: Dim) -> Value:
    def visit(path: str, leaf: Array) -> Array:
        return evolve(leaf, shape=leaf.shape if leaf.open else (size, *leaf.shape))

    return map_leaves(visit, "", tree)


def _child(tree: Value, key: int | str | None) -> Value:
    """Return the child at `key`, or with no key, a summary of all the children."""
    if isinstance(tree, Record) and isinstance(key, str):
        return field_of(tree, key)
    if isinstance(tree, DictValue):
        return tree.entries.get(key, UNKNOWN if tree.complete else tree.rest)
    if isinstance(tree, FixedSeq):
        if isinstance(key, int) and key < len(tree.items):
            return tree.items[key]
        return join_all(tree.items) if key is None else UNKNOWN
    return tree.item if isinstance(tree, SymbolicSeq) else UNKNOWN


def _alike(option: Value, other: Value) -> Value:
    """Return the option of `other` that has the class of `option`, since the trees must agree."""
    kind = type(option), getattr(option, "info", None)
    return next(
        (x for x in options_of(other) if (type(x), getattr(x, "info", None)) == kind), other
    )


def _reuse_if_same(old: Array, new: Value) -> Value:
    if not isinstance(new, Array) or (new.shape, new.open) != (old.shape, old.open):
        return new
    if old.open and new is not old and (new.lead is None or new.lead is not old.lead):
        return new
    return old if new.dtype is old.dtype and new.host == old.host else new


def _map(
    visit: Visit, path: str, tree: Value, others: Sequence[Value], enclosing: tuple[TypeInfo, ...]
) -> Value:
    others = [non_none(other) for other in others]

    def child(key: int | str | None, step: str, *entered: TypeInfo) -> Value:
        children = [_child(other, key) for other in others]
        return _map(visit, path + step, _child(tree, key), children, (*enclosing, *entered))

    if isinstance(tree, Array):
        return _reuse_if_same(tree, visit(path, tree, *others))
    if isinstance(tree, UnionValue):
        options = [
            _map(visit, path, option, [_alike(option, other) for other in others], enclosing)
            for option in tree.options
        ]
        return tree if identical(options, tree.options) else join_all(options)
    if isinstance(tree, FixedSeq):
        items = tuple(child(i, f"[{i}]") for i in range(len(tree.items)))
        return tree if identical(items, tree.items) else evolve(tree, items=items)
    if isinstance(tree, SymbolicSeq) and (tree.varying or not tree.indexed):
        since, item = next_serial(), child(None, "[0]")
        return tree if item is tree.item else with_item(tree, item, since)
    if isinstance(tree, DictValue):
        entries = {key: child(key, f"[{key!r}]") for key in tree.entries}
        rest = tree.rest if tree.complete else child(None, "[...]")
        is_same = rest is tree.rest and identical(entries.values(), tree.entries.values())
        return tree if is_same else DictValue(entries, rest, tree.complete)
    if not isinstance(tree, Record) or (names := field_names(tree.info)) is None:
        return tree
    if tree.info in enclosing and not tree.fields:
        # A recursive record would be traversed forever.
        return UNKNOWN
    old = [field_of(tree, name) for name in names]
    fields = {name: child(name, f".{name}", tree.info) for name in names}
    if identical(fields.values(), old):
        return tree
    return Record(tree.info, NameEnv(), fields, reshaped=True, exact=tree.exact)


def rebuild(tree: Value, *, is_deep: bool = False) -> Value:
    """Return a copy that shares no mutable container with `tree`, as tfdsl's functions do.

    Only a deep copy enters objects that are not trees, and keeps one object in two places as one.
    """
    copies: dict[int, Value] = {}

    def copy(value: Value, depth: int = 0) -> Value:
        if not any(map(can_change, reachable(value))):
            return value
        if depth > _MAX_DEPTH:
            return UNKNOWN
        if not is_deep or id(value) not in copies:
            copies[id(value)] = _with_children(value, lambda child: copy(child, depth + 1), is_deep)
        return copies[id(value)]

    return copy(tree)


def _with_children(value: Value, copy: Callable[[Value], Value], is_deep: bool) -> Value:
    if isinstance(value, FixedSeq):
        return evolve(value, items=tuple(map(copy, value.items)))
    if isinstance(value, DictValue):
        return evolve(value, entries={key: copy(item) for key, item in value.entries.items()})
    if isinstance(value, Record) and ((names := field_names(value.info)) is not None or is_deep):
        fields = value.fields | {name: field_of(value, name) for name in names or ()}
        return evolve(value, fields={name: copy(item) for name, item in fields.items()})
    return evolve(value) if isinstance(value, SymbolicSeq) else value
