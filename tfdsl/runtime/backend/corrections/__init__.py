"""Corrects TensorFlow ops, as they are created, where the result would be wrong or unstable.

Correcting TensorFlow's ops instead of tfdsl's also covers loop bodies and gradients of any order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from tfdsl.runtime.backend.background import give_way
from tfdsl.runtime.backend.corrections.accumulation import accumulate
from tfdsl.runtime.backend.corrections.convolutions import pad_channels
from tfdsl.runtime.backend.corrections.exports import block_reordering, sum_along_last_axes
from tfdsl.runtime.backend.corrections.gradients import correct_gradient
from tfdsl.runtime.backend.corrections.rounding import XlaRoundingRule


def op_corrector(
    tf: Any, *, xla: bool, exported: bool, rewrite: Callable[[Any], Any] | None
) -> Callable[[Any], Any]:
    """The callback for `intercept_tf_ops`, for all the ops of one executable or export.

    `rewrite(op)` may return a faster replacement for an output. No rule sees ops that rules create.
    """
    last = XlaRoundingRule(tf) if xla else partial(block_reordering, tf) if exported else None
    rules = [rule for rule in (partial(accumulate, tf, xla=xla), rewrite, last) if rule is not None]
    if exported and not xla:
        rules.insert(0, partial(sum_along_last_axes, tf))

    def apply_rules(op: Any) -> Any:
        return next((y for rule in rules if (y := rule(op)) is not None), None)

    def replace(op: Any) -> Any:
        give_way()
        correct_gradient(tf, op)
        padded = None if xla else pad_channels(tf, op, apply_rules)
        return apply_rules(op) if padded is None else padded

    return replace
