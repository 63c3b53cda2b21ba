"""The metrics of a training run."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdsl.random import Key


class Ending(NamedTuple):
    """What a later call of `fit` needs, besides the number of epochs, to continue a run."""

    step: int
    key: Key
    # Whether the call only read a checkpoint from inside an epoch, which has the position.
    is_inside_epoch: bool = False


class History(Mapping[str, NDArray[np.float64]]):
    """The values of each metric: one per step, or one per epoch for an evaluation metric.

    Evaluation metrics have a prefix, as in `"evaluation/accuracy"`. To continue a run, pass its
    history to `fit`. `History()` is that of a run that has not begun.
    """

    __module__ = "tfdsl.train"

    # None until `fit` returns this history.
    _ending: Ending | None = None
    _epochs = 0

    def __init__(self) -> None:
        # For each name, some arrays of (step, value) rows.
        self._points: dict[str, list[NDArray[np.float64]]] = {}

    @property
    def epochs(self) -> int:
        """The number of epochs that the run has finished."""
        return self._epochs

    def _add(self, name: str, first: int, values: Any) -> None:
        steps = np.arange(first, first + len(values))
        self._points.setdefault(name, []).append(np.stack([steps, values], 1, dtype=np.float64))

    def _tables(self) -> dict[str, NDArray[np.float64]]:
        return {name: self._table(name) for name in self}

    def _drop_steps_after(self, last: int) -> None:
        kept = {name: table[table[:, 0] <= last] for name, table in self._tables().items()}
        self._points = {name: [table] for name, table in kept.items() if len(table)}

    def _table(self, name: str) -> NDArray[np.float64]:
        if name not in self._points:
            raise KeyError(f'There is no metric "{name}". There are {list(self._points)}.')
        self._points[name] = [np.concatenate(self._points[name])]
        return self._points[name][0]

    def __getitem__(self, name: str, /) -> NDArray[np.float64]:
        return self._table(name)[:, 1].copy()

    def steps(self, name: str, /) -> NDArray[np.int64]:
        """For each value of a metric, the number of its step, counted from 1."""
        return self._table(name)[:, 0].astype(np.int64)

    def __iter__(self) -> Iterator[str]:
        return iter(self._points)

    def __len__(self) -> int:
        return len(self._points)

    def plot(self) -> Any:
        """A matplotlib figure, with a panel for each metric. Evaluation is drawn as dots."""
        pyplot = importlib.import_module("matplotlib.pyplot")
        panels = list(dict.fromkeys(name.removeprefix(EVALUATION) for name in self))
        if not panels:
            raise ValueError("The history has no metrics to plot")
        size = (4 * len(panels), 3)
        figure, (axes,) = pyplot.subplots(
            1, len(panels), figsize=size, squeeze=False, layout="constrained"
        )
        for panel, ax in zip(panels, axes, strict=True):
            series = (panel, "training", "-"), (EVALUATION + panel, "evaluation", "o")
            for name, label, style in series:
                if name in self._points:
                    ax.plot(self.steps(name), self[name], style, label=label, linewidth=0.8)
            ax.set_title(panel, parse_math=False)
            ax.set_xlabel("step")
            ax.legend()
        # Otherwise a notebook would show it twice: as an open figure, and as the cell's value.
        pyplot.close(figure)
        return figure

    def __repr__(self) -> str:
        return f"<History: {', '.join(f'{name} {self[name][-1]:.4g}' for name in self)}>"


EVALUATION = "evaluation/"
