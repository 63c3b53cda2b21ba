"""Blocks, the form in which a training loop takes batches, and each worker's share of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from tfdsl import tree
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.data._fingerprints import Fingerprints
from tfdsl.ops.lowering.small_integers import gather_on_device
from tfdsl.runtime.run import run


class Block(NamedTuple):
    """Batches of one size, which a compiled loop can take one after another."""

    examples: Any
    # The row indices into `examples` of each batch, or None if `examples` is a single batch.
    rows: AnyTensor | None
    # If these are one worker's rows: how many all workers have, and the position of the first.
    total: int | None = None
    offset: int = 0
    # The block that these rows were cut from, if this process has read it.
    whole: Block | None = None
    # The fingerprints of the global batch, if the source computes its own.
    fingerprints: Fingerprints | None = None

    @property
    def steps(self) -> int:
        return 1 if self.rows is None else self.rows.shape[0]

    @property
    def size(self) -> int:
        return len(tree.leaves(self.examples)[0]) if self.rows is None else self.rows.shape[1]

    @property
    def global_size(self) -> int:
        return self.size if self.total is None else self.total


class Share(NamedTuple):
    """The part of each batch that belongs to one of `workers`, which each have `replicas`."""

    worker: int = 0
    workers: int = 1
    replicas: int = 1

    def bounds(self, total: int) -> tuple[int, int]:
        """The range of its rows. A strategy rounds each replica's bounds up, so this does too."""
        count = self.workers * self.replicas
        first, stop = (-(-total * (self.worker + i) * self.replicas // count) for i in (0, 1))
        return first, stop

    def cut(self, block: Block) -> Block:
        """Keep this worker's rows of a block of global batches."""
        if self.workers == 1:
            return block
        first, stop = self.bounds(block.size)
        own = block._replace(total=block.size, offset=first, whole=block)
        if block.rows is None:
            return own._replace(examples=run(tree.map(lambda x: x[first:stop], block.examples)))
        return own._replace(rows=from_host(host_view(block.rows)[:, first:stop]))


@define_op("batch", axes=UNBATCHED, xla=True, contextual=True)
def _batch(tf: Any, x: Any, rows: Any, number: Any, *, cx: LoweringContext) -> Any:
    chosen = tf.gather(rows, number)
    return tf.gather(x, chosen) if cx.xla else gather_on_device(tf, x, chosen)


def batch_of(examples: Any, rows: AnyTensor | None, number: AnyTensor) -> Any:
    """Gather one or several batches of a block. tfdsl made the indices, so none is checked."""
    if rows is None:
        return examples
    leading = (*number._shape, rows._shape[1])
    return tree.map(
        lambda x: apply(_batch, (x, rows, number), (*leading, *x._shape[1:]), x._dtype), examples
    )
