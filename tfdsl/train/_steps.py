"""A gradient descent step, the accuracy metric, and evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar, overload

from tfdsl import tree
from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.dtypes import Bool, Float32, FloatingT, Int64, IntegerT, Real
from tfdsl.core.operands import tensor
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import F32, AnyTensor, Of
from tfdsl.core.trees.flatten import flatten, unflatten
from tfdsl.core.trees.selection import hide_leaves
from tfdsl.data import Batches
from tfdsl.data._cursor import to_tensors
from tfdsl.ops.conversion import astype
from tfdsl.ops.inputs import asarray
from tfdsl.ops.reductions import mean
from tfdsl.ops.sorting import argmax
from tfdsl.optim import EMA, Optimizer, OptState, apply_updates
from tfdsl.optim._freezing import find_frozen
from tfdsl.optim._optimizer import check_decay
from tfdsl.random import Key
from tfdsl.runtime.function import function
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.text import show
from tfdsl.train._caching import ByIdentity
from tfdsl.transforms.grad import value_and_grad

M = TypeVar("M")
B = TypeVar("B")

Metrics: TypeAlias = Mapping[str, Annotated[Of[Any], ""]]
"""A scalar for each name, such as `{"loss": loss}`."""


def as_scalar_metrics(caller: str, metrics: object) -> dict[str, AnyTensor]:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise TypeError(
            f'The metrics of {caller} must be a dict such as {{"loss": loss}} '
            f"(got {type(metrics).__name__})"
        )
    found = {name: tensor(caller, x, (Real, Bool)) for name, x in metrics.items()}
    for name, x in found.items():
        if x._shape:
            raise ShapeError(
                f'The metric "{name}" must be a scalar (got {show(x._shape)})', "Take its td.mean."
            )
    return found


@checked
def accuracy(
    logits: Annotated[Of[FloatingT], "*batch classes"], class_ids: Annotated[Of[IntegerT], "*batch"]
) -> Annotated[F32, ""]:
    """The fraction of examples whose largest logit is at their class id.

    >>> float(td.train.accuracy(td.eye(2), td.asarray([0, 0])))
    0.5
    """
    return mean(astype(argmax(logits, axis=-1, dtype=Int64) == astype(class_ids, Int64), Float32))


@overload
def descent(
    loss: Callable[[M, B, Key], Of[Any] | tuple[Of[Any], Metrics]],
    optimizer: Optimizer,
    /,
    *,
    ema: None = None,
) -> Callable[[tuple[M, OptState[M]], B, Key], tuple[tuple[M, OptState[M]], Metrics]]: ...
@overload
def descent(
    loss: Callable[[M, B, Key], Of[Any] | tuple[Of[Any], Metrics]],
    optimizer: Optimizer,
    /,
    *,
    ema: float,
) -> Callable[
    [tuple[M, OptState[M], EMA[M]], B, Key], tuple[tuple[M, OptState[M], EMA[M]], Metrics]
]: ...
def descent(
    loss: Callable[..., Any], optimizer: Optimizer, /, *, ema: float | None = None
) -> Callable[..., Any]:
    """Make a pure step that minimizes `loss(model, batch, key)` with `optimizer`.

    Its state is `(model, optimizer.init(model))`. `loss` returns a scalar, or `(scalar, metrics)`.
    With a decay for `ema`, the state has a third item, `td.optim.EMA.init(model)`, which averages
    the model after each step.

    >>> w, optimizer = td.asarray(0.0), td.optim.sgd(1.0)
    >>> step = td.train.descent(lambda w, x, key: x * w, optimizer, ema=0.99)
    >>> state = w, optimizer.init(w), td.optim.EMA.init(w)
    >>> (w, _, average), metrics = step(state, td.asarray(2.0), td.random.key(0))
    >>> float(w), float(average.params)
    (-2.0, -2.0)
    """
    if ema is not None:
        check_decay("descent", "ema", ema)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"The second argument of descent must be an Optimizer (got {optimizer!r})")
    signature = signature_of(loss)
    try:
        signature.bind("model", "batch", "key")
    except TypeError:
        raise TypeError(
            "The loss of descent must take a model, a batch and a key, even if it ignores the key "
            f"(its parameters are {list(signature.parameters)})"
        ) from None
    checked_loss = checked(loss)

    def with_metrics(model: Any, batch: Any, key: Key) -> tuple[AnyTensor, Any]:
        result = checked_loss(model, batch, key)
        return result if isinstance(result, tuple) else (result, {})

    def step(state: Any, batch: Any, key: Key) -> Any:
        _check_state(state, ema is not None)
        model, opt_state, *average = state
        trained, rebuild = _hide_frozen(optimizer, model)
        gradient = value_and_grad(lambda m: with_metrics(rebuild(m), batch, key), has_aux=True)
        (value, metrics), grads = gradient(trained)
        updates, opt_state = optimizer.update(grads, opt_state, model)
        model = apply_updates(model, updates)
        state = (
            model,
            opt_state,
            *(each.update(model, ema, optimizer=optimizer) for each in average),
        )
        return state, {"loss": value, **as_scalar_metrics("loss", metrics)}

    return step


def _check_state(state: Any, has_ema: bool) -> None:
    items = state if isinstance(state, tuple) else ()
    ends_in_ema = len(items) == 3 and isinstance(items[2], EMA)
    if has_ema and not ends_in_ema:
        raise TypeError(
            "The state of this step must be (model, optimizer.init(model), "
            "td.optim.EMA.init(model))"
        )
    if not has_ema and len(items) != 2:
        hint = ".\nTo update its EMA, pass ema= to descent." if ends_in_ema else ""
        raise TypeError(f"The state of this step must be (model, optimizer.init(model)){hint}")


def _hide_frozen(optimizer: Optimizer, model: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return the model with None for each frozen weight, and a function that puts those back.

    Leaving their gradients unused would not do: a loop would compute and store them all the same.
    """
    (leaves, structure), is_frozen = flatten(model), find_frozen(optimizer, model)
    trained = hide_leaves(structure, leaves, is_frozen)
    if not tree.leaves(trained):
        return model, lambda whole: whole

    def rebuild(part: Any) -> Any:
        rows = zip(is_frozen, flatten(part)[0], leaves, strict=True)
        # As `grad` does for the others, convert each NumPy array.
        return unflatten(structure, [asarray(old) if keep else new for keep, new, old in rows])

    return trained, rebuild


@lru_cache(maxsize=8)
def _compile_metrics(metrics: ByIdentity) -> Callable[..., Any]:
    return function(metrics.function)


def evaluate(
    metrics: Callable[[M, B], Metrics], model: M, batches: Iterable[B], /
) -> dict[str, float]:
    """The mean of each of `metrics(model, batch)`, with each batch weighted by its size.

    >>> data = td.data.batches(td.arange(3.0), 2)
    >>> td.train.evaluate(lambda _, x: {"mean": td.mean(x)}, None, data)
    {'mean': 1.0}
    """
    model, compiled = run(model), _compile_metrics(ByIdentity(metrics))
    totals, counts, is_empty = dict[str, float](), dict[str, int](), True
    for batch in batches if isinstance(batches, Batches) else map(to_tensors, batches):
        if not (size := len(tree.leaves(batch)[0])):
            continue
        is_empty = False
        for name, value in as_scalar_metrics("evaluate", compiled(model, batch)).items():
            totals[name] = totals.get(name, 0.0) + size * float(value)
            counts[name] = counts.get(name, 0) + size
    if is_empty:
        raise ValueError("The data set is empty")
    return {name: total / counts[name] for name, total in totals.items()}
