"""How an op treats the axes of its inputs, which tells a strategy how to shard a call of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import frozen

if TYPE_CHECKING:
    from tfdsl.core.ir.build import Builder, OpCall
    from tfdsl.core.tensor import AnyTensor
    from tfdsl.sharding.collectives import Sharding


class ShardedCall(NamedTuple):
    """An op call in a function that a strategy runs on several replicas."""

    call: OpCall
    # The sharded axis of each input, or None for an input that is replicated.
    axes: Sequence[int | None]
    sharding: Sharding
    # Builds a call as it is, so that each replica computes it from its own shards.
    build: Builder

    @property
    def inputs(self) -> tuple[AnyTensor, ...]:
        return self.call.inputs

    @property
    def params(self) -> dict[str, Any]:
        return self.call.params

    def rank(self, position: int) -> int:
        return len(self.inputs[position]._shape)


@frozen
class AxisRule:
    # Whether the call combines elements from different shards, or moves them between shards.
    mixes: Callable[[ShardedCall], bool]
    # For a call that reduces the sharded axis away: from one replica's result to that of all.
    combine: Callable[[ShardedCall, AnyTensor], AnyTensor] | None = None
    # Tried first. It returns the call's results, built in another way, or None to decline.
    rewrite: Callable[[ShardedCall], Sequence[AnyTensor] | None] | None = None
    # The parameters that hold shapes of the op's own tensors, and so are those of one shard. In any
    # other parameter, such as the shift of `roll`, the sharded size counts the rows of all.
    shapes: tuple[str, ...] = ("shape",)
    # Whether a replica can compute its shard of the result even if no input is sharded.
    creates_shards: bool = False
    # The words of the error for a call that mixes.
    reason: str = "it mixes the rows"
    hint: str | None = None


def mixing(is_mixed: Callable[[ShardedCall, int, int], bool], **options: Any) -> AxisRule:
    """A rule from a test, given an input's position and an axis, of whether the op mixes that."""
    return AxisRule(
        lambda c: any(axis is not None and is_mixed(c, i, axis) for i, axis in enumerate(c.axes)),
        **options,
    )


def along(param: str = "axis", *, only: int | None = None, **options: Any) -> AxisRule:
    """The op works along the axis or axes in `param`, of every input or `only` one. None is all."""

    def is_mixed(c: ShardedCall, position: int, axis: int) -> bool:
        axes = (used,) if isinstance(used := c.params[param], int) else used
        is_used = axes is None or axis in axes or axis - c.rank(position) in axes
        return is_used and only in (None, position)

    return mixing(is_mixed, **options)


def on_last(count: int) -> AxisRule:
    """The op works on the last `count` axes of its first input. Those before are batch axes."""
    return mixing(lambda c, position, axis: position == 0 and axis >= c.rank(0) - count)


def batched_input(batched: int) -> AxisRule:
    """All the axes of one input are batch axes, and the op needs the whole of the others."""
    return mixing(lambda c, position, axis: position != batched)


def sum_replicas(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    return c.sharding.sum(partial)


# Elements never interact along an axis, as in an elementwise op or a transpose.
INDEPENDENT = AxisRule(lambda c: False)
# The same, for an op that makes axes from a shape, as `broadcast_to` does.
BROADCASTING = AxisRule(lambda c: False, creates_shards=True)
# Only the first axis of the first input is a batch axis, as in a convolution.
BATCH_FIRST = mixing(lambda c, position, axis: (position, axis) != (0, 0))
# The op has no batch axes, so it takes only replicated inputs.
UNBATCHED = AxisRule(lambda c: True)
# Nothing is known of the op, since it is TensorFlow's or the user's.
OPAQUE = AxisRule(lambda c: True, reason="it may mix the rows")
