"""A training run in progress: its state, its position and its history, saved and resumed."""

import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten
from tfdsl.data import Batches
from tfdsl.data._cursor import Block
from tfdsl.io import EventWriter
from tfdsl.io._training import (
    AnyPath,
    check_save,
    fingerprint,
    has_checkpoint,
    load_progress,
    load_run,
    log_numbers,
    save_run,
)
from tfdsl.optim import EMA
from tfdsl.random import Key
from tfdsl.runtime.run import run
from tfdsl.train._divergence import Replay, Steps
from tfdsl.train._history import EVALUATION, Ending, History
from tfdsl.train._loops import CompiledSteps, check_no_assignments
from tfdsl.train._pacing import CALL_SECONDS, Pace
from tfdsl.train._stopping import BestCheckpoint, beats, best_step, describe_score, load_score
from tfdsl.train._workers import (
    check_workers_agree,
    has_peers,
    is_chief,
    open_cursor,
    range_over_workers,
)
from tfdsl.tree._finite import FiniteCheck

S = TypeVar("S")

# The seconds between checks of the state. Batches since the last check are kept for replay.
_CHECK_SECONDS = CALL_SECONDS / 2


def _state_after(compiled: CompiledSteps, key: Key, state: Any, steps: Steps) -> Any:
    return compiled.run(state, steps, key).next_state(state)


