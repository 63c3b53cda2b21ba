"""The abstract state at one point of a program: variables, mutable objects and known facts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from attrs import define, evolve, field
from mypy.nodes import Context, Expression, SymbolNode

from tfdsl.mypy.domain.copies import with_item
from tfdsl.mypy.domain.objects import version_of
from tfdsl.mypy.domain.values import (
    DictValue,
    FixedSeq,
    Identity,
    Object,
    Record,
    SymbolicSeq,
    TypedFunction,
    UnionValue,
    Value,
)
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.relations import solve_for_name
from tfdsl.shapes.sizes import (
    Dim,
    Expr,
    Shape,
    Symbol,
    exact_quotient,
    next_serial,
    substitute,
    symbols_of,
)

if TYPE_CHECKING:
    from tfdsl.mypy.adapter.findings import Site

# A variable in one call: the serial of that call's frame, and the variable's node.
Slot: TypeAlias = tuple[int, SymbolNode]


class Fact(NamedTuple):
    """The outcome of a test, which holds until one of its variables is assigned."""

    answer: bool
    test: Expression
    variables: frozenset[SymbolNode]
    # Whether the test is just a variable or a field, which says nothing of any size.
    is_flag: bool


class Draw(NamedTuple):
    # Where it was made, with the calls that led there, and the shape of the sample if it is known.
    sites: tuple[Site, ...]
    shape: Shape | None


@define(eq=False)
class State:
    """`values` and `heap` are changed in place. The other fields are replaced, so copies share."""

    values: dict[Slot, Value] = field(factory=dict)
    # The latest version of each object that has been mutated.
    heap: dict[Identity, Value] = field(factory=dict)
    # The equalities learned from conditions such as `if t == 1:`, and the sizes known to be zero
    # that cannot be solved for a name.
    equal: Mapping[Symbol, Dim] = field(factory=dict)
    zeros: tuple[Expr, ...] = ()
    # The signature's names, and those that `ensure_shape` and annotated variables have added.
    names: Binding = field(factory=Binding)
    facts: Mapping[tuple[int, Hashable], Fact] = field(factory=dict)
    # The branches taken in followed calls without knowing that the call takes them.
    guesses: frozenset[tuple[int, Context, bool]] = frozenset()
    # The draws from each random key, by its derivation.
    draws: Mapping[tuple[Hashable, ...], tuple[Draw, ...]] = field(factory=dict)

    def copy(self) -> State:
        shared = self.equal, self.zeros, self.names, self.facts, self.guesses, self.draws
        return State(dict(self.values), dict(self.heap), *shared)

    def assuming(self, pairs: Iterable[tuple[Dim, Dim]]) -> State:
        state = self.copy()
        for a, b in pairs:
            zero = state.size(a - b)
            if solved := _solve(zero):
                known = {s: substitute(dim, dict([solved])) for s, dim in state.equal.items()}
                state.equal = known | dict([solved])
            elif isinstance(zero, Expr):
                state.zeros += (zero,)
        return state

    def size(self, dim: Dim) -> Dim:
        return substitute(dim, self.equal) if self.equal else dim

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.size, shape)) if self.equal else shape

    def is_zero(self, dim: Dim) -> bool:
        dim = self.size(dim)
        return dim == 0 or any(exact_quotient(dim, self.size(z)) is not None for z in self.zeros)

    def latest(self, value: Value) -> Value:
        """Return the current version of an object. Those that it contains may be out of date."""
        if isinstance(value, Object) and value.identity is not None:
            return self.heap.get(value.identity, value)
        return value

    def snapshot(self, value: Value, within: tuple[Value, ...] = ()) -> Value:
        """Return the current version of an object, and of all that it contains."""
        if not self.heap or not isinstance(value, Object | UnionValue | TypedFunction):
            return value
        value = self.latest(value)
        if any(value is outer for outer in within):
            return value
        within = (*within, value)
        if isinstance(value, FixedSeq):
            items = self._all(value.items, within)
            return value if items is None else version_of(value, evolve(value, items=items))
        if isinstance(value, Record):
            items = self._all(value.fields.values(), within)
            fields = dict(zip(value.fields, items or (), strict=False))
            return value if items is None else version_of(value, evolve(value, fields=fields))
        if isinstance(value, DictValue):
            if (items := self._all((value.rest, *value.entries.values()), within)) is None:
                return value
            entries = dict(zip(value.entries, items[1:], strict=True))
            return version_of(value, evolve(value, entries=entries, rest=items[0]))
        if isinstance(value, SymbolicSeq) and (value.varying or not value.indexed):
            items = self._all((value.item,), within)
            return version_of(value, with_item(value, items[0], next_serial())) if items else value
        if isinstance(value, UnionValue):
            return UnionValue(items) if (items := self._all(value.options, within)) else value
        if isinstance(value, TypedFunction) and (items := self._all(value.bound, within)):
            return evolve(value, bound=items)
        return value

    def _all(self, values: Iterable[Value], within: tuple[Value, ...]) -> tuple[Value, ...] | None:
        """Return the snapshots of `values`, or None if none has changed."""
        pairs = [(value, self.snapshot(value, within)) for value in values]
        return None if all(old is new for old, new in pairs) else tuple(new for _, new in pairs)


def _solve(zero: Dim) -> tuple[Symbol, Dim] | None:
    """Solve `zero == 0` for a name, by preference one about which little is known."""
    for symbol in symbols_of([zero]):
        if symbol.loose or symbol.family is not None:
            for rest in (symbol.size - zero, symbol.size + zero):
                if symbol not in symbols_of([rest]):
                    return symbol, rest
    return solve_for_name(zero)
