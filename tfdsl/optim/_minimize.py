"""Training variables in place, with the same optimizers as pure training."""

from typing import Any, TypeVar

from tfdsl.context import context
from tfdsl.core.dtypes import FloatingT
from tfdsl.core.ir.effects import ControlNode
from tfdsl.core.ir.resources import stateful_of
from tfdsl.core.tensor import Of
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten
from tfdsl.effects.building import group
from tfdsl.effects.gradients import gradients
from tfdsl.effects.variables import State, assign_add, check_variable
from tfdsl.effects.variables import variables as new_variables
from tfdsl.optim._optimizer import Optimizer, is_no_update, map_floats

T = TypeVar("T")


def _get_params(caller: str, optimizer: Optimizer, variables: Any) -> Any:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"The first argument of {caller} must be an Optimizer (got {optimizer!r})")
    tree = variables.read() if isinstance(variables, State) else variables
    leaves = [x for x in flatten(tree)[0] if isinstance(x, (*LEAF_TYPES, State))]
    if not leaves:
        raise TypeError(f"{caller} takes a State or a tree of variables (got {variables!r})")
    if len({check_variable(caller, leaf)._node for leaf in leaves}) < len(leaves):
        raise ValueError(f"{caller} was given one variable twice, and would update it twice")
    return tree


def apply_gradients(
    optimizer: Optimizer, grads: Any, variables: Any, /, *, state: State[Any] | None = None
) -> ControlNode:
    """Return an effect that updates `variables`, a `State` or a tree of variables, with `grads`.

    The optimizer's state is kept in new variables. To be able to save it, create it yourself and
    pass `state=td.variables(optimizer.init(params))`.

    >>> w = td.variable(td.asarray(4.0))
    >>> td.run(td.optim.apply_gradients(td.optim.sgd(0.5), td.asarray(2.0), w))
    >>> float(w)
    3.0
    """
    params = _get_params("apply_gradients", optimizer, variables)
    if state is None and context.scopes:
        raise RuntimeError(
            f"The optimizer's state cannot be made while {context.scopes[-1].name} is being "
            "traced.\n"
            "Make it outside with td.variables(optimizer.init(params)), and pass it as state=."
        )
    if state is None:
        state = new_variables(optimizer.init(params), name="optimizer")
    elif not isinstance(state, State):
        raise TypeError(f"state must be td.variables(optimizer.init(params)) (got {state!r})")
    updates, after = optimizer.update(grads, state.read(), params)
    writes = []

    def write(ref: Any, update: Any) -> Any:
        traits = stateful_of(ref).traits
        if (traits is None or traits.trainable) and not is_no_update(update):
            writes.append(assign_add(ref, update))
        return ref

    map_floats(write, params, updates=updates)
    return group(writes, state.assign(after), name="apply_gradients")


def minimize(
    optimizer: Optimizer, loss: Of[FloatingT], variables: Any, /, *, state: State[Any] | None = None
) -> ControlNode:
    """`apply_gradients` with the gradients of `sum(loss)`. Build the effect once and reuse it.

    >>> w = td.variable(td.asarray(0.0))
    >>> step = td.optim.minimize(td.optim.sgd(0.25), (w - 3) ** 2, w)
    >>> for _ in range(20):
    ...     td.run(step)
    >>> round(float(w), 3)
    3.0
    """
    params = _get_params("minimize", optimizer, variables)
    return apply_gradients(optimizer, gradients(loss, params), params, state=state)
