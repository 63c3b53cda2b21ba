"""Strict broadcasting: only a literal 1 or a `#name` expands, and no axis appears by accident."""

from collections import Counter
from itertools import combinations, islice

from tfdsl.context import context
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.evidence import doubt
from tfdsl.shapes.relations import has_value, more_specific, same
from tfdsl.shapes.sizes import Dim, Expr, Shape, is_loose, unknown_size
from tfdsl.shapes.text import format_size, show, show_all

# The most ways to place a shape among 8 axes (8 choose 4).
_MAX_PLACEMENTS = 70


def full_size(dim: Dim) -> Dim:
    """Return `n` for `#n`, and any other size unchanged."""
    symbol = dim.symbol if isinstance(dim, Expr) else None
    return dim if symbol is None or symbol.broadcasts_to is None else symbol.broadcasts_to


def _may_be_one(dim: Dim) -> bool:
    """Whether `dim` is a size that the plugin could not infer, and so might be a literal 1."""
    return isinstance(dim, Expr) and any(
        s.loose and not s.awaited and s.value is None and not s.unlike for s in dim.symbols
    )


def _broadcast_size(a: Dim, b: Dim) -> Dim | None:
    if a == b:
        return more_specific(a, b) if same(a, b) else None
    if b == 1:
        return a
    if a == 1:
        return b
    if _may_be_one(a) and _may_be_one(b):
        doubt(f"the sizes {format_size(a)} and {format_size(b)} broadcast", a, b)
        return unknown_size()
    left, right = full_size(a), full_size(b)
    if same(left, right):
        return a if left != a and right != b else more_specific(left, right)
    for one, other in ((a, b), (b, a)):
        # An unannotated size that is 1 in this call broadcasts, as it would outside a trace.
        if is_loose(one) and has_value(one) and same(one, 1):
            return other
    return None


def broadcasts_to(dim: Dim, target: Dim) -> bool:
    if target == 1:
        return dim == 1 or (is_loose(dim) and same(dim, 1))
    return _broadcast_size(dim, target) is not None


def broadcast(doing: str, *shapes: Shape) -> Shape:
    """The shape of an elementwise result. `doing` completes "Cannot ...", as in "add"."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and (shape != result or context.static):
            try:
                result = broadcast_pair(result, shape)
            except ShapeError as error:
                message = f"Cannot {doing} {show_all(shapes)}: {error.message}"
                raise ShapeError(message, error.hint) from None
    return result


def broadcast_pair(a: Shape, b: Shape) -> Shape:
    """Broadcast two shapes. An error states only the reason, and the caller adds the context."""
    high, low = (a, b) if len(a) >= len(b) else (b, a)
    extra = len(high) - len(low)
    sizes = []
    for axis in range(-len(low), 0):
        size = _broadcast_size(a[axis], b[axis])
        if size is None:
            raise ShapeError(
                f"the sizes {a[axis]} and {b[axis]} differ on axis {axis}", _advice(high, low)
            )
        sizes.append(size)
    result = (*high[:extra], *sizes)
    if extra and not all(map(broadcasts_to, low, high[extra:])):
        raise ShapeError(
            f"the result would be {show(result)}, which is the shape of neither",
            f"Drop the axis of size 1 from {show(high)}, or give {show(low)} the same axes. "
            f"If {show(result)} is meant, index {show(low)} with [{', '.join(['None'] * extra)}].",
        )
    return result


def _advice(high: Shape, low: Shape) -> str | None:
    if len(high) == len(low):
        if Counter(high) == Counter(low):
            return "The axes are in a different order. Is a transpose missing?"
        return None
    # A "b t" mask fits "b t t" scores in two ways, and only the user knows which axis is meant.
    options: dict[Shape, str] = {}
    for positions in islice(combinations(range(len(high)), len(low)), _MAX_PLACEMENTS):
        if all(size in (high[i], 1) for i, size in zip(positions, low, strict=True)):
            sizes = dict(zip(positions, low, strict=True))
            index = ", ".join(":" if i in sizes else "None" for i in range(len(high)))
            options.setdefault(tuple(sizes.get(i, 1) for i in range(len(high))), f"[{index}]")
    if not options:
        return None
    forms = " or ".join(options.values())
    if len(options) > 1:
        forms = " or ".join(f"{index} for {show(shape)}" for shape, index in options.items())
        forms += " (attention's keys are the last axis)"
    return (
        f"Axes line up from the right. Index {show(low)} with {forms}, "
        "or pass keepdims=True to the reduction that made it."
    )


def check_broadcasts_to(doing: str, shape: Shape, target: Shape) -> None:
    """Raise unless `shape` broadcasts to `target`. `doing` follows "Cannot" and names both."""
    if len(shape) > len(target):
        raise ShapeError(f"Cannot {doing}: {show(shape)} has more axes than {show(target)}")
    for axis in range(-len(shape), 0):
        if not broadcasts_to(shape[axis], target[axis]):
            raise ShapeError(
                f"Cannot {doing}: the sizes {shape[axis]} and {target[axis]} differ on axis {axis}",
                _advice(target, shape),
            )
