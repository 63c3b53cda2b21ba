"""The shapes of NumPy arrays: tfdsl's rules, with NumPy's leniency where the two differ.

NumPy's errors are not `ShapeError`s, so nothing here is unproved. An error is reported only if
NumPy is sure to raise one.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from attrs import evolve

import tfdsl as td
from tfdsl.core.dtypes import ALL_DTYPES, AnyDType, Bool, Float32, Float64, Floating, Int64
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    SymbolicSeq,
    Value,
    all_dims,
    is_dim,
    is_float,
    is_untyped,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.numbers import OPERATORS, is_number, operator_named
from tfdsl.mypy.semantics.rules import apply_rule
from tfdsl.shapes.errors import RuleError, ShapeError
from tfdsl.shapes.sizes import Dim, Shape, exact_quotient, is_loose, product, unknown_size
from tfdsl.shapes.text import show, show_all

DTYPES_BY_NAME = {dtype.name: dtype for dtype in ALL_DTYPES}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def unknown_array(dtype: AnyDType | None = None) -> Array:
    return Array((), dtype, open=True, host=True)


def as_array(value: Value) -> Array:
    """Return the array that NumPy makes of a number, an array or nested lists."""
    if isinstance(value, Array):
        return value.replace(host=True)
    if is_number(value):
        dtype = Bool if isinstance(value, bool) else Int64 if is_dim(value) else Float64
        return Array((), None if value is ANY_FLOAT or is_untyped(value) else dtype, host=True)
    if not isinstance(value, FixedSeq | SymbolicSeq):
        return unknown_array()
    is_fixed = isinstance(value, FixedSeq)
    items = value.items if isinstance(value, FixedSeq) else (value.at(unknown_size()),)
    rows = [row for row in map(as_array, items) if not row.open]
    if items and not rows:
        return unknown_array()
    # The items all have one shape, or NumPy raises.
    length = value.length if isinstance(value, SymbolicSeq) and not is_fixed else len(items)
    dtypes = {as_array(item).dtype for item in items}
    common = Float64 if dtypes == {Int64, Float64} else dtypes.pop() if len(dtypes) == 1 else None
    return Array((length, *(rows[0].shape if rows else ())), common, host=True)


def _is_concrete(*values: Value) -> bool:
    arrays = [value for value in reachable(*values) if isinstance(value, Array)]
    return not any(a.open or not all(isinstance(n, int) for n in a.shape) for a in arrays)


def _as_floats(value: Value) -> Value:
    """Give arrays one dtype, since NumPy promotes them where tfdsl does not."""
    if isinstance(value, FixedSeq):
        return evolve(value, items=tuple(map(_as_floats, value.items)))
    return value.replace(dtype=Float32) if isinstance(value, Array) else value


def by_rule(
    frame: Frame,
    op: Callable[..., Any],
    *operands: Value,
    dtype: AnyDType | None = None,
    agrees: bool = False,
    **options: Value,
) -> Value:
    """Apply one of tfdsl's ops. With `agrees`, NumPy refuses the same numbers as the op does."""
    return _apply(frame, op, Arguments(tuple(map(_as_floats, operands)), options), dtype, agrees)


def _apply(
    frame: Frame, op: Callable[..., Any], arguments: Arguments, dtype: AnyDType | None, agrees: bool
) -> Value:
    try:
        with frame.isolated():
            result = apply_rule(frame, op, arguments)
    except RuleError as error:
        if agrees and isinstance(error, ShapeError) and _is_concrete(*arguments.positional):
            raise
        result = UNKNOWN
    if isinstance(result, FixedSeq):
        return FixedSeq(tuple(evolve(as_array(x), dtype=dtype) for x in result.items), True)
    return as_array(result).replace(dtype=dtype)


def _broadcast_size(shapes: Sequence[Shape], a: Dim, b: Dim) -> Dim:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    if isinstance(a, int) and isinstance(b, int):
        raise ShapeError(f"NumPy cannot broadcast {show_all(shapes)}: the sizes {a} and {b} differ")
    # The other size is either the same or 1.
    return a if isinstance(a, int) else b if isinstance(b, int) else unknown_size()


def broadcast(*values: Value, dtype: AnyDType | None = None) -> Array:
    arrays = [as_array(value) for value in values]
    shapes = [array.shape for array in arrays]
    if any(array.open for array in arrays):
        return unknown_array(dtype)
    shape: Shape = ()
    for other in shapes:
        pairs = zip_longest(shape[::-1], other[::-1], fillvalue=1)
        shape = tuple(_broadcast_size(shapes, a, b) for a, b in pairs)[::-1]
    return Array(shape, dtype, host=True)


