"""The user-facing symbolic size: what `x.shape` holds for an axis that is not a plain integer."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from typing_extensions import TypeAliasType

from tfdsl.context import context
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import assume_equal, at_most, decide, has_value, sign_of, value_of
from tfdsl.shapes.sizes import Dim, Expr, Shape, product

Size = TypeAliasType("Size", int)
"""An axis length, concrete or symbolic. `Annotated[Size, "n"]` gives it a name."""

_T = TypeVar("_T")
_Text = TypeVar("_Text")
Shaped = TypeAliasType("Shaped", _T, type_params=(_T, _Text))
"""The alias that stores a shape string in mypy's types and caches. It means `_T`."""

Stacked = TypeAliasType("Stacked", _T, type_params=(_T,))
"""Several records as one, each leaf with a leading axis: what `vmap` makes and `scan` takes.

In `Annotated[Stacked[Dense], "l 4 4"]`, `l` is that axis, and the rest are the record's dims.
To a type checker, `Stacked[T]` is `T`.
"""

ShapeLike: TypeAlias = int | Sequence[int]

_FLOAT_OPERATORS = {
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.floordiv, operator.mod, operator.pow),
}


def _dim_or_none(value: object) -> Dim | None:
    if isinstance(value, SymbolicSize):
        return value.dim
    if isinstance(value, Expr):
        return value
    return int(value) if isinstance(value, int | np.integer) else None


def _is_free(value: object) -> bool:
    """Whether `value` is a number that is known only when the graph runs, as in an export."""
    if isinstance(value, SymbolicSize):
        return not context.static and any(s.awaited and s.value is None for s in value.dim.symbols)
    return type(value) is FreeFloat


def _gives_free_float(function: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
    floats = [isinstance(x, float | np.floating) for x in (a, b)]
    are_real = all(is_float or is_integer(x) for x, is_float in zip((a, b), floats, strict=True))
    if function not in _FLOAT_OPERATORS or not are_real or not (_is_free(a) or _is_free(b)):
        return False
    is_reciprocal = function is operator.pow and type(b) is int and b < 0
    return any(floats) or function is operator.truediv or is_reciprocal


def _arithmetic(function: Callable[[Any, Any], Any], *, symbolic: bool, swap: bool) -> Any:
    def order(a: Any, b: Any) -> tuple[Any, Any]:
        return (b, a) if swap else (a, b)

    def method(self: SymbolicSize, other: object) -> Any:
        dim = _dim_or_none(other)
        if dim is not None and symbolic:
            return public_size(function(*order(self.dim, dim)))
        if _gives_free_float(function, *order(self, other)):
            return FreeFloat(function, *order(self, other))
        if dim is not None:
            return function(*order(int(self), value_of(dim)))
        if isinstance(other, Number | np.ndarray | Sequence):
            return function(*order(int(self), other))
        return NotImplemented

    return method


def _binary_pair(function: Callable[[Any, Any], Any], *, symbolic: bool = True) -> tuple[Any, Any]:
    return (
        _arithmetic(function, symbolic=symbolic, swap=False),
        _arithmetic(function, symbolic=symbolic, swap=True),
    )


def _ordering(function: Callable[[Any, Any], bool], slack: Callable[[Dim, Dim], Dim]) -> Any:
    def method(self: SymbolicSize, other: object) -> Any:
        dim = _dim_or_none(other)
        if dim is None:
            return function(int(self), other) if isinstance(other, Number) else NotImplemented
        size = slack(self.dim, dim)
        return sign_of(size) == 1 or decide(size, exact=False)

    return method


class SymbolicSize:
    """Integer arithmetic stays symbolic. Anything else uses the value and specialises the trace.

    If the size has no value until the graph runs, float arithmetic gives a `FreeFloat`.
    """

    __slots__ = ("dim",)
    __array_priority__ = 50

    def __init__(self, dim: Expr) -> None:
        self.dim = dim

    # `isinstance(size, int)` consults this. Subclassing int would let `range` skip the guard.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int if has_value(self.dim) else SymbolicSize

    __add__, __radd__ = _binary_pair(operator.add)
    __sub__, __rsub__ = _binary_pair(operator.sub)
    __mul__, __rmul__ = _binary_pair(operator.mul)
    __floordiv__, __rfloordiv__ = _binary_pair(operator.floordiv)
    __mod__, __rmod__ = _binary_pair(operator.mod)
    __truediv__, __rtruediv__ = _binary_pair(operator.truediv, symbolic=False)
    __lshift__, __rlshift__ = _binary_pair(operator.lshift, symbolic=False)
    __rshift__, __rrshift__ = _binary_pair(operator.rshift, symbolic=False)
    __and__, __rand__ = _binary_pair(operator.and_, symbolic=False)
    __or__, __ror__ = _binary_pair(operator.or_, symbolic=False)
    __xor__, __rxor__ = _binary_pair(operator.xor, symbolic=False)
    _power, __rpow__ = _binary_pair(operator.pow, symbolic=False)
    __ge__ = _ordering(operator.ge, lambda a, b: a - b)
    __gt__ = _ordering(operator.gt, lambda a, b: a - b - 1)
    __le__ = _ordering(operator.le, lambda a, b: b - a)
    __lt__ = _ordering(operator.lt, lambda a, b: b - a - 1)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(int(self), int(exponent), int(modulus))
        if type(exponent) is int and exponent >= 0:
            return public_size(product([self.dim] * exponent))
        return self._power(exponent)

    def __divmod__(self, other: int) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[Any, Any]:
        return other // self, other % self

    def __invert__(self) -> int:
        return public_size(-self.dim - 1)

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __neg__(self) -> int:
        return public_size(-self.dim)

    def __pos__(self) -> SymbolicSize:
        return self

    __trunc__ = __floor__ = __ceil__ = __copy__ = __pos__

    def __deepcopy__(self, memo: object) -> SymbolicSize:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __eq__(self, other: object) -> Any:
        dim = _dim_or_none(other)
        if dim is None:
            return operator.eq(int(self), other) if isinstance(other, Number) else NotImplemented
        equal = decide(self.dim - dim, exact=True)
        if equal:
            assume_equal(self.dim, dim)
        return equal

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return not decide(self.dim, exact=True)

    def __index__(self) -> int:
        return value_of(self.dim)

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(int(self), name)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec or has_value(self.dim) else repr(self)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return repr(self.dim)


def _float_pair(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def derive(a: Any, b: Any) -> Any:
        if _gives_free_float(function, a, b):
            return FreeFloat(function, a, b)
        if not all(isinstance(x, Number | np.ndarray) for x in (a, b)):
            return NotImplemented
        return float(a if _is_free(a) else b)

    return derive, lambda self, other: derive(other, self)


class FreeFloat:
    """A float computed from a size that has no value yet. As an operand, the graph computes it."""

    __slots__ = ("function", "operands")
    __array_priority__ = 50

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self.function = function
        self.operands = operands

    # `isinstance(x, float)` reads this. A real subclass would give `math` a wrong value.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    __add__, __radd__ = _float_pair(operator.add)
    __sub__, __rsub__ = _float_pair(operator.sub)
    __mul__, __rmul__ = _float_pair(operator.mul)
    __truediv__, __rtruediv__ = _float_pair(operator.truediv)
    __floordiv__, __rfloordiv__ = _float_pair(operator.floordiv)
    __mod__, __rmod__ = _float_pair(operator.mod)
    __pow__, __rpow__ = _float_pair(operator.pow)

    def __neg__(self) -> FreeFloat:
        return FreeFloat(operator.neg, self)

    def __pos__(self) -> FreeFloat:
        return self

    def __abs__(self) -> FreeFloat:
        return FreeFloat(operator.abs, self)

    def __float__(self) -> float:
        """Raise the error of the size that has no value."""
        return float(next(filter(_is_free, self.operands)))

    def _needs_value(self, *args: Any, **kwargs: Any) -> Any:
        return float(self)

    def _compare(self, other: object) -> Any:
        return float(self) if isinstance(other, Number | SymbolicSize) else NotImplemented

    __int__ = __bool__ = __round__ = __trunc__ = __array__ = __hash__ = _needs_value
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _compare

    def __repr__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(repr, self.operands))})"


