"""Functions defined by cases, in which a case that is not selected adds no NaN to a gradient."""

import math
from collections.abc import Callable
from typing import Any

from tfdsl.ops.lowering.dtypes import constant_like


def select(tf: Any, x: Any, *cases: tuple[Any, Any], default: Any = math.nan) -> Any:
    """The value of the first `(condition, value)` that holds. Numbers take the dtype of `x`."""

    def convert(value: Any) -> Any:
        return value if tf.is_tensor(value) else constant_like(tf, x, value)

    result = convert(default)
    for condition, value in reversed(cases):
        result = tf.where(condition, convert(value), result)
    return result


def only(tf: Any, inside: Any, x: Any, safe: float = 1.0) -> Any:
    return tf.where(inside, x, constant_like(tf, x, safe))


def within(tf: Any, inside: Any, f: Callable[[Any], Any], x: Any, safe: float) -> tuple[Any, Any]:
    """A case for `select`, whose `f` is given `safe` wherever it is not selected."""
    return inside, f(only(tf, inside, x, safe))


def is_positive(x: Any) -> Any:
    return (x > 0) & (x < math.inf)
