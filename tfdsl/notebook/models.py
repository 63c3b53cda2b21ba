"""A tree as a table: its layers, their tensors' shapes, and their element counts."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import Structure, container_of, flatten
from tfdsl.notebook.markup import LINE, Markup, tag, truncate_text
from tfdsl.shapes.text import show
from tfdsl.shapes.unranked import UNRANKED

MAX_ROWS = 60


class Row(NamedTuple):
    depth: int
    name: str
    label: str
    shape: str = ""
    # The number of elements in this subtree, or None for a static value or an unknown shape.
    size: int | None = None
    is_leaf: bool = True

    @property
    def cells(self) -> tuple[str, str, str, str]:
        size = "" if self.size is None else f"{self.size:,}"
        return "  " * self.depth + self.name, self.label, self.shape, size


def _leaf_row(depth: int, name: str, leaf: Any) -> Row:
    if isinstance(leaf, np.ndarray):
        return Row(depth, name, f"array of {leaf.dtype}", show(leaf.shape), leaf.size)
    if not isinstance(leaf, Tensor):
        return Row(depth, name, truncate_text(getattr(leaf, "__name__", None) or repr(leaf), 40))
    is_known = leaf._shape is not UNRANKED and all(isinstance(n, int) for n in leaf._shape)
    size = math.prod(leaf.shape) if is_known else None
    return Row(depth, name, str(leaf._dtype), truncate_text(show(leaf._shape)), size)


def _rows(structure: Structure, leaves: Iterator[Any], depth: int, name: str) -> list[Row]:
    if structure is None:
        return [_leaf_row(depth, name, next(leaves))]
    cls, keys, children = structure
    steps = (
        truncate_text(step.removeprefix("."), 40)
        for step in container_of(structure).steps(keys, len(children))
    )
    below = [
        row
        for step, child in zip(steps, children, strict=True)
        for row in _rows(child, leaves, depth + 1, step)
    ]
    size = sum(row.size or 0 for row in below if row.is_leaf)
    return [Row(depth, name, truncate_text(cls.__name__, 40), size=size, is_leaf=False), *below]


class Table:
    def __init__(self, tree: object) -> None:
        leaves, structure = flatten(tree)
        top, *rows = _rows(structure, iter(leaves), -1, "")
        count = sum(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves)
        unknown = any(row.shape and row.size is None for row in rows)
        self.heading = (
            f"{top.label}: {'at least ' * unknown}{top.size or 0:,} element{'s' * (top.size != 1)} "
            f"in {count:,} tensor{'s' * (count != 1)}"
        )
        # For a large model, show only as many nesting levels as fit in `MAX_ROWS`.
        depths = np.bincount([row.depth for row in rows], minlength=1)
        deepest = max(sum(total <= MAX_ROWS for total in accumulate(depths)) - 1, 0)
        self._rows = [row for row in rows if row.depth <= deepest][:MAX_ROWS]
        left = len(rows) - len(self._rows)
        self.omitted = f"{left:,} more rows. Describe a subtree to see its rows." if left else ""

    def lines(self) -> list[str]:
        cells = [row.cells for row in self._rows]
        a, b, c, d = (max((len(row[i]) for row in cells), default=0) for i in range(4))
        return [
            f"{name:{a}}  {label:{b}}  {shape:{c}}  {size:>{d}}".rstrip()
            for name, label, shape, size in cells
        ]

    def markup(self) -> Markup:
        rows = []
        for row in self._rows:
            style = "padding:1px 14px 1px 0;white-space:pre;border:0;background:none;text-align:"
            sides = ("left", "left", "left", "right")
            columns = (
                tag("td", c, style=style + side) for c, side in zip(row.cells, sides, strict=True)
            )
            look = "" if row.shape else "opacity:.65" if row.is_leaf else "font-weight:600"
            line = f"border-top:1px solid {LINE};" if row.depth == 0 else ""
            rows.append(tag("tr", *columns, style=f"{line}background:none;{look}"))
        return tag(
            "table", *rows, style="border-collapse:collapse;font:inherit;color:inherit;margin:0"
        )
