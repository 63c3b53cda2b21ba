"""A path on one of TensorFlow's file systems, with the methods of `pathlib.Path` that we use."""

from __future__ import annotations

import errno
import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from attrs import frozen

from tfdsl.runtime.backend.loader import tensorflow

# Each read of a `GFile` may be a request to a server.
_BUFFER_SIZE = 2**20
_ERRNO = {
    "NotFoundError": errno.ENOENT,
    "PermissionDeniedError": errno.EACCES,
    "UnauthenticatedError": errno.EACCES,
    "AlreadyExistsError": errno.EEXIST,
}


@contextmanager
def _gfile(url: str) -> Iterator[Any]:
    """Yield `tf.io.gfile`, and turn its errors into those that a local file would raise."""
    tf = tensorflow()
    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        code = _ERRNO.get(type(error).__name__, errno.EIO)
        raise OSError(code, error.message.partition("\n")[0] or os.strerror(code), url) from None


class Status(NamedTuple):
    st_size: int
    # Zero on a file system that has no times.
    st_mtime_ns: int


class _Reader(io.RawIOBase):
    """`GFile` lacks `readinto`, opens lazily, and refuses to seek past the end."""

    def __init__(self, path: RemotePath) -> None:
        self._url, self._size, self._position = path.url, path.stat().st_size, 0
        with _gfile(path.url) as gfile:
            self._file = gfile.GFile(path.url, "rb")
            self._file.read(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self._url)
        with _gfile(self._url):
            self._file.seek(min(position, self._size))
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        with _gfile(self._url):
            chunk = self._file.read(len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


@frozen(order=True, repr=False)
class RemotePath:
    """A URL such as `ram://folder/file`. `Path` cannot hold one, because it collapses the "//"."""

    scheme: str
    # All that follows "://", with no slash at the end.
    location: str

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.location}"

    def __str__(self) -> str:
        return self.url

    __fspath__ = __str__

    def __repr__(self) -> str:
        return f"RemotePath({self.url!r})"

    def __truediv__(self, name: str) -> RemotePath:
        return RemotePath(self.scheme, posixpath.join(self.location, name).rstrip("/"))

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self.scheme, posixpath.dirname(self.location))

    @property
    def name(self) -> str:
        return posixpath.basename(self.location)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_name(self, name: str) -> RemotePath:
        return self.parent / name

    def with_suffix(self, suffix: str) -> RemotePath:
        return self.with_name(self.name.removesuffix(self.suffix) + suffix)

    def resolve(self) -> RemotePath:
        return self

    def is_symlink(self) -> bool:
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        with _gfile(self.url) as gfile:
            return bool(gfile.exists(self.url) and not gfile.isdir(self.url))

    def is_dir(self) -> bool:
        with _gfile(self.url) as gfile:
            if not gfile.isdir(self.url):
                return False
            # ram:// takes any prefix of a name for a folder: "ram://a", if "ram://a.index" exists.
            if self.scheme != "ram" or not self.location or any(self.iterdir()):
                return True
            return self in self.parent.iterdir() or not gfile.listdir(self.url)

    def iterdir(self) -> Iterator[RemotePath]:
        with _gfile(self.url) as gfile:
            # Object stores end a folder's name with a slash.
            children = [self / name for name in gfile.listdir(self.url) if name.strip("/")]
            # ram:// also lists the rest of each name that this one is a prefix of.
            return iter([x for x in children if self.scheme != "ram" or gfile.exists(x.url)])

    def stat(self) -> Status:
        with _gfile(self.url) as gfile:
            status = gfile.stat(self.url)
        return Status(status.length, status.mtime_nsec)

    def _check_file(self) -> None:
        if not self.is_file():
            code = errno.EISDIR if self.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), self.url)

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        self._check_file()
        return io.BufferedReader(_Reader(self), _BUFFER_SIZE)

    def read_bytes(self) -> bytes:
        self._check_file()
        with _gfile(self.url) as gfile, gfile.GFile(self.url, "rb") as file:
            return bytes(file.read())

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def touch(self) -> None:
        with _gfile(self.url) as gfile, gfile.GFile(self.url, "wb") as file:
            file.write(b"")

    def mkdir(self, *, parents: Literal[True], exist_ok: Literal[True]) -> None:
        with _gfile(self.url) as gfile:
            gfile.makedirs(self.url)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            with _gfile(self.url) as gfile:
                gfile.remove(self.url)

    def remove_tree(self) -> None:
        if self.is_dir():
            with _gfile(self.url) as gfile:
                gfile.rmtree(self.url)

    def replace(self, target: os.PathLike[str]) -> None:
        """Rename a file. Never use this on a folder, which an object store moves file by file."""
        with _gfile(self.url) as gfile:
            gfile.rename(self.url, os.fspath(target), overwrite=True)

    def download(self, file: Path) -> None:
        self._check_file()
        with _gfile(self.url) as gfile:
            gfile.copy(self.url, str(file), overwrite=True)

    def upload(self, file: Path) -> None:
        with _gfile(self.url) as gfile:
            gfile.copy(str(file), self.url, overwrite=True)
