"""The sign of a symbolic index, slice bound or step, which says from which end it counts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from tfdsl.shapes.relations import decide, has_value
from tfdsl.shapes.sizes import MAX_DEGREE, Atom, Dim, Expr, Floor, evaluate

_LARGE = 1_000_003


def is_negative(dim: Dim) -> bool:
    """Whether `dim` counts from the end.

    In a trace its value decides, under a guard. With no value, this is the sign that it has for
    large sizes, and the caller must demand that sign with `at_most`.
    """
    return not decide(dim, exact=False) if has_value(dim) else is_eventually_negative(dim)


def is_eventually_negative(dim: Dim) -> bool:
    """Whether `dim` is negative once all its names are large, whichever of them is the largest.

    `1-k`, `r-k*r` and `-(k%r)` are. `k-1` is not, and nor is `t-k*r`, since `t` may be the largest.
    """
    if isinstance(dim, int):
        return dim < 0
    if _negative_terms_dominate(dim):
        return True
    # Terms with divisions can cancel, as in `k//2-k`, which only their values show.
    samples = list(_large_values(dim))
    return bool(samples) and min(samples) < 0 and max(samples) <= 0


def _is_negative_quotient(atom: Atom) -> bool:
    return isinstance(atom, Floor) and (
        is_eventually_negative(atom.numerator) != is_eventually_negative(atom.denominator)
    )


def _negative_terms_dominate(dim: Expr) -> bool:
    """Whether each positive term is a proper factor of a negative one, as `r` is of `-k*r`."""
    positive: list[Counter[Atom]] = []
    negative: list[Counter[Atom]] = []
    for monomial, coefficient in dim.terms:
        flips = (coefficient < 0) + sum(map(_is_negative_quotient, monomial))
        (negative if flips % 2 else positive).append(Counter(monomial))
    return all(any(term < other for other in negative) for term in positive)


def _large_values(dim: Expr) -> Iterator[int]:
    """Evaluate `dim` with each name in turn far above the others, at an odd and an even value."""
    large = {symbol: _LARGE + 1009 * i for i, symbol in enumerate(dim.symbols)}
    for symbol in dim.symbols:
        for parity in (0, 1):
            values = large | {symbol: _LARGE ** (MAX_DEGREE + 1) + parity}
            with suppress(ZeroDivisionError):
                yield evaluate(dim, values.__getitem__)
