"""Models of the functions of `td.tree` that take parts of a tree."""

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.instances import field_names, field_of
from tfdsl.mypy.domain.joins import join
from tfdsl.mypy.domain.trees import leaves, map_leaves
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    Record,
    SymbolicSeq,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.calls import invoke
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import compare_leaves, model
from tfdsl.mypy.semantics.signatures import typed_function
from tfdsl.tree._replace import check_replacement, check_replacement_dtype


@model(td.tree.map_with_path)
def _map_with_path(frame: Frame, function: Value, tree: Value, rest: tuple[Value, ...]) -> Value:
    def visit(path: str, leaf: Array, *others: Value) -> Value:
        result = invoke(frame, function, UNKNOWN, leaf, *others)
        return Array(open=True, host=leaf.host) if result is UNKNOWN else result

    return map_leaves(visit, "tree", tree, *rest)


@model(td.tree.replace)
def _replace(frame: Frame, tree: Value, part: Value, value: Value) -> Value:
    old = invoke(frame, part, tree)
    # A leaf is known by identity, unless it is read afresh from an annotation or is used twice.
    found = leaves("tree", tree)

    def visit(step: str, leaf: Array, new: Value) -> Array:
        own = [path for path, each in found if each is leaf]
        path = own[0] if len(own) == 1 else f"part(tree){step}"
        if isinstance(new, Array) and leaf.dtype and new.dtype:
            check_replacement_dtype(path, leaf.dtype, new.dtype)
        if new is not None:
            compare_leaves(frame, check_replacement, path, leaf, new)
        return leaf

    map_leaves(visit, "", old, value)
    return tree if _keeps_outline(old, value) else UNKNOWN


def _keeps_outline(old: Value, new: Value) -> bool:
    """Whether what is known of `old` holds for `new`. The run checks the shapes of its tensors."""
    if isinstance(non_none(old), Array):
        return new is UNKNOWN or isinstance(new, Array) or (old is not non_none(old))
    old, new = (old, new) if old is non_none(old) else (non_none(old), non_none(new))
    if isinstance(old, Record) and isinstance(new, Record):
        names = field_names(old.info) or ()
        is_subclass = new.info.has_base(old.info.fullname)
        return is_subclass and all(
            _keeps_outline(field_of(old, n), field_of(new, n)) for n in names
        )
    if isinstance(old, FixedSeq) and isinstance(new, FixedSeq):
        return len(old.items) == len(new.items) and all(map(_keeps_outline, old.items, new.items))
    if isinstance(old, SymbolicSeq) and isinstance(new, SymbolicSeq):
        return old.length == new.length and _keeps_outline(old.item, new.item)
    if isinstance(old, DictValue) and isinstance(new, DictValue):
        pairs = ((item, new.entries.get(key)) for key, item in old.entries.items())
        return old.entries.keys() == new.entries.keys() and all(_keeps_outline(*p) for p in pairs)
    # No shape depends on a float, such as an epsilon.
    return isinstance(old, float) or join(old, new) is old


@model(td.tree.partition)
def _partition(frame: Frame, tree: Value, part: Value) -> Value:
    invoke(frame, part, tree)
    symbol = frame.target.lookup(fullname(td.tree.partition))
    return invoke(frame, typed_function(frame, symbol.node if symbol else None), tree, UNKNOWN)


@model(td.tree.combine)
def _combine(frame: Frame, first: Value, second: Value) -> Value:
    """Which leaves each part has is not known, so keep what the two agree on."""
    a, b = (field_of(x, "part") if isinstance(x, Record) else UNKNOWN for x in (first, second))
    return join(a, b)
