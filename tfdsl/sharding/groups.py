"""All-reduces inside loops and branches, where a strategy's own collectives cannot run.

A strategy pauses each replica's trace to join them in one graph, but each replica has a loop body
of its own. So there each replica launches TensorFlow's collective op by itself.
"""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

# Strategies number their groups from 1, or from a multiple of 1000.
_FIRST_GROUP_KEY = _KEY_COUNT = 2**30
_keys_lock = threading.Lock()


class _Group:
    """The replicas on `devices`, and their peers on other workers: `size` in all."""

    def __init__(self, tf: Any, devices: tuple[str, ...], size: int) -> None:
        self.size, self._next_key = size, 0
        # Each worker's devices have another task in their names, but all need the same key.
        specs = map(tf.DeviceSpec.from_string, devices)
        identity = repr([size, *((spec.device_type, spec.device_index) for spec in specs)])
        self.key = _FIRST_GROUP_KEY + zlib.crc32(identity.encode()) % _KEY_COUNT
        # TensorFlow runs the ops that take one resource in the order in which they were built.
        self.ordering_tokens = []
        for i, device in enumerate(devices):
            with tf.init_scope(), tf.device(device):
                name = f"tfdsl_collectives_{self.key}_{i}"
                token = tf.raw_ops.VarHandleOp(dtype=tf.int32, shape=(), shared_name=name)
            self.ordering_tokens.append(token)

    def reserve_keys(self, count: int) -> int:
        """The first of `count` unused instance keys. A cancelled call may leave its own in use."""
        with _keys_lock:
            first, self._next_key = self._next_key, (self._next_key + count) % _KEY_COUNT
        return first


_group = cache(_Group)


class Launcher:
    """Builds the nested collectives of one `tf.function`, for all the replicas of this worker."""

    def __init__(self, tf: Any, strategy: Any) -> None:
        self._tf, self._size = tf, strategy.num_replicas_in_sync
        self._devices = tuple(strategy.extended.worker_devices)
        self._graph = tf.compat.v1.get_default_graph()
        # How many collectives each replica has built. Those with one number are one instance.
        self._counts = [0] * len(self._devices)

    @contextmanager
    def replica(self, index: int) -> Iterator[None]:
        """A block that lowers the worker's replica number `index`."""
        token = _current.set((self, index))
        try:
            yield
        finally:
            _current.reset(token)

    @cached_property
    def _first_key(self) -> Any:
        tf, group, counts = self._tf, _group(self._tf, self._devices, self._size), self._counts

        def reserve() -> Any:
            return tf.constant(group.reserve_keys(max(counts)), tf.int32)

        with self._graph.as_default(), tf.control_dependencies(None):
            return self._graph.capture_call_time_value(reserve, tf.TensorSpec((), tf.int32))

    def launch(self, index: int, x: Any) -> Any:
        tf, group = self._tf, _group(self._tf, self._devices, self._size)
        number, self._counts[index] = self._counts[index], self._counts[index] + 1

        graph = tf.compat.v1.get_default_graph()
        token = self._capture(graph, group.ordering_tokens[index])

        def all_reduce(x: Any, key: Any) -> Any:
            return tf.raw_ops.CollectiveReduceV2(
                input=x,
                group_size=group.size,
                group_key=group.key,
                instance_key=key,
                ordering_token=[token],
                merge_op="Add",
                final_op="Id",
                # NCCL would need these to be ordered with the strategy's own collectives.
                communication_hint="ring",
            )

        # The kernel pairs up replicas by the name of the loop around it, which differs among them.
        # In a function of its own it sees no loop.
        call = tf.function(all_reduce, autograph=False, experimental_attributes={"_noinline": True})
        with tf.device(self._devices[index]):
            return call(tf.stop_gradient(x), self._capture(graph, self._first_key) + number)

    def _capture(self, graph: Any, x: Any) -> Any:
        """Pass `x` in through each enclosing graph. A gradient's graph cannot reach further out."""
        x = x if graph is self._graph else self._capture(graph.outer_graph, x)
        return graph.capture(x)

    def is_nested(self) -> bool:
        return self._tf.compat.v1.get_default_graph() is not self._graph


_current: ContextVar[tuple[Launcher | None, int]] = ContextVar("replica", default=(None, 0))


def sum_across_replicas(tf: Any, xs: list[Any]) -> list[Any]:
    """Sum tensors of one dtype across the replicas, in one differentiable all-reduce."""
    launcher, index = _current.get()
    # `td.debug.eager` runs an op outside any replica.
    if launcher is None or not launcher.is_nested():
        return list(tf.distribute.get_replica_context().all_reduce("SUM", xs))

    def backward(*gradients: Any) -> list[Any]:
        return sum_across_replicas(tf, list(map(tf.convert_to_tensor, gradients)))

    def forward(*xs: Any) -> tuple[list[Any], Any]:
        flat = [tf.reshape(x, [-1]) for x in xs]
        # The kernel fails if it has no elements at all.
        total = launcher.launch(index, tf.concat([*flat, tf.zeros(1, xs[0].dtype)], 0))
        parts = tf.split(total, [*map(tf.size, flat), 1], num=len(xs) + 1)
        return [tf.reshape(y, tf.shape(x)) for x, y in zip(xs, parts, strict=False)], backward

    return list(tf.custom_gradient(forward)(*xs))
