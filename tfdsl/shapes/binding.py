"""Unification: solves for the names in a call's shape strings, given the actual shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfdsl.shapes.broadcasting import broadcast_pair, broadcasts_to, full_size
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Axis, Pattern
from tfdsl.shapes.relations import at_most, more_specific, same, same_shape
from tfdsl.shapes.sizes import (
    Dim,
    Expr,
    Shape,
    Symbol,
    exact_quotient,
    floors_of,
    is_loose,
    substitute,
    symbols_of,
    unknown_size,
)
from tfdsl.shapes.text import format_rank, join_with_and, show


class Subject(NamedTuple):
    """How error messages name the value being matched: `Argument "x"` and ` of "step"`."""

    name: str
    owner: str = ""

    def within(self, step: str) -> Subject:
        """Return the subject for a field or an item, with `step` such as `.w` or `[0]`."""
        if self.name.endswith('"'):
            return Subject(f'{self.name[:-1]}{step}"', self.owner)
        return Subject(f'{self.name} at "{step}"', self.owner)

    def __str__(self) -> str:
        return self.name + self.owner


class _Match(NamedTuple):
    subject: Subject
    pattern: Pattern
    shape: Shape
    # True when an integer is matched against `Annotated[Size, "n"]`.
    scalar: bool


def pack_variable(axis: Axis) -> Symbol:
    assert isinstance(axis.size, Expr) and axis.size.symbol is not None
    return axis.size.symbol


def align(pattern: Pattern, shape: Shape) -> list[tuple[Axis, Shape]] | None:
    """Pair each axis of `pattern` with the sizes that it covers. Return None on a rank mismatch."""
    spare = len(shape) - sum(not axis.variadic for axis in pattern.axes)
    if spare < 0 or (spare and not any(axis.variadic for axis in pattern.axes)):
        return None
    pairs, start = [], 0
    for axis in pattern.axes:
        stop = start + (spare if axis.variadic else 1)
        pairs.append((axis, shape[start:stop]))
        start = stop
    return pairs


class Binding:
    """The sizes bound to the names of one call. Call `match` for each shape, then `finish`."""

    def __init__(self, outer: Binding | None = None) -> None:
        self.sizes: dict[Symbol, Dim] = dict(outer.sizes) if outer else {}
        self.packs: dict[Symbol, Shape] = dict(outer.packs) if outer else {}
        # Sizes bound to expressions such as `h*k` whose individual names are still unbound.
        self._compounds: dict[Dim, Dim] = dict(outer._compounds) if outer else {}
        self._origins: dict[Symbol, Subject] = {}
        self._deferred: list[tuple[_Match, Axis, Shape]] = []

    def match(
        self, pattern: Pattern, shape: Shape, subject: Subject, *, scalar: bool = False
    ) -> None:
        match = _Match(subject, pattern, shape, scalar)
        pairs = align(pattern, shape)
        if pairs is None:
            fixed = sum(not axis.variadic for axis in pattern.axes)
            least = "at least " if fixed < len(pattern.axes) else ""
            raise self._error(match, f"it needs {least}{format_rank(fixed)}")
        for axis, sizes in pairs:
            if axis.size is not None and (
                axis.broadcastable or not self._unify(match, axis, sizes)
            ):
                self._deferred.append((match, axis, sizes))

    def attribute_to(self, subject: Subject) -> None:
        """Attribute all sizes bound so far to `subject` in error messages."""
        self._origins = dict.fromkeys(self.sizes, subject)

    def finish(self) -> None:
        """Match the deferred axes: expressions whose names were bound later, then each `#name`."""
        deferred, self._deferred = self._deferred, []
        plain = self._retry([item for item in deferred if not item[1].broadcastable])
        flexible = [item for item in deferred if item[1].broadcastable]
        self._broadcast_packs([item for item in flexible if item[1].variadic])
        full = [(m, a, (full_size(s[0]),)) for m, a, s in flexible if not a.variadic and s != (1,)]
        for match, axis, (size,) in self._retry(plain + full):
            assert axis.size is not None
            expected = self._compounds.setdefault(substitute(axis.size, self.sizes), size)
            if not same(expected, size):
                raise self._error(match, f"{axis.size} is {expected} elsewhere, not {size}")
        for _, axis, _ in flexible:
            if isinstance(axis.size, Expr) and axis.size.symbol and not axis.variadic:
                self.sizes.setdefault(axis.size.symbol, 1)

    def _retry(self, items: list[tuple[_Match, Axis, Shape]]) -> list[tuple[_Match, Axis, Shape]]:
        while len(left := [item for item in items if not self._unify(*item)]) < len(items):
            items = left
        return items

    def _broadcast_packs(self, items: list[tuple[_Match, Axis, Shape]]) -> None:
        fixed = set(self.packs)
        for match, axis, sizes in items:
            name = pack_variable(axis)
            known = self.packs.setdefault(name, sizes)
            fits = len(sizes) <= len(known) and all(map(broadcasts_to, sizes[::-1], known[::-1]))
            if name not in fixed:
                try:
                    self.packs[name], fits = broadcast_pair(known, sizes), True
                except ShapeError:
                    fits = False
            if not fits:
                raise self._error(match, f"{show(sizes)} does not broadcast to {show(known)}")

    def _unify(self, match: _Match, axis: Axis, sizes: Shape) -> bool:
        """Bind or check one axis. Return False if too few of its names are bound yet."""
        assert axis.size is not None
        if axis.variadic:
            name = pack_variable(axis)
            known = self.packs.setdefault(name, sizes)
            self._origins.setdefault(name, match.subject)
            if not same_shape(known, sizes):
                reason = f"{name} is {show(known)}{self._origin(name, match)}, not {show(sizes)}"
                raise self._error(match, reason)
            self.packs[name] = tuple(map(more_specific, known, sizes))
            return True
        (size,) = sizes
        word = axis.size.symbol if isinstance(axis.size, Expr) else None
        if word is not None and word.variable and word not in self.sizes:
            self.sizes[word], self._origins[word] = size, match.subject
            return True
        expected = substitute(axis.size, self.sizes)
        free = [symbol for symbol in symbols_of([expected]) if symbol.variable]
        if free:
            return len(free) == 1 and self._solve(match, axis.size, free[0], size)
        if not same(expected, size):
            raise self._error(match, self._difference(match, axis.size, expected, size))
        if word is not None and word.variable and (is_loose(expected) or expected == size):
            self.sizes[word] = more_specific(expected, size)
        return True

    def _solve(self, match: _Match, word: Dim, name: Symbol, size: Dim) -> bool:
        """Solve `slope*name + offset == size`."""
        expected = substitute(word, self.sizes)
        if any(name in floor.symbols for floor in floors_of([expected])):
            return False
        offset = substitute(expected, {name: 0})
        slope = exact_quotient(expected - offset, name.size)
        if slope is None or name in symbols_of([slope]):
            return False
        solution = (size - offset) // slope
        if not (at_most(0, solution) and same(slope * solution + offset, size)):
            raise self._error(match, f"no size {name} makes {expected} equal {size}")
        self.sizes[name], self._origins[name] = solution, match.subject
        return True

    def _origin(self, name: Symbol, match: _Match) -> str:
        origin = self._origins.get(name)
        if origin is None or origin == match.subject:
            return ""
        return f" (from {origin.name[0].lower()}{origin.name[1:]})"

    def _difference(self, match: _Match, word: Dim, expected: Dim, size: Dim) -> str:
        if str(expected) == str(size):
            return f"these are two different sizes, both named {size}"
        names = [s for s in symbols_of([word]) if s.variable and str(self.sizes[s]) != s.name]
        known = [f"{name} is {self.sizes[name]}{self._origin(name, match)}" for name in names]
        differ = f"the sizes {expected} and {size} differ"
        return f"{join_with_and(known)}, and {differ}" if known else differ

    def _error(self, match: _Match, reason: str) -> ShapeError:
        if match.scalar:
            wanted = f"must be the size {match.pattern.text} (got {match.shape[0]})"
            return ShapeError(f"{match.subject} {wanted}: {reason}")
        wanted = f"must have shape {match.pattern} (got {show(match.shape)})"
        return ShapeError(f"{match.subject} {wanted}: {reason}", self._advice(match))

    def _advice(self, match: _Match) -> str | None:
        if any(axis.size is None or axis.variadic for axis in match.pattern.axes):
            return None
        wanted = [substitute(axis.size or 0, self.sizes) for axis in match.pattern.axes]
        words, given = [str(dim) for dim in wanted], [str(dim) for dim in match.shape]
        if words != given and sorted(words) == sorted(given):
            return "The axes are in a different order. Is a transpose missing?"
        gaps = [i for i in range(len(words)) if [*words[:i], *words[i + 1 :]] == given]
        if flexible := [i for i in gaps if match.pattern.axes[i].broadcastable]:
            options = (
                f"[{':, ' * i}None] to share it along {match.pattern.axes[i].size}"
                for i in flexible
            )
            return f"Index it with {', or '.join(options)}."
        if gaps[:1] == [0]:
            return "Is the batch axis missing? Add it with x[None]."
        if len(given) > len(words) and [word for word in given if word != "1"] == words:
            return "Drop the axis of size 1 with squeeze."
        return None

    def size_of(self, word: Dim, new: Callable[[Symbol], Dim]) -> Dim:
        """Evaluate `word`. `new` is called once for each unbound name, to supply its size."""
        size = substitute(word, self.sizes)
        if size in self._compounds:
            return self._compounds[size]
        for name in symbols_of([size]):
            if name.variable:
                self.sizes[name] = new(name)
        return substitute(word, self.sizes)

    def shape_of(
        self,
        pattern: Pattern,
        new: Callable[[Symbol], Dim],
        new_pack: Callable[[Symbol | None], Shape | None] = lambda name: None,
    ) -> Shape | None:
        """Evaluate `pattern` to a shape, or return None if its rank is unknown."""
        shape: list[Dim] = []
        for axis in pattern.axes:
            if axis.variadic:
                name = None if axis.size is None else pack_variable(axis)
                sizes = self.packs[name] if name in self.packs else new_pack(name)
                if sizes is None:
                    return None
                if name is not None:
                    self.packs[name] = sizes
            else:
                sizes = (unknown_size() if axis.size is None else self.size_of(axis.size, new),)
            shape += map(self._mark_broadcastable, sizes) if axis.broadcastable else sizes
        return tuple(shape)

    @staticmethod
    def _mark_broadcastable(size: Dim) -> Dim:
        return size if size == 1 else Symbol(f"#{size}", broadcasts_to=size).size
