"""Lets a function under a strategy take only this worker's rows, in place of a full tensor."""

from collections.abc import Sequence
from typing import Any

from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.symbolic import as_size
from tfdsl.sharding.collectives import NestedEffectError

__all__ = ["NestedEffectError", "shard_worker_rows"]


def _take_shard(c: ShardedCall) -> Sequence[AnyTensor]:
    shape, first = c.call.results[0][0], c.sharding.first_in_worker.size
    return [c.sharding.slice_rows(c.inputs[0], shape, c.params["axis"], first)]


@define_op("worker_rows", axes=AxisRule(lambda c: True, rewrite=_take_shard), xla=False)
def _worker_rows(tf: Any, x: Any, *, axis: int) -> Any:
    # A debugging mode runs on one device, which has all the rows.
    return x


def shard_worker_rows(x: AnyTensor, total: int, axis: int) -> AnyTensor:
    """The sharded tensor that has `total` rows along `axis`, of which `x` holds this worker's.

    `total` must be the split size.
    """
    shape = (*x._shape[:axis], as_size(total, "The split size"), *x._shape[axis + 1 :])
    return apply(_worker_rows, (x,), shape, x._dtype, axis=axis)
