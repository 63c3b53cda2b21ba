"""TFRecord files.

tfdsl parses them itself, because TensorFlow's reader treats a truncated header as the end of the
file, and allocates whatever length a header claims.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

from tfdsl.io._atomic import check_replaceable, replace_file
from tfdsl.io._files import GZIP, FormatError, PathLike, local_path, read_up_to, wrap_write_errors
from tfdsl.io._identify import RECORDS_FILE, explain_format
from tfdsl.runtime.backend.loader import tensorflow

MAX_RECORD = 2**31

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_CORRUPT = (EOFError, ValueError, zlib.error, gzip.BadGzipFile)


def _checksum(content: bytes) -> int:
    import google_crc32c

    crc: int = google_crc32c.value(content)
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


def _read_record(file: IO[bytes]) -> bytes | None:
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
    content, footer = read_up_to(file, length), read_up_to(file, _FOOTER.size)
    if len(footer) < _FOOTER.size:
        raise EOFError(f"the file ends inside it, after {len(content)} of {length} bytes")
    if _FOOTER.unpack(footer)[0] != _checksum(content):
        raise ValueError("its content has a bad checksum")
    return content


def read_records(path: PathLike, /) -> Iterator[bytes]:
    """Lazily yield each record of a TFRecord file, which may be compressed with gzip or zlib.

    >>> td.io.write_records(folder / "data.tfrecord", [b"first", b"second"])
    >>> list(td.io.read_records(folder / "data.tfrecord"))
    [b'first', b'second']
    """
    return _iter_records(local_path(path))


def _iter_records(path: Path) -> Iterator[bytes]:
    number = offset = 0
    with open(path, "rb") as stored:
        file = _decompress(stored)
        while True:
            try:
                content = _read_record(file)
            except _CORRUPT as error:
                cause = f"record {number} at offset {offset}: {error}"
                cause = cause if number else explain_format(path, cause, RECORDS_FILE)
                raise FormatError(f"{path}: {cause}") from None
            if content is None:
                return
            yield content
            number, offset = number + 1, offset + _HEADER.size + len(content) + _FOOTER.size


def _is_tfrecord(path: Path) -> bool:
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
    path = local_path(path)
    option = (compression or ("gzip" if path.suffix == ".gz" else "")).upper()
    with (
        wrap_write_errors(path),
        replace_file(
            path, lambda old: check_replaceable(old, "a TFRecord file", _is_tfrecord)
        ) as temp,
        tensorflow().io.TFRecordWriter(str(temp), option) as writer,
    ):
        for number, record in enumerate(records):
            if not isinstance(record, bytes | bytearray | memoryview):
                raise TypeError(f"Record {number} must be bytes (got {type(record).__name__})")
            if len(record) > MAX_RECORD:
                raise ValueError(f"Record {number} is over the limit of {MAX_RECORD} bytes")
            writer.write(bytes(record))
