"""The shape rule of `reshape`, which only splits and merges neighbouring axes."""

import operator
from itertools import accumulate

from tfdsl.context import context
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.evidence import doubt, note_mismatch
from tfdsl.shapes.ordering import order_reshaped
from tfdsl.shapes.probe import generic_values
from tfdsl.shapes.relations import at_most, decide, has_value, is_undecided, names_clash, same
from tfdsl.shapes.sizes import Dim, Shape, exact_quotient, is_loose, product
from tfdsl.shapes.text import format_size, show


def infer_reshape(old: Shape, wanted: Shape) -> Shape:
    """Check the reshape, and return the new shape with any -1 inferred."""
    doing = f"Cannot reshape {show(old)} to {show(wanted)}"
    new = _infer_size(doing, old, wanted)
    if not same(product(old), product(new)):
        raise ShapeError(f"{doing}: the element counts {product(old)} and {product(new)} differ")
    values = generic_values((*old, *new))
    if 0 in values:
        return new
    for a, a_value in _running_products(old, values[: len(old)]):
        for b, b_value in _running_products(new, values[len(old) :]):
            if a_value % b_value and b_value % a_value and not _divides_by_value(a, b):
                raise ShapeError(
                    f"{doing}: that would mix axes, since neither of {a} and {b} divides the other",
                    _count_advice(old, wanted) or _advice(old, new),
                )
    return order_reshaped(doing, old, new) if context.static else new


def _infer_size(doing: str, old: Shape, wanted: Shape) -> Shape:
    known = [dim for dim in wanted if dim != -1]
    if len(wanted) - len(known) > 1:
        raise ShapeError(f"{doing}: only one size may be -1")
    if not all(at_most(0, dim) for dim in known):
        raise ShapeError(f"{doing}: a size must not be negative, except for one -1")
    if len(known) == len(wanted):
        return wanted
    total, part = product(old), product(known)
    if part == 0:
        raise ShapeError(f"{doing}: -1 is ambiguous when another size is 0")
    if isinstance(total, int) and isinstance(part, int) and total % part:
        raise ShapeError(f"{doing}: {total} elements do not divide by {part}")
    return tuple(total // part if dim == -1 else dim for dim in wanted)


def _running_products(shape: Shape, values: list[int]) -> list[tuple[Dim, int]]:
    """Return the prefix products of `shape`, except the last, which is the element count."""
    sizes = accumulate(shape[:-1], operator.mul)
    return list(zip(sizes, accumulate(values[:-1], operator.mul), strict=True))


def _divides_by_value(a: Dim, b: Dim) -> bool:
    if context.evidence is not None:
        if not is_undecided(a * b):
            note_mismatch(a, b)
            return False
        doubt(f"one of the sizes {format_size(a)} and {format_size(b)} divides the other", a, b)
        return True
    if names_clash(a, b) and not (is_loose(a) or is_loose(b)):
        return False
    if not (has_value(a) and has_value(b)):
        return is_loose(a) or is_loose(b)
    # The sizes come first, so that a zero is found before it divides.
    return any(decide(size, exact=True) for size in (a, b, a % b, b % a))


def _count_advice(old: Shape, wanted: Shape) -> str | None:
    """A hint for `(-1, n)`, where n is not the number of elements in one example."""
    have, want = product(old[1:]), product(wanted[1:])
    if wanted[0] != -1 or not isinstance(have, int) or not isinstance(want, int):
        return None
    return f"Each item of the first axis has {have} elements, not {want}."


def _advice(old: Shape, new: Shape) -> str:
    deliberate = "To mix axes on purpose, flatten first: reshape(reshape(x, (-1,)), shape)."
    order = _merge_order(old, new)
    if order is not None:
        return f"Did you mean permute_dims(x, {order}) first? {deliberate}"
    order = _merge_order(new, old)
    if order is not None:
        split = show(tuple(new[axis] for axis in order))
        back = tuple(order.index(axis) for axis in range(len(new)))
        return f"Did you mean to reshape to {split}, then permute_dims(x, {back})? {deliberate}"
    return f"Is a transpose missing? {deliberate}"


def _merge_order(parts: Shape, merged: Shape) -> tuple[int, ...] | None:
    """Find a permutation of `parts` whose adjacent axes merge into `merged`, by greedy search."""
    unused, order = list(range(len(parts))), []
    for size in merged:
        rest: Dim = size
        exact = [axis for axis in unused if parts[axis] == size]
        for axis in exact[:1] or list(unused):
            quotient = exact_quotient(rest, parts[axis])
            if quotient is not None and (exact or parts[axis] not in merged):
                rest = quotient
                unused.remove(axis)
                order.append(axis)
        if rest != 1:
            return None
    return None if unused else tuple(order)
