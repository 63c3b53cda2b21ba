"""Early stopping and the best checkpoint. Both follow from the history alone, so both resume."""

import math
from typing import Any

from attrs import field, frozen

from tfdsl.io._training import AnyPath, has_checkpoint, load_training_metadata, parse_path
from tfdsl.train._history import EVALUATION, History


def _check_metric(caller: str, minimize: str | None, maximize: str | None) -> None:
    if (minimize is None) == (maximize is None):
        raise TypeError(f'{caller} takes one of minimize= and maximize=, as "{EVALUATION}loss"')
    name = minimize or maximize
    if not (isinstance(name, str) and name.startswith(EVALUATION)):
        raise ValueError(
            f"{caller} follows a metric of fit's evaluate=, which has a value for each epoch "
            f'(got {name!r}).\nDid you mean "{EVALUATION}{name}"?'
        )


def _best_index(
    history: History, minimize: str | None, maximize: str | None, min_delta: float = 0.0
) -> int:
    """The index of a metric's last improvement on all before it, or -1. A NaN is never one."""
    values = history[minimize] if minimize else -history[str(maximize)]
    best, index = math.inf, -1
    for i, value in enumerate(values):
        if value < best - min_delta:
            best, index = value, i
    return index


@frozen
class EarlyStopping:
    """For `fit`'s `stop=`: stops once a metric has not improved for `patience` evaluations.

    Name the metric with `minimize` or `maximize`. An improvement must exceed `min_delta`.

    >>> stop = td.train.EarlyStopping(2, minimize="evaluation/loss")
    >>> data, scores = td.data.batches(td.ones(1), 1), iter([3.0, 1.0, 2.0, 1.5, 0.0])
    >>> options = {"evaluate": lambda state: {"loss": next(scores)}, "progress": False}
    >>> td.train.fit(lambda w, x, key: (w, {}), (), data, epochs=9, stop=stop, **options)[1].epochs
    4
    """

    __module__ = "tfdsl.train"

    patience: int
    minimize: str | None = field(default=None, kw_only=True)
    maximize: str | None = field(default=None, kw_only=True)
    min_delta: float = field(default=0.0, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _check_metric("EarlyStopping", self.minimize, self.maximize)
        if isinstance(self.patience, str) or not (self.patience >= 1 and self.min_delta >= 0):
            raise ValueError(
                "The patience of EarlyStopping must be positive, and min_delta must not be "
                f"negative (got {self.patience!r} and {self.min_delta})"
            )

    def __call__(self, history: History, /) -> bool:
        """Whether a run with this history should stop."""
        best = _best_index(history, self.minimize, self.maximize, self.min_delta)
        return len(history[str(self.minimize or self.maximize)]) - 1 - best >= self.patience


@frozen
class BestCheckpoint:
    """For `fit`'s `best=`: saves the state at `path` after each epoch that is the best so far.

    Name the metric with `minimize` or `maximize`. `td.io.load(path, like=state)` reads the state.
    The file records its score, so a later run replaces it only with a better state.

    >>> best = td.train.BestCheckpoint(folder / "best", maximize="evaluation/score")
    >>> data, step = td.data.batches(td.ones(1), 1), lambda w, x, key: (w + 1, {})
    >>> options = {"evaluate": lambda w: {"score": -abs(float(w) - 2)}, "progress": False}
    >>> last, _ = td.train.fit(step, td.zeros(()), data, epochs=4, best=best, **options)
    >>> float(last), float(td.io.load(best.path, like=last))
    (4.0, 2.0)
    """

    __module__ = "tfdsl.train"

    path: AnyPath = field(converter=parse_path)
    minimize: str | None = field(default=None, kw_only=True)
    maximize: str | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _check_metric("BestCheckpoint", self.minimize, self.maximize)


def best_step(best: BestCheckpoint, history: History) -> int | None:
    """The step after which the metric was at its best, or None if it has had only NaNs."""
    index = _best_index(history, best.minimize, best.maximize)
    return None if index < 0 else int(history.steps(str(best.minimize or best.maximize))[index])


def beats(best: BestCheckpoint, score: float, other: float | None) -> bool:
    return other is None or (score < other if best.minimize else score > other)


def describe_score(best: BestCheckpoint, score: float) -> dict[str, Any]:
    """The metadata of a best state, which `load_score` reads."""
    return {"best": {"goal": _goal(best), "score": score}}


def _goal(best: BestCheckpoint) -> str:
    return f'minimize="{best.minimize}"' if best.minimize else f'maximize="{best.maximize}"'


def load_score(best: BestCheckpoint) -> float | None:
    """The score of the state at `best.path`, if there is one. Raise if it cannot be compared."""
    if not has_checkpoint(best.path):
        return None
    stored = load_training_metadata(best.path).get("best")
    if stored is None or stored["goal"] != _goal(best):
        origin = "has no score" if stored is None else f"was saved with {stored['goal']}"
        raise ValueError(
            f"BestCheckpoint with {_goal(best)} would replace {best.path}, which {origin}.\n"
            "Choose a new path, or delete that checkpoint."
        )
    return float(stored["score"])
