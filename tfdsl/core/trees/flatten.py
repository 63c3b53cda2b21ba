"""Flattens and rebuilds trees. A leaf is anything that is not a container, tensor or not."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from tfdsl.core.listof import ListOf
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.opaque import hidden_arrays, is_trainable

# None for a leaf, else (class, keys, the children's structures).
Structure: TypeAlias = tuple[type, Any, tuple["Structure", ...]] | None

LEAF_TYPES = (Tensor, np.ndarray)
TREES_HINT = "A tree is made of attrs classes, dataclasses, tuples, lists, dicts and ListOf."


class _Container(NamedTuple):
    split: Callable[[Any], tuple[Any, Iterable[Any]]]
    join: Callable[[Any, list[Any]], Any]
    # Returns the path component of each child, given the keys and the number of children.
    steps: Callable[[Any, int], Iterable[str]]


def field_names(cls: type) -> tuple[str, ...] | None:
    """Return the field names of an attrs class, a dataclass or a named tuple, else None."""
    if attrs.has(cls):
        return tuple(field.name for field in attrs.fields(cls))
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def _record_container(cls: type, names: tuple[str, ...]) -> _Container:
    def join(keys: None, values: list[Any]) -> Any:
        if issubclass(cls, tuple):
            return tuple.__new__(cls, values)
        # `__init__` is skipped: converters must not run twice, nor validators see a gradient.
        record: Any = object.__new__(cls)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(record, name, value)
        return record

    def split(record: Any) -> tuple[None, list[Any]]:
        if has_dict and not vars(record).keys() <= fields:
            _reject_extra_attributes(record, names)
        return None, [getattr(record, name) for name in names]

    has_dict, fields = bool(cls.__dictoffset__), frozenset(names)
    return _Container(split, join, lambda keys, count: [f".{name}" for name in names])


def _reject_extra_attributes(record: Any, names: tuple[str, ...]) -> None:
    cls = type(record)
    for name in sorted(vars(record).keys() - set(names)):
        if not (
            name.startswith(("__", "_attrs")) or isinstance(getattr(cls, name, 0), cached_property)
        ):
            raise TypeError(
                f'{cls.__name__} has the attribute "{name}", which is not a field, so a copy of '
                "the tree would lack it.\nDeclare it as a field, or make it a property."
            )


def _mapping_container(cls: Any) -> _Container:
    has_factory = issubclass(cls, defaultdict)

    def join(keys: Any, values: list[Any]) -> Any:
        items = dict(zip(keys[0], values, strict=True))
        return cls(keys[1], items) if has_factory else cls(items)

    return _Container(
        lambda mapping: (
            (tuple(mapping), mapping.default_factory if has_factory else None),
            mapping.values(),
        ),
        join,
        lambda keys, count: [f"[{key!r}]" for key in keys[0]],
    )


@lru_cache(maxsize=1024)
def _container(cls: type) -> _Container | None:
    names = field_names(cls)
    if names is not None:
        return _record_container(cls, names)
    if issubclass(cls, dict):
        container = _mapping_container(cls)
    elif issubclass(cls, list | tuple):
        container = _Container(
            lambda items: (None, items),
            lambda keys, values: cls(*values) if issubclass(cls, ListOf) else cls(values),
            lambda keys, count: [f"[{i}]" for i in range(count)],
        )
    else:
        return None
    return _guard_attributes(container) if cls.__dictoffset__ else container


def _attributes_equal(a: Any, b: Any) -> bool:
    """Compare two attributes. Objects with identity equality only, like locks, count as equal."""
    has_no_equality = type(a).__eq__ is vars(object)["__eq__"]
    is_opaque = has_no_equality and not (callable(a) or isinstance(a, Enum))
    return a is b or (type(a) is type(b) and (is_opaque or bool(a == b)))


def _guard_attributes(container: _Container) -> _Container:
    """A dict or list subclass is rebuilt from its items, so reject any state in its attributes."""

    def split(value: Any) -> tuple[Any, Iterable[Any]]:
        keys, items = container.split(value)
        known = set(map(id, items)) if vars(value) else set()
        others = {name: item for name, item in vars(value).items() if id(item) not in known}
        rebuilt = vars(container.join(keys, list(items))) if others else {}
        for name, item in others.items():
            has_tensor = next(hidden_arrays(item), None)
            if has_tensor or name not in rebuilt or not _attributes_equal(item, rebuilt[name]):
                raise TypeError(
                    f"{type(value).__name__} has {'a tensor' if has_tensor else 'a value'} in the "
                    f'attribute "{name}", which is not one of its items, so a copy of the tree '
                    "would lack it.\nMake it an item, or make the class an attrs class or a "
                    "dataclass."
                )
        return keys, items

    return container._replace(split=split)


def container_of(structure: tuple[type, Any, Any]) -> _Container:
    container = _container(structure[0])
    assert container is not None
    return container


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Return every leaf in order, static ones too, and the tree's hashable structure."""
    leaves: list[Any] = []
    try:
        return leaves, _flatten(tree, leaves)
    except RecursionError:
        raise ValueError("A tree must not contain itself, or nest hundreds deep") from None


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    cls: type = type(tree)
    container = None if cls is Tensor else _container(cls)
    if container is None:
        leaves.append(tree)
        return None
    keys, children = container.split(tree)
    return cls, keys, tuple([_flatten(child, leaves) for child in children])


