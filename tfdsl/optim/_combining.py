"""Combinators that build an optimizer from other optimizers."""

from collections.abc import Callable
from typing import Any

from attrs import frozen

from tfdsl.core.trees.flatten import flatten, flatten_like, unflatten
from tfdsl.core.trees.selection import check_selector, hide_leaves, is_array_leaf, select_arrays
from tfdsl.ops.creation import zeros_like
from tfdsl.optim._ema import EMA
from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    PartialOptState,
    T,
    get_moments,
    initial_state,
    map_floats,
    no_update,
)
from tfdsl.transforms.cond import cond

# Says of each leaf of the parameters whether it is frozen.
_Mask = Callable[[Any], list[bool]]


@frozen
class _Frozen(Optimizer):
    """The result of `freeze`. A combinator unwraps it and applies `masks` to its own result."""

    inner: Optimizer
    masks: tuple[_Mask, ...]


def _unfreeze(optimizer: Optimizer) -> tuple[Optimizer, tuple[_Mask, ...]]:
    return (optimizer.inner, optimizer.masks) if isinstance(optimizer, _Frozen) else (optimizer, ())


def _check_optimizer(caller: str, optimizer: object) -> None:
    if optimizer is EMA or isinstance(optimizer, EMA):
        raise TypeError(
            f"{caller} takes an Optimizer (got an EMA, which averages weights and not updates).\n"
            "Pass ema= to td.train.descent, or call its update after apply_updates."
        )
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{caller} takes an Optimizer (got {optimizer!r})")


def chain(*optimizers: Optimizer) -> Optimizer:
    """Apply optimizers in order, passing the updates of each to the next as its gradients.

    A parameter frozen by one is frozen for all, so it does not count towards a clipped norm.

    >>> optimizer = td.optim.chain(td.optim.clip_by_value(1.0), td.optim.sgd(0.5))
    >>> w = td.zeros(2)
    >>> optimizer.update(td.asarray([9.0, 0.5]), optimizer.init(w), w)[0].numpy()
    array([-0.5 , -0.25], dtype=float32)
    """
    for optimizer in optimizers:
        _check_optimizer("chain", optimizer)
    masks = tuple(mask for optimizer in optimizers for mask in _unfreeze(optimizer)[1])
    optimizers = tuple(_unfreeze(optimizer)[0] for optimizer in optimizers)

    def init(params: T, /) -> OptState[T]:
        moments = tuple(m for optimizer in optimizers for m in optimizer.init(params).moments)
        return OptState(initial_state(params, 0).count, moments)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        counts = [len(optimizer.init(params).moments) for optimizer in optimizers]
        before = iter(get_moments("chain", state, sum(counts)))
        after: list[T] = []
        for optimizer, count in zip(optimizers, counts, strict=True):
            own = OptState(state.count, tuple(next(before) for _ in range(count)))
            grads, own = optimizer.update(grads, own, params)
            after += own.moments
        return grads, OptState(state.count + 1, tuple(after))

    return _freeze(Optimizer(init, update), masks)


def accumulate(optimizer: Optimizer, steps: int, /) -> Optimizer:
    """Update every `steps` calls, with the mean gradient. A schedule counts updates, not calls."""
    _check_optimizer("accumulate", optimizer)
    if type(steps) is not int or steps < 1:
        raise ValueError(f"The steps of accumulate must be a positive int (got {steps!r})")
    optimizer, masks = _unfreeze(optimizer)

    def init(params: T, /) -> OptState[T]:
        own = initial_state(params, 1)
        return OptState(own.count, (*own.moments, *optimizer.init(params).moments))

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        total, *moments = get_moments("accumulate", state, len(init(params).moments))
        total = map_floats(lambda _, g, t: t + g, params, gradients=grads, moments=total)

        def apply() -> tuple[T, tuple[T, ...]]:
            inner = OptState(state.count // steps, tuple(moments))
            updates, inner = optimizer.update(map_floats(lambda t: t / steps, total), inner, params)
            return updates, (map_floats(zeros_like, params), *inner.moments)

        def wait() -> tuple[T, tuple[T, ...]]:
            return map_floats(zeros_like, params), (total, *moments)

        updates, after = cond((state.count + 1) % steps == 0, apply, wait)
        return updates, OptState(state.count + 1, after)

    return _freeze(Optimizer(init, update), masks)


def freeze(optimizer: Optimizer, part: Callable[[Any], object], /) -> Optimizer:
    """Keep the parameters in `part(model)` fixed. `part` may return any tree of the model's parts.

    They have no optimizer state, and `td.train.descent` computes no gradient for them.

    >>> optimizer = td.optim.freeze(td.optim.sgd(1.0), lambda model: model["base"])
    >>> model = {"base": td.ones(()), "head": td.ones(())}
    >>> td.tree.map(float, optimizer.update(model, optimizer.init(model), model)[0])
    {'base': 0.0, 'head': -1.0}
    """
    _check_optimizer("freeze", optimizer)
    check_selector("freeze", part)
    inner, masks = _unfreeze(optimizer)
    return _freeze(inner, (*masks, lambda params: select_arrays("freeze", part, params)))


def train_only(optimizer: Optimizer, part: Callable[[Any], object], /) -> Optimizer:
    """`freeze` every parameter that is not in `part(model)`.

    >>> optimizer = td.optim.train_only(td.optim.adam(0.1), lambda model: model["head"])
    >>> optimizer.init({"base": td.ones(1000), "head": td.ones(2)}).moments[0]
    {'base': None, 'head': <Tensor[Build, Float32] "2" from full>}
    """
    _check_optimizer("train_only", optimizer)
    check_selector("train_only", part)

    def others(params: Any) -> list[bool]:
        pairs = zip(flatten(params)[0], select_arrays("train_only", part, params), strict=True)
        return [is_array_leaf(leaf) and not trains for leaf, trains in pairs]

    inner, masks = _unfreeze(optimizer)
    return _freeze(inner, (*masks, others))


def find_frozen(optimizer: Optimizer, params: Any) -> list[bool]:
    """For each leaf of `params`, whether it is a tensor that `optimizer` keeps fixed."""
    return _apply_masks(_unfreeze(optimizer)[1], params)


def _apply_masks(masks: tuple[_Mask, ...], params: Any) -> list[bool]:
    found = [mask(params) for mask in masks]
    return [any(each[i] for each in found) for i in range(len(flatten(params)[0]))]


def _freeze(optimizer: Optimizer, masks: tuple[_Mask, ...]) -> Optimizer:
    """Hide the frozen leaves from `optimizer`, by passing None in their place."""
    if not masks:
        return optimizer

    def init(params: T, /) -> OptState[T]:
        leaves, structure = flatten(params)
        state = optimizer.init(hide_leaves(structure, leaves, _apply_masks(masks, params)))
        return PartialOptState(state.count, state.moments)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        is_frozen, structure = _apply_masks(masks, params), flatten(params)[1]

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

    return _Frozen(init, update, optimizer, masks)
