"""A gradient descent step, the accuracy metric, and evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar

from tfdsl import tree
from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.dtypes import Bool, Float32, FloatingT, Int64, IntegerT, Real
from tfdsl.core.operands import tensor
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import F32, AnyTensor, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.reductions import mean
from tfdsl.ops.sorting import argmax
from tfdsl.optim import Optimizer, OptState, apply_updates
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


def descent(
    loss: Callable[[M, B, Key], Of[Any] | tuple[Of[Any], Metrics]], optimizer: Optimizer, /
) -> Callable[[tuple[M, OptState[M]], B, Key], tuple[tuple[M, OptState[M]], Metrics]]:
    """Make a pure step that minimizes `loss(model, batch, key)` with `optimizer`.

    Its state is `(model, optimizer state)`. `loss` returns a scalar, or `(scalar, metrics)`.
    """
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
        if not (isinstance(state, tuple) and len(state) == 2):
            raise TypeError("The state of this step must be (model, optimizer.init(model))")
        model, opt_state = state
        (value, metrics), grads = value_and_grad(with_metrics, has_aux=True)(model, batch, key)
        updates, opt_state = optimizer.update(grads, opt_state, model)
        state = apply_updates(model, updates), opt_state
        return state, {"loss": value, **as_scalar_metrics("loss", metrics)}

    return step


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
    for batch in batches:
        if not (size := len(tree.leaves(batch)[0])):
            continue
        is_empty = False
        for name, value in as_scalar_metrics("evaluate", compiled(model, batch)).items():
            totals[name] = totals.get(name, 0.0) + size * float(value)
            counts[name] = counts.get(name, 0) + size
    if is_empty:
        raise ValueError("The data set is empty")
    return {name: total / counts[name] for name, total in totals.items()}
