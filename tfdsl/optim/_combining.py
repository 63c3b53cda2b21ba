"""Combinators that build an optimizer from other optimizers."""

from collections.abc import Callable
from typing import Any

from attrs import frozen

from tfdsl.core.tensor import AnyTensor, Tensor, new_tensor
from tfdsl.core.trees.flatten import flatten, flatten_like, unflatten
from tfdsl.ops.creation import zeros_like
from tfdsl.optim._optimizer import Optimizer, OptState, T, get_moments, initial_state, map_floats
from tfdsl.transforms.cond import cond

_Part = Callable[[Any], object]


@frozen
class _Frozen(Optimizer):
    """The result of `freeze`. A combinator unwraps it and freezes `parts` in its own result."""

    inner: Optimizer
    parts: tuple[_Part, ...]


def _unfreeze(optimizer: Optimizer) -> tuple[Optimizer, tuple[_Part, ...]]:
    return (optimizer.inner, optimizer.parts) if isinstance(optimizer, _Frozen) else (optimizer, ())


def _check_optimizer(caller: str, optimizer: object) -> None:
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
    parts = tuple(part for optimizer in optimizers for part in _unfreeze(optimizer)[1])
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

    return _freeze(Optimizer(init, update), parts)


def accumulate(optimizer: Optimizer, steps: int, /) -> Optimizer:
    """Update every `steps` calls, with the mean gradient. A schedule counts updates, not calls."""
    _check_optimizer("accumulate", optimizer)
    if type(steps) is not int or steps < 1:
        raise ValueError(f"The steps of accumulate must be a positive int (got {steps!r})")
    optimizer, parts = _unfreeze(optimizer)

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

    return _freeze(Optimizer(init, update), parts)


def _find_frozen(part: _Part, params: Any) -> list[bool]:
    # The same tensor may occur at two paths, so copy each leaf to tell them apart by identity.
    def copy(x: AnyTensor) -> AnyTensor:
        return new_tensor(x._node, x._shape, x._dtype, x._kind, x._index)

    copied = map_floats(copy, params)
    chosen = {id(leaf): leaf for leaf in flatten(part(copied))[0] if isinstance(leaf, Tensor)}
    found = [id(leaf) in chosen for leaf in flatten(copied)[0]]
    if not chosen or sum(found) < len(chosen):
        raise ValueError(
            "The function given to freeze must return parts of the model, such as "
            "`lambda model: model.encoder`, and compute nothing"
        )
    return found


def freeze(optimizer: Optimizer, part: Callable[[Any], object], /) -> Optimizer:
    """Keep the parameters in `part(model)` fixed. `part` may return any tree of the model's parts.

    >>> optimizer = td.optim.freeze(td.optim.sgd(1.0), lambda model: model["base"])
    >>> model = {"base": td.ones(()), "head": td.ones(())}
    >>> td.tree.map(float, optimizer.update(model, optimizer.init(model), model)[0])
    {'base': 0.0, 'head': -1.0}
    """
    _check_optimizer("freeze", optimizer)
    inner, parts = _unfreeze(optimizer)
    return _freeze(inner, (*parts, part))


def _freeze(optimizer: Optimizer, parts: tuple[_Part, ...]) -> Optimizer:
    if not parts:
        return optimizer

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        masks, structure = [_find_frozen(part, params) for part in parts], flatten(params)[1]
        is_frozen = list(map(any, zip(*masks, strict=True)))

        def merge(active: Any, kept: Any) -> Any:
            both = (flatten_like(structure, x, "The trees of an optimizer") for x in (active, kept))
            return unflatten(
                structure, [pair[i] for i, *pair in zip(is_frozen, *both, strict=True)]
            )

        # Frozen leaves are replaced by None, so their gradients are unused and never computed.
        nones = unflatten(structure, [None] * len(is_frozen))
        moments = get_moments("freeze", state, len(optimizer.init(params).moments))
        inner = OptState(state.count, tuple(merge(m, nones) for m in moments))
        updates, inner = optimizer.update(merge(grads, nones), inner, merge(params, nones))
        after = OptState(inner.count, tuple(map(merge, inner.moments, moments)))
        return merge(updates, map_floats(zeros_like, params)), after

    return _Frozen(optimizer.init, update, optimizer, parts)
