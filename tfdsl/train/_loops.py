"""Several training steps in one call, so that state is updated in place and Python is idle."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tfdsl import random
from tfdsl.core.build import apply
from tfdsl.core.dtypes import Float64, Int32
from tfdsl.core.nodes import lowering
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import AnyTensor
from tfdsl.data._batches import batch_of
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.joining import stack, unstack
from tfdsl.random import Key
from tfdsl.runtime.cache import Backend
from tfdsl.runtime.function import function
from tfdsl.train._steps import scalars
from tfdsl.transforms.bodies import Leaves
from tfdsl.transforms.while_loop import next_carry, while_loop

MAX_STEPS = 1024
MAX_METRICS = 32


@lowering("record")
def _record(tf: Any, table: Any, number: Any, row: Any) -> Any:
    padded = tf.pad(row, [[0, MAX_METRICS - row.shape[0]]])
    return tf.tensor_scatter_nd_update(table, number[None, None], padded[None])


def _one(step: Callable[..., Any], state: Any, batch: Any, key: Key) -> tuple[Any, list[str], Any]:
    result = step(state, batch, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"A step must return (state, metrics) (got {type(result).__name__})")
    metrics = scalars("a step", result[1])
    if len(metrics) > MAX_METRICS:
        raise ValueError(f"A step may have at most {MAX_METRICS} metrics (got {len(metrics)})")
    values = [astype(x, Float64) for x in metrics.values()]
    return result[0], list(metrics), stack(values) if values else zeros(0, Float64)


@lru_cache(maxsize=8)
def compiled_steps(step: Callable[..., Any], backend: Backend) -> Callable[..., Any]:
    """It gives the next state, the names of the metrics, and a row of their values for each step.

    `counts` has the number of steps so far, the first batch to take, and how many to take. Since
    they are data, one kernel serves every call, and a run does not depend on how it is divided.
    """
    strict = checked(step)

    def steps(
        state: Any, examples: Any, rows: AnyTensor | None, key: Key, counts: AnyTensor
    ) -> Any:
        done, first, count = unstack(counts)
        if rows is None:
            after, names, row = _one(strict, state, examples, random.fold_in(key, done))
            next_carry("td.train.fit", Leaves("td.train.fit", "state", state), after)
            return after, names, row[None]
        names = []

        def body(carry: tuple[AnyTensor, Any, AnyTensor]) -> tuple[AnyTensor, Any, AnyTensor]:
            i, state, table = carry
            batch = batch_of(examples, rows, first + i)
            after, names[:], row = _one(strict, state, batch, random.fold_in(key, done + i))
            next_carry("td.train.fit", Leaves("td.train.fit", "state", state), after)
            return i + 1, after, apply(_record, (table, i, row), table._shape, Float64)

        start = zeros((), Int32), state, zeros((MAX_STEPS, MAX_METRICS), Float64)
        _, after, table = while_loop(lambda carry: carry[0] < count, body, start)
        return after, names, table

    steps.__name__ = getattr(step, "__name__", "step")
    return function(steps, backend=backend)
