"""A training loop's view of `Batches`: a position to save and resume from, and batches by index."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfdsl import tree
from tfdsl.core.tensor import AnyTensor
from tfdsl.data._batches import Batches
from tfdsl.data._blocks import Block, Share, batch_of
from tfdsl.data._fingerprints import Fingerprints, RunningDigest, hash_rows
from tfdsl.data._iterables import as_batches, to_tensors
from tfdsl.io._training import RESTART_ADVICE, PathLike
from tfdsl.runtime.backend.passes import optimize_loop_input
from tfdsl.runtime.backend.passes.loops import LoopInput
from tfdsl.shapes.text import join_with_and

__all__ = ["Block", "Cursor", "as_batches", "batch_of", "batch_reader", "to_tensors"]

# A column identifies the examples if at least this fraction of its values are distinct.
_DISTINCT = 0.99


class DataMetadata(NamedTuple):
    """Checkpoints store these fields by name."""

    batch_size: int
    # How many examples the unfinished epoch has consumed, and a checksum of each of their columns.
    taken: int
    taken_digest: dict[str, int]
    # A checksum of all the examples. A `tf.data.Dataset` has none.
    whole_digest: int | None
    # The shuffle key and buffer size, where used.
    shuffle: list[int]


class Remainder(NamedTuple):
    """The part of an epoch that remains after `skipped` batches."""

    # Each block, with the index of its first remaining batch.
    blocks: Iterator[tuple[Block, int]]
    skipped: int
    digest: RunningDigest


def batch_reader(
    examples: Any, rows: AnyTensor, first: AnyTensor, max_steps: int
) -> Callable[[AnyTensor], Any]:
    """Return a function for a traced loop, which maps `i` to batch `first + i` of a block."""
    count, size = rows.shape
    elements = size * sum(math.prod(x.shape[1:]) for x in tree.leaves(examples))
    loop_input = LoopInput(
        lambda i: batch_of(examples, rows, first + i),
        count - 1 - first,
        min(count, max_steps),
        elements,
    )
    return optimize_loop_input(loop_input).read


class Cursor:
    """The number of finished epochs, and of batches consumed in the current epoch.

    Its blocks hold the rows of one of `workers`, which each have `replicas`. Its position is that
    of the global batches, so a run can resume with another number of workers.
    """

    def __init__(
        self, batches: Batches[Any], *, worker: int = 0, workers: int = 1, replicas: int = 1
    ) -> None:
        self.epoch = self.batch = 0
        # None if the length is unknown without a pass over the data.
        self.batches_per_epoch = batches._count
        self._batches, self._digest = batches, RunningDigest()
        self._share = Share(worker, workers, replicas)
        # The epoch that `verify` or `_peek` has opened, since some data is read only once.
        self._opened: Remainder | None = None

    def _peek(self) -> Block | None:
        """The next block, which is not consumed. None if the epoch has no more."""
        rest = self._opened or _whole_epoch(self._batches, self._share, self.epoch)
        first = list(itertools.islice(rest.blocks, 1))
        self._opened = rest._replace(blocks=itertools.chain(first, rest.blocks))
        return first[0][0] if first else None

    def signature(self) -> Fingerprints:
        """Fingerprints of the next block's first batch, on which all workers must agree."""
        block = self._peek()
        return {} if block is None else self._batches._fingerprints_of(block, 0, 1)

    def start_epoch(self) -> Iterator[tuple[Block, int]]:
        """The blocks that remain of this epoch, each with its first remaining batch."""
        rest = self._opened or _whole_epoch(self._batches, self._share, self.epoch)
        (blocks, self.batch, self._digest), self._opened = rest, None
        return blocks

    def advance(self, block: Block, first: int, count: int, *, track: bool) -> None:
        """With `track`, the examples are hashed, so that the position can be saved mid-epoch."""
        if track:
            self._digest.add(self._batches._fingerprints_of(block, first, count))
        self.batch += count

    def finish_epoch(self) -> None:
        self.epoch, self.batch, self._digest = self.epoch + 1, 0, RunningDigest()

    def describe(self) -> dict[str, Any]:
        """The metadata that a checkpoint must store for `verify`."""
        batches, digest = self._batches, self._digest
        size, whole = int(batches._size), batches._whole_digest
        return DataMetadata(size, digest.count, digest.columns, whole, batches._shuffle)._asdict()

    def verify(self, path: PathLike, step: int, stored: dict[str, Any] | None, epochs: int) -> None:
        """Skip to a position that was read from `path`, or raise if the data has changed."""
        saved = None if stored is None else DataMetadata(**stored)
        batches, share = self._batches, self._share
        if not self.batch:
            if saved is not None and self.epoch == epochs:
                _check_finished(path, batches, epochs, saved)
        elif saved is None:
            self._opened = _resume_version_1(path, batches, share, (step, self.epoch, self.batch))
        elif batches._hashes_batches or "batches" in saved.taken_digest:
            self._opened = _resume_iterable(path, batches, share, (self.epoch, self.batch), saved)
        else:
            self._opened = _resume_epoch(path, batches, share, self.epoch, saved)


