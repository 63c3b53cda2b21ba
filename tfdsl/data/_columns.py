"""Finds the columns of a dataset, and rejects any that would be left unbatched or mismatched."""

from collections.abc import Iterator, Mapping, Sized
from enum import Enum
from os import PathLike
from typing import Any

from tfdsl.core.trees.flatten import (
    LEAF_TYPES,
    TREES_HINT,
    Structure,
    container_of,
    field_names,
    flatten,
    paths,
    reject_hidden_arrays,
)
from tfdsl.core.trees.opaque import attributes, is_array
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.text import join_with_and


def count_rows(examples: Any) -> int:
    """Return the leaves' common length. Raise if a static value looks like another column."""
    leaves, structure = flatten(examples)
    named = list(zip(paths(structure, "examples"), leaves, strict=True))
    for path, leaf in named:
        reject_hidden_arrays(f'Cannot batch "{path}"', leaf, "Or leave it out of the examples.")
    shapes = {path: leaf.shape for path, leaf in named if isinstance(leaf, LEAF_TYPES)}
    if not shapes:
        raise TypeError(
            f"The examples must be a tree of tensors or arrays (got none in it).\n{TREES_HINT}"
        )
    if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
        found = join_with_and(
            f'{shape[0] if shape else "a scalar"} in "{path}"' for path, shape in shapes.items()
        )
        raise ShapeError(f"The arrays of a data set must have the same length (got {found})")
    length: int = next(iter(shapes.values()))[0]
    for path, value in _find_candidates(examples, structure, "examples"):
        if length and _is_column(value, length):
            raise TypeError(
                f'Cannot batch "{path}", which is a {type(value).__name__} and seems to have an '
                f"item for each example.\n{_advice(value)} If it is the same for every batch, "
                "leave it out of the examples."
            )
    return length


def _advice(column: Any) -> str:
    first = next(iter(column), 0) if isinstance(column, list | tuple) else 0
    if is_array(first):
        return "Stack it with td.stack. If its items are columns, hold them in a tuple."
    if isinstance(first, Mapping) or field_names(type(first)):
        return "Build one column for each field of its items, with td.asarray."
    if isinstance(first, PathLike):
        return "Convert each item with str, and then the column with td.asarray."
    return "Convert it with td.asarray."


def _find_candidates(tree: Any, structure: Structure, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each subtree that might be meant as a column, outermost first."""
    if not any(map(is_array, flatten(tree)[0])) or _is_list_of_rows(tree):
        yield path, tree
    if structure is not None:
        container, children = container_of(structure), structure[2]
        steps = container.steps(structure[1], len(children))
        for step, child, inner in zip(steps, container.split(tree)[1], children, strict=True):
            yield from _find_candidates(child, inner, path + step)
    elif not (is_array(tree) or callable(tree) or isinstance(tree, Enum | PathLike)):
        yield from ((f"{path}.{name}", x) for name, x in attributes(tree).items())


def _is_list_of_rows(tree: Any) -> bool:
    """Whether it is a list of 3 or more like arrays. A pair is usually an input and its target."""
    is_arrays = type(tree) is list and len(tree) > 2 and all(map(is_array, tree))
    return is_arrays and len({(x.shape, str(x.dtype)) for x in tree}) == 1


def _is_column(value: Any, length: int) -> bool:
    if isinstance(value, str | type) or field_names(type(value)):
        return False
    if isinstance(value, Mapping):
        return len(value) == length and all(index in value for index in range(length))
    return isinstance(value, Iterator) or (isinstance(value, Sized) and len(value) == length)


def _label_parts(item: Any, names: list[str], label: str | None) -> list[tuple[str | None, Any]]:
    """Pair each relevant tensor of `item` with the record field that its key names, or None."""
    fields = field_names(type(item))
    if isinstance(item, Mapping):
        parts = list(item.items())
    elif fields is not None:
        parts = [(name, getattr(item, name)) for name in fields]
    elif isinstance(item, tuple | list):
        parts = [(None, x) for x in item]
    else:
        return [(label, item)]
    if set(names) <= {key for key, _ in parts}:
        parts = [(key, x) for key, x in parts if key in names]
    found = [
        pair for key, x in parts for pair in _label_parts(x, names, key if key in names else label)
    ]
    # Dict keys are unordered, so a key that names no field is used only if it is the only key.
    if isinstance(item, Mapping) and len(item) > 1:
        return [(name, x) for name, x in found if name is not None]
    return found


def match_record_fields(item: Any, names: list[str]) -> dict[str, Any]:
    """Match the parts of a `tf.data.Dataset` element to `names`: by name, or else by position."""
    labelled = list(_label_parts(item, names, None))
    named = {name: x for name, x in labelled if name is not None}
    unnamed = [x for name, x in labelled if name is None]
    rest = [name for name in names if name not in named]
    if (
        len(labelled) != len(names)
        or len(unnamed) != len(rest)
        or (rest and isinstance(item, Mapping))
    ):
        outline = tensorflow().nest.map_structure(lambda _: ..., item)
        raise TypeError(
            f"Each item of the data set must have {names}, by name or in a tuple in that order "
            f"(got {str(outline).replace('Ellipsis', 'tensor')}).\nArrange them with dataset.map "
            "or decode=. A mask is filled by pad=td.data.Padding(..., mask=...)."
        )
    found = named | dict(zip(rest, unnamed, strict=True))
    return {name: found[name] for name in names}
