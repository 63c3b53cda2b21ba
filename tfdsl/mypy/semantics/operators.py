"""Python's operators, on tensors, sizes, constants, sequences and the user's classes."""

import operator
from collections.abc import Callable
from typing import Any, TypeGuard

from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_FLOAT,
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    Predicate,
    Record,
    Seq,
    UnionValue,
    Unknown,
    Value,
    is_dim,
    non_none,
    options_of,
)
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.mypy.semantics.sequences import chain, repeat
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import sign_of
from tfdsl.shapes.sizes import MAX_DEGREE, Dim, product, unknown_size

_BINARY = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "@": "matmul", "&": "and", "|": "or", "^": "xor"},
    **{"<<": "lshift", ">>": "rshift"},
}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}
# Limits on constant folding, which would otherwise hang on `9**9**9`.
_MAX_BITS = 256
_MAX_TEXT = 10_000


def _function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def _is_tensor(value: Value) -> bool:
    return isinstance(value, Array) and not value.host


def _is_number(value: Value) -> TypeGuard[Dim | float | Unknown]:
    return is_dim(value) or isinstance(value, float) or value is ANY_FLOAT


def _on_tensors(frame: Frame, name: str, a: Value, b: Value) -> Value:
    # A value that mypy knows only as `Any` may be a tensor of any shape.
    operands = [Array(open=True) if value is UNKNOWN else value for value in (a, b)]
    return apply_op(frame, _function(name), *operands)


def binary(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "divmod":
        return FixedSeq((binary(frame, "//", a, b), binary(frame, "%", a, b)))
    a, b, name = non_none(a), non_none(b), _BINARY[symbol]
    if isinstance(a, UnionValue) or isinstance(b, UnionValue):
        return join_all(binary(frame, symbol, x, y) for x in options_of(a) for y in options_of(b))
    if isinstance(a, Record) and a.info.get(f"__{name}__") and not _is_numpy(a):
        return invoke(frame, member(frame, a, f"__{name}__"), b)
    if _is_tensor(a) or _is_tensor(b):
        return _on_tensors(frame, name, _scalar(a), _scalar(b))
    if _is_number(a) and _is_number(b):
        return _on_numbers(symbol, a, b)
    if symbol == "+" and isinstance(a, Seq) and isinstance(b, Seq):
        return chain([a, b], mutable=a.mutable)
    for sequence, count in ((a, b), (b, a)):
        if symbol == "*" and isinstance(sequence, Seq) and is_dim(count):
            return repeat(sequence, count)
    if symbol == "|" and isinstance(a, DictValue) and isinstance(b, DictValue) and b.complete:
        return DictValue({**a.entries, **b.entries}, a.rest, a.complete)
    if symbol == "*" and isinstance(a, str) and type(b) is int and len(a) * b <= _MAX_TEXT:
        return a * b
    if symbol == "+" and isinstance(a, str) and isinstance(b, str) and len(a) <= _MAX_TEXT:
        return a + b
    return UNKNOWN


def _is_numpy(record: Record) -> bool:
    return record.info.has_base("numpy.generic")


def _scalar(value: Value) -> Value:
    """Treat a NumPy scalar like an `int`: it takes the dtype of the other operand."""
    return unknown_size() if isinstance(value, Record) and _is_numpy(value) else value


def _on_numbers(symbol: str, a: Value, b: Value) -> Value:
    function = _function(_BINARY[symbol])
    try:
        if isinstance(a, int | float) and isinstance(b, int | float):
            too_big = max(abs(a), abs(b)) > 2**_MAX_BITS
            too_big |= symbol in ("**", "<<") and b > _MAX_BITS
            result = UNKNOWN if too_big else function(a, b)
            return result if isinstance(result, int | float) else UNKNOWN
        if symbol == "/" or not (is_dim(a) and is_dim(b)):
            return ANY_FLOAT
        if symbol == "**" and isinstance(b, int):
            return ANY_FLOAT if b < 0 else product([a] * b) if b < MAX_DEGREE else unknown_size()
        return function(a, b) if symbol in ("+", "-", "*", "//", "%") else unknown_size()
    except (ArithmeticError, ShapeError, TypeError, ValueError):
        return UNKNOWN


def unary(frame: Frame, symbol: str, value: Value) -> Value:
    if symbol == "not":
        answer, predicate = truth(value)
        return Predicate(predicate.if_false, predicate.if_true) if answer is None else not answer
    value = non_none(value)
    if _is_tensor(value):
        return apply_op(frame, _function(_UNARY[symbol]), value)
    if symbol == "~" or not _is_number(value):
        return UNKNOWN
    return -value if symbol == "-" and not isinstance(value, Unknown) else value


def truth(value: Value) -> tuple[bool | None, Predicate]:
    """Return a value's truth, or None if unknown, and the equalities that each outcome implies."""
    if isinstance(value, Predicate):
        return None, value
    if value is None or isinstance(value, int | float | str):
        return bool(value), Predicate()
    if is_dim(value):
        return None if sign_of(value - 1) != 1 else True, Predicate(if_false=((value, 0),))
    return bool(value.items) if isinstance(value, FixedSeq) else None, Predicate()


def compare(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    if symbol in ("is not", "not in"):
        return unary(frame, "not", compare(frame, "is" if symbol == "is not" else "in", a, b))
    if symbol == "is":
        if b is None and not isinstance(a, Unknown | UnionValue):
            return a is None
        return a is b if isinstance(a, bool) and isinstance(b, bool) else ANY_BOOL
    if symbol == "in":
        return ANY_BOOL
    if _is_tensor(non_none(a)) or _is_tensor(non_none(b)):
        if None in (a, b):
            return ANY_BOOL
        return _on_tensors(frame, _COMPARISONS[symbol], _scalar(non_none(a)), _scalar(non_none(b)))
    if symbol == "!=" and (equal := compare(frame, "==", a, b)) is not UNKNOWN:
        return unary(frame, "not", equal)
    if is_dim(a) and is_dim(b):
        return _compare_sizes(symbol, frame.state.size(a), frame.state.size(b))
    if symbol == "==" and isinstance(a, FixedSeq) and isinstance(b, FixedSeq):
        if len(a.items) != len(b.items):
            return False
        pairs = zip(a.items, b.items, strict=True)
        return conjunction([compare(frame, "==", *pair) for pair in pairs])
    if symbol == "==" and isinstance(a, str) and isinstance(b, str):
        return a == b
    return UNKNOWN


def _compare_sizes(symbol: str, a: Dim, b: Dim) -> Value:
    if symbol == "==":
        if a == b or sign_of(a - b - 1) == 1 or sign_of(b - a - 1) == 1:
            return a == b
        return Predicate(if_true=((a, b),))
    slack = {">=": a - b, ">": a - b - 1, "<=": b - a, "<": b - a - 1}[symbol]
    return True if sign_of(slack) == 1 else False if sign_of(-slack - 1) == 1 else ANY_BOOL


def conjunction(values: list[Value]) -> Value:
    answers = [truth(value) for value in values]
    if any(answer is False for answer, _ in answers):
        return False
    predicates = [predicate for answer, predicate in answers if answer is None]
    if len(predicates) == 1:
        return predicates[0]
    equalities = tuple(pair for predicate in predicates for pair in predicate.if_true)
    return Predicate(equalities) if predicates else True
