"""The rule for functions applied in order: each must be able to take what the last one gives."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

from tfdsl.context import context
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import ShapeError, UndecidedError
from tfdsl.shapes.grammar import Axis, Pattern, parse
from tfdsl.shapes.sizes import Dim, Shape, is_loose, symbols_of, unknown_size
from tfdsl.shapes.text import show

_ANY_SHAPE = parse("...")


class Link(NamedTuple):
    """What the annotations of a function of one tensor say. By default, nothing."""

    # For messages, such as `layer [2] (Dense)`.
    name: str
    takes: Pattern = _ANY_SHAPE
    gives: Pattern = _ANY_SHAPE
    # The names in those patterns that are known before the call, such as a layer's dims.
    binding: Binding | None = None


def check_chain(links: Sequence[Link], owner: str) -> None:
    """Raise `ShapeError` if no input can pass through all of `links`. `owner` names the chain."""
    # The input has unknown sizes, and each rank in turn. At this rank the axes that the patterns
    # reach from one end never meet those from the other, so no higher rank could behave otherwise.
    shifts = (abs(_width(link, link.takes) - _width(link, link.gives)) for link in links)
    widths = (_width(link, pattern) for link in links for pattern in (link.takes, link.gives))
    top = 2 * (max(widths, default=0) + sum(shifts))
    anything = [tuple(unknown_size() for _ in range(rank)) for rank in range(top + 1)]
    shapes, pending = anything, context.conditions
    try:
        for i, link in enumerate(links):
            results = _possible_results(link, shapes)
            if results == [] and shapes is not anything:
                raise _mismatch(links[i - 1], link, shapes, owner)
            shapes = results or anything
    finally:
        # Sizes that have no value yet are compared when the chain is called.
        context.conditions = pending


def _width(link: Link, pattern: Pattern) -> int:
    packs = link.binding.packs.values() if link.binding else ()
    return len(pattern.axes) + sum(map(len, packs))


def _possible_results(link: Link, shapes: Sequence[Shape]) -> list[Shape] | None:
    """The result for each of `shapes` that `link` can take, or None if a result is unknown."""
    results = []
    for shape in shapes:
        binding = Binding(link.binding)
        with suppress(ShapeError):
            try:
                binding.match(link.takes, shape, Subject(link.name))
                binding.finish()
                result = binding.shape_of(link.gives, lambda name: unknown_size())
            except UndecidedError:
                return None
            if result is None:
                return None
            results.append(tuple(size if _is_known(size) else unknown_size() for size in result))
    return results


def _is_known(size: Dim) -> bool:
    return not is_loose(size) and all(s.broadcasts_to is None for s in symbols_of([size]))


def _mismatch(before: Link, link: Link, shapes: Sequence[Shape], owner: str) -> ShapeError:
    given = show(longest := max(shapes, key=len))
    if any(len(shape) < len(longest) for shape in shapes):
        last = (Axis(None if is_loose(size) else size) for size in dropwhile(is_loose, longest))
        given = str(Pattern((*_ANY_SHAPE.axes, *last), "").renamed({}))
    takes = link.takes.renamed(link.binding.sizes if link.binding else {})
    return ShapeError(f"In {owner}, {link.name} takes {takes}, but {before.name} gives {given}")