def split_node(tree: Any) -> tuple[Structure, list[Any]]:
    """Flatten only the top level: return its structure, in which the children are leaves."""
    cls: type = type(tree)
    if (container := _container(cls)) is None:
        return None, []
    keys, items = container.split(tree)
    children = list(items)
    return (cls, keys, (None,) * len(children)), children


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    children = [_unflatten(child, leaves) for child in structure[2]]
    return container_of(structure).join(structure[1], children)


def paths(structure: Structure, root: str = "") -> list[str]:
    """Return the path of each leaf, such as `model.layers[0].w`."""
    if structure is None:
        return [root]
    _, keys, children = structure
    steps = container_of(structure).steps(keys, len(children))
    pairs = zip(steps, children, strict=True)
    return [path for step, child in pairs for path in paths(child, root + step)]


def adds_no_path(cls: type) -> bool:
    """Whether `cls` only wraps one tree, whose leaves keep their names in a file."""
    return getattr(cls, "_adds_no_path", False)


def dotted_paths(structure: Structure, root: tuple[str, ...] = ()) -> list[str]:
    """Return the path of each leaf as a safetensors file names it, such as `layers.0.w`."""
    if structure is None:
        return [".".join(root)]
    cls, keys, children = structure
    if adds_no_path(cls):
        return dotted_paths(children[0], root)
    names = field_names(cls) or (keys[0] if issubclass(cls, dict) else range(len(children)))
    pairs = zip(names, children, strict=True)
    return [path for name, child in pairs for path in dotted_paths(child, (*root, str(name)))]


def reject_hidden_arrays(subject: str, leaf: Any, advice: str, *, trainable: bool = False) -> None:
    """Raise if a static leaf contains an array. With `trainable`, only float arrays count."""
    for path, array in () if isinstance(leaf, LEAF_TYPES) else hidden_arrays(leaf):
        if trainable and not is_trainable(array):
            continue
        if not path:
            raise TypeError(
                f"{subject}, which is a {type(leaf).__name__}.\nConvert it with td.asarray."
            )
        raise TypeError(
            f"{subject}, which is a {type(leaf).__name__} and not a tree, but has a tensor at "
            f'"{path}".\nHold it in a field of an attrs class or a dataclass, which may have a '
            f"__call__. {advice}"
        )


def reject_hidden_weights(
    caller: str, leaves: Sequence[Any], structure: Structure, root: str = "params"
) -> None:
    """Raise if a tree to differentiate or train has weights hidden inside a static leaf."""
    advice = "To keep it fixed, leave it out of this tree: close over it, or pass it separately."
    for i, leaf in enumerate(leaves):
        if not isinstance(leaf, LEAF_TYPES) and next(hidden_arrays(leaf), None):
            subject = f'{caller} cannot reach into "{paths(structure, root)[i]}"'
            reject_hidden_arrays(subject, leaf, advice, trainable=True)


def container_classes(structure: Structure) -> Iterator[type]:
    """Iterate over the class of each container in `structure`."""
    if structure is not None:
        yield structure[0]
        for child in structure[2]:
            yield from container_classes(child)


def flatten_like(structure: Structure, tree: Any, what: str, path: str = "") -> list[Any]:
    """Return the leaves of `tree` in the order of `structure`. `what` names the trees in errors."""
    cls: type = type(tree)
    container = _container(cls)
    if structure is None and container is None:
        return [tree]
    if structure is None or container is None or cls is not structure[0]:
        expected = "a leaf" if structure is None else structure[0].__name__
        raise _mismatch(what, path, expected, cls.__name__)
    keys, values = container.split(tree)
    children = list(values)
    found = dict(zip(container.steps(keys, len(children)), children, strict=True))
    steps = list(container.steps(structure[1], len(structure[2])))
    if set(steps) != set(found):
        if issubclass(cls, dict):
            raise _mismatch(what, path, f"the keys {list(structure[1][0])}", str(list(keys[0])))
        raise _mismatch(what, path, f"length {len(steps)}", f"length {len(found)}")
    pairs = zip(steps, structure[2], strict=True)
    return [a for step, child in pairs for a in flatten_like(child, found[step], what, path + step)]


def _mismatch(what: str, path: str, expected: str, found: str) -> ValueError:
    location = f' at "{path}"' if path else ""
    return ValueError(f"{what} must have the same structure (got {expected} and {found}{location})")


def replace_at(leaves: Sequence[Any], positions: Iterable[int], values: Iterable[Any]) -> list[Any]:
    replaced = list(leaves)
    for position, value in zip(positions, values, strict=True):
        replaced[position] = value
    return replaced


# The code objects that read every field of a record. Each receives the record as `tree`.
TRAVERSAL_CODE = (_flatten.__code__, flatten_like.__code__, split_node.__code__)
