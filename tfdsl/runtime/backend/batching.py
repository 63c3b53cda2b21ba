"""Lowers a graph that was written for one example so that it runs on a whole batch.

TensorFlow's vectorizer is used only for straight-line code: it drops custom gradients, and its
loops are unbounded, so XLA cannot differentiate them. Any other step uses its op's batching rule,
or else runs in a loop over the examples.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tfdsl.core.ir.graph import ARGUMENT, Port, Step
from tfdsl.core.ir.ops import Batch
from tfdsl.runtime.backend.corrections.gradients import correct_gradient
from tfdsl.runtime.backend.internals import private_api
from tfdsl.transforms.stepping import stacking_loop

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Lowering

# Maps the inputs of one example to its outputs and its failure, which may be None.
_Result = tuple[list[Any], Any]
_Example = Callable[[Sequence[Any]], _Result]


class _Vectorizer(threading.local):
    # How many calls of TensorFlow's vectorizer are in progress.
    depth = 0


_vectorizer = _Vectorizer()


def is_vectorizing() -> bool:
    """Whether the ops that are being made will be given to TensorFlow's vectorizer."""
    return bool(_vectorizer.depth)


def _is_worth_logging(record: object) -> bool:
    """Drop the vectorizer's long logs about failed attempts, since a loop then does the work."""
    return not is_vectorizing()


def _is_straight_line(step: Step) -> bool:
    return step.op.vectorizes and all(
        not graph.ragged and all(map(_is_straight_line, graph.steps)) for graph in step.subgraphs
    )


class Batcher:
    def __init__(self, lowering: Lowering, batch: Batch) -> None:
        self._lowering = lowering
        lowering.waits = False
        self._tf = lowering.tf
        self._graph = lowering.graph
        self._size = lowering.localize(batch.size)
        # The steps whose outputs have the batch on axis 0.
        self._mapped = {
            index
            for index, step in enumerate(self._graph.steps)
            if step.op is ARGUMENT and batch.mapped[step.params[0][1]]
        }

    def lower(self, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[list[Any], Any]:
        steps, lowering = self._graph.steps, self._lowering
        remaining = lowering.start(arguments, sizes)
        if self._graph.ragged:
            self._lower_group(remaining, self._map_in_loop)
        elif not all(map(_is_straight_line, steps)) or not self._try_vectorizing(remaining):
            for vectorized, indices in itertools.groupby(remaining, self._uses_vectorizer):
                if vectorized:
                    self._lower_vectorized(list(indices))
                else:
                    for index in indices:
                        self._lower_by_rule(index)
        outputs = self._graph.outputs
        return self._batch(outputs).broadcast(self._tf, self._read(outputs)), lowering.failure

    def _uses_vectorizer(self, index: int) -> bool:
        step = self._graph.steps[index]
        return step.op.batched is None and _is_straight_line(step)

    def _batch(self, ports: Sequence[Port]) -> Batch:
        return Batch(self._size, [step in self._mapped for step, _ in ports])

    def _read(self, ports: Sequence[Port]) -> list[Any]:
        return [self._lowering.values[port] for port in ports]

    def _lower_vectorized(self, indices: list[int]) -> None:
        """Vectorize as many steps as possible, bisecting to find those that TensorFlow cannot."""
        varying = []
        for index in indices:
            ports = self._graph.steps[index].inputs
            if any(port[0] in self._mapped or port not in self._lowering.values for port in ports):
                varying.append(index)
            else:
                self._lowering.step(index)
        if self._try_vectorizing(varying):
            return
        if len(varying) == 1:
            self._lower_group(varying, self._map_in_loop)
        else:
            self._lower_vectorized(varying[: len(varying) // 2])
            self._lower_vectorized(varying[len(varying) // 2 :])

    def _lower_by_rule(self, index: int) -> None:
        step = self._graph.steps[index]
        batch = self._batch(step.inputs)
        # An op that is never deduplicated has an identity, so each example needs its own call.
        if step.op.merges and not any(batch.mapped):
            self._lowering.step(index)
        elif step.op.batched and self._lowering.step(index, step.op.batched, batch=batch):
            self._mapped.add(index)
        else:
            self._lower_group([index], self._map_in_loop)

    def _try_vectorizing(self, indices: list[int]) -> bool:
        self._tf.get_logger().addFilter(_is_worth_logging)
        _vectorizer.depth += 1
        try:
            self._lower_group(indices, self._map_vectorized)
        except Exception:
            # The vectorizer raises many types of error. A real error recurs in the fallback loop.
            return False
        finally:
            _vectorizer.depth -= 1
        return True

    def _lower_group(self, indices: list[int], map_batch: Callable[..., Any]) -> None:
        """Lower some steps as one function of an example, which `map_batch` maps over the batch."""
        steps, inside = self._graph.steps, set(indices)
        used = dict.fromkeys(port for index in indices for port in steps[index].inputs)
        mapped_ports = [port for port in used if port[0] in self._mapped]
        if not mapped_ports:
            for index in indices:
                self._lowering.step(index)
            return
        shared = [port for port in used if port[0] not in self._mapped and port[0] not in inside]
        later = [p for i, step in enumerate(steps) if i not in inside for p in step.inputs]
        needed = [p for p in dict.fromkeys((*later, *self._graph.outputs)) if p[0] in inside]

        def example(inputs: Sequence[Any]) -> tuple[list[Any], Any]:
            forked = self._lowering.fork()
            forked.values.update(zip(mapped_ports + shared, inputs, strict=True))
            for index in indices:
                forked.step(index)
            return [forked.values[port] for port in needed], forked.failure

        outputs, failure = map_batch(example, self._read(mapped_ports), self._read(shared))
        self._lowering.values.update(zip(needed, outputs, strict=True))
        self._lowering.context(indices[0]).propagate(failure)
        self._mapped |= inside

    def _map_vectorized(self, example: _Example, inputs: list[Any], shared: list[Any]) -> _Result:
        tf = self._tf
        graph = tf.compat.v1.get_default_graph()
        start = len(graph.get_operations())

        def body(i: Any) -> tuple[list[Any], list[Any]]:
            outputs, failure = example([*(tf.gather(x, i) for x in inputs), *shared])
            return outputs, [] if failure is None else [failure]

        # Under XLA, `tf.vectorized_map` wraps this in a function, whose outputs give shapes to its
        # gradient. XLA then takes all the inputs for constants, and compiles on every call.
        unconverted = tf.autograph.experimental.do_not_convert(body)
        outputs, failures = private_api("pfor")(unconverted, self._size, False)
        # The vectorizer bypasses op callbacks, so its ops have not been corrected.
        for op in graph.get_operations()[start:]:
            correct_gradient(tf, op)
        if not failures:
            return outputs, None
        return outputs, tf.gather(failures[0], tf.argmax(tf.sign(failures[0][:, 0])))

    def _map_in_loop(self, example: _Example, inputs: list[Any], shared: list[Any]) -> _Result:
        if is_vectorizing():
            raise NotImplementedError("an outer vmap must not hand this loop to the vectorizer")

        tf, cx = self._tf, self._lowering.context(0)
        # The loop needs its results' dtypes and shapes up front, so trace a probe that never runs.
        probe = tf.function(lambda: example([x[0] for x in inputs] + shared)[0], autograph=False)
        specs = probe.get_concrete_function().structured_outputs
        return stacking_loop(tf, cx, example, ([], inputs, shared), self._size, specs)
