"""TFRecord files.

tfdsl parses them itself, because TensorFlow's reader treats a truncated header as the end of the
file, and allocates whatever length a header claims.
"""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from tfdsl.io._atomic import check_replaceable, replace_file
from tfdsl.io._files import (
    GZIP,
    AnyPath,
    FormatError,
    PathLike,
    parse_path,
    read_up_to,
    wrap_write_errors,
)
from tfdsl.io._identify import RECORDS_FILE, explain_format
from tfdsl.runtime.backend.loader import tensorflow

MAX_RECORD = 2**31

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_BAD_CONTENT = "its content has a bad checksum"
_CORRUPT = (EOFError, ValueError, zlib.error, gzip.BadGzipFile)


class StoredRecord(NamedTuple):
    path: AnyPath
    number: int
    # Where its header starts, in the uncompressed data.
    offset: int
    length: int
    checksum: int
    # None if it has not been read. See `read_contents`.
    content: bytes | None


@cache
def _load_crc32c() -> Any:
    import google_crc32c

    return google_crc32c.value


def _checksum(content: bytes) -> int:
    crc: int = _load_crc32c()(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == _checksum(header[:8])


class _Zlib(io.RawIOBase):
    """The standard library streams gzip, but not zlib."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._stream = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stream.eof:
            compressed = self._stream.unconsumed_tail or self._file.read(2**16)
            if chunk := self._stream.decompress(compressed, len(buffer)):
                buffer[: len(chunk)] = chunk
                return len(chunk)
            if not compressed:
                raise EOFError("the compressed data ends early")
        if self._stream.unused_data or self._file.read(1):
            raise zlib.error("there are bytes after the compressed data")
        return 0


def _decompress(file: io.BufferedReader) -> Any:
    start = file.peek(_HEADER.size)[: _HEADER.size]
    if _is_header(start):
        return file
    if start.startswith(GZIP):
        return gzip.GzipFile(fileobj=file)
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return _Zlib(file) if is_zlib else file


def _read_record(file: IO[bytes], skips: bool) -> tuple[int, int, bytes | None] | None:
    """The next record's length, checksum and content. With `skips`, seek past the content."""
    header = read_up_to(file, _HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size:
        raise EOFError("the file ends inside its header")
    if not _is_header(header):
        raise ValueError("its length has a bad checksum, so this may not be a TFRecord file")
    length = _HEADER.unpack(header)[0]
    if length > MAX_RECORD:
        raise ValueError(f"it claims {length} bytes, and the limit is {MAX_RECORD}")
    content = None if skips else read_up_to(file, length)
    start = file.seek(length, os.SEEK_CUR) - length if skips else 0
    if len(footer := read_up_to(file, _FOOTER.size)) < _FOOTER.size:
        found = min(length, file.seek(0, os.SEEK_END) - start) if content is None else len(content)
        if found == length:
            raise EOFError("the file ends inside its checksum")
        raise EOFError(f"the file ends inside it, after {found} of {length} bytes")
    checksum = _FOOTER.unpack(footer)[0]
    if content is not None and checksum != _checksum(content):
        raise ValueError(_BAD_CONTENT)
    return length, checksum, content


def _format_error(path: AnyPath, number: int, offset: int, problem: object) -> FormatError:
    cause = f"record {number} at offset {offset}: {problem}"
    return FormatError(f"{path}: {cause if number else explain_format(path, cause, RECORDS_FILE)}")


def _can_skip(path: AnyPath) -> bool:
    """Compressed data cannot be skipped, and a seek in a remote file is a request to a server."""
    if not (isinstance(path, Path) and path.is_file()):
        return False
    with path.open("rb", buffering=0) as file:
        return _is_header(file.read(_HEADER.size))


def scan_records(path: AnyPath, *, lazy: bool = False) -> Iterator[StoredRecord]:
    """Yield the records of a file. With `lazy`, read only their framing, if the file allows it."""
    number, offset, skips = 0, 0, lazy and _can_skip(path)
    with open(path, "rb", buffering=0) if skips else path.open("rb") as stored:
        file = stored if skips else _decompress(stored)  # type: ignore[arg-type]
        while True:
            try:
                found = _read_record(file, skips)
            except _CORRUPT as error:
                raise _format_error(path, number, offset, error) from None
            if found is None:
                return
            yield StoredRecord(path, number, offset, *found)
            number, offset = number + 1, offset + _HEADER.size + found[0] + _FOOTER.size


def read_contents(records: list[StoredRecord]) -> list[bytes]:
    """The content of each record. Those that a lazy scan skipped are read and checked now."""
    contents: list[Any] = [record.content for record in records]
    unread = sorted((x.path, x.offset, i) for i, x in enumerate(records) if x.content is None)
    for path, group in groupby(unread, key=lambda entry: entry[0]):
        with open(path, "rb", buffering=0) as file:
            for _, offset, i in group:
                file.seek(offset + _HEADER.size)
                contents[i] = read_up_to(file, records[i].length)
                if _checksum(contents[i]) != records[i].checksum:
                    raise _format_error(path, records[i].number, offset, _BAD_CONTENT)
    return contents


def read_records(path: PathLike, /) -> Iterator[bytes]:
    """Lazily yield each record of a TFRecord file, which may be compressed with gzip or zlib.

    >>> td.io.write_records(folder / "data.tfrecord", [b"first", b"second"])
    >>> list(td.io.read_records(folder / "data.tfrecord"))
    [b'first', b'second']
    """
    return (record.content or b"" for record in scan_records(parse_path(path)))


def _is_tfrecord(path: AnyPath) -> bool:
    """Check only the first header: the format cannot record which program wrote a file."""
    with path.open("rb") as stored:
        try:
            header = read_up_to(_decompress(stored), _HEADER.size)
        except _CORRUPT:
            return False
    return not header or _is_header(header)


def write_records(
    path: PathLike,
    records: Iterable[bytes],
    /,
    *,
    compression: Literal["gzip", "zlib"] | None = None,
) -> None:
    """Write a TFRecord file atomically. `compression` defaults to gzip if `path` ends in `.gz`.

    A file in another format at `path` is not replaced.
    """
    if compression not in ("gzip", "zlib", None):
        raise ValueError(f'compression must be "gzip", "zlib" or None (got {compression!r})')
    target = parse_path(path)
    option = (compression or ("gzip" if target.suffix == ".gz" else "")).upper()
    with (
        wrap_write_errors(target),
        replace_file(
            target, lambda old: check_replaceable(old, "a TFRecord file", _is_tfrecord)
        ) as temp,
        tensorflow().io.TFRecordWriter(str(temp), option) as writer,
    ):
        for number, record in enumerate(records):
            if not isinstance(record, bytes | bytearray | memoryview):
                raise TypeError(f"Record {number} must be bytes (got {type(record).__name__})")
            if len(record) > MAX_RECORD:
                raise ValueError(f"Record {number} is over the limit of {MAX_RECORD} bytes")
            writer.write(bytes(record))
