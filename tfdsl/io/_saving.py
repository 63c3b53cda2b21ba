"""Validation of a tree, and its conversion to a checkpoint's tensors and metadata."""

from typing import Any

import numpy as np

from tfdsl.core.dtypes import BFloat16, Complex128, Resource, String, UInt32, UInt64, Variant
from tfdsl.core.trees.flatten import LEAF_TYPES
from tfdsl.io._files import AnyPath, PathLike, is_utf8, parse_path
from tfdsl.io._layouts import SAFETENSORS
from tfdsl.io._metadata import METADATA_KEY, STAMPS, VERSION, Metadata, encode
from tfdsl.io._naming import Partitioned, collect_entries, reject_hidden_entries
from tfdsl.io._readers import slice_spec
from tfdsl.io._writers import Piece, check_target, write_safetensors, write_v1, write_v2
from tfdsl.ops.joining import concat
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import DTypeError

_SEPARATORS = {"a checkpoint": "/", "a V1 checkpoint": "/", "safetensors": "."}
_UNSUPPORTED = {"a V1 checkpoint": (BFloat16, UInt32, UInt64), "safetensors": (String, Complex128)}


def _check_entry(name: str, value: Any, fmt: str) -> None:
    if name in (METADATA_KEY, STAMPS) or (name, fmt) == ("__metadata__", "safetensors"):
        raise ValueError(f'The name "{name}" is reserved for checkpoint metadata')
    # TensorFlow's keys for slices start with a zero byte.
    if not is_utf8(name) or name.startswith("\0"):
        raise ValueError(f"Cannot save {name!r}: a name must be UTF-8, and not start with NUL")
    is_objects = isinstance(value, np.ndarray) and value.dtype == object
    if is_objects and {type(item) for item in value.flat} not in (set(), {str}, {bytes}):
        raise TypeError(
            f'Cannot save "{name}", which is an array of objects.\nGive it a dtype with astype.'
        )


def _collect(tree: Any, fmt: str) -> tuple[list[Piece], Metadata]:
    """Compute the tensors of `tree` in a single run, and return them with the metadata."""
    found, pieces, statics = collect_entries(tree, _SEPARATORS[fmt]), [], {}
    reject_hidden_entries("save", found)
    for name, value, _ in found.values():
        _check_entry(name, value, fmt)
        # Safetensors has no slices, and TensorFlow no empty ones.
        if isinstance(value, Partitioned) and (fmt == "safetensors" or 0 in value._blocks()[0]):
            value = concat(list(value.parts), axis=value.axis)
        if isinstance(value, Partitioned):
            shape, starts = value._blocks()
            blocks = zip(starts, value.parts, strict=True)
            pieces += [Piece(name, slice_spec(shape, at, x.shape), x) for at, x in blocks if x.size]
        elif isinstance(value, LEAF_TYPES):
            pieces.append(Piece(name, "", value))  # type: ignore[arg-type]
        else:
            statics[name] = encode(name, value)
    pieces = run(pieces)
    for name, _, x in pieces:
        if x.dtype in (Resource, Variant, *_UNSUPPORTED.get(fmt, ())):
            raise DTypeError(f'Cannot save "{name}": {fmt} has no {x.dtype} tensors')
    return pieces, Metadata(VERSION, statics)


def _get_format(path: AnyPath) -> str:
    return "safetensors" if path.suffix.lower() == SAFETENSORS else "a checkpoint"


def check_save(path: AnyPath, tree: object) -> None:
    """Raise now what `save` would raise later, except for a full disk."""
    _collect(tree, _get_format(path))
    check_target(path, _get_format(path) == "safetensors")


def separator_for(path: AnyPath) -> str:
    return _SEPARATORS[_get_format(path)]


def save_checkpoint(path: AnyPath, tree: object, training: dict[str, Any] | None = None) -> None:
    """Like `save`, but also store the `training` metadata that `fit` needs in order to resume."""
    pieces, metadata = _collect(tree, _get_format(path))
    write = write_safetensors if _get_format(path) == "safetensors" else write_v2
    write(path, pieces, metadata._replace(training=training))


def save(path: PathLike, tree: object, /) -> None:
    """Save a tree, a `State` or variables atomically: a crash leaves the old or the new version.

    A path that ends in `.safetensors` is written as a safetensors file, and any other as a folder
    with a TensorFlow V2 checkpoint. It is an error to save a value that could not be loaded back,
    or to replace a checkpoint that tfdsl did not write.

    >>> td.io.save(folder / "run", {"w": td.ones(2), "epoch": 3})
    >>> td.io.load(folder / "run", like={"w": td.zeros(2), "epoch": 0})
    {'w': <Tensor[Value, Float32] "2" [1., 1.]>, 'epoch': 3}
    """
    save_checkpoint(parse_path(path), tree)


def save_v1(path: PathLike, tree: object, /, *, shards: int = 1) -> None:
    """Like `save`, but write V1 `SavedTensorSlices`, for older readers.

    With several `shards`, tensors and their parts are spread over `path-00000-of-00002` and so on.
    The new files replace all those of the previous save to `path`, whatever its number of shards.
    """
    target = parse_path(path)
    pieces, metadata = _collect(tree, "a V1 checkpoint")
    if not pieces:
        raise ValueError("A V1 checkpoint must have a tensor, and the tree has none. Use save.")
    if not 1 <= shards <= len(pieces):
        raise ValueError(f"shards must be from 1 to the {len(pieces)} parts to save (got {shards})")
    write_v1(target, pieces, metadata, shards)
