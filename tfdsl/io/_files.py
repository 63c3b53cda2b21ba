"""Path handling and errors that all file formats share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from tfdsl.runtime.backend.loader import tensorflow

PathLike: TypeAlias = str | os.PathLike[str]

GZIP = b"\x1f\x8b"
_CHUNK_SIZE = 2**24
# `Path` collapses the "//" of a URL to "/". A one-letter scheme is a Windows drive.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


class FormatError(ValueError):
    """A file is corrupt, truncated or in another format. The message names the file."""

    __module__ = "tfdsl.io"


def local_path(path: PathLike) -> Path:
    """Return `path` as an absolute path, with `~` expanded. URLs are rejected."""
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
    """Python decodes a non-UTF-8 file name to lone surrogates, which TensorFlow rejects."""
    return not re.search("[\ud800-\udfff]", text)


def read_up_to(file: IO[bytes], size: int) -> bytes:
    """Like `file.read(size)`, but in chunks, so that a corrupt `size` is never allocated."""
    chunks = []
    while size and (chunk := file.read(min(size, _CHUNK_SIZE))):
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Wrap a block in which TensorFlow writes at or next to `path`, so that it raises `OSError`."""
    if not is_utf8(os.path.realpath(path)):
        raise OSError(f"Cannot write {str(path)!r}: TensorFlow takes only paths that are UTF-8")
    try:
        yield
    except tensorflow().errors.OpError as error:
        raise OSError(f"Cannot write {path}: {tf_error_reason(error)}") from None


def tf_error_reason(error: Exception) -> str:
    """The first line of a TensorFlow error, without the name of the op."""
    text = getattr(error, "message", str(error)).rpartition("}} ")[2]
    return text.partition("[Op:")[0].strip().partition("\n")[0]
