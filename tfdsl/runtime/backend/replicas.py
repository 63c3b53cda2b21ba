"""Lowers a graph once for each replica of a `tf.distribute` strategy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from tfdsl.core.ir.graph import Graph
from tfdsl.core.trees.flatten import replace_at
from tfdsl.runtime.backend.internals import assign_collective_keys
from tfdsl.runtime.backend.lowering import Lowering, Target
from tfdsl.sharding.collectives import all_reduce_sum
from tfdsl.transforms.grad import GRADIENT


class _ReplicaLowering(Lowering):
    """Shares a failure on one replica with all the others, so that none continues alone."""

    # Whether a step that may fail has been lowered since the replicas last compared failures.
    # Unlike `failure`, it does not depend on how many rows a replica has.
    _may_have_failed = False

    def step(self, index: int, lower: Callable[..., Any] | None = None, **more: Any) -> bool:
        step = self.graph.steps[index]
        done = super().step(index, lower, **more)
        may_fail = step.op.contextual or step.op is GRADIENT or bool(step.conditions)
        self._may_have_failed |= may_fail and not step.op.effect
        return done

    def halt_on_failure(self) -> list[Any]:
        self.share_failure()
        return super().halt_on_failure()

    def share_failure(self) -> None:
        if self._may_have_failed:
            tf, self._may_have_failed = self.tf, False
            context = tf.distribute.get_replica_context()
            own = tf.zeros(3, tf.int64) if self.failure is None else self.failure
            is_own = tf.equal(
                tf.range(context.num_replicas_in_sync), context.replica_id_in_sync_group
            )
            (table,) = all_reduce_sum(tf, tf.where(is_own[:, None], own, tf.zeros_like(own)))
            self.failure = table[tf.argmax(tf.sign(table[:, 0]))]


@frozen
class Replicas:
    strategy: Any
    # The positions, among the graph's size arguments, of the row count, first row and replica id.
    positions: tuple[int | None, ...]

    def lower(
        self, target: Target, graph: Graph, arguments: Sequence[Any], sizes: Sequence[Any]
    ) -> tuple[list[Any], Any]:
        tf, count = target.tf, self.strategy.num_replicas_in_sync
        if isinstance(self.strategy, tf.distribute.MirroredStrategy):
            assign_collective_keys(self.strategy)
        total = 0 if self.positions[0] is None else sizes[self.positions[0]]

        def replica() -> tuple[list[Any], Any]:
            context = tf.distribute.get_replica_context()
            number = int(tf.get_static_value(context.replica_id_in_sync_group))
            # Rounded up, so that the first replica has a row if any has.
            first, stop = ((total * i + count - 1) // count for i in (number, number + 1))
            rows = stop - first
            if isinstance(total, int) and total < count:
                # A lowering may skip work for a size known to be 0, but all replicas must make the
                # same collective ops.
                rows = tf.raw_ops.PlaceholderWithDefault(input=rows, shape=())
            pairs = zip(self.positions, (rows, first, number), strict=True)
            own = {position: value for position, value in pairs if position is not None}
            lowering = _ReplicaLowering(evolve(target, active_steps=[], shared=True), graph)
            outputs, _ = lowering.lower(arguments, replace_at(sizes, own, own.values()))
            lowering.share_failure()
            return outputs, lowering.failure

        results = self.strategy.run(tf.autograph.experimental.do_not_convert(replica))
        outputs, failure = self.strategy.experimental_local_results(results)[0]
        return list(outputs), failure
