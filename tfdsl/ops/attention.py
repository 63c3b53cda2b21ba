"""Marks the result of attention with its inputs, so that a pass can compute it in another way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.tensor import AnyTensor, Built


def _shard(c: ShardedCall) -> Sequence[AnyTensor]:
    """A replica knows the places of its tokens only if it is the batch that is split."""
    is_local = all(axis in (None, 0) for axis in c.axes) and not c.sharding.mentions(
        c.params["window"]
    )
    return c.build(c.call) if is_local else c.inputs[:1]


@define_op("attention", axes=AxisRule(lambda c: False, rewrite=_shard), xla=True)
def ATTENTION(tf: Any, result: Any, *inputs: Any, **params: Any) -> Any:
    return result


def mark_attention(
    result: AnyTensor, inputs: Sequence[AnyTensor], *, causal: bool, window: Any, lowest: float
) -> Built[Any]:
    """`result`, which is attention over `inputs`: scaled queries, keys, values and maybe a mask.

    The score of a key that a query does not see is `lowest`.
    """
    params = {"causal": causal, "window": window, "lowest": lowest}
    return apply(ATTENTION, (result, *inputs), result._shape, result._dtype, **params)
