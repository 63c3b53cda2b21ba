"""`backend="auto"`: start on the graph backend, and try XLA once a function is hot."""

import math
import statistics
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tfdsl.core.dtypes import Resource, String, Variant
from tfdsl.core.ir.axis_rules import OPAQUE
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend import background
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.internals import current_device, host_view
from tfdsl.runtime.backend.loader import has_gpu, tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.jit.agreement import outputs_agree

# A function is hot when its calls have taken this many seconds, plus as long as it took to lower.
# XLA takes about that long to compile, so a short script never pays for it.
HOT_SECONDS = 1.0
# Calls run both backends until there are this many pairs, and they have taken this many seconds.
MIN_PAIRS, MIN_PAIRS_SECONDS = 4, 0.02
# A result within this ratio of a tie needs this many seconds instead.
_CLEAR_RATIO, CLOSE_SECONDS = 1.2, 0.2
# A candidate that takes this many times as long is dropped before a call has to wait for it.
# Below these seconds a time says little, since a thread may wait that long for its turn.
_MAX_SLOWDOWN, _SHORT_SECONDS = 1.5, 0.03
# Beside the calls, one time can be wrong by this factor. A candidate gets this many attempts.
_TIMING_NOISE, _TIMING_ATTEMPTS = 3, 4


def can_autotune(graph: Graph) -> bool:
    """Whether the graph suits XLA, and is safe to run twice: no effects, and only tfdsl's ops."""
    return (
        _suits_xla(graph)
        and not graph.has_effects
        and all(
            not (step.op.effect or step.op.calls_python or step.op.axes is OPAQUE)
            and step.site.device is None
            for step in graph.all_steps()
        )
    )


def _suits_xla(graph: Graph) -> bool:
    subgraphs = (inner for step in graph.steps for inner in step.subgraphs)
    is_static = not (graph.ragged or {Resource, String, Variant} & {*graph.arguments})
    return is_static and all(s.op.xla for s in graph.steps) and all(map(_suits_xla, subgraphs))


def _wait_for(outputs: Sequence[Any]) -> None:
    """A GPU runs asynchronously, so read a result."""
    if has_gpu():
        host_view(outputs[-1])


def _time_launch(executable: Executable, inputs: Sequence[Any]) -> tuple[float, list[Any]]:
    """The seconds that a launch takes, and its outputs. The candidate takes no sizes."""
    start = time.perf_counter()
    with background.uninterruptible():
        outputs = executable.launch(inputs[: executable.arity])
        _wait_for(outputs)
    return time.perf_counter() - start, outputs


class GraphCall(NamedTuple):
    inputs: Sequence[Any]
    # Without the failure vector, which reported none.
    outputs: list[Any]
    seconds: float


def _time_call(execute: Callable[[], list[Any]], inputs: Sequence[Any]) -> GraphCall:
    start, outputs = time.perf_counter(), execute()
    _wait_for(outputs)
    return GraphCall(inputs, outputs, time.perf_counter() - start)


def _seconds_of(candidate: Executable | None, inputs: Sequence[Any]) -> float:
    """Infinity if there is no candidate, or if it fails."""
    with suppress(tensorflow().errors.OpError):
        return math.inf if candidate is None else _time_launch(candidate, inputs)[0]
    return math.inf


