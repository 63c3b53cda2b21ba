"""Path handling and errors that all file formats share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from tfdsl.io._remote import RemotePath
from tfdsl.runtime.backend.loader import tensorflow

PathLike: TypeAlias = str | os.PathLike[str]
AnyPath: TypeAlias = Path | RemotePath

GZIP = b"\x1f\x8b"
_CHUNK_SIZE = 2**24
# `Path` collapses the "//" of a URL to "/". A one-letter scheme is a Windows drive.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


class FormatError(ValueError):
    """A file is corrupt, truncated or in another format. The message names the file."""

    __module__ = "tfdsl.io"


def parse_path(path: PathLike) -> AnyPath:
    """Return a local path as an absolute `Path`, with `~` expanded, and a URL as a `RemotePath`.

    `str` of the result is a path for `tf.io.gfile`. A scheme that TensorFlow lacks is an error.
    """
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise TypeError(f"A path must be a str or a Path (got {type(path).__name__})")
    if not text:
        raise ValueError('A path must not be empty. The current folder is ".".')
    if scheme := _SCHEME.match(text):
        return _parse_url(text, scheme[1])
    # A file that really is in a folder called "~" must not be hidden by the expansion.
    return Path(text if os.path.lexists(text) else os.path.expanduser(text)).absolute()


def _parse_url(text: str, scheme: str) -> AnyPath:
    problem = f'The path {text} has the scheme "{scheme}"'
    if_local = f'A local folder "{scheme}:" needs "./".'
    if not text.startswith(f"{scheme}://"):
        raise ValueError(
            f'{problem}, but no "//" after it.\nPass a URL as a str, because pathlib drops a '
            f"slash. {if_local}"
        )
    location = text.removeprefix(f"{scheme}://")
    if scheme == "file":
        if not location.startswith(("/", "localhost/")):
            raise ValueError(f'{problem}, which needs an absolute path, as in "file:///data/x".')
        return Path(location.removeprefix("localhost"))
    known = sorted(filter(None, tensorflow().io.gfile.get_registered_schemes()))
    if scheme not in known:
        raise ValueError(
            f"{problem}, but TensorFlow has file systems only for {known}.\n"
            f"First import a plugin that adds it, or copy the files. {if_local}"
        )
    if not is_utf8(text):
        raise ValueError(f"A URL must be UTF-8 (got {text!r})")
    return RemotePath(scheme, location.rstrip("/"))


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
def wrap_write_errors(path: AnyPath) -> Iterator[None]:
    """Wrap a block in which TensorFlow writes at or next to `path`, so that it raises `OSError`."""
    if isinstance(path, Path) and not is_utf8(os.path.realpath(path)):
        raise OSError(f"Cannot write {str(path)!r}: TensorFlow takes only paths that are UTF-8")
    try:
        yield
    except tensorflow().errors.OpError as error:
        raise OSError(f"Cannot write {path}: {tf_error_reason(error)}") from None


def message_class(name: str) -> Any:
    """The class of one of TensorFlow's protocol buffers, most of which it does not export."""
    from google.protobuf import descriptor_pool, message_factory

    tensorflow()
    descriptor = descriptor_pool.Default().FindMessageTypeByName(f"tensorflow.{name}")
    return message_factory.GetMessageClass(descriptor)


def tf_error_reason(error: Exception) -> str:
    """The first line of a TensorFlow error, without the name of the op."""
    text = getattr(error, "message", str(error)).rpartition("}} ")[2]
    return text.partition("[Op:")[0].strip().partition("\n")[0]
