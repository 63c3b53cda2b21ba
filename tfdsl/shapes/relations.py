"""Comparisons of sizes for shape rules: decided symbolically, by traced value, or at run time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfdsl.context import context
from tfdsl.shapes.errors import ShapeError, SuspectError, UndecidedError
from tfdsl.shapes.evidence import doubt, note_assumption, note_mismatch
from tfdsl.shapes.ordering import check_same_order
from tfdsl.shapes.probe import equal_when_exact
from tfdsl.shapes.sizes import (
    Dim,
    Expr,
    Shape,
    Symbol,
    evaluate,
    exact_quotient,
    floors_of,
    is_loose,
    substitute,
    symbols_of,
)
from tfdsl.shapes.text import format_size, join_with_and


class Claim(NamedTuple):
    """The claim `size == 0` if `exact`, else `size >= 0`."""

    size: Expr
    exact: bool

    def holds(self, value_of: Callable[[Symbol], Any]) -> Any:
        value = evaluate(self.size, value_of)
        return value == 0 if self.exact else value >= 0


class Condition(NamedTuple):
    """A claim to check at run time, once feeds or data determine its sizes."""

    claim: Claim
    message: str


def take_conditions() -> tuple[Condition, ...]:
    """Remove and return the conditions deferred since the last node was built."""
    taken, context.conditions = context.conditions, ()
    return taken


@contextmanager
def static_checking() -> Iterator[None]:
    """Run shape rules for the plugin: `suspect` raises, and deferred conditions are discarded."""
    context.static = True
    try:
        yield
    finally:
        context.static = False
        context.conditions = ()


def suspect(message: str, hint: str | None = None) -> None:
    """Report to the plugin something that is legal at run time, but almost certainly a mistake."""
    if context.static:
        raise SuspectError(message, hint)


def has_value(dim: Dim) -> bool:
    return isinstance(dim, int) or all(s.value is not None for s in dim.symbols)


def peek(dim: Dim) -> int:
    """Return the value in the traced call. No guard is added, so no graph may depend on it."""
    if not has_value(dim):
        names = join_with_and(s for s in symbols_of([dim]) if s.value is None)
        raise UndecidedError(
            f"Cannot use the value of the size {dim}: {names} has no value until the graph runs",
            "Keep it symbolic, with integer arithmetic or as a tensor operand, "
            "or build the expression in a td.function, where sizes have values.",
        )
    try:
        return int(evaluate(dim, lambda symbol: symbol.value))
    except ZeroDivisionError:
        raise ShapeError(f"The size {dim} divides by zero") from None


def decide(size: Dim, *, exact: bool) -> bool:
    """Evaluate `size == 0` if `exact`, else `size >= 0`, and guard the trace on the answer."""
    value = peek(size)
    answer = value == 0 if exact else value >= 0
    if isinstance(size, Expr):
        for symbol in size.symbols:
            if symbol.trace is not None and not symbol.trace.closed:
                symbol.trace.guards[Claim(size, exact)] = answer
    return answer


def value_of(dim: Dim) -> int:
    """Return the concrete value of a size, and specialize the trace to it."""
    value = peek(dim)
    decide(dim - value, exact=True)
    return value


def _decide_or_defer(size: Expr, message: str, *, exact: bool) -> bool:
    if has_value(size):
        return decide(size, exact=exact)
    if any(symbol.awaited for symbol in size.symbols):
        context.conditions += (Condition(Claim(size, exact), message),)
    return True


def solve_for_name(size: Dim) -> tuple[Symbol, Dim] | None:
    """Rewrite `size == 0` as `name == rest`, if some name occurs only as a term `±name`."""
    if isinstance(size, Expr):
        for monomial, coefficient in reversed(size.terms):
            if len(monomial) == abs(coefficient) == 1 and isinstance(monomial[0], Symbol):
                rest = monomial[0].size - size * coefficient
                if monomial[0] not in symbols_of([rest]):
                    return monomial[0], rest
    return None


def assume_equal(a: Dim, b: Dim) -> None:
    """Treat `a` and `b` as the same size for the rest of the trace, after a user's `if a == b:`."""
    solved = solve_for_name(_with_equalities(a - b))
    if solved and solved[0].trace is not None:
        symbol, rest = solved
        assert symbol.trace is not None
        known = symbol.trace.equalities
        known.update({s: substitute(dim, {symbol: rest}) for s, dim in known.items()})
        known[symbol] = rest


def _with_equalities(dim: Dim) -> Dim:
    for symbol in symbols_of([dim]):
        if symbol.trace is not None and symbol.trace.equalities:
            return substitute(dim, symbol.trace.equalities)
    return dim


