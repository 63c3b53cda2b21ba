"""The IDX format, used by MNIST and similar datasets."""

import gzip
import math
import zlib
from typing import IO, Any

import numpy as np

from tfdsl.core.dtypes import D, as_dtype
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import Of
from tfdsl.io._files import GZIP, FormatError, PathLike, parse_path, read_up_to
from tfdsl.io._identify import explain_format
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.grammar import parse

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}


def _parse(file: IO[bytes]) -> Any:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise ValueError(f"it has the invalid magic number {magic!r}" if magic else "it is empty")
    header, stored = file.read(4 * magic[3]), np.dtype(f">{_TYPES[magic[2]]}")
    if len(header) < 4 * magic[3]:
        raise ValueError("its header is truncated")
    shape = tuple(np.frombuffer(header, ">u4").tolist())
    size = math.prod(shape) * stored.itemsize
    content = read_up_to(file, size + 1)
    if len(content) != size:
        found = f"it ends after {len(content)}" if len(content) < size else "it has more"
        raise ValueError(f"its header declares {size} bytes for the shape {shape}, but {found}")
    return (
        np.frombuffer(content, stored).astype(stored.newbyteorder("="), copy=False).reshape(shape)
    )


def read_idx(path: PathLike, shape: str, dtype: type[D], /) -> Of[D]:
    """Read an IDX file, gzipped or not, and check it against the shape string `shape` and `dtype`.

    >>> _ = (folder / "labels").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 9]))
    >>> td.data.read_idx(folder / "labels", "n", td.UInt8).numpy()
    array([7, 9], dtype=uint8)
    """
    source, pattern, wanted = parse_path(path), parse(shape), as_dtype(dtype)
    with source.open("rb") as file:
        try:
            x = from_host(_parse(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == GZIP else file))  # type: ignore[arg-type]
        except (EOFError, ValueError, zlib.error, gzip.BadGzipFile) as error:
            cause = explain_format(source, str(error))
            raise FormatError(f"Cannot read the IDX file {source}: {cause}") from None
    binding, subject = Binding(), Subject(f"The IDX file {source}")
    binding.match(pattern, x._shape, subject)
    binding.finish()
    if x._dtype is not wanted:
        raise DTypeError(f"{subject} must have dtype {wanted} (got {x._dtype})")
    return x
