"""Chooses how many steps to take in one compiled call."""

import math

MAX_STEPS = 1024
# The target seconds per call, so that the progress bar moves and Ctrl-C is handled promptly.
CALL_SECONDS = 0.25
# A call may take this many times its fixed cost, however long that is.
_FIXED_COST_MULTIPLE = 3


class Pace:
    """A call has a fixed cost, such as one copy of the state, and a cost for each step.

    With a large table of which each step touches a few rows, the fixed cost is by far the greater.
    """

    def __init__(self) -> None:
        self.steps = 1
        # The quickest call so far.
        self._quickest_steps, self._quickest_seconds = 1, math.inf
        self._step_seconds: float | None = None

    def record(self, steps: int, seconds: float) -> None:
        """Note a call that compiled nothing, and update `self.steps`."""
        known_steps, known_seconds = self._quickest_steps, self._quickest_seconds
        if seconds < known_seconds:
            self._quickest_steps, self._quickest_seconds = steps, seconds
        if known_seconds < math.inf and steps >= 2 * known_steps:
            # Two close times say only that a step is cheap, and not how cheap.
            self._step_seconds = max(seconds - known_seconds, seconds / 8) / (steps - known_steps)
        if self._step_seconds is None:
            # It takes a call of another length to tell the two costs apart.
            wanted = max(CALL_SECONDS * steps / seconds, 2 * steps)
        else:
            fixed = max(self._quickest_seconds - self._quickest_steps * self._step_seconds, 0)
            each = max(seconds - fixed, seconds / 8) / steps
            wanted = (max(CALL_SECONDS, _FIXED_COST_MULTIPLE * fixed) - fixed) / each
            if seconds > CALL_SECONDS:
                wanted = min(wanted, 2 * steps)
        # A call that the end of an epoch cut short is no reason to slow down.
        if steps >= self.steps or seconds > CALL_SECONDS or wanted > self.steps:
            self.steps = max(1, min(int(wanted), MAX_STEPS))
