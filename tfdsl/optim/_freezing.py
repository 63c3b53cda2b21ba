"""Optimizers that train only some parameters, and hide the others from an inner optimizer."""

from collections.abc import Callable
from typing import Any

from attrs import frozen

from tfdsl.core.dtypes import Inexact
from tfdsl.core.trees.flatten import flatten, flatten_like, unflatten
from tfdsl.core.trees.selection import hide_leaves, is_array_leaf
from tfdsl.ops.inputs import asarray
from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    PartialOptState,
    T,
    get_moments,
    map_floats,
    no_update,
)

# Given all the parameters, returns the optimizer for those that train, and whether each leaf is
# frozen. Combinators compose these, so that a function that selects a part sees the whole model.
Resolver = Callable[[Any], tuple[Optimizer, list[bool]]]


@frozen
class PartialOptimizer(Optimizer):
    resolve: Resolver


def resolve(optimizer: Optimizer, params: Any) -> tuple[Optimizer, list[bool]]:
    if isinstance(optimizer, PartialOptimizer):
        return optimizer.resolve(params)
    return optimizer, [False] * len(flatten(params)[0])


def find_frozen(optimizer: Optimizer, params: Any) -> list[bool]:
    """For each leaf of `params`, whether it is a tensor that `optimizer` keeps fixed."""
    return resolve(optimizer, params)[1]


def find_floats(params: Any) -> list[bool]:
    return [is_array_leaf(x) and issubclass(asarray(x).dtype, Inexact) for x in flatten(params)[0]]


def partial_optimizer(resolver: Resolver) -> Optimizer:
    def resolve_checked(params: Any) -> tuple[Optimizer, list[bool]]:
        inner, is_frozen = resolver(params)
        floats = [x for x, is_float in zip(is_frozen, find_floats(params), strict=True) if is_float]
        if floats and all(floats):
            raise ValueError(
                "This optimizer trains nothing: every parameter is frozen. In a chain, what one "
                "optimizer freezes is frozen for all.\nFor an optimizer for each part, write "
                "td.optim.partition(train_only(a, head), train_only(b, body))."
            )
        return inner, is_frozen

    def init(params: T, /) -> OptState[T]:
        return hide_frozen(*resolve_checked(params)).init(params)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        return hide_frozen(*resolve_checked(params)).update(grads, state, params)

    return PartialOptimizer(init, update, resolve_checked)


def hide_frozen(optimizer: Optimizer, is_frozen: list[bool]) -> Optimizer:
    """Hide the frozen leaves from `optimizer`, by passing None in their place."""

    def init(params: T, /) -> OptState[T]:
        leaves, structure = flatten(params)
        state = optimizer.init(hide_leaves(structure, leaves, is_frozen))
        return PartialOptState(state.count, state.moments)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        structure = flatten(params)[1]

        def leaves(tree: Any) -> list[Any]:
            return flatten_like(structure, tree, "The trees of an optimizer")

        def hide(tree: Any) -> Any:
            return hide_leaves(structure, leaves(tree), is_frozen)

        def merge(active: Any, kept: Any) -> Any:
            rows = zip(is_frozen, leaves(active), leaves(kept), strict=True)
            return unflatten(structure, [pair[i] for i, *pair in rows])

        moments = get_moments("freeze", state, len(optimizer.init(hide(params)).moments))
        inner = OptState(state.count, tuple(map(hide, moments)))
        updates, inner = optimizer.update(hide(grads), inner, hide(params))
        # A state from an optimizer that froze less keeps its structure, and its other moments.
        after = type(state)(inner.count, tuple(map(merge, inner.moments, moments)))
        return merge(updates, map_floats(no_update, params)), after

    return Optimizer(init, update)
