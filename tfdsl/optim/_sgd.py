"""Stochastic gradient descent."""

from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    Rate,
    T,
    check_decay,
    check_rate,
    get_moments,
    get_rate,
    initial_state,
    map_floats,
    scale_by,
)


def sgd(rate: Rate, *, momentum: float = 0.0, nesterov: bool = False) -> Optimizer:
    """SGD: step by `-rate * velocity`, where `velocity = momentum * velocity + gradient`.

    `rate` is a learning rate or a schedule. `nesterov` uses `-rate * (momentum * velocity + grad)`.

    >>> optimizer, w = td.optim.sgd(0.5, momentum=0.9), td.zeros(1)
    >>> optimizer.update(td.ones(1), optimizer.init(w), w)[0].numpy()
    array([-0.5], dtype=float32)
    """
    check_rate("sgd", rate)
    check_decay("sgd", "momentum", momentum)
    count = 1 if momentum else 0

    def init(params: T, /) -> OptState[T]:
        return initial_state(params, count)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        moments = tuple(
            map_floats(lambda _, g, v: momentum * v + g, params, gradients=grads, moments=velocity)
            for velocity in get_moments("sgd", state, count)
        )
        direction = moments[0] if moments else grads
        if nesterov and moments:
            direction = map_floats(lambda v, g: momentum * v + g, direction, gradients=grads)
        lr = -get_rate("sgd", rate, state)
        updates = map_floats(lambda _, g: scale_by(g, lr), params, gradients=direction)
        return updates, OptState(state.count + 1, moments)

    return Optimizer(init, update)
