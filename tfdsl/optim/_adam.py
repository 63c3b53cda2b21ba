"""Adam (Kingma and Ba, 2015)."""

from typing import Any

from tfdsl.core.dtypes import BFloat16, Complex, Float16, Float32, Float64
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


def _wide(x: AnyTensor) -> AnyTensor:
    """In 16 bits, `eps` and the square of a small gradient would both be 0."""
    return astype(x, Float32) if x.dtype in (Float16, BFloat16) else x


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

    def mean(g: AnyTensor, m: AnyTensor) -> AnyTensor:
        return b1 * _wide(m) + (1 - b1) * _wide(g)

    def mean_square(g: AnyTensor, v: AnyTensor) -> AnyTensor:
        g = _wide(g)
        return b2 * _wide(v) + (1 - b2) * (g * (conj(g) if issubclass(g.dtype, Complex) else g))

    def init(params: T, /) -> OptState[T]:
        return initial_state(params, 2)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        first, second = moments_of("adam", state, 2)
        count = state.count + 1
        # The means start at 0, and these undo that bias.
        boost1, boost2 = (1 / (1 - b ** astype(count, Float64)) for b in (b1, b2))

        def step(param: AnyTensor, g: AnyTensor, m: AnyTensor, v: AnyTensor) -> AnyTensor:
            direction = scaled(mean(g, m), boost1) / (sqrt(scaled(mean_square(g, v), boost2)) + eps)
            return astype(scaled(direction, -rate), param.dtype)

        updates = map_floats(step, params, gradients=grads, moments=first, squares=second)
        moments = (
            map_floats(lambda p, g, m: astype(mean(g, m), p.dtype), params, g=grads, m=first),
            map_floats(
                lambda p, g, v: astype(mean_square(g, v), p.dtype), params, g=grads, v=second
            ),
        )
        return updates, OptState(count, moments)

    return Optimizer(init, update)
