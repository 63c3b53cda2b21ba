"""Symbolic sizes: polynomials over names and floor divisions, kept in one normal form.

`==` here compares structure. `x.shape` returns the wrapper defined in `symbolic.py`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from attrs import define, field

from tfdsl.context import context
from tfdsl.shapes.errors import ShapeError, UndecidedError

MAX_TERMS = 256
MAX_DEGREE = 32
# TensorFlow gives shapes in 32 bits.
MAX_AXIS = 2**31 - 1

_serials = itertools.count()


class PackSlot(NamedTuple):
    """The position of one axis within a `*name`."""

    name: str
    position: int
    length: int


@define(eq=False)
class Assumptions:
    """The assumptions of one trace. The trace is valid for any call for which the guards hold."""

    guards: dict[Any, bool] = field(factory=dict)
    equalities: dict[Symbol, Dim] = field(factory=dict)
    # All symbolic floats in creation order, and those whose concrete value was used.
    floats: list[Any] = field(factory=list)
    pinned: list[Any] = field(factory=list)
    closed: bool = False


@define(eq=False, repr=False)
class Symbol:
    """One unknown size. Two symbols are the same size only if they are the same object."""

    name: str
    # A loose size has no user-given name, so it may unify with any other size.
    loose: bool = False
    # A variable is a name in a shape string, and unification replaces it.
    variable: bool = False
    # In a trace: the concrete size in the traced call, and where assumptions about it are recorded.
    value: int | None = None
    trace: Assumptions | None = None
    # An awaited size is known only at run time: from a feed, or from the axis that `source` names.
    awaited: bool = False
    source: Any = None
    pack: PackSlot | None = None
    # For `#n`: the size that it equals unless it is 1.
    broadcasts_to: Dim | None = None
    # For a size that changes between loop iterations: its earlier values, which it must not equal.
    unlike: tuple[Dim, ...] = ()
    # For the plugin: whether it is a Python integer, which may be negative, and not a name.
    plain: bool = False
    # For the plugin: the sizes against which this one is a name. Against others it is unproved.
    family: set[Symbol] | None = None
    # For the plugin: a setting's default, and whether it was read from outside the program.
    default: int | None = None
    loaded: bool = False
    # For the plugin: whether its type is `Any`, so that it need not be an integer at all.
    untyped: bool = False
    # For the plugin: where the size became unknown.
    origin: Any = None
    # Whether the axis is sharded across the replicas of a strategy.
    split: bool = False
    key: tuple[str, tuple[int, ...]] = field(init=False)
    size: Expr = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.key = (self.name, (next(_serials),))
        self.size = Expr((((self,), 1),))
        if (self.loose or self.family is not None) and context.evidence is not None:
            self.origin = context.evidence.locate()

    def __repr__(self) -> str:
        return self.name

    @property
    def rigid(self) -> bool:
        return not self.loose and not (self.trace is not None and self.trace.closed)


class Floor:
    """A floor division that the normal form cannot simplify away."""

    __slots__ = ("denominator", "key", "numerator", "symbols")

    def __init__(self, numerator: Dim, denominator: Dim) -> None:
        self.numerator = numerator
        self.denominator = denominator
        self.symbols = symbols_of((numerator, denominator))
        # Sorts after every name, so that products print as `h*(d//h)`.
        self.key = (f"\U0010ffff{self}", tuple(sorted(s.key[1][0] for s in self.symbols)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Floor)
            and self.numerator == other.numerator
            and self.denominator == other.denominator
        )

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"{_parenthesize(self.numerator)}//{_parenthesize(self.denominator)}"


Atom: TypeAlias = Symbol | Floor
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Expr:
    """A size that is not a plain integer. Arithmetic returns an `int` whenever it can."""

    __slots__ = ("_hash", "factors", "symbol", "symbols", "terms")

    def __init__(self, terms: Terms, factors: Shape = ()) -> None:
        self.terms = terms
        # The order in which an axis was merged, which equality ignores. See `ordering.py`.
        self.factors = factors
        self._hash = hash(terms)
        found: list[Symbol] = []
        for monomial, _ in terms:
            for atom in monomial:
                found += (atom,) if isinstance(atom, Symbol) else atom.symbols
        self.symbols: tuple[Symbol, ...] = tuple(dict.fromkeys(found))
        only = self.atom
        # Set if the expression is just one symbol.
        self.symbol = only if isinstance(only, Symbol) else None

    @property
    def atom(self) -> Atom | None:
        """The single symbol or division that makes up the whole expression, or None."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _collect((*self.terms, *_terms(other)))

    __radd__ = __add__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self is other else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        if type(other) is int and other:
            return Expr(tuple([(m, c * other) for m, c in self.terms]))
        return _collect(
            (tuple(sorted(m + n, key=_atom_key)), c * d)
            for m, c in self.terms
            for n, d in _terms(other)
        )

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            bare = len(monomial) == abs(coefficient) == 1 and (coefficient > 0 or bool(text))
            factors = [f"({a})" if isinstance(a, Floor) and not bare else str(a) for a in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += ("-" if coefficient < 0 else "+" if text else "") + "*".join(factors)
        return text


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

_atom_key = operator.attrgetter("key")


def _parenthesize(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or dim.symbol else f"({dim})"


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else (((), dim),)


def _term_key(term: tuple[Monomial, int]) -> tuple[int, list[Any]]:
    return -len(term[0]), [atom.key for atom in term[0]]


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = sorted((term for term in total.items() if term[1]), key=_term_key)
    if not kept or not kept[0][0]:
        return total.get((), 0)
    if len(kept) > MAX_TERMS or len(kept[0][0]) > MAX_DEGREE:
        raise UndecidedError(
            f"A size must have at most {MAX_TERMS} terms, each of at most {MAX_DEGREE} names"
        )
    return Expr(tuple(kept))


def _remove_factors(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def exact_quotient(numerator: Dim, denominator: Dim) -> Dim | None:
    """The quotient as polynomials, or None if there is a remainder."""
    if denominator == 0:
        return None
    lead, scale = _terms(denominator)[0]
    quotient: Dim = 0
    while numerator != 0:
        monomial, coefficient = _terms(numerator)[0]
        rest = _remove_factors(monomial, lead)
        if rest is None or coefficient % scale:
            return None
        step = _collect([(rest, coefficient // scale)])
        quotient += step
        numerator -= step * denominator
    return quotient


def _divide(numerator: Dim, denominator: Dim) -> Dim:
    if denominator == 0:
        raise ShapeError(f"Cannot divide the size {numerator} by zero")
    if isinstance(denominator, int):
        if denominator < 0:
            return _divide_by_number(-numerator, -denominator)
        return _divide_by_number(numerator, denominator)
    quotient = exact_quotient(numerator, denominator)
    if quotient is not None:
        return quotient
    for atom in denominator.terms[0][0]:
        common = Expr((((atom,), 1),))
        top, bottom = exact_quotient(numerator, common), exact_quotient(denominator, common)
        if top is not None and bottom is not None:
            return top // bottom
    return Expr((((Floor(numerator, denominator),), 1),))


def _divide_by_number(numerator: Dim, denominator: int) -> Dim:
    whole = _collect((m, c // denominator) for m, c in _terms(numerator))
    rest = numerator - whole * denominator
    if isinstance(rest, int):
        return whole
    common = math.gcd(denominator, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + _collect((m, c // common) for m, c in rest.terms) // (denominator // common)
    for monomial, coefficient in rest.terms:
        inner = monomial[0] if len(monomial) == coefficient == 1 else None
        if isinstance(inner, Floor) and isinstance(inner.denominator, int):
            # (a//m + b)//n is (a + b*m)//(m*n), so two halvings equal one quartering.
            others = rest - Expr(((monomial, 1),))
            merged = inner.numerator + others * inner.denominator
            return whole + merged // (inner.denominator * denominator)
    return whole + Expr((((Floor(rest, denominator),), 1),))


def symbols_of(dims: Iterable[Dim]) -> tuple[Symbol, ...]:
    return tuple({s: None for dim in dims if type(dim) is Expr for s in dim.symbols})


def floors_of(dims: Iterable[Dim]) -> list[Floor]:
    """Every division in `dims`, inner ones first."""
    found: list[Floor] = []
    for dim in dims:
        for monomial, _ in _terms(dim):
            for atom in monomial:
                if isinstance(atom, Floor):
                    found += [*floors_of((atom.numerator, atom.denominator)), atom]
    return list(dict.fromkeys(found))


def evaluate(
    dim: Dim,
    value_of: Callable[[Symbol], Any],
    divide: Callable[[Any, Any], Any] = operator.floordiv,
) -> Any:
    """Compute `dim` in whatever arithmetic `value_of` returns: ints, sizes or graph tensors."""
    if isinstance(dim, int):
        return dim
    total: Any = None
    for monomial, coefficient in dim.terms:
        term: Any = coefficient if coefficient != 1 or not monomial else None
        for atom in monomial:
            if isinstance(atom, Symbol):
                factor = value_of(atom)
            else:
                factor = divide(
                    evaluate(atom.numerator, value_of, divide),
                    evaluate(atom.denominator, value_of, divide),
                )
            term = factor if term is None else term * factor
        total = term if total is None else total + term
    return total


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    if isinstance(dim, int):
        return dim
    if dim.symbol is not None:
        return values.get(dim.symbol, dim)
    if not any(s in values for s in dim.symbols):
        return dim
    try:
        result: Dim = evaluate(dim, lambda s: values.get(s, s.size))
    except ZeroDivisionError:
        raise ShapeError(f"The size {dim} divides by zero") from None
    return result


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def magnitude(dim: Dim) -> Dim:
    """A polynomial that is at least as large as any intermediate value in computing `dim`."""
    return sum(
        abs(coefficient)
        * product(a.size if isinstance(a, Symbol) else magnitude(a.numerator) for a in monomial)
        for monomial, coefficient in _terms(dim)
    )


def bound_of(dim: Dim) -> int:
    """An upper bound on `magnitude(dim)`, given that no axis has over `MAX_AXIS` elements."""
    return int(evaluate(magnitude(dim), lambda symbol: MAX_AXIS))


def is_loose(dim: Dim) -> bool:
    return isinstance(dim, Expr) and not all(s.rigid for s in dim.symbols)


def next_serial() -> int:
    """Return a number above the serial of every symbol so far, and below that of any later one."""
    return next(_serials)


def unknown_size() -> Expr:
    """Create a fresh anonymous size, which may unify with any other."""
    return Symbol("_", loose=True).size


def new_pack(name: str, length: int, **traits: Any) -> tuple[Symbol, ...]:
    """Expand a `*name` to one symbol per axis, so that shape rules never see a variadic axis."""
    label = name.lstrip("*")
    return tuple(
        Symbol(f"{label}[{i}]", pack=PackSlot(name, i, length), **traits) for i in range(length)
    )