class Run(Generic[S]):
    def __init__(
        self,
        steps: CompiledSteps,
        state: S,
        batches: Batches[Any],
        key: Key,
        log: EventWriter | None,
        strategy: Any,
        *,
        save_frozen: bool,
    ) -> None:
        # Frozen weights are known by identity, so they must be computed once, here.
        state = state if save_frozen else run(state)
        self._given = [] if save_frozen else flatten(state)[0]
        self._fingerprints: dict[int, AnyTensor] = {}
        self.state, self.key, self.history = state, key, History()
        self.step, self.cursor = 0, open_cursor(batches, strategy)
        self._steps, self._log = steps, log if is_chief(strategy) else None
        self._strategy, self._finite = strategy, FiniteCheck(state)
        self._is_saved, self._traces_checked = False, 0
        self.is_stopped = False
        # The score of the state in the best checkpoint. Only the chief reads and writes that.
        self._best_score: float | None = None

    def start(self, epochs: int) -> None:
        """Compute the initial state, and check that all workers agree on it."""
        self.state = run(self.state)
        # A reference to `self` would be a cycle, and keep the state until a garbage collection.
        advance = partial(_state_after, self._steps, self.key)
        self._replay = Replay(advance, self._finite, self.state, self.step)
        self._last_check_time = time.perf_counter()
        if has_peers(self._strategy):
            reads_data = self.cursor.epoch < epochs and not self.is_stopped
            start = [run(self._to_tree(None)), self.cursor.signature() if reads_data else None]
            check_workers_agree(self._strategy, "their state, key, position or first batch", start)

    def _run_steps(self, state: S, steps: Steps) -> Any:
        result = self._steps.run(state, steps, self.key)
        return result.next_state(state), result.names, result.table

    def advance(self, block: Block, first: int, limit: int, *, track: bool) -> dict[str, Any]:
        """Take up to `limit` steps, and return the values of each metric.

        With `track`, the examples are hashed, so that the run can be saved inside this epoch.
        """
        pace = self._steps.pace_for(self.state, block) if block.steps > 1 else Pace()
        count = min(pace.steps, limit)
        if limit > 1:
            # Each worker chose its count by its own clock.
            count, _ = range_over_workers(self._strategy, count)
        start = time.perf_counter()
        steps = Steps(block, first, count, self.step, self.cursor.epoch)
        traces = self._steps.function.trace_count
        state, names, table = self._run_steps(self.state, steps)
        metrics = dict(zip(names, table.numpy()[:count].T, strict=False))
        now = time.perf_counter()
        traces_now = self._steps.function.trace_count
        if traces_now > traces:
            # A step that is retraced on each call, as with `np.random`, needs a call for each step.
            pace.steps = 1
        else:
            pace.record(count, now - start)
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
        if has_peers(self._strategy) or now - self._last_check_time > _CHECK_SECONDS:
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
        self.history._epochs = self.cursor.epoch

    def should_stop(self, stop: Callable[[History], bool] | None) -> bool:
        """Ask `stop`, if the run is at the end of an epoch."""
        if stop is None or self.cursor.batch or not self.cursor.epoch:
            return False
        stops = bool(stop(self.history))
        if self._strategy is not None:
            check_workers_agree(self._strategy, "whether to stop", run(np.array(stops)))
        return stops

    def finish(self) -> tuple[S, History]:
        state = self.finite_state()
        self.history._ending = Ending(self.step, self.key, self.cursor.batch > 0)
        return state, self.history

    def continue_from(self, history: History) -> None:
        """Go on after the run that `history` is from, which is left unchanged."""
        if history._ending is None and (history or history.epochs):
            raise ValueError(
                "This history cannot be continued: it is from a run that failed, or from an older "
                "version.\nLeave it out, and pass a new key= and newly shuffled batches."
            )
        self.step = history._ending.step if history._ending else 0
        self._set_history(history._tables(), history.epochs)

    def _set_history(self, tables: Mapping[str, Any], epochs: int) -> None:
        self.history._points = {name: [table] for name, table in tables.items()}
        self.cursor.epoch = self.history._epochs = epochs

    def _to_tree(self, history: Any) -> dict[str, Any]:
        position = np.array([self.step, self.cursor.epoch, self.cursor.batch], np.int64)
        return {"state": self.state, "key": self.key, "position": position, "history": history}

    def check_save(self, path: AnyPath) -> None:
        """Raise before training any error that `save` would raise after it."""
        self._is_saved = True
        if is_chief(self._strategy):
            check_save(path, self._to_tree({}))

    def _write(self, path: AnyPath, tree: Any, training: dict[str, Any] | None) -> None:
        """Save `tree`. Of the tensors that are still those given to `fit`, save fingerprints."""
        leaves = flatten(self.finite_state())[0]
        if not is_chief(self._strategy):
            return
        pairs = zip(leaves, self._given, strict=True) if len(leaves) == len(self._given) else ()
        # A scalar is no larger than its fingerprint.
        frozen = {id(x): x for x, old in pairs if x is old and isinstance(x, Tensor) and x.ndim}
        for key in frozen.keys() - self._fingerprints.keys():
            self._fingerprints[key] = fingerprint(frozen[key])
        # An EMA shares the frozen weights with its model.
        items = self.state if isinstance(self.state, tuple) else ()
        averaged = flatten([item.params for item in items if isinstance(item, EMA)])[0]
        shared = {id(x) for x in averaged if isinstance(x, Tensor)}
        save_run(path, tree, training, {key: self._fingerprints[key] for key in frozen}, shared)

    def save(self, path: AnyPath) -> None:
        self._write(path, self._to_tree(self.history._tables()), self.cursor.describe())

    def save_if_best(self, best: BestCheckpoint) -> None:
        if best_step(best, self.history) != self.step:
            return
        score = float(self.history[str(best.minimize or best.maximize)][-1])
        if beats(best, score, self._best_score):
            self._write(best.path, self.state, describe_score(best, score))
            self._best_score = score

    def warn_if_outdone(self, best: BestCheckpoint) -> None:
        """Warn if the best checkpoint still holds the state of another run."""
        name = str(best.minimize or best.maximize)
        if self._best_score is None or name not in self.history:
            return
        if all(beats(best, self._best_score, x) for x in self.history[name] if not np.isnan(x)):
            warnings.warn(
                f'{best.path} keeps the state of an earlier run, whose "{name}" of '
                f"{self._best_score:.6g} this run has not reached. To save the best state of "
                "this run, choose a new path.",
                stacklevel=4,
            )

    def check_best(self, best: BestCheckpoint) -> None:
        """Raise before training if the best state could not be saved, or is already lost."""
        self.check_save(best.path)
        self._best_score = load_score(best) if is_chief(self._strategy) else None
        if (best.minimize or best.maximize) not in self.history or has_checkpoint(best.path):
            return
        if (step := best_step(best, self.history)) not in (None, self.step):
            raise ValueError(
                f"The best state of this run, from step {step}, is not at {best.path}.\n"
                "Pass the path that the run began with, or leave out best=."
            )
        self.save_if_best(best)

    def is_behind(self, path: AnyPath) -> bool:
        """Whether the checkpoint at `path` has gone further. Raise if it is of another run."""
        if not self.cursor.epoch:
            return True
        (step, epoch, batch), stored = load_progress(path)
        shared = min(step, self.step)
        for name, own in self.history._tables().items():
            theirs = stored.get(name, own[:0])
            # A checkpoint from inside an epoch lacks the evaluation that may follow its last step.
            last = shared - (batch > 0 and name.startswith(EVALUATION))
            a, b = (table[table[:, 0] <= last] for table in (own, theirs))
            if not np.array_equal(a, b, equal_nan=True):
                raise ValueError(
                    f'The checkpoint {path} and history= are of different runs: "{name}" differs.'
                    "\nChoose a new checkpoint, or leave out history= to resume this one."
                )
        return (epoch, batch) > (self.cursor.epoch, 0)

    def resume(
        self, path: AnyPath, epochs: int, stop: Callable[[History], bool] | None, *, is_stage: bool
    ) -> None:
        """Load the run at `path`. With `is_stage`, later calls of `fit` may have taken it on."""
        loaded, metadata = load_run(path, self._to_tree)
        given, self.state, self.key = self.state, run(loaded["state"]), loaded["key"]
        self.step, epoch, self.cursor.batch = loaded["position"].tolist()
        self._set_history(loaded["history"], epoch)
        if fault := self._finite.fault(self.state, given):
            raise ValueError(
                f"Cannot resume from {path}: it has {fault}, so that run had diverged.\n"
                "Choose a new checkpoint. td.io.load can still read this one."
            )
        if (self.cursor.epoch, self.cursor.batch) > (epochs, 0):
            if is_stage:
                # The batches and the step may be others by now, so the next call goes on.
                return
            raise ValueError(
                f"Cannot resume from {path}: it has gone past the {epochs} epochs that are asked "
                f"for, into epoch {self.cursor.epoch + bool(self.cursor.batch)}.\nRaise epochs, "
                "which counts from the start of the run, or choose a new checkpoint."
            )
        # A run that stopped early has finished, just as one that has no epochs left.
        self.is_stopped = self.should_stop(stop)
        self.cursor.verify(path, self.step, metadata, epoch if self.is_stopped else epochs)
