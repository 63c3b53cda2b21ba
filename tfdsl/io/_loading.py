"""Loading a checkpoint into a tree or into variables."""

from __future__ import annotations

import itertools
from typing import Any, TypeVar

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from tfdsl.core.dtypes import from_numpy
from tfdsl.core.records import check_field_kinds
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten
from tfdsl.effects.variables import State, assign, check_variable
from tfdsl.io._files import PathLike
from tfdsl.io._frozen import complete_frozen, describe_frozen_mismatch
from tfdsl.io._metadata import decode, describe, is_scalar
from tfdsl.io._naming import Entry, Partitioned, collect_entries, map_entries, reject_hidden_entries
from tfdsl.io._object_checkpoints import match_objects
from tfdsl.io._readers import Checkpoint, open_checkpoint
from tfdsl.runtime.run import run
from tfdsl.shapes.text import show

T = TypeVar("T")

PARTIAL_ADVICE = "\nTo load only what both have, pass partial=True."

_STORED = (*LEAF_TYPES, Partitioned)


class MismatchError(ValueError):
    """A checkpoint does not match a tree. The message lists every mismatched entry."""

    __module__ = "tfdsl.io"


def _describe_leaf(value: Any) -> str:
    if isinstance(value, Partitioned):
        return f"{value.parts[0].dtype} {show(value._blocks()[0])}"
    dtype = from_numpy(value.dtype) if isinstance(value, np.ndarray) else value.dtype
    return f"{dtype} {show(value.shape)}"


def _is_size(entry: Entry) -> bool:
    """An int in a `@dims` record may be a size in its type, such as the number of heads."""
    return entry.in_sized and type(entry.value) is int


def _decode_static(stored: Any, entry: Entry, in_place: bool) -> Any:
    """Decode the stored static value of `entry`, or raise `ValueError` if it does not match."""
    value, like = decode(stored, entry.value), entry.value
    # Comparing reprs makes a NaN equal to itself.
    if (in_place or _is_size(entry)) and value != like and repr(value) != repr(like):
        cause = "" if _is_size(entry) else ", and restore assigns only to variables"
        raise ValueError(f"stored as {describe(stored)}, but the tree has {like!r}{cause}")
    return value


def _match(
    checkpoint: Checkpoint, found: dict[str, Entry], partial: bool, in_place: bool
) -> dict[str, Any]:
    """Check the tree against the checkpoint, and return the stored static values by name."""
    metadata, statics = checkpoint._metadata(), {}
    # `partial=True` ignores the mismatches in `skippable`, but not those in `problems`.
    problems, skippable = list[str](), list[str]()
    for name, entry in found.items():
        if isinstance(entry.value, _STORED):
            wanted = _describe_leaf(entry.value)
            if name in checkpoint:
                stored = f"{checkpoint.dtype(name)} {show(checkpoint.shape(name))}"
                if stored != wanted:
                    problems.append(f"{name}: stored as {stored}, but the tree has {wanted}")
            elif name in metadata.static:
                stored = describe(metadata.static[name])
                skippable.append(f"{name}: stored as {stored}, but the tree has {wanted}")
            else:
                skippable.append(f"{name}: not in the checkpoint")
        elif name in metadata.static:
            try:
                statics[name] = _decode_static(metadata.static[name], entry, in_place)
            except ValueError as error:
                (problems if _is_size(entry) else skippable).append(f"{name}: {error}")
        elif name not in checkpoint and metadata.must_have(entry.value):
            skippable.append(f"{name}: not in the checkpoint")
    tensors = {name for name, entry in found.items() if isinstance(entry.value, _STORED)}
    extra = [name for name in checkpoint if name not in tensors]
    extra += [name for name in metadata.static if name not in found]
    skippable += [f"{name}: not in the tree" for name in extra]
    shares_nothing = bool(tensors) and tensors.isdisjoint(checkpoint)
    if not partial or shares_nothing:
        problems += skippable
    if problems:
        could_skip = not partial and skippable and not shares_nothing
        advice = PARTIAL_ADVICE if could_skip else ""
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise MismatchError(f"The checkpoint {checkpoint._path} does not fit:{listed}{advice}")
    return statics