def names_clash(a: Dim, b: Dim) -> bool:
    """Whether each side has a user-given name that the other lacks."""
    left, right = ({s for s in symbols_of([dim]) if s.rigid} for dim in (a, b))
    return bool(left - right and right - left)


def same(a: Dim, b: Dim) -> bool:
    """Whether a shape rule may treat `a` and `b` as the same size.

    Different names are different sizes. In a trace, a name and a number are compared by value.
    A loose size, and sizes that are equal if their divisions are exact, are checked once known.
    """
    if a == b:
        if type(a) is Expr and a.factors:
            check_same_order(a, b)
        return True
    if context.evidence is not None:
        return _same_statically(a, b, context.evidence.is_zero)
    for symbol in symbols_of((a, b)):
        if symbol.split:
            return _same_sharded(a, b, symbol)
    difference = _with_equalities(a - b)
    if isinstance(difference, int):
        return difference == 0
    is_open = is_loose(difference) or equal_when_exact(a, b)
    if not is_open and (names_clash(a, b) or not has_value(difference)):
        return False
    return _decide_or_defer(difference, f"the sizes {a} and {b} must be equal", exact=True)


def _same_statically(a: Dim, b: Dim, is_zero: Callable[[Dim], bool]) -> bool:
    """`same` for the plugin, which is told of any answer that is not a proof."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    if is_zero(difference):
        return True
    if equal_when_exact(a, b):
        note_assumption()
        return True
    if _differs_in_loop(a, b) or _differs_in_loop(b, a) or not is_undecided(difference):
        note_mismatch(difference)
        return False
    doubt(f"the sizes {format_size(a)} and {format_size(b)} are equal", difference)
    return True


def is_undecided(dim: Dim) -> bool:
    """Whether `dim` has a loose size, or a record's own sizes and others from elsewhere."""
    if isinstance(dim, int):
        return False
    symbols = dim.symbols
    families = [symbol.family for symbol in symbols if symbol.family is not None]
    if is_loose(dim) or (families and not any(family.issuperset(symbols) for family in families)):
        return True
    # A program may rely on a file to hold some number, or one that is the product of others.
    is_relation = any(len(monomial) != 1 for monomial, _ in dim.terms) and sign_of(dim) is None
    if is_relation and any(s.loaded and not s.default for s in symbols):
        return True
    # Options that agree by default may be meant to.
    has_defaults = all(symbol.default for symbol in symbols)
    return has_defaults and evaluate(dim, lambda s: s.default, lambda a, b: a // (b or 1)) == 0


def row_multiple(dim: Dim, sharded: Symbol) -> Dim | None:
    """Return `k` if `dim` is `sharded * k`, else None."""
    quotient = exact_quotient(dim, sharded.size) if dim != 0 else None
    return None if quotient is None or sharded in symbols_of([quotient]) else quotient


def _same_sharded(a: Dim, b: Dim, sharded: Symbol) -> bool:
    left, right = row_multiple(a, sharded), row_multiple(b, sharded)
    if left is not None and right is not None:
        return same(left, right)
    if 1 not in (a, b) and has_value(a - b) and not peek(a - b):
        raise ShapeError(
            f"Cannot treat the sizes {a} and {b} as equal: {sharded} is split among replicas",
            f"Name it {sharded} in the annotation of each argument that has it, and write "
            "x.shape[0] in place of len(x) or a number.",
        )
    return False


def _differs_in_loop(a: Dim, b: Dim) -> bool:
    return isinstance(a, Expr) and a.symbol is not None and b in a.symbol.unlike


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def more_specific(a: Dim, b: Dim) -> Dim:
    """Return the more informative of two sizes that `same` accepted."""
    if a == b:
        return b if type(b) is Expr and b.factors else a
    return min(a, b, key=_vagueness)


def _vagueness(dim: Dim) -> tuple[bool, bool, bool, int]:
    has_family = any(symbol.family is not None for symbol in symbols_of([dim]))
    return is_loose(dim), has_family, isinstance(dim, int), len(str(dim))


def sign_of(dim: Dim) -> int | None:
    """1 if `dim` is never negative, -1 if it is never positive, and None if it may be either."""
    if isinstance(dim, int):
        return 1 if dim >= 0 else -1
    if any(sign_of(f.numerator) != 1 or sign_of(f.denominator) != 1 for f in floors_of([dim])):
        return None
    signs = {1 if coefficient > 0 else -1 for _, coefficient in dim.terms}
    return signs.pop() if len(signs) == 1 else None


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a shape rule may assume `a <= b`. If undecidable now, it is checked once known."""
    slack = b - a
    if isinstance(slack, int):
        return slack >= 0
    if sign_of(slack) == 1:
        return True
    if sign_of(slack + 1) == -1:
        return False
    note_assumption()
    return _decide_or_defer(slack, f"the size {a} must be at most {b}", exact=False)
