"""Corrects TensorFlow's ops as they are made, where they would give a wrong or unstable result.

Working on TensorFlow's ops, and not on ours, reaches into loops and gradients of any order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tfdsl.runtime.corrections.accumulation import accumulate
from tfdsl.runtime.corrections.gradients import correct_gradient
from tfdsl.runtime.corrections.rounding import Rounding
from tfdsl.runtime.loading import replacing


def correcting(
    tf: Any, *, xla: bool, rewrite: Callable[[Any], Any] | None = None
) -> AbstractContextManager[None]:
    """A block in which this thread's new ops are corrected.

    `rewrite(op)` may give a quicker form of an op's output. No rule sees the ops that a rule makes.
    """
    rounding = Rounding(tf) if xla else None

    def replace(op: Any) -> Any:
        correct_gradient(tf, op)
        for rule in (lambda op: accumulate(tf, op, xla=xla), rewrite, rounding):
            if rule is not None and (result := rule(op)) is not None:
                return result
        return None

    return replacing(replace)
