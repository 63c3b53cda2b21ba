"""Combinators that build an optimizer from other optimizers."""

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.trees.flatten import flatten, flatten_like, paths, unflatten
from tfdsl.core.trees.selection import check_selector, is_array_leaf, select_arrays
from tfdsl.ops.creation import zeros_like
from tfdsl.optim._ema import EMA
from tfdsl.optim._freezing import (
    PartialOptimizer,
    find_floats,
    hide_frozen,
    partial_optimizer,
    resolve,
)
from tfdsl.optim._optimizer import (
    Optimizer,
    OptState,
    T,
    get_moments,
    initial_state,
    map_floats,
)
from tfdsl.transforms.cond import cond


def _check_optimizer(caller: str, optimizer: object) -> None:
    if optimizer is EMA or isinstance(optimizer, EMA):
        raise TypeError(
            f"{caller} takes an Optimizer (got an EMA, which averages weights and not updates).\n"
            "Pass ema= to td.train.descent, or call its update after apply_updates."
        )
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{caller} takes an Optimizer (got {optimizer!r})")


def _lift(combine: Callable[..., Optimizer], *optimizers: Optimizer) -> Optimizer:
    """`combine(*optimizers)`, in which what one of them freezes is frozen for all."""
    if not any(isinstance(optimizer, PartialOptimizer) for optimizer in optimizers):
        return combine(*optimizers)

    def resolver(params: Any) -> tuple[Optimizer, list[bool]]:
        inners, masks = zip(*(resolve(each, params) for each in optimizers), strict=True)
        return combine(*inners), list(map(any, zip(*masks, strict=True)))

    return partial_optimizer(resolver)


def _join_states(optimizers: Sequence[Optimizer], params: T) -> OptState[T]:
    moments = tuple(m for optimizer in optimizers for m in optimizer.init(params).moments)
    return OptState(initial_state(params, 0).count, moments)


def _split_state(
    caller: str, optimizers: Sequence[Optimizer], state: OptState[T], params: T
) -> list[OptState[T]]:
    counts = [len(optimizer.init(params).moments) for optimizer in optimizers]
    moments = iter(get_moments(caller, state, sum(counts)))
    return [OptState(state.count, tuple(next(moments) for _ in range(n))) for n in counts]


def chain(*optimizers: Optimizer) -> Optimizer:
    """Apply optimizers in order, passing the updates of each to the next as its gradients.

    A parameter frozen by one is frozen for all, so it does not count towards a clipped norm. To
    give each part its own optimizer, use `partition`.

    >>> optimizer = td.optim.chain(td.optim.clip_by_value(1.0), td.optim.sgd(0.5))
    >>> w = td.zeros(2)
    >>> optimizer.update(td.asarray([9.0, 0.5]), optimizer.init(w), w)[0].numpy()
    array([-0.5 , -0.25], dtype=float32)
    """
    for optimizer in optimizers:
        _check_optimizer("chain", optimizer)
    return _lift(_chain, *optimizers)


def _chain(*optimizers: Optimizer) -> Optimizer:
    def init(params: T, /) -> OptState[T]:
        return _join_states(optimizers, params)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        states, after = _split_state("chain", optimizers, state, params), list[T]()
        for optimizer, own in zip(optimizers, states, strict=True):
            grads, own = optimizer.update(grads, own, params)
            after += own.moments
        return grads, OptState(state.count + 1, tuple(after))

    return Optimizer(init, update)


def partition(*optimizers: Optimizer) -> Optimizer:
    """Apply optimizers side by side, each to the part that its `train_only` or `freeze` leaves it.

    No two may train the same parameter. One that none of them trains is frozen.

    >>> head = td.optim.train_only(td.optim.sgd(1.0), lambda model: model["head"])
    >>> rest = td.optim.freeze(td.optim.sgd(0.25), lambda model: model["head"])
    >>> optimizer = td.optim.partition(head, rest)
    >>> model = {"base": td.ones(()), "head": td.ones(())}
    >>> td.tree.map(float, optimizer.update(model, optimizer.init(model), model)[0])
    {'base': -0.25, 'head': -1.0}
    """
    if not optimizers:
        raise TypeError("partition takes at least one Optimizer")
    for optimizer in optimizers:
        _check_optimizer("partition", optimizer)

    def resolver(params: Any) -> tuple[Optimizer, list[bool]]:
        inners, masks = zip(*(resolve(each, params) for each in optimizers), strict=True)
        rows = list(zip(*masks, strict=True))
        for i, is_float in enumerate(find_floats(params)):
            if is_float and rows[i].count(False) > 1:
                path = paths(flatten(params)[1], "params")[i]
                raise ValueError(
                    f'Two optimizers of partition both train "{path}".\n'
                    "Give each a part of its own, with train_only or freeze."
                )
        owners = [row.index(False) if False in row else 0 for row in rows]
        return _partition(list(map(hide_frozen, inners, masks)), owners), list(map(all, rows))

    return partial_optimizer(resolver)


def _partition(optimizers: Sequence[Optimizer], owners: Sequence[int]) -> Optimizer:
    """`owners` has, for each leaf, the index of the optimizer whose update it takes."""

    def init(params: T, /) -> OptState[T]:
        return _join_states(optimizers, params)

    def update(grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]:
        states, structure = _split_state("partition", optimizers, state, params), flatten(params)[1]
        results = [o.update(grads, own, params) for o, own in zip(optimizers, states, strict=True)]
        columns = [flatten_like(structure, each, "The updates") for each, _ in results]
        updates = unflatten(structure, [columns[owner][i] for i, owner in enumerate(owners)])
        return updates, OptState(state.count + 1, tuple(m for _, s in results for m in s.moments))

    return Optimizer(init, update)


def accumulate(optimizer: Optimizer, steps: int, /) -> Optimizer:
    """Update every `steps` calls, with the mean gradient. A schedule counts updates, not calls."""
    _check_optimizer("accumulate", optimizer)
    if type(steps) is not int or steps < 1:
        raise ValueError(f"The steps of accumulate must be a positive int (got {steps!r})")
    return _lift(lambda inner: _accumulate(inner, steps), optimizer)


def _accumulate(optimizer: Optimizer, steps: int) -> Optimizer:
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

    return Optimizer(init, update)


def _freeze(optimizer: Optimizer, select: Callable[[Any], list[bool]]) -> Optimizer:
    def resolver(params: Any) -> tuple[Optimizer, list[bool]]:
        inner, is_frozen = resolve(optimizer, params)
        return inner, [a or b for a, b in zip(is_frozen, select(params), strict=True)]

    return partial_optimizer(resolver)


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
    return _freeze(optimizer, lambda params: select_arrays("freeze", part, params))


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

    return _freeze(optimizer, others)
