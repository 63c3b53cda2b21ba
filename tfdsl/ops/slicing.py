"""The shape rules for indexing one axis with an integer or a slice.

Literal bounds on a literal size are clamped, as in NumPy. If either is symbolic, the bound must be
in range, so that `x[:t]` has size `t`. A bound with no value must also have the sign that it has
for large sizes, so `x[:-k]` fails a run in which `k` is 0.
"""

from __future__ import annotations

from typing import Any

from tfdsl.core.tensor import Tensor
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, decide, has_value
from tfdsl.shapes.signs import is_eventually_negative, is_negative
from tfdsl.shapes.sizes import Dim, Expr, Shape, unknown_size
from tfdsl.shapes.symbolic import as_dim
from tfdsl.shapes.text import show

# A slice as `(low, high, step)`, with bounds in `[0, size]`. A negative step starts from `high`.
Span = tuple[Dim, Dim, Dim]


def _is_concrete(*dims: Dim) -> bool:
    """Whether these would be plain integers outside a trace, and so must behave like them."""
    return all(
        s.loose and s.value is not None for d in dims if isinstance(d, Expr) for s in d.symbols
    )


def _is_unknown_to_plugin(dim: Dim) -> bool:
    """Whether `dim` has a value at run time that the plugin does not know, not even its sign."""
    return isinstance(dim, Expr) and any(
        s.loose and not s.awaited and s.value is None for s in dim.symbols
    )


def _is_in_range(index: Dim, size: Dim) -> bool:
    if _is_unknown_to_plugin(index):
        return True
    if is_negative(index):
        return at_most(index, -1) and at_most(-size, index)
    return at_most(0, index) and at_most(index, size - 1)


def parse_integer(shape: Shape, axis: int, value: Any) -> Dim:
    """Check an integer index, and make it non-negative."""
    index, size = as_dim(value, "An index"), shape[axis]
    if not _is_in_range(index, size):
        raise ShapeError(
            f"Cannot index axis {axis} of {show(shape)} with {index}: its size is {size}",
            "The last index is -1." if index == size else None,
        )
    return index + size if is_negative(index) else index


def _resolve_bound(bound: Dim, size: Dim, *, backwards: bool) -> Dim | None:
    """The position of a slice bound in `[0, size]`, or None if it is out of range."""
    if has_value(bound) and is_eventually_negative(bound) and decide(bound, exact=True):
        # As in Python, `-0` is the start of the axis.
        bound = 0
    edge = (bound + size if is_negative(bound) else bound) + int(backwards)
    if _is_concrete(bound, size):
        return 0 if not at_most(0, edge) else edge if at_most(edge, size) else size
    if isinstance(bound, int) and edge != 0 and _is_unknown_to_plugin(size):
        return unknown_size()
    if _is_unknown_to_plugin(bound):
        return edge
    signed = at_most(bound, -1) if is_negative(bound) else at_most(0, bound)
    return edge if signed and at_most(0, edge) and at_most(edge, size) else None


def _parse_part(value: Any) -> Dim | None:
    if isinstance(value, Tensor):
        raise TypeError(
            "A slice must be made of integers or sizes (got a tensor).\n"
            "To start at a tensor, use td.dynamic_slice or td.dynamic_update_slice."
        )
    return None if value is None else as_dim(value, "Each part of a slice")


def parse_slice(shape: Shape, axis: int, item: slice) -> Span:
    start, stop, step = parts = [_parse_part(part) for part in (item.start, item.stop, item.step)]
    text = ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
    prefix, size = f"Cannot slice axis {axis} of {show(shape)} with [{text}]", shape[axis]
    step = 1 if step is None else step
    backwards = is_negative(step)
    if not at_most(1, -step if backwards else step):
        raise ShapeError(f"{prefix}: the step must not be zero")

    def edge(bound: Dim | None, default: Dim) -> Dim:
        resolved = default if bound is None else _resolve_bound(bound, size, backwards=backwards)
        if resolved is None:
            raise ShapeError(
                f"{prefix}: {bound} is out of range for the size {size}",
                "Where a size is symbolic, a bound is never clamped.",
            )
        return resolved

    low = edge(stop if backwards else start, 0)
    high = edge(start if backwards else stop, size)
    if not _is_unknown_to_plugin(high - low) and not at_most(low, high):
        if not _is_concrete(low, high):
            raise ShapeError(f"{prefix}: it would have the negative size {high - low}")
        high = low
    return low, high, step


def span_size(span: Span) -> Dim:
    low, high, step = span
    if low == high:
        return 0
    return (high - low - 1) // (-step if is_negative(step) else step) + 1