def _cast_like(array: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """Cast to the dtype of `like`. Tensors hold strings as `bytes` objects, but arrays may not."""
    if array.dtype != object:
        return array.astype(like.dtype, copy=False)
    if like.dtype.kind in "UT" or isinstance(next(iter(like.flat), None), str):
        array = np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    fitted = array.astype(like.dtype)
    # The fixed-width string dtype of `like` may be too narrow for the stored strings.
    return fitted if np.array_equal(fitted, array) else array.astype(like.dtype.kind)


def _resize_lists(checkpoint: Checkpoint, like: Any) -> Any:
    """Resize each list of numbers or strings, such as a loss history, to its stored length."""
    separator, static = checkpoint._source.separator, checkpoint._metadata().static

    def resize(path: tuple[str, ...], items: list[Any]) -> list[Any]:
        names = (separator.join((*path, str(i))) for i in itertools.count())
        stored = [static[name] for name in itertools.takewhile(static.__contains__, names)]
        if not stored or not all(map(is_scalar, (*items, *stored))):
            return items
        return items[: len(stored)] + stored[len(items) :]

    return map_entries(lambda entry: entry.value, like, separator, resize=resize)


def _fill(checkpoint: Checkpoint, like: Any, partial: bool, in_place: bool = False) -> Any:
    separator = checkpoint._source.separator
    found = collect_entries(like, separator)
    reject_hidden_entries("load", found)
    checkpoint, differing = complete_frozen(match_objects(checkpoint, found), like)
    if differing:
        raise MismatchError(describe_frozen_mismatch(checkpoint, differing))
    statics = _match(checkpoint, found, partial, in_place)

    def read(entry: Entry) -> Any:
        name, value, _ = entry
        if not isinstance(value, _STORED):
            return statics.get(name, value)
        if name not in checkpoint:
            return value
        if isinstance(value, Partitioned):
            blocks = zip(value._blocks()[1], value.parts, strict=True)
            return evolve(value, parts=[checkpoint.slice(name, at, x.shape) for at, x in blocks])
        x = checkpoint[name]
        return _cast_like(x.numpy(), value) if isinstance(value, np.ndarray) else x

    return map_entries(read, like, separator)


def load_from(checkpoint: Checkpoint, like: T, partial: bool = False) -> T:
    leaves, structure = flatten(like)
    if any(isinstance(leaf, State) for leaf in leaves):
        raise TypeError("td.io.load returns a new tree. To fill a State, use td.io.restore.")
    check_field_kinds("td.io.load", structure)
    loaded: T = _fill(checkpoint, _resize_lists(checkpoint, like), partial)
    return loaded


def load(path: PathLike, /, like: T, *, partial: bool = False) -> T:
    """Return a tree with the structure of `like` and the tensors and static values of a checkpoint.

    `like` is never computed, and supplies any functions. Names, dtypes and shapes must match. With
    `partial`, entries only in `like` are kept, and entries only in the checkpoint are skipped.
    The attributes of a `tf.train.Checkpoint`'s objects match the fields or keys of `like`.
    """
    with open_checkpoint(path) as checkpoint:
        return load_from(checkpoint, like, partial)


def restore(path: PathLike, variables: object, /, *, partial: bool = False) -> None:
    """Load a checkpoint into a `State` or a tree of variables, in the current session.

    Static values cannot be assigned, so each must equal the stored one, unless `partial` is set.

    >>> state = td.variables({"w": td.zeros(2)})
    >>> td.io.save(folder / "ones", {"w": td.ones(2)})
    >>> td.io.restore(folder / "ones", state)
    >>> state.read()["w"].numpy()
    array([1., 1.], dtype=float32)
    """
    tree = map_entries(lambda entry: entry.value, variables, "/")
    leaves = flatten(tree)[0]
    refs = {
        i: check_variable("td.io.restore", x)
        for i, x in enumerate(leaves)
        if isinstance(x, LEAF_TYPES)
    }
    with open_checkpoint(path) as checkpoint:
        values = flatten(_fill(checkpoint, tree, partial, in_place=True))[0]
    run([assign(ref, values[i]) for i, ref in refs.items() if values[i] is not ref])  # type: ignore[arg-type]
