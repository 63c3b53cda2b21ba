"""Optimizers that scale each step by a moving average of the squared gradient."""

from collections.abc import Callable

from tfdsl.core.dtypes import Complex, Float64
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.conversion import astype
from tfdsl.ops.parts import conj
from tfdsl.ops.transcendental import sqrt
from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    Rate,
    T,
    check_decay,
    check_nonnegative,
    check_rate,
    get_moments,
    get_rate,
    initial_state,
    map_floats,
    reject_16_bits,
    scale_by,
)


def _init_state(name: str, params: T, moments: int) -> OptState[T]:
    reject_16_bits(name, params, "its moments would underflow or stall")
    return initial_state(params, moments)


def _update_squares(decay: float, params: T, grads: T, squares: T) -> T:
    def update(_: AnyTensor, g: AnyTensor, v: AnyTensor) -> AnyTensor:
        return decay * v + (1 - decay) * (g * (conj(g) if issubclass(g.dtype, Complex) else g))

    return map_floats(update, params, gradients=grads, moments=squares)


def _adam(
    name: str, rate: Rate, b1: float, b2: float, eps: float, decay_of: Callable[[AnyTensor], float]
) -> Optimizer:
    check_rate(name, rate)
    check_decay(name, "b1", b1)
    check_decay(name, "b2", b2)
    check_nonnegative(name, "eps", eps)

    def init(params: T, /) -> OptState[T]:
        return _init_state(name, params, 2)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        means, squares = get_moments(name, state, 2)
        means = map_floats(
            lambda _, g, m: b1 * m + (1 - b1) * g, params, gradients=grads, moments=means
        )
        squares = _update_squares(b2, params, grads, squares)
        count, lr = state.count + 1, get_rate(name, rate, state)
        # Folding the bias correction into scalars saves passes over the weights.
        mean_bias = 1 - b1 ** astype(count, Float64)
        rms_bias = sqrt(1 - b2 ** astype(count, Float64))
        step_size, eps_hat = scale_by(rms_bias / mean_bias, -lr), eps * rms_bias

        def step(w: AnyTensor, m: AnyTensor, v: AnyTensor) -> AnyTensor:
            change = scale_by(m, step_size) / (sqrt(v) + astype(eps_hat, v.dtype))
            return change - scale_by(w, lr * decay) if (decay := decay_of(w)) else change

        updates = map_floats(step, params, means=means, squares=squares)
        return updates, OptState(count, (means, squares))

    return Optimizer(init, update)


def adam(rate: Rate, *, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Adam: step by `-rate * m / (sqrt(v) + eps)`, where `rate` is a learning rate or a schedule.

    `m` and `v` are bias-corrected averages of the gradient and its square, with decays `b1`, `b2`.

    >>> optimizer, w = td.optim.adam(0.1), td.zeros(2)
    >>> optimizer.update(td.asarray([5.0, -0.01]), optimizer.init(w), w)[0].numpy().round(4)
    array([-0.1,  0.1], dtype=float32)
    """
    return _adam("adam", rate, b1, b2, eps, lambda w: 0)


def adamw(
    rate: Rate,
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 1e-4,
    decays: Callable[[AnyTensor], bool] = lambda w: True,
) -> Optimizer:
    """`adam` with decoupled weight decay: add `-rate * weight_decay * w` where `decays(w)` is true.

    To exclude biases and gains, pass `decays=lambda w: w.ndim > 1`.
    """
    check_nonnegative("adamw", "weight_decay", weight_decay)
    return _adam("adamw", rate, b1, b2, eps, lambda w: weight_decay if decays(w) else 0)


def rmsprop(rate: Rate, *, decay: float = 0.9, eps: float = 1e-8) -> Optimizer:
    """RMSProp: step by `-rate * g / sqrt(v + eps)`. `v` averages `g**2` with decay `decay`."""
    check_rate("rmsprop", rate)
    check_decay("rmsprop", "decay", decay)
    check_nonnegative("rmsprop", "eps", eps)

    def init(params: T, /) -> OptState[T]:
        return _init_state("rmsprop", params, 1)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        squares = _update_squares(decay, params, grads, *get_moments("rmsprop", state, 1))
        lr = -get_rate("rmsprop", rate, state)
        updates = map_floats(lambda v, g: scale_by(g / sqrt(v + eps), lr), squares, gradients=grads)
        return updates, OptState(state.count + 1, (squares,))

    return Optimizer(init, update)
