"""Adam (Kingma and Ba, 2015)."""

from typing import Any

from tfdsl.core.dtypes import BFloat16, Complex, Float16, Float64
from tfdsl.core.tensor import AnyTensor, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.parts import conj
from tfdsl.ops.transcendental import sqrt
from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    T,
    check_decay,
    check_rate,
    initial_state,
    map_floats,
    moments_of,
    scaled,
)
from tfdsl.shapes.errors import DTypeError


def _refuse_half(param: AnyTensor) -> AnyTensor:
    if param.dtype in (Float16, BFloat16):
        raise DTypeError(
            f"Cannot apply adam to {param.dtype}: its running means would round to 0 or stall",
            f"Keep parameters in Float32, and use td.astype(w, td.{param.dtype}) in the model.",
        )
    return param


def _squared_size(g: AnyTensor) -> AnyTensor:
    return g * (conj(g) if issubclass(g.dtype, Complex) else g)


def adam(
    rate: float | Of[Any], *, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> Optimizer:
    """Step by `-rate * m / (sqrt(v) + eps)`, from running means of the gradient and its square.

    >>> optimizer, w = td.optim.adam(0.1), td.zeros(2)
    >>> optimizer.update(td.asarray([5.0, -0.01]), optimizer.init(w), w)[0].numpy().round(4)
    array([-0.1,  0.1], dtype=float32)
    """
    check_rate("adam", rate)
    check_decay("adam", "b1", b1)
    check_decay("adam", "b2", b2)
    if not eps >= 0:
        raise ValueError(f"eps of adam must not be negative (got {eps})")

    def init(params: T, /) -> OptState[T]:
        return initial_state(map_floats(_refuse_half, params), 2)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        means, squares = moments_of("adam", state, 2)
        means = map_floats(
            lambda _, g, m: b1 * m + (1 - b1) * g, params, gradients=grads, moments=means
        )
        squares = map_floats(
            lambda _, g, v: b2 * v + (1 - b2) * _squared_size(g),
            params,
            gradients=grads,
            moments=squares,
        )
        count = state.count + 1
        # The running means start at 0, and these undo that bias.
        boost1, boost2 = (1 / (1 - b ** astype(count, Float64)) for b in (b1, b2))

        def step(m: AnyTensor, v: AnyTensor) -> AnyTensor:
            return scaled(scaled(m, boost1) / (sqrt(scaled(v, boost2)) + eps), -rate)

        return map_floats(step, means, moments=squares), OptState(count, (means, squares))

    return Optimizer(init, update)
