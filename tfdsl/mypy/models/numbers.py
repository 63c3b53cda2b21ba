"""Models of Python's functions on numbers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tfdsl as td
from tfdsl.mypy.domain.values import ANY_FLOAT, UNKNOWN, Array, FixedSeq, Value, is_dim, is_untyped
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.numbers import (
    apply_to_floats,
    apply_to_integers,
    arithmetic,
    extreme,
    is_nonnegative,
    is_number,
    to_integer,
)
from tfdsl.mypy.semantics.operators import binary, truth
from tfdsl.mypy.semantics.registry import model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.mypy.semantics.sequences import iterate, known_items, summary_item


def _extreme(
    choose: Callable[..., Any], frame: Frame, /, *values: Value, **options: Value
) -> Value:
    sequence = iterate(frame, values[0]) if len(values) == 1 else FixedSeq(values)
    items = known_items(sequence)
    if items and not options and all(map(is_number, items)):
        return extreme(frame, choose, items)
    return UNKNOWN if "default" in options else summary_item(sequence)


model("builtins.min")(partial(_extreme, min))
model("builtins.max")(partial(_extreme, max))
model("builtins.int")(
    lambda frame, value, /, *base: UNKNOWN if base else to_integer(frame, int, value)
)
model("math.floor")(lambda frame, value, /: to_integer(frame, math.floor, value))
model("math.ceil")(lambda frame, value, /: to_integer(frame, math.ceil, value))
model("builtins.pow")(lambda frame, a, b, /: binary(frame, "**", a, b))
model("builtins.bool")(lambda frame, value, /: next(x for x in truth(value) if x is not None))


@model("builtins.round")
def _round(frame: Frame, value: Value, /, ndigits: Value = None) -> Value:
    return to_integer(frame, round, value) if ndigits is None else UNKNOWN


@model("builtins.abs")
def _abs(frame: Frame, value: Value, /) -> Value:
    if isinstance(value, Array):
        return value.replace() if value.host else apply_op(frame, td.abs, value)
    if isinstance(value, int | float):
        return abs(value)
    if not is_dim(value) or is_untyped(value):
        return UNKNOWN
    return value if is_nonnegative(value) else apply_to_integers(frame, "abs", value)


@model("builtins.float")
def _float(frame: Frame, value: Value, /) -> Value:
    if isinstance(value, str) and value in ("inf", "-inf", "nan"):
        return float(value)
    return (
        arithmetic(frame, "*", value, 1.0)
        if is_number(value) and not is_untyped(value)
        else ANY_FLOAT
    )


def apply_math(name: str, frame: Frame, /, *values: Value) -> Value:
    """Apply a function of `math` to numbers."""
    if not all(map(is_number, values)):
        return UNKNOWN
    if all(isinstance(value, int | float) for value in values):
        try:
            result: Value = getattr(math, name)(*values)
        except (ArithmeticError, TypeError, ValueError):
            return UNKNOWN
        return result
    is_integer = name in ("gcd", "lcm", "isqrt")
    return apply_to_integers(frame, name, *values) if is_integer else apply_to_floats(name, *values)


for _name in ("gcd", "lcm", "isqrt", "sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos"):
    model(f"math.{_name}")(partial(apply_math, _name))
