"""Arithmetic on Python numbers. What is computed the same way from the same values is one size."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import Any

from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    UNKNOWN,
    Real,
    Value,
    all_dims,
    is_dim,
    is_float,
    is_untyped,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import sign_of
from tfdsl.shapes.sizes import MAX_DEGREE, Dim, Expr, Symbol, floors_of, product, symbols_of

OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "&": "and", "|": "or", "^": "xor"},
    **{"<<": "lshift", ">>": "rshift"},
}
# A limit on constant folding, which would otherwise hang on `9**9**9`.
_MAX_BITS = 256
# A float with a larger denominator, such as 0.1, is rounded, and so are products with it.
_MAX_DENOMINATOR = 1024


def operator_named(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def is_number(value: Value) -> bool:
    return is_dim(value) or is_float(value) or isinstance(value, bool)


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim` is a remainder, or is made of sizes that cannot be negative."""
    if isinstance(dim, int):
        return dim >= 0
    if any(dim == floor.numerator % floor.denominator for floor in floors_of([dim])):
        return True
    return sign_of(dim) == 1 and not any(symbol.plain for symbol in dim.symbols)


def key_of(value: Value) -> Hashable:
    """Return what identifies a number, or an object that is new each time if it is unknown."""
    if isinstance(value, Real):
        return value.key
    return (type(value), value) if isinstance(value, int | float | Expr) else object()


def _symbols(values: Sequence[Value]) -> tuple[Symbol, ...]:
    floats = (symbol for value in values if isinstance(value, Real) for symbol in value.symbols)
    return (*symbols_of(filter(is_dim, values)), *floats)


def _text(value: Value) -> str:
    return value.text if isinstance(value, Real) else "_" if value is ANY_FLOAT else str(value)


def derived_size(frame: Frame, key: Hashable, name: str, operands: Sequence[Value]) -> Value:
    """Return the size that stands for a computation. It is a name against its operands' sizes."""
    known = frame.target.derived
    if key not in known:
        family = set(_symbols(operands))
        is_loose = any(s.loose for s in family) or any(value is ANY_FLOAT for value in operands)
        symbol = Symbol(name, loose=is_loose, plain=True, family=None if is_loose else family)
        family.add(symbol)
        known[key] = symbol.size
    return known[key]


def apply_to_integers(frame: Frame, name: str, *operands: Value) -> Value:
    """Return the result of a pure function that gives an integer, such as `min`."""
    text = f"{name}({','.join(map(_text, operands))})"
    return derived_size(frame, (name, *map(key_of, operands)), text, operands)


def apply_to_floats(name: str, *operands: Value) -> Value:
    text = f"{name}({','.join(map(_text, operands))})"
    return Real((name, *map(key_of, operands)), text, _symbols(operands))


def _ratio(value: Value) -> tuple[Dim, Dim] | None:
    if isinstance(value, float) and math.isfinite(value):
        exact = Fraction(value)
        return exact.as_integer_ratio() if exact.denominator <= _MAX_DENOMINATOR else None
    return (value, 1) if is_dim(value) else value.ratio if isinstance(value, Real) else None


def _on_floats(symbol: str, a: Value, b: Value) -> Value:
    if a is ANY_FLOAT or b is ANY_FLOAT:
        return ANY_FLOAT
    left, right, ratio = _ratio(a), _ratio(b), None
    # A quotient is rounded, so only the last operation may be a division.
    is_rounded = any(isinstance(value, Real) and "/" in value.text for value in (a, b))
    if left and right and symbol in ("*", "/") and not is_rounded:
        top, bottom = right if symbol == "*" else right[::-1]
        ratio = left[0] * top, left[1] * bottom
    keys = [key_of(a), key_of(b)]
    key = (symbol, frozenset(keys)) if symbol in ("+", "*") else (symbol, *keys)
    return Real(key, f"{_text(a)}{symbol}{_text(b)}", _symbols([a, b]), ratio)


def arithmetic(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    function: Callable[[Any, Any], Dim] = operator_named(OPERATORS[symbol])
    try:
        if isinstance(a, int | float) and isinstance(b, int | float):
            too_big = any(isinstance(x, int) and x.bit_length() > _MAX_BITS for x in (a, b))
            too_big |= symbol in ("**", "<<") and b > _MAX_BITS
            result = UNKNOWN if too_big else function(a, b)
            return result if isinstance(result, int | float) else UNKNOWN
        a, b = (int(value) if isinstance(value, bool) else value for value in (a, b))
        if symbol == "/" or not (is_dim(a) and is_dim(b)):
            return _on_floats(symbol, a, b)
        if symbol == "**" and isinstance(b, int) and b < MAX_DEGREE:
            return _on_floats(symbol, a, b) if b < 0 else product([a] * b)
        if symbol in ("<<", ">>") and isinstance(b, int) and 0 <= b < _MAX_BITS:
            return a * (1 << b) if symbol == "<<" else a // (1 << b)
        if symbol in ("+", "-", "*", "//", "%"):
            return function(a, b)
        return derived_size(frame, (symbol, a, b), f"({a}{symbol}{b})", (a, b))
    except (ArithmeticError, ShapeError, TypeError, ValueError):
        return UNKNOWN


def to_integer(frame: Frame, function: Callable[[float], int], value: Value) -> Value:
    """Apply `int`, `round`, `math.floor` or `math.ceil`."""
    if isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
        return function(value)
    if is_dim(value):
        return apply_to_integers(frame, "int", value) if is_untyped(value) else value
    if not isinstance(value, Real):
        return UNKNOWN
    if value.ratio is not None and value.ratio[1] != 0:
        top, bottom = value.ratio
        is_positive = sign_of(top) == sign_of(bottom) == 1
        if bottom == 1 or function is math.floor or (function is int and is_positive):
            return top // bottom
        if function is math.ceil and is_positive:
            return (top + bottom - 1) // bottom
    return apply_to_integers(frame, function.__name__, value)


def extreme(frame: Frame, choose: Callable[..., Any], values: Sequence[Value]) -> Value:
    """Apply `min` or `max` to numbers."""
    if all(isinstance(value, int | float) for value in values):
        chosen: Value = choose(values)
        return chosen
    if not all_dims(values):
        is_real = all(map(is_number, values))
        return apply_to_floats(choose.__name__, *values) if is_real else UNKNOWN
    sign = 1 if choose is max else -1
    for value in values:
        if all(is_nonnegative(sign * (value - other)) for other in values):
            return value
    return apply_to_integers(frame, choose.__name__, *sorted(set(values), key=str))
