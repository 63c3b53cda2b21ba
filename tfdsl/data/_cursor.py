"""A training loop's view of `Batches`: a position that can be saved, and batches by index."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfdsl import tree
from tfdsl.core.tensor import AnyTensor
from tfdsl.data._batches import Batches, Block, batch_of
from tfdsl.data._fingerprints import RunningDigest
from tfdsl.data._resuming import (
    DataMetadata,
    Remainder,
    check_finished,
    resume_epoch,
    resume_version_1,
    whole_epoch,
)
from tfdsl.runtime.backend.passes import optimize_loop_input
from tfdsl.runtime.backend.passes.loops import LoopInput

__all__ = ["Block", "Cursor", "batch_of", "batch_reader"]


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
    """The number of finished epochs, and of batches consumed in the current epoch."""

    def __init__(self, batches: Batches[Any]) -> None:
        self.epoch = self.batch = 0
        # None if the length is unknown without a pass over the data.
        self.batches_per_epoch = batches._count
        self._batches, self._digest = batches, RunningDigest()
        self._resumed: Remainder | None = None

    def first_block(self) -> Block:
        return next(self._batches._blocks(self.epoch))

    def start_epoch(self) -> Iterator[tuple[Block, int]]:
        """The blocks that remain of this epoch, each with its first remaining batch."""
        blocks, self.batch, self._digest = self._resumed or whole_epoch(self._batches, self.epoch)
        self._resumed = None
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

    def verify(self, path: Path, step: int, stored: dict[str, Any] | None, epochs: int) -> None:
        """Skip to a position that was read from `path`, or raise if the data has changed."""
        saved = None if stored is None else DataMetadata(**stored)
        if self.batch:
            self._resumed = (
                resume_version_1(path, self._batches, (step, self.epoch, self.batch))
                if saved is None
                else resume_epoch(path, self._batches, self.epoch, saved)
            )
        elif saved is not None and self.epoch == epochs:
            check_finished(path, self._batches, epochs, saved)
