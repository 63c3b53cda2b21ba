"""Keeps the last state that is known to be finite, and finds the step that diverged after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tfdsl.data._cursor import Block
from tfdsl.train._history import History
from tfdsl.tree._finite import FiniteCheck


class DivergedError(FloatingPointError):
    """The metric "loss", or the state, is no longer finite."""

    __module__ = "tfdsl.train"

    state: Any
    """The state from before the step that failed."""
    history: History


class Steps(NamedTuple):
    """The steps of one call: `count` batches of a block, from `first` on, after `done` steps."""

    block: Block
    first: int
    count: int  # type: ignore[assignment]
    done: int
    epoch: int

    def skip(self, count: int) -> Steps:
        """The steps that remain after the first `count`."""
        return self._replace(
            first=self.first + count, count=self.count - count, done=self.done + count
        )


class Replay:
    """The steps since the state was last checked. Steps are pure, so they can be replayed."""

    def __init__(
        self, advance: Callable[[Any, Steps], Any], check: FiniteCheck, state: Any, done: int
    ) -> None:
        """`advance` returns the state after some steps. `state` is finite, at step `done`."""
        self._advance, self._check = advance, check
        self._state, self._done = state, done
        self.calls: list[Steps] = []

    def accept(self, state: Any, done: int, history: History) -> None:
        """Check the state that follows the recorded calls, and then discard those calls."""
        if self.calls and (fault := self._check.fault(state, self._state)):
            raise self.divergence_error(done, f"The state got {fault}", history)
        self._state, self._done, self.calls = state, done, []

    def _state_after(self, stop: int) -> Any:
        state = self._state
        for call in self.calls:
            start, end = max(call.done, self._done), min(call.done + call.count, stop)
            if start < end:
                part = call.skip(start - call.done)._replace(count=end - start)
                state = self._advance(state, part)
        return state

    def divergence_error(self, step: int, what: str, history: History) -> DivergedError:
        """The error for a failure at `step`, or for the earlier one that bisection finds."""
        while step - self._done > 1:
            middle = (self._done + step) // 2
            state = self._state_after(middle)
            if fault := self._check.fault(state, self._state):
                step, what = middle, f"The state got {fault}"
            else:
                self._state, self._done = state, middle
        epoch = next(call.epoch for call in self.calls if step <= call.done + call.count)
        error = DivergedError(
            f"{what} at step {step}, in epoch {epoch + 1}.\nLower the learning rate or clip the "
            "gradients. To find the op at fault, call fit inside `with td.debug.nans():`."
        )
        history._drop_steps_after(step)
        error.state, error.history = self._state, history
        return error
