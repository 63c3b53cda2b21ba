"""A training run in progress: its state, its position and its history, saved and resumed."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from tfdsl.data import Batches
from tfdsl.data._cursor import Block, Cursor, batch_of
from tfdsl.io import EventWriter
from tfdsl.io._training import check_save, load_run, log_numbers, save_checkpoint
from tfdsl.ops.inputs import asarray
from tfdsl.random import Key
from tfdsl.runtime.run import run
from tfdsl.train._divergence import Replay, Steps
from tfdsl.train._history import EVALUATION, History
from tfdsl.train._loops import MAX_STEPS, CompiledSteps, check_no_assignments
from tfdsl.train._workers import check_workers_agree, is_chief
from tfdsl.tree._finite import FiniteCheck

S = TypeVar("S")

# The target seconds per call, so that the progress bar moves and Ctrl-C is handled promptly.
_CALL_SECONDS = 0.25
# The seconds between checks of the state. Batches since the last check are kept for replay.
_CHECK_SECONDS = _CALL_SECONDS / 2


class Run(Generic[S]):
    def __init__(
        self,
        steps: CompiledSteps,
        state: S,
        batches: Batches[Any],
        key: Key,
        log: EventWriter | None,
        strategy: Any,
    ) -> None:
        self.state, self.key, self.history = state, key, History()
        self.step, self.cursor = 0, Cursor(batches)
        self._steps, self._log = steps, log if is_chief(strategy) else None
        self._strategy, self._finite = strategy, FiniteCheck(state)
        self._call_steps, self._max_steps = 1, MAX_STEPS if strategy is None else 1
        self._is_saved, self._traces_checked = False, 0

    def start(self) -> None:
        """Compute the initial state, and check that all workers agree on it."""
        self.state = run(self.state)
        self._replay = Replay(
            lambda *args: self._run_steps(*args)[0], self._finite, self.state, self.step
        )
        self._last_check_time = time.perf_counter()
        if self._strategy is not None:
            block = self.cursor.first_block()
            start = run([self._to_tree(None), batch_of(block.examples, block.rows, asarray(0))])
            check_workers_agree(self._strategy, "their state, key, position or first batch", start)

    def _run_steps(self, state: S, steps: Steps) -> Any:
        counts = asarray(np.array([steps.done, steps.first, steps.count], np.int32))
        return self._steps.run(state, steps.block.examples, steps.block.rows, self.key, counts)

    def advance(self, block: Block, first: int, limit: int, *, track: bool) -> dict[str, Any]:
        """Take up to `limit` steps, and return the values of each metric.

        With `track`, the examples are hashed, so that the run can be saved inside this epoch.
        """
        count, start = min(self._call_steps, limit), time.perf_counter()
        steps = Steps(block, first, count, self.step, self.cursor.epoch)
        traces = self._steps.function.trace_count
        state, names, table = self._run_steps(self.state, steps)
        metrics = dict(zip(names, table.numpy()[:count].T, strict=False))
        now = time.perf_counter()
        self._call_steps = max(1, min(int(count * _CALL_SECONDS / (now - start)), self._max_steps))
        if (traces_now := self._steps.function.trace_count) > traces:
            # A step that is retraced on each call, as with `np.random`, needs a call for each step.
            self._call_steps = 1
        if self._is_saved and traces_now > self._traces_checked:
            self._traces_checked = traces_now
            check_no_assignments(self._steps)
        self._replay.calls.append(steps)
        for name, values in metrics.items():
            self.history._add(name, self.step + 1, values)
        if "loss" in metrics and not (finite := np.isfinite(metrics["loss"])).all():
            good = int(finite.argmin())
            what = f"The loss became {metrics['loss'][good]}"
            raise self._replay.divergence_error(self.step + good + 1, what, self.history)
        if self._log is not None:
            rows = ({name: values[i] for name, values in metrics.items()} for i in range(count))
            log_numbers(self._log, dict(enumerate(rows, self.step + 1)))
        self.cursor.advance(block, first, count, track=track)
        self.state, self.step = state, self.step + count
        # Workers must all replay together, so they cannot decide by their own clocks.
        if self._strategy is not None or now - self._last_check_time > _CHECK_SECONDS:
            self.finite_state()
        return metrics

    def finite_state(self) -> S:
        """Return the state or raise `DivergedError`. Each state that leaves the run passes here."""
        self._replay.accept(self.state, self.step, self.history)
        self._last_check_time = time.perf_counter()
        return self.state

    def finish_epoch(self, evaluation: Mapping[str, float]) -> None:
        metrics = {EVALUATION + name: float(value) for name, value in evaluation.items()}
        for name, value in metrics.items():
            self.history._add(name, self.step, [value])
        if self._log is not None and metrics:
            log_numbers(self._log, {self.step: metrics})
        self.cursor.finish_epoch()

    def _to_tree(self, history: Any) -> dict[str, Any]:
        position = np.array([self.step, self.cursor.epoch, self.cursor.batch], np.int64)
        return {"state": self.state, "key": self.key, "position": position, "history": history}

    def check_save(self, path: Path) -> None:
        """Raise before training any error that `save` would raise after it."""
        self._is_saved = True
        if is_chief(self._strategy):
            check_save(path, self._to_tree({}))

    def save(self, path: Path) -> None:
        self.finite_state()
        if is_chief(self._strategy):
            tree = self._to_tree({name: self.history._table(name) for name in self.history})
            save_checkpoint(path, tree, self.cursor.describe())

    def resume(self, path: Path, epochs: int) -> None:
        loaded, metadata = load_run(path, self._to_tree)
        self.state, self.key = loaded["state"], loaded["key"]
        self.step, self.cursor.epoch, self.cursor.batch = loaded["position"].tolist()
        self.history._points = {name: [table] for name, table in loaded["history"].items()}
        if fault := self._finite.fault(run(self.state)):
            raise ValueError(
                f"Cannot resume from {path}: it has {fault}, so that run had diverged.\n"
                "Choose a new checkpoint. td.io.load can still read this one."
            )
        if (self.cursor.epoch, self.cursor.batch) > (epochs, 0):
            raise ValueError(
                f"Cannot resume from {path}: it has gone past the {epochs} epochs that are asked "
                f"for, into epoch {self.cursor.epoch + bool(self.cursor.batch)}.\nRaise epochs, "
                "which counts from the start of the run, or choose a new checkpoint."
            )
        self.cursor.verify(path, self.step, metadata, epochs)
