"""Schedules: functions from the number of updates so far to a learning rate."""

import math
from collections.abc import Callable
from typing import Annotated, TypeAlias

from tfdsl.core.dtypes import Float32
from tfdsl.core.tensor import F32, I32
from tfdsl.ops.conversion import astype
from tfdsl.ops.selection import clip, where
from tfdsl.ops.transcendental import cos

Schedule: TypeAlias = Callable[[Annotated[I32, ""]], Annotated[F32, ""]]


def _check_steps(name: str, steps: int, minimum: int = 1) -> None:
    if steps < minimum:
        raise ValueError(f"The steps of {name} must be at least {minimum} (got {steps})")


def _progress(count: I32, steps: int) -> F32:
    return clip(astype(count, Float32) / steps, 0, 1)


def linear_schedule(start: float, end: float, steps: int) -> Schedule:
    """Move linearly from `start` to `end` over `steps` updates, then stay at `end`.

    >>> float(td.optim.linear_schedule(1.0, 0.0, 4)(td.asarray(1)))
    0.75
    """
    _check_steps("linear_schedule", steps)
    return lambda count: start + (end - start) * _progress(count, steps)


def cosine_schedule(start: float, end: float, steps: int, *, warmup: int = 0) -> Schedule:
    """Rise linearly to `start` over `warmup` updates, then decay to `end` at update `steps`."""
    _check_steps("cosine_schedule", steps, warmup + 1)

    def rate(count: I32) -> F32:
        angle = math.pi * _progress(count - warmup, steps - warmup)
        cosine = end + (start - end) * (1 + cos(angle)) / 2
        return where(count < warmup, start * _progress(count, warmup), cosine) if warmup else cosine

    return rate


def exponential_schedule(start: float, factor: float, steps: int) -> Schedule:
    """Decay continuously: the value at update `count` is `start * factor ** (count / steps)`."""
    _check_steps("exponential_schedule", steps)
    return lambda count: start * factor ** (astype(count, Float32) / steps)
