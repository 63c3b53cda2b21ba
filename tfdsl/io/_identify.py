"""File type detection, for error messages about a file in an unexpected format."""

import os
import zipfile
from contextlib import suppress
from typing import NamedTuple

from tfdsl.io._files import AnyPath

# The last bytes of an SSTable, the format of a V1 checkpoint and of a V2 checkpoint's index.
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


class FileKind(NamedTuple):
    name: str
    advice: str


_FROM_KERAS = "and pass the model to td.io.from_tensorflow, or its weights to td.asarray."
_TO_SAFETENSORS = "and save its tensors as safetensors, which td.io.read_checkpoint opens."
_FROM_NUMPY = "Read it with numpy.load, and pass the arrays to td.asarray."

_KERAS = FileKind("a Keras model (.keras)", f"Open it with keras.saving.load_model, {_FROM_KERAS}")
_TORCH = FileKind("a PyTorch file", f"Open it with torch.load, {_TO_SAFETENSORS}")
_PICKLE = FileKind(
    "a pickle", f"If you trust it, open it with pickle or torch.load, {_TO_SAFETENSORS}"
)
_HTML = FileKind("an HTML page", "A download may have failed. Fetch the file again.")
_TAR = FileKind("a tar archive", "Unpack it first.")
META_FILE = FileKind(
    "a MetaGraphDef (.meta), which has a graph and no weights",
    'For the weights, give td.io.read_checkpoint the path without ".meta". For the graph, give '
    "this file to td.io.import_graph.",
)
GRAPH_FILE = FileKind(
    "a protocol buffer, such as a GraphDef", "td.io.import_graph opens a GraphDef."
)
RECORDS_FILE = FileKind("a TFRecord file", "Read it with td.io.read_records.")
CHECKPOINT_FILE = FileKind(
    "a file of a TensorFlow checkpoint", "Open it with td.io.read_checkpoint."
)
SAFETENSORS_FILE = FileKind("a safetensors file", CHECKPOINT_FILE.advice)
SHARD_INDEX = FileKind("the index of a sharded model", CHECKPOINT_FILE.advice)

# Keyed by (offset, magic bytes).
_BY_CONTENT = {
    (0, b"\x89HDF\r\n\x1a\n"): FileKind(
        "an HDF5 file, as Keras writes (.h5)",
        f"Open it with keras.saving.load_model or model.load_weights, {_FROM_KERAS}",
    ),
    (0, b"\x93NUMPY"): FileKind("a NumPy array (.npy)", _FROM_NUMPY),
    (0, b"GGUF"): FileKind("a GGUF model", f"Open it with the gguf package, {_TO_SAFETENSORS}"),
    (4, b"TFL3"): FileKind("a TensorFlow Lite model", "Use the SavedModel that it was made from."),
    (0, b"version https://git-lfs"): FileKind("a Git LFS pointer", 'Fetch it with "git lfs pull".'),
    (0, b"model_checkpoint_path:"): FileKind(
        "the pointer file of a checkpoint",
        "Pass its folder to td.io.read_checkpoint or td.io.load.",
    ),
    (257, b"ustar"): _TAR,
    **{(0, start): _HTML for start in (b"<!DOCTYPE html", b"<!doctype html", b"<html")},
    **{(0, bytes([0x80, protocol])): _PICKLE for protocol in range(2, 6)},
}
# For formats with no magic bytes. The first matching suffix wins.
_BY_NAME = {
    ".meta": META_FILE,
    "saved_model.pb": FileKind(
        "the graph of a SavedModel", "Pass its folder to td.io.import_saved_model."
    ),
    ".pb": GRAPH_FILE,
    ".pbtxt": GRAPH_FILE,
    ".onnx": FileKind("an ONNX model", f"Open it with onnx.load, {_TO_SAFETENSORS}"),
    ".msgpack": FileKind(
        "a Flax checkpoint", f"Open it with flax.serialization, {_TO_SAFETENSORS}"
    ),
    ".index.json": SHARD_INDEX,
    ".tfrecord": RECORDS_FILE,
    ".tfrecords": RECORDS_FILE,
    ".tar.gz": _TAR,
    ".tgz": _TAR,
}


def is_table(file: AnyPath) -> bool:
    with file.open("rb") as opened:
        opened.seek(max(0, opened.seek(0, os.SEEK_END) - len(_TABLE_MAGIC)))
        return opened.read() == _TABLE_MAGIC


def is_safetensors(file: AnyPath) -> bool:
    """A safetensors file starts with the length of its header, which is a JSON object."""
    with file.open("rb") as opened:
        start, size = opened.read(10), opened.seek(0, os.SEEK_END)
    return start[8:] in (b'{"', b"{}") and int.from_bytes(start[:8], "little") <= size


def _identify_zip(file: AnyPath) -> FileKind:
    names: list[str] = []
    with (
        suppress(zipfile.BadZipFile),
        file.open("rb") as opened,
        zipfile.ZipFile(opened) as archive,
    ):
        names = archive.namelist()
    if file.suffix == ".keras" or {"config.json", "metadata.json"} <= set(names):
        return _KERAS
    if any(name.endswith("data.pkl") for name in names):
        return _TORCH
    if names and all(name.endswith(".npy") for name in names):
        return FileKind("an archive of NumPy arrays (.npz)", _FROM_NUMPY)
    return FileKind("a zip archive", "Unpack it first.")


def identify(file: AnyPath) -> FileKind | None:
    """Guess a file's format, among those commonly used for models and data."""
    if not file.is_file():
        return None
    if is_safetensors(file):
        return SAFETENSORS_FILE
    if is_table(file):
        return CHECKPOINT_FILE
    with file.open("rb") as opened:
        start = opened.read(512)
    if start.startswith(b"PK\x03\x04"):
        return _identify_zip(file)
    by_content = (kind for (at, magic), kind in _BY_CONTENT.items() if start.startswith(magic, at))
    by_name = (kind for end, kind in _BY_NAME.items() if file.name.lower().endswith(end))
    return next(by_content, None) or next(by_name, None)


def explain_format(file: AnyPath, otherwise: str, *expected: FileKind) -> str:
    """Explain a failed read: name the file's format if it is not `expected`, else `otherwise`."""
    kind = identify(file)
    return otherwise if kind is None or kind in expected else f"it is {kind.name}.\n{kind.advice}"
