"""Corrects TensorFlow's ops as they are made, where they would give a wrong or unstable result.

Working on TensorFlow's ops, and not on ours, reaches into loops and gradients of any order.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from tfdsl.runtime.backend.corrections.accumulation import accumulate
from tfdsl.runtime.backend.corrections.exports import keep_order
from tfdsl.runtime.backend.corrections.gradients import correct_gradient
from tfdsl.runtime.backend.corrections.rounding import Rounding
from tfdsl.runtime.backend.internals import intercept_tf_ops


def correcting(
    tf: Any, *, xla: bool, exported: bool, rewrite: Callable[[Any], Any] | None
) -> AbstractContextManager[None]:
    """A block in which this thread's new ops are corrected.

    `rewrite(op)` may give a quicker form of an op's output. No rule sees the ops that a rule makes.
    """
    last = Rounding(tf) if xla else partial(keep_order, tf) if exported else None
    rules = [rule for rule in (partial(accumulate, tf, xla=xla), rewrite, last) if rule is not None]

    def replace(op: Any) -> Any:
        correct_gradient(tf, op)
        return next((y for rule in rules if (y := rule(op)) is not None), None)

    return intercept_tf_ops(replace)
