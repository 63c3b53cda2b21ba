"""Shapes that an annotation declares for results, where only running tells the size of a name."""

from collections.abc import Sequence
from typing import Any

from tfdsl.core.build import data_dependent_size
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol
from tfdsl.shapes.unranked import known_axes


def declared_shapes(patterns: Sequence[Any], binding: Binding) -> list[Shape]:
    """Each name that `binding` lacks, and each `_`, is a new size. Call `settle_sizes` after."""
    new: list[Symbol] = []

    def new_size(name: Symbol | None = None) -> Dim:
        new.append(data_dependent_size())
        return new[-1].size

    def shape_of(pattern: Pattern) -> Shape:
        axes = [
            a._replace(size=new_size()) if a.size is None and not a.variadic else a
            for a in pattern.axes
        ]
        shape = binding.shape_of(Pattern(tuple(axes), pattern.text), new_size)
        if shape is None:
            raise ShapeError(f"The rank of {pattern} is unknown", "Give one size for each axis.")
        return shape

    shapes = list(map(shape_of, patterns))
    alone = {size.symbol for shape in shapes for size in shape if isinstance(size, Expr)}
    if not alone.issuperset(new):
        raise ShapeError(
            f"Each new name in {', '.join(map(str, patterns))} must be the whole size of some axis",
            "Its value is read from that axis.",
        )
    return shapes


def settle_sizes(tensors: Sequence[AnyTensor], new: Sequence[Symbol] | None = None) -> None:
    """Have each new size read from the first axis that has it. By default, all of them are new."""
    for x in tensors:
        for axis, size in enumerate(known_axes(x._shape)):
            symbol = size.symbol if isinstance(size, Expr) else None
            if symbol and symbol.source is None and (new is None or symbol in new):
                symbol.source = x, axis
