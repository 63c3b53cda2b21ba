"""Checksums that tell whether two epochs saw the same examples, however they were batched."""

from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfdsl.core.dtypes import String
from tfdsl.core.tensor import AnyTensor, Tensor, host_view
from tfdsl.core.trees.flatten import flatten, paths
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import device_tensor

# Maps each column's path to an array with one row (a hash, or the raw data) for each example.
Fingerprints: TypeAlias = dict[str, NDArray[Any]]


def _get_columns(examples: Any) -> dict[str, AnyTensor]:
    leaves, structure = flatten(examples)
    named = zip(paths(structure, "examples"), leaves, strict=True)
    return {path: x for path, x in named if isinstance(x, Tensor)}


def _hash(x: AnyTensor) -> NDArray[np.uint64]:
    """TensorFlow promises never to change this hash, so checkpoints can store it."""
    hashes: NDArray[np.uint8] = tensorflow().fingerprint(device_tensor(x)).numpy()
    return hashes.view("<u8")[:, 0]


def hash_rows(examples: Any) -> Fingerprints:
    return {path: _hash(x) for path, x in _get_columns(examples).items()}


def view_rows(examples: Any) -> Fingerprints:
    """Use the raw data for a batch that is read once: hashing costs as much as a small step."""
    columns = _get_columns(examples).items()
    return {path: _hash(x) if x.dtype is String else host_view(x) for path, x in columns}


def hash_batch(batch: Any) -> NDArray[np.uint64]:
    """One hash for a whole batch of any form, with its shapes and its plain static values."""
    import google_crc32c

    leaves, structure = flatten(batch)
    crc = 0
    for path, x in sorted(zip(paths(structure, "batch"), leaves, strict=True), key=itemgetter(0)):
        if isinstance(x, Tensor):
            array = host_view(x)
            crc = google_crc32c.extend(crc, f"{path} {x.dtype} {x.shape}".encode())
            content = repr(array.tolist()).encode() if x.dtype is String else array.tobytes()
            crc = google_crc32c.extend(crc, content)
        elif isinstance(x, int | float | str | bytes):
            crc = google_crc32c.extend(crc, f"{path} {x!r}".encode())
    return np.array([crc], np.uint64)


def unordered_digest(fingerprints: Fingerprints) -> int:
    """A checksum of whole examples, which does not depend on their order."""
    rows: Any = np.zeros(1, np.uint64)
    for path in sorted(fingerprints):
        # The 64-bit prime of the FNV hash.
        rows = (rows ^ fingerprints[path]) * np.uint64(0x100000001B3)
    return int(rows.sum())


class RunningDigest:
    """A checksum of each column of the examples so far, which depends on their order."""

    def __init__(self) -> None:
        self.count = 0
        self.columns: dict[str, int] = {}

    def add(self, fingerprints: Fingerprints) -> None:
        import google_crc32c

        for path, rows in fingerprints.items():
            content = rows.ravel().view(np.uint8)
            self.columns[path] = google_crc32c.extend(self.columns.get(path, 0), content)
        self.count += len(next(iter(fingerprints.values())))
