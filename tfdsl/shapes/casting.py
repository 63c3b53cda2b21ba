"""The rule of `ensure_shape`, which may equate any two sizes that can be equal."""

import math

from tfdsl.context import context
from tfdsl.shapes.binding import Binding, Subject, align, pack_variable
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Axis, Pattern
from tfdsl.shapes.relations import Claim, Condition, decide, has_value, peek, row_multiple, sign_of
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, is_loose, symbols_of, unknown_size
from tfdsl.shapes.text import show


def can_be_equal(a: Dim, b: Dim) -> bool:
    """False if no sizes make `a` and `b` equal, as for `n` and `n+1`, or `2*n` and `2*m+1`."""
    difference = a - b
    if isinstance(difference, int):
        return difference == 0
    if 1 in (sign_of(difference - 1), sign_of(-difference - 1)):
        return False
    step = math.gcd(*(coefficient for monomial, coefficient in difference.terms if monomial))
    return all(coefficient % step == 0 for _, coefficient in difference.terms)


def _equate(declared: Dim, size: Dim) -> bool:
    """Compare by value and guard the trace, or else leave the comparison to the run."""
    if not can_be_equal(declared, size):
        return False
    difference = declared - size
    if has_value(difference) and not decide(difference, exact=True):
        return False
    for rows in (symbol for symbol in symbols_of((declared, size)) if symbol.split):
        left, right = row_multiple(declared, rows), row_multiple(size, rows)
        if left is not None and right is not None:
            return _equate(left, right)
        # Each replica can take its shard of a whole axis, but a shard cannot pass for the whole.
        if rows in symbols_of([size]) or not has_value(difference):
            raise ShapeError(
                f"Cannot treat the sizes {declared} and {size} as equal: "
                f"{rows} is split among replicas",
                f"Keep {rows} in the shape, or call ensure_shape outside the function.",
            )
    if isinstance(difference, Expr) and any(symbol.awaited for symbol in difference.symbols):
        message = f"the sizes {declared} and {size} must be equal"
        context.conditions += (Condition(Claim(difference, exact=True), message),)
    return True


def _declared_sizes(axis: Axis, found: Shape, names: Binding) -> Shape:
    """The sizes that `axis` declares, or `found` if it leaves them open or must be solved for."""
    if axis.size is None or (axis.broadcastable and (axis.variadic or _may_stretch(found[0]))):
        return found
    if axis.variadic:
        pack = names.packs.get(pack_variable(axis), found)
        return pack if len(pack) == len(found) else found
    unbound: list[Symbol] = []

    def note_unbound(name: Symbol) -> Dim:
        unbound.append(name)
        return unknown_size()

    size = Binding(names).size_of(axis.size, note_unbound)
    if axis.broadcastable and has_value(found[0]) and decide(found[0] - 1, exact=True):
        return (1,)
    return found if unbound else (size,)


def _may_stretch(size: Dim) -> bool:
    return size == 1 or any(symbol.broadcasts_to is not None for symbol in symbols_of([size]))


def _is_anonymous(size: Dim) -> bool:
    return isinstance(size, Expr) and size.symbol is not None and is_loose(size)


def cast_shape(shape: Shape, pattern: Pattern, binding: Binding, subject: Subject) -> Shape:
    """Return `shape` with the sizes that `pattern` declares, and bind its new names in `binding`.

    Unlike `Binding.match`, this accepts two different names as one size. It raises only if the rank
    is wrong, if two sizes can never be equal, or if their values in a trace differ.
    """
    pairs, names = align(pattern, shape) or [], Binding(binding)
    for axis, found in pairs:
        name = axis.size.symbol if isinstance(axis.size, Expr) else None
        if name and name.variable and not (axis.variadic or axis.broadcastable):
            names.sizes.setdefault(name, found[0])
    cast = list(shape)
    sizes = [size for axis, found in pairs for size in _declared_sizes(axis, found, names)]
    for i, (declared, size) in enumerate(zip(sizes, shape, strict=False)):
        if declared == size:
            continue
        if _equate(declared, size):
            cast[i] = declared
        elif can_be_equal(declared, size):
            raise ShapeError(
                f"{subject} must have shape {pattern} (got {show(shape)}): the sizes "
                f"{declared} and {size} are {peek(declared)} and {peek(size)} in this call"
            )
    # This reports whatever could not be cast, in the words of any other mismatch.
    binding.match(pattern, tuple(cast), subject)
    binding.finish()
    return tuple(old if _is_anonymous(new) else new for old, new in zip(shape, cast, strict=True))
