"""The order of the factors in an axis that was made by merging, which only the plugin tracks.

Rows that were merged as `b`, then `h` have the same count as those merged as `h`, then `b`, but
they are other rows. Splitting or combining them the wrong way mixes examples, and nothing raises.
"""

from itertools import combinations

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, Expr, Shape, exact_quotient, is_loose, product

# An axis with more factors forgets their order, since all subsets of them are compared.
_MAX_FACTORS = 8


def factors_of(dim: Dim) -> Shape:
    return dim.factors if isinstance(dim, Expr) and dim.factors else (dim,)


def merge_sizes(parts: Shape) -> Dim:
    """The product of `parts`, which remembers their order, outermost first."""
    factors = tuple(factor for part in parts for factor in factors_of(part) if factor != 1)
    return _with_factors(product(parts), factors)


def _with_factors(dim: Dim, factors: Shape) -> Dim:
    if isinstance(dim, int):
        return dim
    is_kept = 1 < len(factors) <= _MAX_FACTORS and not any(map(is_loose, factors))
    return Expr(dim.terms, factors) if is_kept else Expr(dim.terms) if dim.factors else dim


def _describe(factors: Shape) -> str:
    return ", then ".join(map(str, factors))


def _is_out_of_order(factors: Shape, outer: Dim) -> bool:
    """Whether `outer` is a product of some of `factors`, but is no outer part of them."""
    prefixes = [product(factors[:count]) for count in range(len(factors) + 1)]
    for count, prefix in enumerate(prefixes[1:]):
        is_within = exact_quotient(outer, prefixes[count]) and exact_quotient(prefix, outer)
        if is_within:
            return False
    subsets = (part for n in range(1, len(factors)) for part in combinations(factors, n))
    return any(product(part) == outer for part in subsets)


def check_same_order(a: Dim, b: Dim) -> None:
    """Raise if two equal sizes were merged from their factors in different orders."""
    left, right = factors_of(a), factors_of(b)
    for one, other in ((left, right), (right, left)):
        if any(_is_out_of_order(one, product(other[:n])) for n in range(1, len(other))):
            raise ShapeError(
                f"One axis of size {a} was merged as {_describe(left)}, "
                f"and the other as {_describe(right)}",
                "Their rows do not correspond. td.repeat puts its count last, td.tile puts it "
                "first, and reshape keeps the order of the axes.",
            )


def order_reshaped(doing: str, old: Shape, new: Shape) -> Shape:
    """Check the axes that a reshape splits, and return `new` with the orders of those it merges."""
    if len(new) == 1:
        # Flattening is the way to mix axes on purpose.
        return (_with_factors(new[0], ()),)
    cuts = [product(new[:count]) for count in range(1, len(new))]
    for axis, dim in enumerate(old):
        factors, before = factors_of(dim), product(old[:axis])
        outers = (exact_quotient(cut, before) for cut in cuts) if len(factors) > 1 else ()
        if any(outer and _is_out_of_order(factors, outer) for outer in outers):
            raise ShapeError(
                f"{doing}: axis {axis} was merged as {_describe(factors)}, "
                "and this splits it in another order",
                "Split it in the same order, and then use permute_dims.",
            )
    pending = [factor for dim in old for factor in factors_of(dim) if factor != 1]
    return tuple(_with_factors(dim, _take_factors(pending, dim)) for dim in new)


def _take_factors(pending: list[Dim], dim: Dim) -> Shape:
    """Remove the leading factors that make up `dim`, splitting the last one if need be."""
    taken: list[Dim] = []
    while dim != 1 and pending:
        if rest := exact_quotient(dim, pending[0]):
            taken.append(pending.pop(0))
            dim = rest
        elif rest := exact_quotient(pending[0], dim):
            pending[0] = rest
            return (*taken, dim)
        else:
            pending.clear()
    return tuple(taken) if dim == 1 else ()
