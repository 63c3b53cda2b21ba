"""`fit`: the training loop."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from tfdsl import io, random
from tfdsl.core.trees.flatten import flatten, reject_hidden_weights
from tfdsl.data._cursor import as_batches
from tfdsl.io._training import AnyPath, PathLike, has_checkpoint, parse_path
from tfdsl.random import Key
from tfdsl.runtime.options import Backend, check_strategy
from tfdsl.runtime.run import run
from tfdsl.train._caching import ByIdentity
from tfdsl.train._history import EVALUATION, History
from tfdsl.train._loops import compile_steps
from tfdsl.train._run import Run
from tfdsl.train._steps import Metrics
from tfdsl.train._stopping import BestCheckpoint, EarlyStopping
from tfdsl.train._workers import check_workers_agree, is_chief

S = TypeVar("S")
B = TypeVar("B")


def fit(
    step: Callable[[S, B, Key], tuple[S, Metrics]],
    state: S,
    batches: Iterable[B] | Callable[[int], Iterable[B]],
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
    history: History | None = None,
    stop: Callable[[History], bool] | None = None,
    best: BestCheckpoint | None = None,
    save_frozen: bool = True,
) -> tuple[S, History]:
    """Apply the pure `step(state, batch, key)` to each batch of each epoch.

    Return the final state and the history of the metrics. If the loss or the state stops being
    finite, raise `DivergedError`. A diverged state is never saved.

    - `batches` is from `td.data`, or is a list or another iterable of batches, a `tf.data.Dataset`
      that is batched, or a function from the number of the epoch to an iterable.
    - `epochs` counts from the start of the run, so it includes those of a checkpoint.
    - `history`, from an earlier call, continues that run for `epochs` more epochs, with the
      shuffles and keys that one longer call would have used. If the checkpoint is already past
      those epochs, its state and history are returned, so loop on `history.epochs`.
    - `key` is folded with the number of each step, to make that step's key.
    - `evaluate(state)` returns more metrics after each epoch.
    - `stop(history)`, such as an `EarlyStopping`, ends the run after an epoch by returning true.
    - `best`, a `BestCheckpoint`, saves the state of the best epoch.
    - `checkpoint` is a path for `td.io.save`. The run is saved after each epoch and every
      `checkpoint_every` steps, and resumes if the checkpoint exists. To resume inside an epoch, the
      batches must start with the examples that were already consumed.
    - `save_frozen=False` saves only a fingerprint of each tensor that the step never changes. To
      resume or load such a checkpoint, you must supply the same tensors again.
    - `log` receives each metric, for TensorBoard. `progress` shows a progress bar.
    - `backend` is as for `td.function`. With a `strategy` from `tf.distribute`, the rows of each
      batch are sharded across the replicas.

    >>> w, optimizer = td.asarray(0.0), td.optim.sgd(0.25)
    >>> step = td.train.descent(lambda w, x, key: td.mean((w - x) ** 2), optimizer)
    >>> data = td.data.batches(td.full(40, 3.0), 2)
    >>> (w, _), history = td.train.fit(step, (w, optimizer.init(w)), data, progress=False)
    >>> round(float(w), 3), history["loss"][:2]
    (3.0, array([9.  , 2.25]))
    """
    # In a notebook without widgets, importing tqdm warns that the bar will be plain text.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    data = as_batches(batches, epochs)
    is_bad_interval = checkpoint_every is not None and (checkpoint_every < 1 or checkpoint is None)
    if epochs < 0 or is_bad_interval:
        raise ValueError(
            "epochs must not be negative, and checkpoint_every must be positive and needs a "
            "checkpoint"
        )
    if strategy is not None:
        check_strategy(strategy, backend)
    reject_hidden_weights("td.train.fit", *flatten(state), "state")
    path = None if checkpoint is None else parse_path(checkpoint)
    _check_options(path, log, history, stop, best)
    if evaluate is None and (best is not None or isinstance(stop, EarlyStopping)):
        raise ValueError("EarlyStopping and BestCheckpoint need evaluate=, for their metric")
    is_stage = history is not None
    history = History() if history is None else history
    key = key or (history._ending.key if history._ending else random.key(0))
    steps = compile_steps(ByIdentity(step), backend, strategy)
    training = Run(steps, state, data, run(key), log, strategy, save_frozen=save_frozen)
    training.continue_from(history)
    epochs += history.epochs
    if path is not None and has_checkpoint(path) and training.is_behind(path):
        training.resume(path, epochs, stop, is_stage=is_stage)
    elif history._ending and history._ending.is_inside_epoch:
        raise ValueError("This history ends inside an epoch. Pass the checkpoint that it is from.")
    else:
        training.is_stopped = training.should_stop(stop)
    training.start(epochs)
    if path is not None and training.cursor.epoch < epochs and not training.is_stopped:
        training.check_save(path)
    if best is not None:
        training.check_best(best)
    every, track = checkpoint_every or 2**62, checkpoint_every is not None
    progress &= is_chief(strategy)
    per_epoch = training.cursor.batches_per_epoch
    total = None if per_epoch is None else epochs * per_epoch
    shown: dict[str, float] = {}
    with tqdm(total=total, initial=training.step, unit="step", disable=not progress) as bar:
        while training.cursor.epoch < epochs and not training.is_stopped:
            bar.set_description(f"Epoch {training.cursor.epoch + 1}/{epochs}", refresh=False)
            for block, first in training.cursor.start_epoch():
                while first < block.steps:
                    before = training.step
                    limit = min(block.steps - first, every - before % every)
                    metrics = training.advance(block, first, limit, track=track)
                    first += training.step - before
                    if path is not None and training.step % every == 0:
                        training.save(path)
                    if progress:
                        shown |= {name: values.mean() for name, values in metrics.items()}
                        bar.set_postfix(shown, refresh=False)
                        bar.update(training.step - before)
            evaluation = evaluate(training.finite_state()) if evaluate else {}
            training.finish_epoch(evaluation)
            shown |= {EVALUATION + name: float(value) for name, value in evaluation.items()}
            bar.set_postfix(shown, refresh=False)
            # The best state goes first: a run that is killed in between repeats this epoch.
            if best is not None:
                training.save_if_best(best)
            if path is not None:
                training.save(path)
            training.is_stopped = training.should_stop(stop)
    # No worker returns before the checkpoint is written.
    if strategy is not None:
        check_workers_agree(strategy, "their number of steps", run(np.array(training.step)))
    if best is not None:
        training.warn_if_outdone(best)
    return training.finish()


def _check_options(
    path: AnyPath | None, log: object, history: object, stop: object, best: object
) -> None:
    if not (log is None or isinstance(log, io.EventWriter)):
        raise TypeError(f"log must be a td.io.EventWriter (got {log!r})")
    if not (history is None or isinstance(history, History)):
        raise TypeError(f"history must be one that fit returned (got {type(history).__name__})")
    if not (stop is None or callable(stop)):
        raise TypeError(
            f"stop must be a td.train.EarlyStopping, or a function of the history (got {stop!r})"
        )
    if best is None:
        return
    if not isinstance(best, BestCheckpoint):
        raise TypeError(f"best must be a td.train.BestCheckpoint (got {best!r})")
    if path is not None and best.path.resolve() == path.resolve():
        raise ValueError(f"best and checkpoint must have different paths (both are {path})")
