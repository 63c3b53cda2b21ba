"""Coordinates the workers of a distributed training run."""

import zlib
from typing import Annotated, Any

import numpy as np

from tfdsl import tree
from tfdsl.core.tensor import I64
from tfdsl.ops.inputs import asarray
from tfdsl.ops.reductions import max, min
from tfdsl.runtime.function import function


def is_chief(strategy: Any) -> bool:
    """Whether this process is the one that saves and reports."""
    return strategy is None or bool(strategy.extended.should_checkpoint)


def _is_uniform(digests: Annotated[I64, "n"]) -> Any:
    return max(digests) == min(digests)


def check_workers_agree(strategy: Any, what: str, data: Any) -> None:
    """Wait for all workers, and raise if their trees of data differ."""
    if strategy is None or strategy.cluster_resolver is None:
        return
    digest = 0
    for x in map(np.asarray, tree.leaves(data)):
        digest = zlib.crc32(repr(x.tolist()).encode() if x.dtype == object else x.tobytes(), digest)
    # Each replica reads its row from its own worker's copy.
    digests = asarray(np.full(strategy.num_replicas_in_sync, digest, np.int64))
    if not function(_is_uniform, strategy=strategy, split="n")(digests):
        raise ValueError(
            f"The workers of td.train.fit differ in {what}.\n"
            "Give each the same keys, the same data, and a checkpoint path that all can read."
        )
