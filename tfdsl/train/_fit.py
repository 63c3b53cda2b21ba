"""`fit`: the training loop."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from tfdsl import io, random
from tfdsl.core.trees.flatten import flatten, reject_hidden_weights
from tfdsl.data import Batches
from tfdsl.io._training import PathLike, has_checkpoint, local_path
from tfdsl.random import Key
from tfdsl.runtime.options import Backend, check_strategy
from tfdsl.runtime.run import run
from tfdsl.train._caching import ByIdentity
from tfdsl.train._history import EVALUATION, History
from tfdsl.train._loops import compile_steps
from tfdsl.train._run import Run
from tfdsl.train._steps import Metrics
from tfdsl.train._workers import check_workers_agree, is_chief

S = TypeVar("S")
B = TypeVar("B")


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

    Return the final state and the history of the metrics. If the loss or the state stops being
    finite, raise `DivergedError`. A diverged state is never saved.

    - `epochs` counts from the start of the run, so it includes those of a checkpoint.
    - `key` is folded with the number of each step, to make that step's key.
    - `evaluate(state)` returns more metrics after each epoch.
    - `checkpoint` is a path for `td.io.save`. The run is saved after each epoch and every
      `checkpoint_every` steps, and resumes if the checkpoint exists. To resume inside an epoch, the
      batches must start with the examples that were already consumed.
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

    if not isinstance(batches, Batches):
        raise TypeError(f"fit takes td.data.batches(examples, size) (got {type(batches).__name__})")
    is_bad_interval = checkpoint_every is not None and (checkpoint_every < 1 or checkpoint is None)
    if epochs < 0 or is_bad_interval:
        raise ValueError(
            "epochs must not be negative, and checkpoint_every must be positive and needs a "
            "checkpoint"
        )
    if strategy is not None:
        check_strategy(strategy, backend)
    reject_hidden_weights("td.train.fit", *flatten(state), "state")
    path = None if checkpoint is None else local_path(checkpoint)
    steps = compile_steps(ByIdentity(step), backend, strategy)
    training = Run(steps, state, batches, run(key or random.key(0)), log, strategy)
    if path is not None and has_checkpoint(path):
        training.resume(path, epochs)
    training.start()
    if path is not None and training.cursor.epoch < epochs:
        training.check_save(path)
    every, track = checkpoint_every or 2**62, checkpoint_every is not None
    progress &= is_chief(strategy)
    per_epoch = training.cursor.batches_per_epoch
    total = None if per_epoch is None else epochs * per_epoch
    shown: dict[str, float] = {}
    with tqdm(total=total, initial=training.step, unit="step", disable=not progress) as bar:
        while training.cursor.epoch < epochs:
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
            if path is not None:
                training.save(path)
    # No worker returns before the checkpoint is written.
    if strategy is not None:
        check_workers_agree(strategy, "their number of steps", run(np.array(training.step)))
    return training.finite_state(), training.history
