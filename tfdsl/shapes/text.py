"""Formatting of shapes and counts for error messages."""

from collections.abc import Iterable

from tfdsl.shapes.sizes import Dim, Expr, PackSlot, Shape, symbols_of
from tfdsl.shapes.unranked import UNRANKED


def _slot(dim: Dim) -> PackSlot | None:
    symbol = dim.symbol if isinstance(dim, Expr) else None
    return symbol.pack if symbol else None


def _whole_pack(shape: Shape) -> PackSlot | None:
    """The `*name` that `shape` starts with, if all of its axes are there and in order."""
    first = _slot(shape[0])
    if first is None:
        return None
    expected = [PackSlot(first.name, i, first.length) for i in range(first.length)]
    return first if [_slot(dim) for dim in shape[: first.length]] == expected else None


def format_size(dim: Dim) -> str:
    return "_" if any(symbol.name == "_" for symbol in symbols_of([dim])) else str(dim)


def show(shape: Shape) -> str:
    """Format a shape as a quoted shape string."""
    if shape is UNRANKED:
        return '"..."'
    words = []
    while shape:
        pack = _whole_pack(shape)
        words.append(pack.name if pack else format_size(shape[0]))
        shape = shape[pack.length if pack else 1 :]
    return f'"{" ".join(words)}"'


def join_with_and(items: Iterable[object]) -> str:
    """Join items as `a, b and c`."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def show_all(shapes: Iterable[Shape]) -> str:
    return join_with_and(map(show, shapes))


def format_rank(rank: int) -> str:
    return "1 axis" if rank == 1 else f"{rank} axes"
