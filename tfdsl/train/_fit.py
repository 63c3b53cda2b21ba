"""`fit`: the training loop."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from tfdsl import io, random
from tfdsl.core.build import from_host
from tfdsl.core.tensor import host_view
from tfdsl.data import Batches
from tfdsl.data._batches import Block, batch_of
from tfdsl.io._files import PathLike
from tfdsl.io._layouts import POINTER
from tfdsl.random import Key
from tfdsl.runtime.cache import Backend
from tfdsl.runtime.replicas import check_strategy
from tfdsl.runtime.run import run
from tfdsl.train._history import EVALUATION, History
from tfdsl.train._loops import MAX_STEPS, compiled_steps
from tfdsl.train._steps import Metrics
from tfdsl.train._workers import is_chief, need_agreement

S = TypeVar("S")
B = TypeVar("B")

# A call takes about this many seconds, so that the bar moves and an interrupt is felt.
_CALL_TIME = 0.25


class DivergedError(FloatingPointError):
    """The metric "loss" is no longer finite."""

    __module__ = "tfdsl.train"

    state: Any
    """The state from before the step that failed."""
    history: History


class _Run(Generic[S]):
    def __init__(
        self,
        steps: Callable[..., Any],
        state: S,
        key: Key,
        log: io.EventWriter | None,
        strategy: Any,
    ) -> None:
        self.state, self.key, self.history = state, key, History()
        # The steps taken in all, the epochs finished, and the batches taken of the next one.
        self.step = self.epoch = self.batch = 0
        self._steps, self._log = steps, log if is_chief(strategy) else None
        self._strategy = strategy
        self._pace, self._top_pace = 1, MAX_STEPS if strategy is None else 1

    def _call(self, block: Block, first: int, count: int) -> Any:
        counts = from_host(np.array([self.step, first, count], np.int32))
        return self._steps(self.state, block.examples, block.rows, self.key, counts)

    def advance(self, block: Block, first: int, limit: int) -> dict[str, Any]:
        """Take up to `limit` steps, and give the values of each metric."""
        count, start = min(self._pace, limit), time.perf_counter()
        state, names, table = self._call(block, first, count)
        found = dict(zip(names, host_view(table)[:count].T, strict=False))
        affordable = int(count * _CALL_TIME / (time.perf_counter() - start))
        self._pace = max(1, min(affordable, self._top_pace))
        if "loss" in found and not (finite := np.isfinite(found["loss"])).all():
            raise self._diverged(block, first, found, int(finite.argmin()))
        for name, values in found.items():
            self.history._add(name, self.step + 1, values)
        if self._log is not None:
            rows = ({name: values[i] for name, values in found.items()} for i in range(count))
            self._log._write_numbers(dict(enumerate(rows, self.step + 1)))
        self.state, self.step, self.batch = state, self.step + count, self.batch + count
        return found

    def _diverged(self, block: Block, first: int, found: Any, good: int) -> DivergedError:
        error = DivergedError(
            f"The loss became {found['loss'][good]} at step {self.step + good + 1}, in epoch "
            f"{self.epoch + 1}.\nLower the rate or clip the gradients. To find the op at fault, "
            "call fit inside `with td.debug.nans():`."
        )
        error.state = self._call(block, first, good)[0] if good else self.state
        for name, values in found.items():
            self.history._add(name, self.step + 1, values[: good + 1])
        error.history = self.history
        return error

    def finish_epoch(self, evaluation: Mapping[str, float]) -> None:
        found = {EVALUATION + name: float(value) for name, value in evaluation.items()}
        for name, value in found.items():
            self.history._add(name, self.step, [value])
        if self._log is not None and found:
            self._log._write_numbers({self.step: found})
        self.epoch, self.batch = self.epoch + 1, 0

    def _tree(self, history: Any) -> dict[str, Any]:
        position = np.array([self.step, self.epoch, self.batch], np.int64)
        return {"state": self.state, "key": self.key, "position": position, "history": history}

    def save(self, path: PathLike) -> None:
        if is_chief(self._strategy):
            io.save(path, self._tree({name: self.history._table(name) for name in self.history}))

    def agree(self, batches: Batches[Any]) -> None:
        if self._strategy is not None:
            block = next(batches._blocks(self.epoch))
            start = run([self._tree(None), batch_of(block.examples, block.rows, from_host(0))])
            need_agreement(self._strategy, "their state, key, position or first batch", start)

    def resume(self, path: PathLike) -> None:
        stored = io.read_checkpoint(path)
        # Whichever separator the format has, it is one character.
        names = [name for name in stored if name.startswith("history")]
        history = {name[len("history/") :]: np.empty(stored.shape(name)) for name in names}
        loaded = io.load(path, like=self._tree(history))
        self.state, self.key = loaded["state"], loaded["key"]
        self.step, self.epoch, self.batch = loaded["position"].tolist()
        self.history._points = {name: [table] for name, table in loaded["history"].items()}


def fit(
    step: Callable[[S, B, Key], tuple[S, Metrics]],
    state: S,
    batches: Batches[B],
    /,
    *,
    epochs: int = 1,
    key: Key | None = None,
    evaluate: Callable[[S], Mapping[str, float]] | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    log: io.EventWriter | None = None,
    progress: bool = True,
    backend: Backend = "auto",
    strategy: Any = None,
) -> tuple[S, History]:
    """Apply the pure `step(state, batch, key)` to each batch of each epoch.

    Each step has a key of its own, made from `key`. `evaluate(state)` is called after each epoch.
    The run is saved to `checkpoint` then too, and every `checkpoint_every` steps, and resumes from
    it if it is there. With a `strategy` from `tf.distribute`, the replicas share each batch's rows.

    >>> w, optimizer = td.asarray(0.0), td.optim.sgd(0.25)
    >>> step = td.train.descent(lambda w, x, key: td.mean((w - x) ** 2), optimizer)
    >>> data = td.data.batches(td.full(40, 3.0), 2)
    >>> (w, _), history = td.train.fit(step, (w, optimizer.init(w)), data, progress=False)
    >>> round(float(w), 3), history["loss"][:2]
    (3.0, array([9.  , 2.25]))
    """
    # In a notebook with no widgets, it warns that it will draw its bar as text.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    if not isinstance(batches, Batches):
        raise TypeError(f"fit takes td.data.batches(examples, size) (got {type(batches).__name__})")
    if epochs < 0 or (
        checkpoint_every is not None and (checkpoint_every < 1 or checkpoint is None)
    ):
        raise ValueError(
            "epochs must not be negative, and checkpoint_every must be positive and needs a "
            "checkpoint"
        )
    if strategy is not None:
        check_strategy(strategy, backend)
    training = _Run(
        compiled_steps(step, backend, strategy), state, run(key or random.key(0)), log, strategy
    )
    if checkpoint is not None and (
        Path(checkpoint).is_file() or Path(checkpoint, POINTER).exists()
    ):
        training.resume(checkpoint)
    training.state = run(training.state)
    training.agree(batches)
    progress &= is_chief(strategy)
    total = None if batches._count is None else epochs * batches._count
    shown: dict[str, float] = {}
    with tqdm(total=total, initial=training.step, unit="step", disable=not progress) as bar:
        while training.epoch < epochs:
            bar.set_description(f"Epoch {training.epoch + 1}/{epochs}", refresh=False)
            passed = 0
            for block in batches._blocks(training.epoch):
                while (first := training.batch - passed) < block.steps:
                    every, before = checkpoint_every or 2**62, training.step
                    found = training.advance(
                        block, first, min(block.steps - first, every - before % every)
                    )
                    if checkpoint is not None and training.step % every == 0:
                        training.save(checkpoint)
                    if progress:
                        shown |= {name: values.mean() for name, values in found.items()}
                        bar.set_postfix(shown, refresh=False)
                        bar.update(training.step - before)
                passed += block.steps
            evaluation = evaluate(training.state) if evaluate else {}
            training.finish_epoch(evaluation)
            shown |= {EVALUATION + name: float(value) for name, value in evaluation.items()}
            bar.set_postfix(shown, refresh=False)
            if checkpoint is not None:
                training.save(checkpoint)
    # No worker returns before the checkpoint is written.
    if strategy is not None:
        need_agreement(strategy, "their number of steps", run(np.array(training.step)))
    return training.state, training.history
