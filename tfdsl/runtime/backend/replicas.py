"""Lowers a graph once for each replica of a `tf.distribute` strategy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from tfdsl.core.ir.effects import Effect
from tfdsl.core.ir.graph import ARGUMENT, Capture, Graph
from tfdsl.core.ir.resources import is_handle
from tfdsl.core.operands import literal_value
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import replace_at
from tfdsl.runtime.backend.internals import assign_collective_keys
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.backend.lowering import Lowering, Path, Target
from tfdsl.sharding.collectives import (
    SLICE_ROWS,
    Sharding,
    first_failure_of,
    gather_replicas,
    has_collectives,
)
from tfdsl.sharding.groups import Launcher
from tfdsl.transforms.grad import GRADIENT

if TYPE_CHECKING:
    from tfdsl.runtime.backend.executables import Executable
    from tfdsl.runtime.sessions.stores import Store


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

    def for_subgraph(self, graph: Graph, path: Path) -> Lowering:
        # Replicas are in step only in a subgraph that has collectives, and is not vectorized.
        is_in_step = self.waits and has_collectives(graph)
        return (_ReplicaLowering if is_in_step else Lowering)(self.target, graph, path)

    def halt_on_failure(self) -> list[Any]:
        if self.waits:
            self.share_failure()
        return super().halt_on_failure()

    def share_failure(self) -> None:
        if self._may_have_failed:
            tf, self._may_have_failed = self.tf, False
            own = tf.zeros(3, tf.int64) if self.failure is None else self.failure
            self.failure = first_failure_of(tf, gather_replicas(tf, own))


@frozen
class Replicas:
    strategy: Any
    # The positions, among the graph's size arguments, of those in `Sharding.sizes`.
    positions: tuple[int | None, ...]
    # The arguments that every replica needs in full, and the outputs of which each has a copy.
    replicated_arguments: tuple[int, ...]
    replicated_outputs: tuple[int, ...]

    @property
    def _devices(self) -> tuple[str, ...]:
        return tuple(self.strategy.extended.worker_devices)

    @property
    def copied(self) -> tuple[int, ...]:
        """The arguments whose copies, for this worker's other replicas, end a call's inputs."""
        return self.replicated_arguments * (len(self._devices) - 1)

    def execute(
        self, store: Store, executable: Executable, inputs: list[Any], graph: Graph
    ) -> list[Any]:
        """Run a call. A replicated result keeps its copies, so a later call need not make them."""
        others, by_argument = (
            self._devices[1:],
            dict(zip(executable.arguments, inputs, strict=False)),
        )
        copies = [
            _copy_on(device, by_argument[i]) for device in others for i in self.replicated_arguments
        ]
        outputs = store.execute(executable, inputs + copies, graph)
        made = iter(outputs[len(graph.outputs) :])
        for device in others:
            for i in self.replicated_outputs:
                _copies_of(outputs[i])[device] = next(made)
        return outputs[: len(graph.outputs)]

    def lower(
        self, target: Target, graph: Graph, arguments: Sequence[Any], sizes: Sequence[Any]
    ) -> tuple[list[Any], Any]:
        tf, count = target.tf, self.strategy.num_replicas_in_sync
        if isinstance(self.strategy, tf.distribute.MirroredStrategy):
            assign_collective_keys(self.strategy)
        total = 0 if self.positions[0] is None else sizes[self.positions[0]]
        launcher, local = Launcher(tf, self.strategy), len(self._devices)
        arguments, copies = arguments[: len(graph.arguments)], arguments[len(graph.arguments) :]
        width = len(self.replicated_arguments)

        def replica() -> tuple[list[Any], Any]:
            context = tf.distribute.get_replica_context()
            number = int(tf.get_static_value(context.replica_id_in_sync_group))
            # All workers have the same number of replicas.
            index, given = number % local, arguments
            if index:
                own_copies = copies[(index - 1) * width : index * width]
                given = replace_at(arguments, self.replicated_arguments, own_copies)
            # Rounded up, so that the first replica has a row if any has.
            worker_first, first, stop = (
                (total * i + count - 1) // count for i in (number - index, number, number + 1)
            )
            rows = stop - first
            if isinstance(total, int) and total < count:
                # A lowering may skip work for a size known to be 0, but all replicas must make the
                # same collective ops.
                rows = tf.raw_ops.PlaceholderWithDefault(input=rows, shape=())
            pairs = zip(self.positions, (rows, first, number, first - worker_first), strict=True)
            own = {position: value for position, value in pairs if position is not None}
            lowering = _ReplicaLowering(evolve(target, active_steps=[], shared=True), graph)
            with launcher.replica(index):
                outputs, _ = lowering.lower(given, replace_at(sizes, own, own.values()))
                lowering.share_failure()
            return outputs, lowering.failure

        results = self.strategy.run(tf.autograph.experimental.do_not_convert(replica))
        (outputs, failure), *others = self.strategy.experimental_local_results(results)
        return [*outputs, *(ys[i] for ys, _ in others for i in self.replicated_outputs)], failure


def _copies_of(x: Any) -> dict[str, Any]:
    """A TensorFlow tensor's copies, by device. They are freed with it."""
    return vars(x).setdefault("tfdsl_copies", {})  # type: ignore[no-any-return]


def _copy_on(device: str, x: Any) -> Any:
    copies = _copies_of(x)
    if device not in copies:
        with tensorflow().device(device):
            copies[device] = tensorflow().identity(x)
    return copies[device]


def plan_replicas(
    strategy: Any, sharding: Sharding, capture: Capture, results: Sequence[AnyTensor]
) -> Replicas:
    """`results` are the graph's outputs as each replica has them, before any all-gather."""
    graph, passed = capture.graph, capture.sizes
    # An argument that is only sliced stays where it is, and each replica receives its shard.
    whole = {i for step in graph.steps if step.op is not SLICE_ROWS for i, _ in step.inputs}
    whole |= {i for i, _ in graph.outputs}
    steps = [i for i, step in enumerate(graph.steps) if step.op is ARGUMENT]
    arguments = [
        i
        for i, (step, x) in enumerate(zip(steps, capture.arguments, strict=True))
        if step in whole and not is_handle(x) and literal_value(x) is None
    ]
    outputs = [
        i for i, y in enumerate(results) if sharding.axis(y) is None and y._dtype is not Effect
    ]
    positions = tuple(passed.index(size) if size in passed else None for size in sharding.sizes)
    return Replicas(strategy, positions, tuple(arguments), tuple(outputs))
