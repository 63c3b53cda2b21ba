"""A symbolic Python float, so that a compiled function is not retraced when its value changes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from tfdsl.shapes.sizes import Assumptions
from tfdsl.shapes.symbolic import is_integer


def _as_number(value: object) -> Any:
    if isinstance(value, float):
        return value
    return int(value) if is_integer(value) or isinstance(value, bool) else None  # type: ignore[call-overload]


def _operator(function: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    def method(self: SymbolicFloat, other: object) -> Any:
        number = _as_number(other)
        if number is None:
            if not isinstance(other, Number | np.ndarray):
                return NotImplemented
            return function(other, float(self)) if swap else function(float(self), other)
        return self._derive(function, *((number, self) if swap else (self, number)))

    return method


def _operator_pair(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _operator(function), _operator(function, swap=True)


class SymbolicFloat:
    """Arithmetic is replayed on the host for each call. Any other use specialises the trace."""

    __slots__ = ("_function", "_operands", "trace", "value")
    __array_priority__ = 50

    def __init__(
        self,
        value: Any,
        trace: Assumptions,
        function: Callable[..., Any] | None = None,
        operands: tuple[Any, ...] = (),
    ) -> None:
        self.value = value
        self.trace = trace
        self._function = function
        self._operands = operands
        trace.floats.append(self)

    # `isinstance(x, float)` reads this. With a real subclass, `math` could bypass the tracking.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def replay(self, values: Mapping[int, Any]) -> Any:
        """Compute the value for another call, from the values of earlier floats keyed by `id`."""
        if self._function is None:
            return values[id(self)]
        return self._function(*(values.get(id(item), _unwrap(item)) for item in self._operands))

    def _derive(self, function: Callable[..., Any], *operands: Any) -> Any:
        value = function(*map(_unwrap, operands))
        if self.trace.closed:
            return value
        result = SymbolicFloat(value, self.trace, function, operands)
        if type(value) is float and function is not float:
            return result
        self.trace.pinned.append(result)
        return value

    __add__, __radd__ = _operator_pair(operator.add)
    __sub__, __rsub__ = _operator_pair(operator.sub)
    __mul__, __rmul__ = _operator_pair(operator.mul)
    __truediv__, __rtruediv__ = _operator_pair(operator.truediv)
    __floordiv__, __rfloordiv__ = _operator_pair(operator.floordiv)
    __mod__, __rmod__ = _operator_pair(operator.mod)
    __pow__, __rpow__ = _operator_pair(operator.pow)
    __divmod__, __rdivmod__ = _operator_pair(divmod)
    __lt__, __gt__ = _operator_pair(operator.lt)
    __le__, __ge__ = _operator_pair(operator.le)
    __eq__ = _operator(operator.eq)
    __ne__ = _operator(operator.ne)

    def __neg__(self) -> Any:
        return self._derive(operator.neg, self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self._derive(abs, self)

    def __round__(self, digits: int | None = None) -> Any:
        return self._derive(round, self, digits)

    def __trunc__(self) -> Any:
        return self._derive(math.trunc, self)

    def __int__(self) -> Any:
        return self._derive(int, self)

    def __bool__(self) -> Any:
        return self._derive(bool, self)

    def __float__(self) -> Any:
        return self._derive(float, self)

    def __hash__(self) -> int:
        return hash(float(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(float(self), name)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __repr__(self) -> str:
        return repr(float(self))


def _unwrap(number: Any) -> Any:
    return number.value if type(number) is SymbolicFloat else number
