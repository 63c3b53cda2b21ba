"""Ops that pass elements through unchanged: selection, clipping, checks and `stop_gradient`."""

from __future__ import annotations

from typing import Any, overload

from tfdsl.core.dtypes import Bool, D, DType, Float32, Int32, Real, RealT
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, Op, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Host, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, tf_elementwise, unary
from tfdsl.ops.lowering.extrema import elementwise_extremum
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.errors import DTypeError


def _as_mask(op: str, condition: Any) -> AnyTensor:
    mask = tensor(op, condition)
    if mask._dtype is not Bool:
        raise DTypeError(
            f"The condition of {op} must be Bool (got {mask._dtype})",
            "Compare it with something, as in x != 0.",
        )
    return mask


@overload
def where(condition: Operand[Bool], x1: Of[D], x2: Operand[D] | str | bytes, /) -> Built[D]: ...
@overload
def where(condition: Operand[Bool], x1: Host | str | bytes, x2: Of[D], /) -> Built[D]: ...
@overload
def where(condition: Operand[Bool], x1: bool, x2: bool, /) -> Built[Bool]: ...  # type: ignore[overload-overlap]
@overload
def where(condition: Operand[Bool], x1: int, x2: int, /) -> Built[Int32]: ...
@overload
def where(condition: Operand[Bool], x1: float, x2: float, /) -> Built[Float32]: ...
@overload
def where(condition: Operand[Bool], x1: Host, x2: Host, /) -> Built[Any]: ...
def where(condition: Any, x1: Any, x2: Any, /) -> Built[Any]:
    """`x1` where `condition` is true, and `x2` elsewhere.

    Both are computed. Elementwise ops on the side that is not chosen add nothing to the gradient,
    even where they give NaN, so `where(x > 0, sqrt(x), 0)` is safe to differentiate.

    >>> x = td.asarray([-1.0, 2.0])
    >>> td.where(x > 0, x, 0.0).numpy()
    array([0., 2.], dtype=float32)
    """
    inputs = (_as_mask("where", condition), *operands("where", (x1, x2)))
    # Start with the highest rank, so that no pair is rejected where all three would broadcast.
    shapes = sorted((x._shape for x in inputs), key=len, reverse=True)
    shape = broadcast("apply where to", *shapes)
    return apply(tf_elementwise("where", "where"), inputs, shape, inputs[1]._dtype)


def _extremum_op(name: str) -> Op:
    declare = elementwise_op(name, contextual=True)
    return declare(lambda tf, x, y, *, cx: elementwise_extremum(tf, name, x, y, xla=cx.xla))


_maximum = _extremum_op("maximum")
_minimum = _extremum_op("minimum")


def maximum(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[RealT]:
    """The elementwise maximum, or NaN if either operand is NaN."""
    return binary(_maximum, Real, x1, x2, offsets=True)


def minimum(x1: Operand[RealT], x2: Operand[RealT], /) -> Built[RealT]:
    """The elementwise minimum, or NaN if either operand is NaN."""
    return binary(_minimum, Real, x1, x2)


@elementwise_op("clip", contextual=True)
def _clip(tf: Any, x: Any, *bounds: Any, kernels: tuple[str, ...], cx: LoweringContext) -> Any:
    for name, bound in zip(kernels, bounds, strict=True):
        x = elementwise_extremum(tf, name, x, bound, xla=cx.xla)
    return x


def clip(
    x: Of[RealT], /, min: Operand[RealT] | None = None, max: Operand[RealT] | None = None
) -> Built[RealT]:
    """Clamp `x` between `min` and `max`, either of which may be None. If they cross, `max` wins.

    >>> td.clip(td.asarray([-2, 1, 9]), 0, 5).numpy()
    array([0, 1, 5], dtype=int32)
    """
    bounds = {name: b for name, b in (("maximum", min), ("minimum", max)) if b is not None}
    inputs = operands("clip", (x, *bounds.values()), Real, offsets=True)
    shape = broadcast("apply clip to", *(item._shape for item in inputs))
    return apply(_clip, inputs, shape, inputs[0]._dtype, kernels=tuple(bounds))


STOP_GRADIENT = tf_elementwise("stop_gradient", "stop_gradient")


def stop_gradient(x: Of[D], /) -> Built[D]:
    """Return `x`, treated as a constant by gradients.

    >>> float(td.grad(lambda x: x * td.stop_gradient(x))(td.asarray(3.0)))
    3.0
    """
    return unary(STOP_GRADIENT, DType, x)


@define_op("check", axes=INDEPENDENT, xla=True, contextual=True)
def _check(tf: Any, x: Any, condition: Any, *, message: str, cx: LoweringContext) -> Any:
    cx.require(tf.reduce_all(condition), message.replace("{", "{{").replace("}", "}}"))
    return tf.identity(x)


def check(x: Of[D], condition: Operand[Bool], message: str) -> Built[D]:
    """Return `x`. A run that uses the result fails with `message` unless `condition` is all true.

    >>> x = td.asarray([1.0, -1.0])
    >>> td.run(td.check(x, x > 0, "x must be positive"))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tfdsl.RunError: ...: check failed: x must be positive
    """
    if not isinstance(message, str):
        raise TypeError(f"The message of check must be a string (got {type(message).__name__})")
    x = tensor("check", x)
    return apply(_check, (x, _as_mask("check", condition)), x._shape, x._dtype, message=message)
