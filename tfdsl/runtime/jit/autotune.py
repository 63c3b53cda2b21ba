"""`backend="auto"`: start on the graph backend, and time it against XLA once a function is hot."""

import statistics
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.dtypes import Resource, String, Variant
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend import background
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.internals import current_device
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.jit.agreement import outputs_agree

# A function is hot when its calls have taken this many seconds, plus as long as it took to lower.
# XLA takes about that long to compile, so a short script never pays for it.
HOT_SECONDS = 1.0
# Calls run both backends until there are this many pairs, and they have taken this many seconds.
MIN_PAIRS, MIN_PAIRS_SECONDS = 3, 0.04
# A candidate that takes this many times as long is dropped before a call has to wait for it.
# Below these seconds a time says little, since a thread may wait that long for its turn.
_MAX_SLOWDOWN, _SHORT_SECONDS = 1.5, 0.03


def can_autotune(graph: Graph) -> bool:
    """Whether the graph has no effects and XLA can compile it, so both backends can be timed."""
    subgraphs = (inner for step in graph.steps for inner in step.subgraphs)
    return (
        not (graph.has_effects or graph.ragged or {Resource, String, Variant} & {*graph.arguments})
        and all(step.op.xla and step.site.device is None for step in graph.steps)
        and all(map(can_autotune, subgraphs))
    )


def _time_launch(executable: Executable, inputs: Sequence[Any]) -> tuple[float, list[Any]]:
    """The seconds that a launch takes, and its outputs. An XLA candidate takes no sizes."""
    start = time.perf_counter()
    with background.uninterruptible():
        outputs = executable.launch(inputs[: executable.arity])
        # A GPU runs asynchronously, so read a result to wait for it.
        np.asarray(outputs[-1])
    return time.perf_counter() - start, outputs


class GraphCall(NamedTuple):
    inputs: Sequence[Any]
    # Without the failure vector, which reported none.
    outputs: Sequence[Any]
    seconds: float


class Autotuner:
    """Watches the calls of one plan, and has XLA compile it in the background once it is hot."""

    def __init__(
        self,
        graph: Graph,
        executable: Executable,
        xla_candidate: Callable[[bool], Executable | None],
        lowering_seconds: float,
    ) -> None:
        self._graph, self._executable, self._xla_candidate = graph, executable, xla_candidate
        self._seconds_to_hot, self._has_launched = HOT_SECONDS + lowering_seconds, False
        self._job: Future[Executable | None] | None = None
        # For as long as the job needs it.
        self._latest: GraphCall | None = None
        self._ratios: list[float] = []
        self._pairs_seconds = 0.0

    def observe(self, call: GraphCall) -> Executable | None:
        """Note a call on the graph backend. Return the executable to keep, once that is known."""
        if self._job is None:
            # The first launch includes graph optimization, so its time does not count.
            self._seconds_to_hot -= call.seconds if self._has_launched else 0
            self._has_launched = True
            if self._seconds_to_hot > 0:
                return None
            self._latest = call
            self._job = background.submit(partial(_prepare, weakref.ref(self), current_device()))
        if not self._job.done():
            if self._latest is not None:
                self._latest = call
            return None
        self._latest = None
        with suppress(tensorflow().errors.OpError):
            if (candidate := self._job.result()) is not None:
                return self._compare(candidate, call)
        return self._executable

    def _compare(self, xla: Executable, call: GraphCall) -> Executable | None:
        """Repeat a call under XLA. Only here does no other run compete for the processors."""
        xla_seconds = _time_launch(xla, call.inputs)[0]
        self._ratios.append(xla_seconds / call.seconds)
        self._pairs_seconds += xla_seconds + call.seconds
        if len(self._ratios) < MIN_PAIRS or self._pairs_seconds < MIN_PAIRS_SECONDS:
            return None
        return xla if statistics.median(self._ratios) < 1 else self._executable

    def compile_candidate(self) -> Executable | None:
        """The XLA executable, unless it cannot be compiled, is far slower or does not agree."""
        for save_residuals in (True, False):
            with suppress(RunError, tensorflow().errors.OpError):
                if (candidate := self._xla_candidate(save_residuals)) is None or candidate.is_slow:
                    break
                assert self._latest is not None
                _time_launch(candidate, self._latest.inputs)
                return candidate if self._is_viable(candidate) else None
        return None

    def _is_viable(self, candidate: Executable) -> bool:
        # This is a later call, so a candidate that compiles for each new value is slow on it.
        call, self._latest = self._latest, None
        assert call is not None
        seconds, outputs = _time_launch(candidate, call.inputs)
        if seconds > max(_MAX_SLOWDOWN * call.seconds, _SHORT_SECONDS):
            return False

        def launch(inputs: Sequence[Any]) -> list[Any]:
            return _time_launch(self._executable, inputs)[1][: len(call.outputs)]

        outputs = candidate.results(outputs, self._graph)
        return outputs_agree(self._graph, launch, call.inputs, call.outputs, outputs)


def _prepare(reference: weakref.ref[Autotuner], device: str) -> Executable | None:
    if (autotuner := reference()) is None:
        return None
    try:
        with tensorflow().device(device or None):
            return autotuner.compile_candidate()
    finally:
        autotuner._latest = None
