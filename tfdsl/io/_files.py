"""What the formats share: paths and errors."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from tfdsl.runtime.loading import tensorflow

PathLike: TypeAlias = str | os.PathLike[str]

GZIP = b"\x1f\x8b"
_CHUNK_SIZE = 2**24
# `Path` turns the two slashes into one. A single letter is a drive.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


class FormatError(ValueError):
    """A file is corrupt, cut short, or of another kind. The message names it."""

    __module__ = "tfdsl.io"


def local_path(path: PathLike) -> Path:
    """The absolute path that a user means. A URL is refused, and `~` is the home folder."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise TypeError(f"A path must be a str or a Path (got {type(path).__name__})")
    if not text:
        raise ValueError('A path must not be empty. The current folder is ".".')
    if scheme := _SCHEME.match(text):
        advice = f'Use a local path, and copy the files. A local folder "{scheme[1]}:" needs "./".'
        raise ValueError(
            f'The path {text} has the scheme "{scheme[1]}", but tfdsl takes only local paths.\n'
            + ("Leave the scheme out." if scheme[1].lower() == "file" else advice)
        )
    # A file that really is in a folder called "~" must not be hidden by the expansion.
    return Path(text if os.path.lexists(text) else os.path.expanduser(text)).absolute()


def is_utf8(text: str) -> bool:
    """Python gives a name that is not UTF-8 as lone surrogates, which TensorFlow cannot take."""
    return not re.search("[\ud800-\udfff]", text)


def read_up_to(file: IO[bytes], size: int) -> bytes:
    """`file.read(size)`, which would set aside all of a false `size` before it reads anything."""
    chunks = []
    while size and (chunk := file.read(min(size, _CHUNK_SIZE))):
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """For a block in which TensorFlow writes at or beside `path`."""
    if not is_utf8(os.path.realpath(path)):
        raise OSError(f"Cannot write {str(path)!r}: TensorFlow takes only paths that are UTF-8")
    try:
        yield
    except tensorflow().errors.OpError as error:
        raise OSError(f"Cannot write {path}: {reason(error)}") from None


def reason(error: Exception) -> str:
    """The first line of an error of TensorFlow's, without the name of the op."""
    text = getattr(error, "message", str(error)).rpartition("}} ")[2]
    return text.partition("[Op:")[0].strip().partition("\n")[0]
