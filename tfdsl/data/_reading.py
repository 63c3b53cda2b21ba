"""The order in which the records of some shards are read, which is the same on every worker."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfdsl import random
from tfdsl.io._files import AnyPath
from tfdsl.io._records import StoredRecord, scan_records
from tfdsl.random import Key

# How many shards are open at once, when they are shuffled.
_CYCLE_LENGTH = 16
# The streams of random numbers that an epoch derives from its key.
_SHARDS, _BUFFER, _EXAMPLES = range(3)
_DRAWS = 1024


def _generator(key: Key, epoch: int, stream: int) -> np.random.Philox:
    """NumPy never changes the raw output of a bit generator, so checkpoints can rely on it."""
    seed = int(random.fold_in(key, epoch).bits) % 2**64
    return np.random.Philox(key=np.array([seed, stream], np.uint64))


def _interleave(sources: Iterator[Iterator[StoredRecord]]) -> Iterator[StoredRecord]:
    opened = deque(itertools.islice(sources, _CYCLE_LENGTH))
    while opened:
        if (record := next(opened[0], None)) is None:
            opened.popleft()
            opened.extendleft(itertools.islice(sources, 1))
        else:
            yield record
            opened.rotate(-1)


def _shuffle(
    records: Iterator[StoredRecord], size: int, generator: np.random.Philox
) -> Iterator[StoredRecord]:
    draws = itertools.chain.from_iterable(
        generator.random_raw(_DRAWS).tolist() for _ in itertools.count()
    )
    buffer = list(itertools.islice(records, size))
    for record, draw in zip(records, draws, strict=False):
        yield buffer[draw % size]
        buffer[draw % size] = record
    while buffer:
        i = next(draws) % len(buffer)
        buffer[i], buffer[-1] = buffer[-1], buffer[i]
        yield buffer.pop()


def order_records(
    shards: list[AnyPath], epoch: int, shuffle: Key | None, buffer: int, *, lazy: bool
) -> Iterator[StoredRecord]:
    """The records of an epoch. With `lazy`, contents are left unread where a file allows that."""
    if shuffle is None:
        return itertools.chain.from_iterable(scan_records(path, lazy=lazy) for path in shards)
    order = _generator(shuffle, epoch, _SHARDS).random_raw(len(shards)).argsort(kind="stable")
    records = _interleave(scan_records(shards[i], lazy=lazy) for i in order)
    return _shuffle(records, buffer, _generator(shuffle, epoch, _BUFFER))


class ExampleKeys:
    """A key for each example of an epoch, which depends on its position and not on its batch."""

    def __init__(self, epoch: int, shuffle: Key | None) -> None:
        self._generator = _generator(shuffle or random.key(0), epoch, _EXAMPLES)

    def take(self, count: int) -> NDArray[np.int64]:
        return self._generator.random_raw(count).view(np.int64)