def public_size(dim: Dim) -> int:
    """Wrap a size for users. To type checkers it is an `int` either way."""
    return dim if isinstance(dim, int) else SymbolicSize(dim)  # type: ignore[return-value]


def public_shape(shape: Shape) -> tuple[int, ...]:
    return tuple(map(public_size, shape))


def is_integer(value: object) -> bool:
    """Whether `value` is an integer or a symbolic size. A bool is neither."""
    return not isinstance(value, bool) and _dim_or_none(value) is not None


def as_dim(value: SupportsIndex | Dim, what: str) -> Dim:
    """Convert a user's integer or symbolic size, of either sign. `what` names it in errors."""
    dim = None if isinstance(value, bool) else _dim_or_none(value)
    if dim is None:
        raise TypeError(f"{what} must be an integer (got {value!r})")
    return dim


def as_size(value: SupportsIndex | Dim, what: str) -> Dim:
    dim = as_dim(value, what)
    if not at_most(0, dim):
        raise ShapeError(f"{what} must not be negative (got {dim})")
    return dim


def as_dims(value: ShapeLike | Shape, what: str) -> Shape:
    """Convert an integer or a sequence of integers to a tuple. `what` names it in errors."""
    if isinstance(value, str) or not (is_integer(value) or isinstance(value, Sequence)):
        raise TypeError(f"{what} must be a tuple of integers (got {value!r})")
    items = value if isinstance(value, Sequence) else (value,)
    return tuple(as_dim(item, f"Each item of {what[0].lower()}{what[1:]}") for item in items)


def as_shape(value: ShapeLike | Shape, what: str = "A shape") -> Shape:
    return tuple(as_size(dim, "A size") for dim in as_dims(value, what))
