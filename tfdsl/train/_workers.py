"""Coordinates the workers of a distributed training run."""

import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from tfdsl import tree
from tfdsl.context import context
from tfdsl.core.tensor import I64
from tfdsl.data import Batches
from tfdsl.data._cursor import Cursor
from tfdsl.ops.reductions import max, min
from tfdsl.runtime.function import function


def is_chief(strategy: Any) -> bool:
    """Whether this process is the one that saves and reports."""
    return strategy is None or bool(strategy.extended.should_checkpoint)


def has_peers(strategy: Any) -> bool:
    """Whether other processes share each step. A debugging mode runs it on one device."""
    if strategy is None or context.debugging:
        return False
    return bool(strategy.num_replicas_in_sync > len(strategy.extended.worker_devices))


def open_cursor(batches: Batches[Any], strategy: Any) -> Cursor:
    """A cursor over the rows of this worker's replicas."""
    if not has_peers(strategy):
        return Cursor(batches)
    ids = strategy.experimental_distribute_values_from_function(
        lambda replica: replica.replica_id_in_sync_group
    )
    own = strategy.experimental_local_results(ids)
    worker, workers = int(own[0]) // len(own), strategy.num_replicas_in_sync // len(own)
    return Cursor(batches, worker=worker, workers=workers, replicas=len(own))


@lru_cache(maxsize=8)
def _compile_extrema(strategy: Any) -> Callable[[Any], Any]:
    def extrema(values: Annotated[I64, "n"]) -> Any:
        return min(values), max(values)

    return function(extrema, strategy=strategy, split="n")


def range_over_workers(strategy: Any, value: int) -> tuple[int, int]:
    """Wait for all workers, and return the least and the greatest of their values."""
    if not has_peers(strategy):
        return value, value
    # Each replica reads its row from its own worker's copy.
    values = np.full(strategy.num_replicas_in_sync, value, np.int64)
    least, greatest = _compile_extrema(strategy)(values)
    return int(least), int(greatest)


def check_workers_agree(strategy: Any, what: str, data: Any) -> None:
    """Wait for all workers, and raise if their trees of data differ."""
    if not has_peers(strategy):
        return
    digest = 0
    for x in map(np.asarray, tree.leaves(data)):
        digest = zlib.crc32(repr(x.tolist()).encode() if x.dtype == object else x.tobytes(), digest)
    if range_over_workers(strategy, digest) != (digest, digest):
        raise ValueError(
            f"The workers of td.train.fit differ in {what}.\n"
            "Give each the same keys, the same data, and a checkpoint path that all can read."
        )