def float_dtype(*values: Value) -> AnyDType | None:
    """Return the dtype of arithmetic on arrays of one float dtype. Others may be promoted."""
    dtypes = {getattr(value, "dtype", None) for value in values if not is_number(value)}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    # A float may be a NumPy scalar, which does promote.
    is_plain = all(isinstance(value, Array | int | float) for value in values)
    return dtype if dtype and is_plain and issubclass(dtype, Floating) else None


def _promote(symbol: str, a: Value, b: Value) -> AnyDType | None:
    """Return the dtype of an operator's result, by applying it to empty arrays."""
    samples: list[object] = []
    for value in (a, b):
        dtype = None if is_number(value) else as_array(value).dtype
        # An unknown float may be a NumPy scalar, which promotes where Python's does not.
        if value is ANY_FLOAT or (dtype is None and not is_number(value)):
            return None
        samples.append(np.ones(0, dtype.name) if dtype else 1.0 if is_float(value) else 1)
    try:
        return DTYPES_BY_NAME.get(operator_named(OPERATORS[symbol])(*samples).dtype.name)
    except TypeError:
        return None


def binary(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    dtype = Bool if symbol in _COMPARISONS else _promote(symbol, a, b)
    if symbol != "@":
        return broadcast(a, b, dtype=dtype)
    left, right = as_array(a), as_array(b)
    agrees = max(len(left.shape), len(right.shape)) <= 2
    return by_rule(frame, td.matmul, left, right, dtype=dtype, agrees=agrees)


def reshape(array: Array, sizes: Sequence[Value]) -> Array:
    """NumPy only counts the elements."""
    wanted = [size if is_dim(size) else unknown_size() for size in sizes]
    part = product(size for size in wanted if size != -1)
    total = unknown_size() if array.open else product(array.shape)
    is_counted = isinstance(total, int) and isinstance(part, int) and part > 0
    if is_counted and (total % part if -1 in wanted else total - part):
        doing = f"reshape {show(array.shape)} to {show(tuple(wanted))}"
        raise ShapeError(f"NumPy cannot {doing}: it has {total} elements")
    rest = exact_quotient(total, part)
    rest = unknown_size() if rest is None or is_loose(rest) else rest
    return Array(tuple(rest if size == -1 else size for size in wanted), array.dtype, host=True)


def transpose(frame: Frame, array: Array, axes: Value) -> Value:
    if axes is not None:
        return by_rule(frame, td.permute_dims, array, axes, dtype=array.dtype, agrees=True)
    return unknown_array(array.dtype) if array.open else evolve(array, shape=array.shape[::-1])


def _index_part(part: Value) -> Value:
    if isinstance(part, FixedSeq) and part.mutable and all_dims(part.items):
        return Array((len(part.items),), Int64)
    return part


def index(frame: Frame, array: Array, key: Value) -> Value:
    is_tuple = isinstance(key, FixedSeq) and not key.mutable
    parts = [
        _index_part(part)
        for part in (key.items if isinstance(key, FixedSeq) and is_tuple else (key,))
    ]
    vague = [part for part in parts if isinstance(part, Array) and part.dtype is None]
    if any(part.open or len(part.shape) != 1 for part in vague):
        return unknown_array(array.dtype)
    # An index of unknown dtype may be a mask, which selects any number of rows.
    parts = [Array((unknown_size(),), Int64) if part in vague else part for part in parts]
    arguments = Arguments((array.replace(dtype=Float32), FixedSeq(tuple(parts))))
    evidence = frame.target.evidence
    before, evidence.assumed = evidence.assumed, False
    result = _apply(frame, operator.getitem, arguments, array.dtype, False)
    bounds = [x for p in parts if isinstance(p, slice) for x in (p.start, p.stop) if x is not None]
    is_clamped = bounds and (
        evidence.assumed or not _is_concrete(array) or any(type(x) is not int for x in bounds)
    )
    evidence.assumed |= before
    if not (isinstance(result, Array) and is_clamped):
        return result
    # NumPy clamps a slice that is out of range, so a size that depends on that is unknown.
    whole = [slice(None) if isinstance(part, slice) else part for part in parts]
    arguments = Arguments((arguments.positional[0], FixedSeq(tuple(whole))))
    full = as_array(_apply(frame, operator.getitem, arguments, None, False)).shape

    def size(sliced: Dim, unsliced: Dim) -> Dim:
        is_exact = all(type(x) is int for x in (*bounds, unsliced))
        return sliced if sliced == unsliced or is_exact else unknown_size()

    return evolve(result, shape=tuple(map(size, result.shape, full)))
