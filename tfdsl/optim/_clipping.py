"""Gradient clipping, as optimizers to put first in a `chain`."""

from collections.abc import Callable
from typing import Annotated, Any

from tfdsl.core.dtypes import Float32, Float64
from tfdsl.core.tensor import F32, AnyTensor
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.joining import stack
from tfdsl.ops.norms import vector_norm
from tfdsl.ops.selection import clip, maximum
from tfdsl.optim._optimizer import Optimizer, OptState, T, initial_state, map_floats, scale_by


def _make_clipper(name: str, limit: float, clip_grads: Callable[[Any], Any]) -> Optimizer:
    if not limit > 0:
        raise ValueError(f"The limit of {name} must be positive (got {limit})")

    def init(params: T, /) -> OptState[T]:
        return initial_state(params, 0)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        return clip_grads(grads), OptState(state.count + 1, ())

    return Optimizer(init, update)


def global_norm(tree: object, /) -> Annotated[F32, ""]:
    """The L2 norm of all the floating-point leaves of a tree, taken together as one vector.

    >>> float(td.optim.global_norm([td.asarray(3.0), td.asarray([4.0])]))
    5.0
    """
    return astype(_widest_norm(tree), Float32)


def _widest_norm(tree: object) -> AnyTensor:
    """The global norm in Float32 or, if a leaf has that precision, in Float64."""
    sizes: list[AnyTensor] = []

    def collect(x: AnyTensor) -> AnyTensor:
        sizes.append(abs(x))
        return x

    map_floats(collect, tree)
    dtype: Any = Float64 if any(x.dtype is Float64 for x in sizes) else Float32
    return vector_norm(stack([zeros((), dtype), *(vector_norm(astype(x, dtype)) for x in sizes)]))


def clip_by_global_norm(limit: float, /) -> Optimizer:
    """Scale all gradients by a common factor so that their `global_norm` is at most `limit`."""

    def clip_grads(grads: T) -> T:
        factor = limit / maximum(_widest_norm(grads), limit)
        return map_floats(lambda g: scale_by(g, factor), grads)

    return _make_clipper("clip_by_global_norm", limit, clip_grads)


def clip_by_value(limit: float, /) -> Optimizer:
    """Clip each element of the gradients to between `-limit` and `limit`."""
    return _make_clipper(
        "clip_by_value", limit, lambda grads: map_floats(lambda g: clip(g, -limit, limit), grads)
    )
