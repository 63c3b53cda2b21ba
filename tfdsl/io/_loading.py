"""Loads checkpoints into the form of a tree, or into variables."""

from __future__ import annotations

import json
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from tfdsl.core.dtypes import from_numpy
from tfdsl.core.records import refuse_narrow_fields
from tfdsl.core.trees import LEAF_TYPES, flatten
from tfdsl.effects.variables import State, assign, need_variable
from tfdsl.io._files import FormatError, PathLike
from tfdsl.io._naming import Entry, Partitioned, entries, map_entries
from tfdsl.io._readers import Checkpoint
from tfdsl.io._saving import VERSION, static_value
from tfdsl.runtime.run import run
from tfdsl.shapes.text import show

T = TypeVar("T")

_STORED = (*LEAF_TYPES, Partitioned)
# What `tf.train.Checkpoint` adds to describe its Python objects.
_BOOKKEEPING = "_CHECKPOINTABLE_OBJECT_GRAPH"


class MismatchError(ValueError):
    """A checkpoint does not fit a tree. The message lists every entry at fault."""

    __module__ = "tfdsl.io"


def _statics(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        notes = json.loads(checkpoint._notes() or '{"version": 1, "static": {}}')
        version, statics = int(notes["version"]), dict(notes["static"])
    except FormatError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FormatError(f"The notes in {checkpoint._path} are corrupt: {error}") from None
    if version > VERSION:
        raise FormatError(f"{checkpoint._path} has format version {version}. Upgrade tfdsl.")
    return statics


def _description(value: Any) -> str:
    if isinstance(value, Partitioned):
        return f"{value.parts[0].dtype} {show(value._blocks()[0])}"
    dtype = from_numpy(value.dtype) if isinstance(value, np.ndarray) else value.dtype
    return f"{dtype} {show(value.shape)}"


def _check(checkpoint: Checkpoint, found: dict[str, Entry], statics: Any, partial: bool) -> None:
    wanted = {name: e.value for name, e in found.items() if isinstance(e.value, _STORED)}
    problems = []
    for name in (name for name in wanted if name in checkpoint):
        stored = f"{checkpoint.dtype(name)} {show(checkpoint.shape(name))}"
        if stored != _description(wanted[name]):
            problems.append(f"{name}: it holds {stored}, but the tree {_description(wanted[name])}")
    for name, value, in_sized in found.values():
        # Such an int may be a size in the tree's type, as the number of heads is.
        if in_sized and type(value) is int and statics.get(name, value) != value:
            problems.append(f"{name}: it holds {statics[name]!r}, but the tree {value}")
    missing = [name for name in wanted if name not in checkpoint]
    extra = [name for name in checkpoint if name not in wanted and name != _BOOKKEEPING]
    if not partial or len(missing) == len(wanted) > 0:
        problems += [f"{name}: missing from it" for name in missing]
        problems += [f"{name}: not in the tree" for name in extra]
    if problems:
        could_skip = not partial and (missing or extra) and len(missing) < len(wanted)
        advice = "\nTo load only what both have, pass partial=True." if could_skip else ""
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise MismatchError(f"The checkpoint {checkpoint._path} does not fit:{listed}{advice}")


def _loaded(path: PathLike, like: Any, partial: bool) -> Any:
    checkpoint = Checkpoint(path)
    separator, statics = checkpoint._source.separator, _statics(checkpoint)
    _check(checkpoint, entries(like, separator), statics, partial)

    def read(entry: Entry) -> Any:
        name, value, _ = entry
        if not isinstance(value, _STORED):
            return (
                statics.get(name, value)
                if value is None or static_value(value) is not None
                else value
            )
        if name not in checkpoint:
            return value
        if isinstance(value, Partitioned):
            blocks = zip(value._blocks()[1], value.parts, strict=True)
            return evolve(value, parts=[checkpoint.slice(name, at, x.shape) for at, x in blocks])
        return checkpoint[name].numpy() if isinstance(value, np.ndarray) else checkpoint[name]

    return map_entries(read, like, separator)


def load(path: PathLike, /, like: T, *, partial: bool = False) -> T:
    """A tree like `like`, with what a checkpoint holds. Nothing in `like` is computed.

    Each name, dtype and shape must match. With `partial`, a leaf that the checkpoint lacks stays as
    it is, and what the tree lacks is skipped.
    """
    atoms, structure = flatten(like)
    if any(isinstance(atom, State) for atom in atoms):
        raise TypeError("td.io.load gives a new tree. To fill a State, use td.io.restore.")
    refuse_narrow_fields("td.io.load", structure)
    loaded: T = _loaded(path, like, partial)
    return loaded


def restore(path: PathLike, variables: object, /, *, partial: bool = False) -> None:
    """`load` into a `State` or a tree of variables, in the current session.

    >>> state = td.variables({"w": td.zeros(2)})
    >>> td.io.save(folder / "ones", {"w": td.ones(2)})
    >>> td.io.restore(folder / "ones", state)
    >>> state.read()["w"].numpy()
    array([1., 1.], dtype=float32)
    """
    tree = map_entries(lambda entry: entry.value, variables, "/")
    atoms = flatten(tree)[0]
    refs = {
        i: need_variable("td.io.restore", x)
        for i, x in enumerate(atoms)
        if isinstance(x, LEAF_TYPES)
    }
    values = flatten(_loaded(path, tree, partial))[0]
    run([assign(ref, values[i]) for i, ref in refs.items() if values[i] is not ref])  # type: ignore[arg-type]