class Autotuner:
    """Watches the calls of one plan. Once it is hot, tries an XLA candidate.

    That is compiled and checked in the background, and then timed beside a few real calls.
    """

    def __init__(
        self,
        graph: Graph,
        executable: Executable,
        xla_candidate: Callable[[bool], Executable | None],
        lowering_seconds: float,
    ) -> None:
        self._graph, self._executable, self._xla_candidate = graph, executable, xla_candidate
        # The executable for all later calls, once that is known.
        self.winner: Executable | None = None
        self._seconds_to_hot, self._has_launched = HOT_SECONDS + lowering_seconds, False
        self._job: Future[Executable | None] | None = None
        # For as long as the job needs it.
        self._latest: GraphCall | None = None
        # The seconds of the candidate, and of the executable, on the same inputs.
        self._pairs: list[tuple[float, float]] = []
        self.lock = threading.Lock()

    def run(self, execute: Callable[[], list[Any]], inputs: Sequence[Any]) -> list[Any]:
        """Make a call on the graph backend, with `execute`, and return its outputs."""
        if self._job is not None and self._job.done():
            return self._compare(self._job.result(), execute, inputs)
        call = _time_call(execute, inputs)
        if self._job is None:
            # The first launch includes graph optimization, so its time does not count.
            self._seconds_to_hot -= call.seconds if self._has_launched else 0
            self._has_launched = True
            if self._seconds_to_hot <= 0:
                self._latest = call
                self._job = background.submit(
                    partial(_prepare, weakref.ref(self), current_device())
                )
        elif self._latest is not None:
            self._latest = call
        return call.outputs

    def _compare(
        self, candidate: Executable | None, execute: Callable[[], list[Any]], inputs: Sequence[Any]
    ) -> list[Any]:
        """Make a call with both executables. Only here does no job compete for the processors."""
        self._latest = None
        # They take turns to go first, since the second finds the inputs in the processor's cache.
        first = _seconds_of(candidate, inputs) if len(self._pairs) % 2 else None
        call = _time_call(execute, inputs)
        self._pairs.append(
            (_seconds_of(candidate, inputs) if first is None else first, call.seconds)
        )
        ratios = [theirs / ours for theirs, ours in self._pairs]
        is_clear = min(ratios) > _CLEAR_RATIO or max(ratios) < 1 / _CLEAR_RATIO
        needed = MIN_PAIRS_SECONDS if is_clear else CLOSE_SECONDS
        has_failed = math.inf in ratios
        if has_failed or (len(ratios) >= MIN_PAIRS and sum(map(sum, self._pairs)) >= needed):
            is_faster = not has_failed and statistics.median(ratios) < 1
            self.winner = candidate if is_faster else self._executable
        return call.outputs

    def compile_candidate(self) -> Executable | None:
        """The candidate, unless it cannot be compiled, is far slower or does not agree."""
        first = self._latest
        assert first is not None
        # Saving a loop's intermediate values is faster, but XLA may then refuse to compile.
        for saves_residuals in (True, False):
            with suppress(RunError, tensorflow().errors.OpError):
                if (candidate := self._xla_candidate(saves_residuals)) is None or candidate.is_slow:
                    break
                # The earliest call, since a model that has converged computes mostly rounding.
                agrees = self._agrees(candidate, first)
                return candidate if agrees and self._keeps_up(candidate) else None
        return None

    def _agrees(self, candidate: Executable, call: GraphCall) -> bool:
        def launch(inputs: Sequence[Any]) -> list[Any]:
            return _time_launch(self._executable, inputs)[1][: len(call.outputs)]

        outputs = candidate.results(_time_launch(candidate, call.inputs)[1], self._graph)
        return outputs_agree(self._graph, launch, call.inputs, call.outputs, outputs)

    def _keeps_up(self, candidate: Executable) -> bool:
        """This repeats later calls, so a candidate that compiles for each new value is slow."""
        for _ in range(_TIMING_ATTEMPTS):
            call = self._latest
            assert call is not None
            seconds = _time_launch(candidate, call.inputs)[0]
            if (slowdown := seconds / call.seconds) < _MAX_SLOWDOWN or seconds < _SHORT_SECONDS:
                return True
            if slowdown > _MAX_SLOWDOWN * _TIMING_NOISE:
                break
        return False


def _prepare(reference: weakref.ref[Autotuner], device: str) -> Executable | None:
    if (autotuner := reference()) is None:
        return None
    try:
        with tensorflow().device(device or None):
            return autotuner.compile_candidate()
    except Exception as error:
        # The function works without a candidate, so its calls must not fail for the lack of one.
        warnings.warn(f"Autotuning failed, so the graph backend is kept: {error!r}", stacklevel=1)
        return None
    finally:
        autotuner._latest = None
