"""Directional and full derivatives, built from TensorFlow's reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from tfdsl.context import context
from tfdsl.core.dtypes import AnyDType, Complex, D, DType, FloatingT
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.tensor import AnyTensor, Of
from tfdsl.core.trees.flatten import flatten, replace_at, unflatten
from tfdsl.ops.creation import eye, zeros_like
from tfdsl.ops.manipulation import with_shape
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.sizes import product
from tfdsl.shapes.symbolic import public_size
from tfdsl.transforms.bodies import FlatTree, check_callable, derivatives_in
from tfdsl.transforms.grad import Watched, differentiate, is_differentiable
from tfdsl.transforms.vmap import vmap

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
E = TypeVar("E", bound=DType)


def _float_results(caller: str, result: Any) -> tuple[list[AnyTensor], Callable[..., Any]]:
    """The float leaves of a function's result, and a function that replaces them with trees."""
    tree = FlatTree(caller, "y", result)
    leaves, structure = flatten(tree.tree(tree.tensors))
    positions = [i for i, y in enumerate(leaves) if is_differentiable(y)]
    if not positions:
        found = ", ".join(str(y._dtype) for y in tree.tensors) or type(result).__name__
        raise (DTypeError if tree.tensors else TypeError)(
            f"The function given to {caller} must return a float tensor, or a tree with one "
            f"(got {found})"
        )

    def replace(new: Sequence[Any]) -> Any:
        return unflatten(structure, replace_at(leaves, positions, new))

    return [leaves[i] for i in positions], replace


# The first three widen a `Value` or `Build` tensor to `Kind`.
@overload
def jvp(f: Callable[[Of[D]], Of[E]], x: Of[D], tangent: Of[D], /) -> tuple[Of[E], Of[E]]: ...
@overload
def jvp(f: Callable[[Of[D]], R], x: Of[D], tangent: Of[D], /) -> tuple[R, R]: ...  # type: ignore[overload-overlap]
@overload
def jvp(f: Callable[[T], Of[E]], x: T, tangent: T, /) -> tuple[Of[E], Of[E]]: ...
@overload
def jvp(f: Callable[[T], R], x: T, tangent: T, /) -> tuple[R, R]: ...
def jvp(f: Callable[[Any], Any], x: Any, tangent: Any, /) -> tuple[Any, Any]:
    """Return `f(x)`, and its derivative along `tangent`: the Jacobian-vector product.

    `x` is any tree, and `tangent` has its structure, dtypes and shapes. The derivative has those of
    `f(x)`, whose leaves that are not floats are returned unchanged.

    >>> y, slope = td.jvp(lambda x: x * x, td.asarray([1.0, 2.0]), td.asarray([1.0, 10.0]))
    >>> slope.numpy()
    array([ 2., 40.], dtype=float32)
    """
    caller = "td.jvp"
    check_callable(caller, "f", f)
    watched = Watched(caller, x)
    what = f"The argument of {caller} and its tangent"
    tangents = derivatives_in(caller, FlatTree(caller, "x", watched.tree), tangent, what, "tangent")
    with tracing(caller, ScopeKind.INLINE, watched.tensors):
        ys, replace = _float_results(caller, f(watched.tree))
    # The pullback is linear in its cotangent, so its own pullback is the Jacobian-vector product.
    cotangents = Watched(caller, [zeros_like(y) for y in ys])
    # An eager gradient takes whatever was built before its targets for a constant.
    pull = watched.gradients_again if "eager" in context.debugging else watched.gradients
    pulled = pull(ys, cotangents.tensors)
    return replace(ys), replace(cotangents.gradients(pulled, tangents))


def check_real_result(caller: str, dtype: AnyDType) -> None:
    if issubclass(dtype, Complex):
        raise DTypeError(
            f"Cannot apply {caller} to a function that returns {dtype}: it needs real floats",
            "Return (td.real(y), td.imag(y)), or use td.jvp.",
        )


def _rows(watched: Watched, y: AnyTensor) -> Sequence[AnyTensor]:
    """The gradient of each element of `y`, for each watched tensor."""
    if not y._shape or not watched.tensors:
        return watched.gradients([y])
    count = product(y._shape)
    basis = with_shape(eye(public_size(count), dtype=y._dtype), (count, *y._shape))
    rows = vmap(lambda seed: watched.gradients_again([y], [seed]))(basis)
    return [with_shape(x, (*y._shape, *x._shape[1:])) for x in rows]


def _jacobian(caller: str, f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if not args:
        raise TypeError(f"{caller} differentiates the first positional argument, but got none")
    watched = Watched(caller, args[0])
    with tracing(caller, ScopeKind.INLINE, watched.tensors):
        ys, replace = _float_results(caller, f(watched.tree, *args[1:], **kwargs))
    for y in ys:
        check_real_result(caller, y._dtype)
    return replace([watched.replace(_rows(watched, y)) for y in ys])


@overload
def jacobian(  # type: ignore[overload-overlap]
    f: Callable[Concatenate[T, P], Of[FloatingT]], /
) -> Callable[Concatenate[T, P], T]: ...
@overload
def jacobian(f: Callable[Concatenate[Of[D], P], R], /) -> Callable[Concatenate[Of[D], P], R]: ...
@overload
def jacobian(f: Callable[P, object], /) -> Callable[P, Any]: ...
def jacobian(f: Callable[..., Any], /) -> Callable[..., Any]:
    """Make a function for the derivative of each element of `f`'s result by its first argument.

    Its shape is that of the result, then that of the argument. Either may be a tree: each float
    leaf of the result is replaced by a tree like the argument. It costs one gradient for each
    element of the result. For a few inputs and many results, map `jvp` over the inputs instead.

    >>> td.jacobian(lambda x: x * x[0])(td.asarray([2.0, 3.0])).numpy()
    array([[4., 0.],
           [3., 2.]], dtype=float32)
    """
    check_callable("td.jacobian", "f", f)

    def derivative(*args: Any, **kwargs: Any) -> Any:
        return _jacobian("td.jacobian", f, args, kwargs)

    return derivative


@overload
def hessian(
    f: Callable[Concatenate[Of[D], P], Of[FloatingT]], /
) -> Callable[Concatenate[Of[D], P], Of[D]]: ...
@overload
def hessian(f: Callable[P, Of[FloatingT]], /) -> Callable[P, Any]: ...
def hessian(f: Callable[..., Any], /) -> Callable[..., Any]:
    """Make a function for the second derivatives of the scalar `f` by its first argument.

    Its shape is that of the argument, twice. For a tree, each leaf is replaced by a whole tree.
    To multiply a vector by the Hessian without building it, use `td.jvp(td.grad(f), x, vector)`.

    >>> td.hessian(lambda x: x[0] ** 2 * x[1])(td.asarray([2.0, 3.0])).numpy()
    array([[6., 4.],
           [4., 0.]], dtype=float32)
    """
    check_callable("td.hessian", "f", f)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        return differentiate("td.hessian", f, False, args, kwargs)[1]

    def second_derivative(*args: Any, **kwargs: Any) -> Any:
        return _jacobian("td.hessian", gradient, args, kwargs)

    return second_derivative
