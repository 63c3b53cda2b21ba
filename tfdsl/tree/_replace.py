"""Replaces a nested part of a tree."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfdsl.core.dtypes import AnyDType
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import field_names, flatten, paths, split_node, unflatten
from tfdsl.core.trees.selection import (
    Address,
    Selection,
    check_selector,
    is_array_leaf,
    not_parts_error,
)
from tfdsl.ops.inputs import asarray
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.text import show
from tfdsl.tree._annotations import check_like

T = TypeVar("T")

_CALLER = "tree.replace"


def replace(tree: T, part: Callable[[T], object], value: object, /) -> T:
    """Return a copy of `tree` that has `value` in place of `part(tree)`.

    `part` returns one part of its argument, or a tuple, list or dict of parts, which `value` then
    mirrors. A new tensor must have the dtype and shape of the one that it replaces, and the records
    around it must still fit their annotations. So a subclass may take a layer's place.

    >>> model = {"layers": [td.nn.Dense(td.ones((3, 2)), td.ones(2))]}
    >>> td.tree.replace(model, lambda m: m["layers"][0].bias, td.zeros(2))["layers"][0].bias.numpy()
    array([0., 0.], dtype=float32)
    """
    check_selector(_CALLER, part)
    selection = Selection(part, tree)
    if not all(location for _, location in selection.parts(selection.result)):
        # Static values are hidden only where that is needed, since `part` may index with one.
        selection = Selection(part, tree, statics=True)
    changes: dict[Address, Any] = {}
    for address, new in _pair_up(selection, selection.result, value):
        if any(a[: len(address)] == address[: len(a)] for a in changes):
            raise ValueError(f"The parts given to {_CALLER} must not overlap")
        changes[address] = new
    result: T = _rebuild(tree, changes, "tree", is_in_record=False)
    return result


def check_replacement(path: str, old: Shape, new: Shape) -> None:
    if not same_shape(old, new):
        raise ShapeError(
            f'The replacement for "{path}" must have shape {show(old)} (got {show(new)})',
            "To change a size, make the record again, as with attrs.evolve.",
        )


def check_replacement_dtype(path: str, old: AnyDType, new: AnyDType) -> None:
    if old is not new:
        raise DTypeError(
            f'The replacement for "{path}" must be {old} (got {new})',
            f"Dtypes are never promoted. Use td.astype(x, td.{old}).",
        )


def _pair_up(selection: Selection, chosen: Any, value: Any) -> Iterator[tuple[Address, Any]]:
    """The address of each part in `chosen`, and the matching part of `value`."""
    if location := selection.locate(chosen):
        yield location.address, value
        return
    (structure, parts), (found, values) = split_node(chosen), split_node(value)
    if structure is None:
        raise not_parts_error(_CALLER)
    named = dict(zip(paths(found), values, strict=True)) if found else {}
    if found is None or named.keys() != set(paths(structure)):
        got = type(value).__name__ + (f" of {len(values)}" if found else "")
        raise ValueError(
            f"The value given to {_CALLER} must mirror its parts, which are a "
            f"{type(chosen).__name__} of {len(parts)} (got {got})"
        )
    for step, each in zip(paths(structure), parts, strict=True):
        yield from _pair_up(selection, each, named[step])


def _rebuild(node: Any, changes: dict[Address, Any], path: str, *, is_in_record: bool) -> Any:
    if () in changes:
        new = changes[()]
        _compare_arrays(node, new, path)
        return asarray(new) if isinstance(node, Tensor) and is_array_leaf(new) else new
    structure, children = split_node(node)
    is_record, steps = field_names(type(node)) is not None, paths(structure, path)
    for i in {address[0] for address in changes}:
        inner = {address[1:]: new for address, new in changes.items() if address[0] == i}
        children[i] = _rebuild(children[i], inner, steps[i], is_in_record=is_in_record or is_record)
    result = unflatten(structure, children)
    # The annotations of the outermost record cover all that is in it.
    if is_record and not is_in_record:
        check_like(_CALLER, node, result, path)
    return result


def _by_path(tree: Any, root: str) -> dict[str, Any]:
    leaves, structure = flatten(tree)
    return dict(zip(paths(structure, root), leaves, strict=True))


def _compare_arrays(old: Any, new: Any, root: str) -> None:
    after = _by_path(new, root)
    for path, leaf in _by_path(old, root).items():
        if not is_array_leaf(leaf) or after.get(path) is None:
            continue
        if not is_array_leaf(after[path]):
            raise TypeError(
                f'The replacement for "{path}" must be a tensor (got {type(after[path]).__name__})'
            )
        a, b = asarray(leaf), asarray(after[path])
        check_replacement_dtype(path, a._dtype, b._dtype)
        check_replacement(path, a._shape, b._shape)
