"""`ListOf`: an immutable list whose members each keep their own type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVarTuple

from tfdsl.core.tensor import html

Ts = TypeVarTuple("Ts")


class ListOf(tuple[*Ts]):
    """An immutable heterogeneous list.

    >>> pair = td.ListOf(td.zeros((2, 3)), td.asarray([1, 2]))
    >>> pair[1:] + td.ListOf(td.asarray(True))
    ListOf(<Tensor[Value, Int32] "2" [1, 2]>, <Tensor[Value, Bool] "" True>)
    """

    __slots__ = ()

    def __new__(cls, *members: *Ts) -> ListOf[*Ts]:
        return super().__new__(cls, members)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"ListOf({', '.join(map(repr, self))})"

    _repr_html_ = html

    # Type checkers already track each member's type through these methods, as for any tuple.
    if not TYPE_CHECKING:

        def __getitem__(self, index):
            found = super().__getitem__(index)
            return ListOf(*found) if isinstance(index, slice) else found

        def __add__(self, other):
            return ListOf(*self, *other) if isinstance(other, tuple) else NotImplemented

        def __mul__(self, count):
            return ListOf(*tuple(self) * count)

        __rmul__ = __mul__
