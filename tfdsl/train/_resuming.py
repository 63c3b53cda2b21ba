"""What a checkpoint says of its data, and whether a run can go on with the data that it has now."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfdsl.data._batches import Batches, Block
from tfdsl.data._fingerprints import RunningDigest, hash_rows
from tfdsl.shapes.text import listing

# A column shows the order of the examples if its value changes this often, or at every other one.
_TELLING_CHANGES = 16
_RESTART = (
    'To go on from its state with other data, pass td.io.load(path, like={"state": state}, '
    'partial=True)["state"] to fit, with a new checkpoint.'
)


class DataNotes(NamedTuple):
    """Checkpoints store these fields by name."""

    batch_size: int
    # How many examples the unfinished epoch has taken, and a checksum of each column of those.
    taken: int
    taken_digest: dict[str, int]
    # A checksum of all the examples. A `tf.data.Dataset` has none.
    whole_digest: int | None


class Remainder(NamedTuple):
    """An epoch, from some batch on."""

    # Each block, with the first of its batches that is still to be taken.
    blocks: Iterator[tuple[Block, int]]
    skipped: int
    digest: RunningDigest


def whole_epoch(batches: Batches[Any], epoch: int) -> Remainder:
    return Remainder(((block, 0) for block in batches._blocks(epoch)), 0, RunningDigest())


def describe_data(batches: Batches[Any], digest: RunningDigest) -> DataNotes:
    return DataNotes(int(batches._size), digest.count, digest.columns, batches._whole_digest)


def _skip(batches: Batches[Any], epoch: int, count: int, *, in_examples: bool) -> Remainder:
    """Pass over the first `count` batches, or the fewest that have `count` examples."""
    blocks, skipped, digest = whole_epoch(batches, epoch)
    for block, _ in blocks:
        left = -((digest.count - count) // block.size) if in_examples else count - skipped
        taken = min(left, block.steps)
        digest.add(batches._fingerprints_of(block, 0, taken))
        skipped += taken
        if taken == left:
            return Remainder(itertools.chain([(block, taken)], blocks), skipped, digest)
    return Remainder(blocks, skipped, digest)


def _refusal(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"Cannot resume from {path}: {cause}.\nResume with the same data, batch size and shuffle "
        f"key. {_RESTART}"
    )


def _shows_order(batches: Batches[Any], epoch: int, count: int, columns: set[str]) -> bool:
    """Whether one of these columns varies enough among the first `count` examples."""
    seen = {name: np.empty(0, np.uint64) for name in columns}
    needed = max(1, min(count // 2, _TELLING_CHANGES))
    for block in itertools.islice(batches._blocks(epoch), -(-count // batches._size)):
        hashes = hash_rows(block.examples)
        for name in columns:
            rows = np.concatenate([seen[name], hashes[name]])
            # Only the first of each run of equal values is kept.
            seen[name] = np.delete(rows, np.flatnonzero(rows[1:] == rows[:-1]) + 1)
            if len(seen[name]) > needed:
                return True
    return False


def resume_epoch(path: Path, batches: Batches[Any], epoch: int, notes: DataNotes) -> Remainder:
    """The rest of an epoch, whose first examples must be those that the checkpoint has taken."""
    rest = _skip(batches, epoch, notes.taken, in_examples=True)
    found, stored = rest.digest, notes.taken_digest
    stopped = f"it stopped after {notes.taken} examples of epoch {epoch + 1}"
    if found.count < notes.taken:
        raise _refusal(path, f"{stopped}, but an epoch of these batches has only {found.count}")
    if found.count > notes.taken:
        sizes = f"its batch size was {notes.batch_size}, and is now {batches._size}"
        sizes = sizes if notes.batch_size != batches._size else "the data set has grown"
        raise _refusal(path, f"{stopped}, which is now inside a batch: {sizes}")
    differing = {n for n in stored | found.columns if stored.get(n) != found.columns.get(n)}
    if not differing:
        return rest
    whole = batches._whole_digest
    if (whole is None) != (notes.whole_digest is None):
        raise _refusal(path, f"{stopped}, and those of batches and from_dataset cannot be compared")
    if whole is not None and whole == notes.whole_digest:
        raise _refusal(
            path, f"{stopped}, which now come in another order, as with another shuffle key"
        )
    cause = f"{stopped}, and the data or its order now differs in {listing(sorted(differing))}"
    if whole is None:
        again = _skip(batches, epoch, notes.taken, in_examples=True).digest
        fixed = {name for name, value in found.columns.items() if again.columns.get(name) == value}
        # With random augmentation, a column such as the labels still shows that the order is kept.
        if (
            stored.keys() == found.columns.keys()
            and not differing & fixed
            and _shows_order(batches, epoch, notes.taken, fixed)
        ):
            return rest
        if fixed != found.columns.keys():
            cause += ". Each pass over the data set differs. To shuffle it, use shuffle= instead"
    raise _refusal(path, cause)


def resume_version_1(
    path: Path, batches: Batches[Any], position: tuple[int, int, int]
) -> Remainder:
    """Format version 1 says nothing of the data, but its position may show that it has changed."""
    step, epoch, batch = position
    rest = _skip(batches, epoch, batch, in_examples=False)
    stopped = f"it stopped after {batch} batches of epoch {epoch + 1}"
    if rest.skipped < batch:
        raise _refusal(path, f"{stopped}, but an epoch now has only {rest.skipped}")
    length, spare = divmod(step - batch, epoch or 1)
    if epoch and not spare and batches._count not in (None, length):
        raise _refusal(path, f"{stopped}, of {length}, but an epoch now has {batches._count}")
    return rest


def check_finished(path: Path, batches: Batches[Any], epochs: int, notes: DataNotes) -> None:
    """A finished run is returned as it is, which is right only for the data that it was given."""
    if notes.whole_digest is not None and batches._whole_digest not in (None, notes.whole_digest):
        raise ValueError(
            f"Cannot resume from {path}: it has finished all {epochs} epochs on other data, so "
            "nothing would be trained on this data.\nTo start afresh, choose a new checkpoint. To "
            "train it further, raise epochs."
        )