def _whole_epoch(batches: Batches[Any], share: Share, epoch: int, skip: int = 0) -> Remainder:
    blocks = batches._blocks(epoch, share, skip)
    return Remainder(((block, 0) for block in blocks), 0, RunningDigest())


def _skip(
    batches: Batches[Any], share: Share, epoch: int, count: int, *, in_examples: bool
) -> Remainder:
    """Skip `count` batches or, with `in_examples`, the fewest that hold `count` examples."""
    blocks, skipped, digest = _whole_epoch(batches, share, epoch, count if in_examples else 0)
    for block, _ in blocks:
        size = max(block.global_size, 1) if in_examples else 1
        left = -((digest.count - count) // size) if in_examples else count - skipped
        taken = min(left, block.steps)
        digest.add(batches._fingerprints_of(block, 0, taken))
        skipped += taken
        if taken == left:
            rest = [(block, taken)] if taken < block.steps else []
            return Remainder(itertools.chain(rest, blocks), skipped, digest)
    return Remainder(blocks, skipped, digest)


def _data_error(path: PathLike, cause: str) -> ValueError:
    return ValueError(
        f"Cannot resume from {path}: {cause}.\nResume with the same data, batch size and shuffle "
        f"key. {RESTART_ADVICE}"
    )


def _identifies_examples(batches: Batches[Any], epoch: int, count: int, columns: set[str]) -> bool:
    """Whether one of these columns identifies the first examples of an epoch, as an id would."""
    # Read at least 10,000 examples, since a few labels may be distinct by chance.
    hashes, left = [], max(count, 10_000)
    for block in batches._blocks(epoch, Share(), 0):
        hashes.append(hash_rows(block.examples))
        if (left := left - block.size) <= 0:
            break
    found = (np.concatenate([each[name] for each in hashes]) for name in columns)
    return any(len(np.unique(rows)) >= _DISTINCT * len(rows) for rows in found)


def _resume_iterable(
    path: PathLike,
    batches: Batches[Any],
    share: Share,
    position: tuple[int, int],
    saved: DataMetadata,
) -> Remainder:
    """The rest of an epoch of the user's own batches, which are compared whole."""
    epoch, batch = position
    rest = _skip(batches, share, epoch, batch, in_examples=False)
    stopped = f"it stopped after {batch} batches of epoch {epoch + 1}"
    if rest.skipped < batch:
        raise _data_error(path, f"{stopped}, but that epoch now has only {rest.skipped}")
    if rest.digest.columns != saved.taken_digest:
        raise _data_error(
            path,
            f"{stopped}, and those batches are now different. Batches that are shuffled or "
            "augmented resume only if that depends on nothing but the number of the epoch",
        )
    return rest


def _resume_epoch(
    path: PathLike, batches: Batches[Any], share: Share, epoch: int, saved: DataMetadata
) -> Remainder:
    """The rest of an epoch, whose first examples must be those that the checkpoint consumed."""
    rest = _skip(batches, share, epoch, saved.taken, in_examples=True)
    found, stored = rest.digest, saved.taken_digest
    stopped = f"it stopped after {saved.taken} examples of epoch {epoch + 1}"
    if found.count < saved.taken:
        raise _data_error(path, f"{stopped}, but an epoch of these batches has only {found.count}")
    if found.count > saved.taken:
        sizes = f"its batch size was {saved.batch_size}, and is now {batches._size}"
        same = "the data set has grown" if batches._size else "its batches have other sizes"
        sizes = sizes if saved.batch_size != batches._size else same
        raise _data_error(path, f"{stopped}, which is now inside a batch: {sizes}")
    differing = {n for n in stored | found.columns if stored.get(n) != found.columns.get(n)}
    if not differing:
        return rest
    whole = batches._whole_digest
    if (whole is None) != (saved.whole_digest is None):
        cause = f"{stopped}, and data from batches cannot be compared with from_dataset"
        raise _data_error(path, cause)
    if whole is not None and whole == saved.whole_digest:
        order = "which now come in another order, as with another shuffle key"
        raise _data_error(path, f"{stopped}, {order}")
    names = join_with_and(sorted(differing))
    cause = f"{stopped}, and the data or its order now differs in {names}"
    if whole is None:
        again = _skip(batches, share, epoch, saved.taken, in_examples=True).digest
        fixed = {name for name, value in found.columns.items() if again.columns.get(name) == value}
        if fixed == found.columns.keys() or differing & fixed:
            raise _data_error(path, cause)
        if saved.shuffle != batches._shuffle:
            raise _data_error(path, f"{stopped}, and had another shuffle key or buffer")
        # Only the random fields differ. That is augmentation if the order is known to be the same.
        if (fixed and stored.keys() == found.columns.keys()) and (
            batches._has_fixed_order() or _identifies_examples(batches, epoch, saved.taken, fixed)
        ):
            return rest
        cause += (
            ". Each pass over the data set differs, and nothing shows that the examples keep their "
            "order. If it shuffles itself, use shuffle= instead. If not, add an id field"
        )
    raise _data_error(path, cause)


def _resume_version_1(
    path: PathLike, batches: Batches[Any], share: Share, position: tuple[int, int, int]
) -> Remainder:
    """Format version 1 has no metadata about the data, but its position may reveal a change."""
    step, epoch, batch = position
    rest = _skip(batches, share, epoch, batch, in_examples=False)
    stopped = f"it stopped after {batch} batches of epoch {epoch + 1}"
    if rest.skipped < batch:
        raise _data_error(path, f"{stopped}, but an epoch now has only {rest.skipped}")
    length, remainder = divmod(step - batch, epoch or 1)
    if epoch and not remainder and batches._count not in (None, length):
        raise _data_error(path, f"{stopped}, of {length}, but an epoch now has {batches._count}")
    return rest


def _check_finished(
    path: PathLike, batches: Batches[Any], epochs: int, saved: DataMetadata
) -> None:
    """A finished run is returned unchanged, which is correct only if its batches are the same."""
    changes = {
        "other data": None not in (saved.whole_digest, batches._whole_digest)
        and saved.whole_digest != batches._whole_digest,
        f"batches of {saved.batch_size}": saved.batch_size != batches._size,
        "data in another order": saved.shuffle != batches._shuffle,
    }
    if found := [words for words, has_changed in changes.items() if has_changed]:
        raise ValueError(
            f"Cannot resume from {path}: it has finished all {epochs} epochs on {found[0]}, so "
            "nothing would be trained on these batches.\nTo start afresh, choose a new checkpoint. "
            "To train it further, raise epochs."
        )
