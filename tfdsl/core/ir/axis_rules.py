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
    # Builds a call unchanged, so that each replica computes it from its own shards.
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
    # For a call that reduces the sharded axis: turns a replica's partial result into the total.
    combine: Callable[[ShardedCall, AnyTensor], AnyTensor] | None = None
    # Tried first. Builds the call's results in a custom way, or returns None to decline.
    rewrite: Callable[[ShardedCall], Sequence[AnyTensor] | None] | None = None
    # The parameters that hold shapes of the op's own tensors, where the sharded size is that of one
    # shard. In any other parameter, such as the shift of `roll`, it is the global size.
    shapes: tuple[str, ...] = ("shape",)
    # Whether a replica can compute its shard of the result even if no input is sharded.
    creates_shards: bool = False
    # Whether all replicas run the op's subgraphs in step, so that those may reduce across them.
    runs_collectives: bool = False
    # The error message and hint for a call that mixes shards.
    reason: str = "it mixes the rows"
    hint: str | None = None


def mixing(is_mixed: Callable[[ShardedCall, int, int], bool], **options: Any) -> AxisRule:
    """Make a rule from `is_mixed(call, position, axis)`: whether the op mixes that input's axis."""
    return AxisRule(
        lambda c: any(axis is not None and is_mixed(c, i, axis) for i, axis in enumerate(c.axes)),
        **options,
    )


def along(param: str = "axis", *, only: int | None = None, **options: Any) -> AxisRule:
    """The op mixes the axes in `param` (None means all), of every input or of input `only`."""

    def is_mixed(c: ShardedCall, position: int, axis: int) -> bool:
        axes = (used,) if isinstance(used := c.params[param], int) else used
        is_used = axes is None or axis in axes or axis - c.rank(position) in axes
        return is_used and only in (None, position)

    return mixing(is_mixed, **options)


def on_last(count: int) -> AxisRule:
    """The op works on the last `count` axes of its first input. Those before are batch axes."""
    return mixing(lambda c, position, axis: position == 0 and axis >= c.rank(0) - count)


def batched_input(batched: int) -> AxisRule:
    """Every axis of input `batched` is a batch axis, and the other inputs must be replicated."""
    return mixing(lambda c, position, axis: position != batched)


def sum_replicas(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    return c.sharding.sum(partial)


# Elements never interact along an axis, as in an elementwise op or a transpose.
INDEPENDENT = AxisRule(lambda c: False)
# Like `INDEPENDENT`, for an op that creates axes from a shape, such as `broadcast_to`.
BROADCASTING = AxisRule(lambda c: False, creates_shards=True)
# Only the first axis of the first input is a batch axis, as in a convolution.
BATCH_FIRST = mixing(lambda c, position, axis: (position, axis) != (0, 0))
# The op has no batch axes, so it takes only replicated inputs.
UNBATCHED = AxisRule(lambda c: True)
# A raw TensorFlow op or a user's op, whose treatment of axes is unknown.
OPAQUE = AxisRule(lambda c: True, reason="it may mix the rows")
