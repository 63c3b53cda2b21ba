"""Tests identities between sizes by substituting large primes, assuming exact divisions."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

from tfdsl.shapes.sizes import Dim, Symbol, evaluate, floors_of, symbols_of

# Larger than any literal size that a symbol is likely to be compared with.
_FIRST_CANDIDATE = 1_000_003


@cache
def _prime(index: int) -> int:
    candidate = _FIRST_CANDIDATE + 10_006 * index * index
    while any(candidate % divisor == 0 for divisor in range(3, int(candidate**0.5) + 1, 2)):
        candidate += 2
    return candidate


def _primes_for(dims: Sequence[Dim]) -> dict[Symbol, int]:
    return {symbol: _prime(i) for i, symbol in enumerate(symbols_of(dims))}


def generic_values(dims: Sequence[Dim]) -> list[int]:
    """Pick values for `dims` that share no factors except those that make their divisions exact."""
    values = _primes_for(dims)
    floors = floors_of(dims)
    # Constant divisors go first: a symbolic divisor needs its final value before it scales others.
    for floor in sorted(floors, key=lambda floor: not isinstance(floor.denominator, int)):
        factor = abs(evaluate(floor.denominator, values.__getitem__, _divide)) or 1
        for symbol in symbols_of([floor.numerator]):
            if symbol not in symbols_of([floor.denominator]):
                values[symbol] *= factor
    return [evaluate(dim, values.__getitem__, _divide) for dim in dims]


def _divide(numerator: int, denominator: int) -> int:
    return numerator // (denominator or 1)


def equal_when_exact(a: Dim, b: Dim) -> bool:
    """Whether `a == b` given exact divisions: `h` and `2*(h//2)`, or `(h+1)//2` and `h//2`."""
    if not floors_of((a, b)):
        return False
    left, right = generic_values((a, b))
    if left == right:
        return True
    values = {symbol: Fraction(prime) for symbol, prime in _primes_for((a, b)).items()}
    try:
        return bool(evaluate(a - b, values.__getitem__, operator.truediv) == 0)
    except ZeroDivisionError:
        return False
