"""`backend="auto"`: start on the graph backend, and time other ways once a function is hot."""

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
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfdsl.core.dtypes import Resource, String, Variant
from tfdsl.core.ir.axis_rules import OPAQUE
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend import background
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.internals import current_device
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
# Ops that take less than this on average gain nothing from running on several threads at once.
_PARALLEL_OP_SECONDS = 15e-6

_Maker: TypeAlias = Callable[[], Executable | None]


def can_autotune(graph: Graph) -> bool:
    """Whether the graph has no effects and has only tfdsl's own ops, so it can be run twice."""
    return not (graph.has_effects or {Resource, String, Variant} & {*graph.arguments}) and all(
        not (step.op.effect or step.op.calls_python or step.op.axes is OPAQUE)
        and step.site.device is None
        for step in graph.all_steps()
    )


def suits_xla(graph: Graph) -> bool:
    subgraphs = (inner for step in graph.steps for inner in step.subgraphs)
    is_static = not (graph.ragged or {Resource, String, Variant} & {*graph.arguments})
    return is_static and all(s.op.xla for s in graph.steps) and all(map(suits_xla, subgraphs))


def _wait_for(outputs: Sequence[Any]) -> None:
    """A GPU runs asynchronously, so read a result."""
    if has_gpu():
        np.asarray(outputs[-1])


def _time_launch(executable: Executable, inputs: Sequence[Any]) -> tuple[float, list[Any]]:
    """The seconds that a launch takes, and its outputs. An XLA candidate takes no sizes."""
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
    """Watches the calls of one plan. Once it is hot, tries each candidate against the fastest yet.

    Each is compiled and checked in the background, and then timed beside a few real calls. Parallel
    ops go first, since they are ready soon, and then speed up the calls while XLA compiles.
    """

    def __init__(
        self,
        graph: Graph,
        executable: Executable,
        xla_candidate: Callable[[bool], Executable | None] | None,
        lowering_seconds: float,
    ) -> None:
        self._graph, self._xla_candidate = graph, xla_candidate
        # The fastest so far, which calls must use, and whether all candidates have been tried.
        self.executable, self.is_done = executable, False
        # For each candidate, the ways to make it. The next way is tried if one fails to compile.
        self._candidates: list[Sequence[_Maker]] | None = None
        self._seconds_to_hot, self._has_launched = HOT_SECONDS + lowering_seconds, False
        self._job: Future[Executable | None] | None = None
        # For as long as the job needs it.
        self._latest: GraphCall | None = None
        # The seconds of the candidate, and of the executable, on the same inputs.
        self._pairs: list[tuple[float, float]] = []
        self.lock = threading.Lock()

    def run(self, execute: Callable[[], list[Any]], inputs: Sequence[Any]) -> list[Any]:
        """Make a call of `self.executable`, with `execute`, and return its outputs."""
        if self._job is not None and self._job.done():
            return self._compare(self._job.result(), execute, inputs)
        call = _time_call(execute, inputs)
        if self._job is None:
            # The first launch includes graph optimization, so its time does not count.
            self._seconds_to_hot -= call.seconds if self._has_launched else 0
            self._has_launched = True
            if self._seconds_to_hot <= 0:
                self._start_job(call)
        elif self._latest is not None:
            self._latest = call
        return call.outputs

    def _list_candidates(self, call: GraphCall) -> list[Sequence[_Maker]]:
        candidates: list[Sequence[_Maker]] = []
        has_large_ops = call.seconds >= _PARALLEL_OP_SECONDS * len(self._graph.steps)
        if has_large_ops and (parallel := self.executable.with_parallel_ops()) is not None:
            candidates.append([lambda: parallel])
        if self._xla_candidate is not None:
            candidates.append([partial(self._xla_candidate, saves) for saves in (True, False)])
        return candidates

    def _start_job(self, call: GraphCall) -> None:
        if self._candidates is None:
            self._candidates = self._list_candidates(call)
        if not self._candidates:
            self.is_done = True
            return
        makers, self._pairs, self._latest = self._candidates.pop(0), [], call
        self._job = background.submit(
            partial(_prepare, weakref.ref(self), makers, current_device())
        )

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
            if candidate is not None and not has_failed and statistics.median(ratios) < 1:
                self.executable = candidate
            self._job, self.is_done = None, not self._candidates
        return call.outputs

    def compile_candidate(self, makers: Sequence[_Maker]) -> Executable | None:
        """The candidate, unless it cannot be compiled, is far slower or does not agree."""
        first = self._latest
        assert first is not None
        for make in makers:
            with suppress(RunError, tensorflow().errors.OpError):
                if (candidate := make()) is None or candidate.is_slow:
                    break
                # The earliest call, since a model that has converged computes mostly rounding.
                agrees = self._agrees(candidate, first)
                return candidate if agrees and self._keeps_up(candidate) else None
        return None

    def _agrees(self, candidate: Executable, call: GraphCall) -> bool:
        def launch(inputs: Sequence[Any]) -> list[Any]:
            return _time_launch(self.executable, inputs)[1][: len(call.outputs)]

        outputs = candidate.results(_time_launch(candidate, call.inputs)[1], self._graph)
        # The graph backend runs the same kernels in whatever order.
        return not candidate.is_xla or outputs_agree(
            self._graph, launch, call.inputs, call.outputs, outputs
        )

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


def _prepare(
    reference: weakref.ref[Autotuner], makers: Sequence[_Maker], device: str
) -> Executable | None:
    if (autotuner := reference()) is None:
        return None
    try:
        with tensorflow().device(device or None):
            return autotuner.compile_candidate(makers)
    except Exception as error:
        # The function works without a candidate, so its calls must not fail for the lack of one.
        warnings.warn(f"Autotuning failed, so the graph backend is kept: {error!r}", stacklevel=1)
        return None
    finally:
        autotuner._latest = None
