"""Writes checkpoints."""

from __future__ import annotations

import enum
import json
import os
import re
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.build import from_host
from tfdsl.core.dtypes import BFloat16, Complex128, Resource, String, UInt32, UInt64, Variant
from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.core.trees import LEAF_TYPES, TREES
from tfdsl.io._files import PathLike, replacing, sync, writing
from tfdsl.io._naming import Partitioned, entries
from tfdsl.io._readers import NOTES, POINTER, SAFETENSORS, slice_spec
from tfdsl.ops.joining import concat
from tfdsl.runtime.loading import private, tensorflow
from tfdsl.runtime.run import on_device, run
from tfdsl.shapes.errors import DTypeError

VERSION = 1
STORED_STATICS = (bool, int, float, str)

_OURS = re.compile(r"tfdsl-[0-9a-f]{32}\..*|\.tfdsl-[0-9a-f]{32}\.part")


class _Piece(NamedTuple):
    name: str
    # Empty for a whole tensor.
    spec: str
    tensor: AnyTensor


def static_value(value: Any) -> Any:
    """A value that is stored beside the tensors, or None for one that is not."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in STORED_STATICS else None


def _pieces(
    tree: Any, separator: str, form: str, refused: tuple[Any, ...]
) -> tuple[list[_Piece], str]:
    """The tensors, all from one run, and the notes."""
    pieces, statics = [], {}
    for name, value, _ in entries(tree, separator).values():
        if name == NOTES:
            raise ValueError(f'The name "{NOTES}" is kept for a checkpoint\'s own notes')
        if isinstance(value, Partitioned) and separator == ".":
            value = concat(list(value.parts), axis=value.axis)
        if isinstance(value, Partitioned):
            shape, starts = value._blocks()
            blocks = zip(starts, value.parts, strict=True)
            pieces += [_Piece(name, slice_spec(shape, at, x.shape), x) for at, x in blocks]
        elif isinstance(value, LEAF_TYPES):
            pieces.append(_Piece(name, "", value))  # type: ignore[arg-type]
        elif (static := static_value(value)) is not None:
            statics[name] = static
        elif hasattr(value, "__array__") or not (value is None or _is_setting(value)):
            raise TypeError(f'Cannot save "{name}", which is a {type(value).__name__}.\n{TREES}')
    pieces = run(pieces)
    for name, _, x in pieces:
        if x.dtype in (Resource, Variant, *refused):
            raise DTypeError(f'Cannot save "{name}": {form} has no {x.dtype} tensors')
    return pieces, json.dumps({"version": VERSION, "static": statics})


def _is_setting(value: object) -> bool:
    """Whether it is part of the program, which `like` supplies, and was not learned."""
    return callable(value) or isinstance(value, enum.Enum | os.PathLike)


def _save_v2(folder: Path, tree: Any) -> None:
    import filelock

    pieces, notes = _pieces(tree, "/", "a checkpoint", ())
    pieces.append(_Piece(NOTES, "", run(from_host(notes))))
    folder.mkdir(parents=True, exist_ok=True)
    name = f"tfdsl-{uuid.uuid4().hex}"
    state = private("CheckpointState")(
        model_checkpoint_path=name, all_model_checkpoint_paths=[name]
    )
    # Another writer would take this one's files for leftovers.
    with filelock.FileLock(folder / ".lock"):
        try:
            with writing(folder):
                tensorflow().raw_ops.SaveV2(
                    prefix=str(folder / name), **_inputs(pieces, "shape_and_slices", "tensors")
                )
            for file in folder.glob(f"{name}.*"):
                sync(file)
            with replacing(folder / POINTER) as pointer:
                pointer.write_text(str(state))
        finally:
            pointer = folder / POINTER
            current = pointer.read_bytes() if pointer.is_file() else b""
            for file in folder.iterdir():
                if _OURS.fullmatch(file.name) and file.name[:38].encode() not in current:
                    file.unlink()


def _inputs(pieces: list[_Piece], specs: str, tensors: str) -> dict[str, Any]:
    return {
        "tensor_names": [piece.name for piece in pieces],
        specs: [piece.spec for piece in pieces],
        tensors: [on_device(piece.tensor) for piece in pieces],
    }


def _save_safetensors(path: Path, tree: Any) -> None:
    import safetensors.numpy

    pieces, notes = _pieces(tree, ".", "safetensors", (String, Complex128))
    arrays = {name: host_view(x) for name, _, x in pieces}
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, {NOTES: notes})
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def save(path: PathLike, tree: object, /) -> None:
    """Save a tree, a `State` or variables. A kill or a failure leaves the old or the new one whole.

    A path that ends in `.safetensors` is a file of that format. Any other is the folder of a
    TensorFlow V2 checkpoint.

    >>> td.io.save(folder / "run", {"w": td.ones(2), "epoch": 3})
    >>> td.io.load(folder / "run", like={"w": td.zeros(2), "epoch": 0})
    {'w': <Tensor[Value, Float32] "2" [1., 1.]>, 'epoch': 3}
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The first argument of save must be a path (got {type(path).__name__})")
    path = Path(path)
    (_save_safetensors if path.suffix.lower() == SAFETENSORS else _save_v2)(path, tree)


def save_v1(path: PathLike, tree: object, /, *, shards: int = 1) -> None:
    """Save tensors as V1 `SavedTensorSlices`, for older readers. Static values are left out.

    With several `shards`, tensors and their parts are dealt among `path-00000-of-00002` and so on.
    """
    pieces, _ = _pieces(tree, "/", "a V1 checkpoint", (BFloat16, UInt32, UInt64))
    if not 1 <= shards <= len(pieces):
        raise ValueError(f"shards must be from 1 to the {len(pieces)} parts to save (got {shards})")
    names = [f"{os.fspath(path)}-{i:05}-of-{shards:05}" for i in range(shards)]
    with writing(path), ExitStack() as drafts:
        for i, name in enumerate(names if shards > 1 else [os.fspath(path)]):
            given = _inputs(pieces[i::shards], "shapes_and_slices", "data")
            draft = drafts.enter_context(replacing(name))
            tensorflow().raw_ops.SaveSlices(filename=str(draft), **given)
