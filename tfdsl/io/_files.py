"""What the formats share: errors, and writing a file so that it is whole or not there."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from tfdsl.runtime.loading import tensorflow

PathLike: TypeAlias = str | os.PathLike[str]

GZIP = b"\x1f\x8b"
_PIECE = 2**24


class FormatError(ValueError):
    """A file is corrupt, cut short, or of another kind. The message names it."""

    __module__ = "tfdsl.io"


def read_up_to(file: IO[bytes], size: int) -> bytes:
    """`file.read(size)`, which would set aside all of a false `size` before it reads anything."""
    pieces = []
    while size and (piece := file.read(min(size, _PIECE))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def sync(path: Path) -> None:
    """Have a file, or a folder's list of files, survive a loss of power."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except tensorflow().errors.OpError as error:
        raise OSError(f"Cannot write {path}: {reason(error)}") from None


def reason(error: Exception) -> str:
    """The first line of an error of TensorFlow's, without the name of the op."""
    text = getattr(error, "message", str(error)).rpartition("}} ")[2]
    return text.partition("[Op:")[0].strip().partition("\n")[0]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".tfdsl-{uuid.uuid4().hex}.part")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)
