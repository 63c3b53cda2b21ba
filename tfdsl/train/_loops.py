"""Runs several training steps per call, to update state in place and avoid Python overhead."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from tfdsl import random, tree
from tfdsl.core.dtypes import Float64, Int32
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import AnyTensor
from tfdsl.data._cursor import batch_of, batch_reader
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.inputs import asarray
from tfdsl.ops.joining import stack, unstack
from tfdsl.ops.updates import set_row
from tfdsl.random import Key
from tfdsl.runtime.function import Compiled, assigns_variables, function
from tfdsl.runtime.options import Backend
from tfdsl.runtime.run import run
from tfdsl.train._caching import ByIdentity
from tfdsl.train._steps import as_scalar_metrics
from tfdsl.transforms.while_loop import check_same_carry, while_loop

MAX_STEPS = 1024
MAX_METRICS = 32
_Step = Callable[..., Any]


class CompiledSteps(NamedTuple):
    run: Callable[..., Any]
    # The `td.function` that `run` calls.
    function: Compiled[..., Any]


def _run_step(step: _Step, state: Any, batch: Any, key: Key) -> tuple[Any, list[str], Any]:
    result = step(state, batch, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"A step must return (state, metrics) (got {type(result).__name__})")
    metrics = as_scalar_metrics("a step", result[1])
    if len(metrics) > MAX_METRICS:
        raise ValueError(f"A step may have at most {MAX_METRICS} metrics (got {len(metrics)})")
    values = [astype(x, Float64) for x in metrics.values()]
    check_same_carry("td.train.fit", "state", state, result[0])
    return result[0], list(metrics), stack(values) if values else zeros(0, Float64)


def _shard_steps(step: _Step, backend: Backend, strategy: Any) -> CompiledSteps:
    """Run one step per call, since replicas cannot exchange values inside a loop."""
    checked_step = checked(step)

    def split(
        state: Any,
        outline: Any,
        *leaves: Annotated[AnyTensor, "batch ..."],
        key: Key,
        done: AnyTensor,
    ) -> Any:
        given = iter(leaves)
        batch = tree.map(lambda _: next(given), outline)
        after, names, row = _run_step(checked_step, state, batch, random.fold_in(key, done))
        return after, names, row[None]

    split.__name__ = getattr(step, "__name__", "step")
    compiled = function(split, backend=backend, strategy=strategy, split="batch")
    blank = asarray(0)

    def steps(
        state: Any, examples: Any, rows: AnyTensor | None, key: Key, counts: AnyTensor
    ) -> Any:
        done, first, _ = map(asarray, counts.numpy())
        batch = run(batch_of(examples, rows, first))
        return compiled(
            state, tree.map(lambda _: blank, batch), *tree.leaves(batch), key=key, done=done
        )

    return CompiledSteps(steps, compiled)


def check_no_assignments(steps: CompiledSteps) -> None:
    """Raise if the compiled steps assign to a variable, which a checkpoint would not hold."""
    if assigns_variables(steps.function):
        raise TypeError(
            "The step assigns to a variable, which the checkpoint would not hold.\n"
            "Keep that value in the state, and return the new one."
        )


@lru_cache(maxsize=8)
def compile_steps(given: ByIdentity, backend: Backend, strategy: Any) -> CompiledSteps:
    """Compile a function that returns the next state, the metric names, and their values by step.

    Its `counts` holds the number of steps so far, the first batch, and the number of batches. These
    are data, so one executable serves every call, and results do not depend on how a run is divided
    into calls.
    """
    step = given.function
    if strategy is not None:
        return _shard_steps(step, backend, strategy)
    checked_step = checked(step)

    def steps(
        state: Any, examples: Any, rows: AnyTensor | None, key: Key, counts: AnyTensor
    ) -> Any:
        done, first, count = unstack(counts)
        if rows is None:
            after, names, row = _run_step(checked_step, state, examples, random.fold_in(key, done))
            return after, names, row[None]
        names, batch_at = [], batch_reader(examples, rows, first, MAX_STEPS)

        def body(carry: tuple[AnyTensor, Any, AnyTensor]) -> tuple[AnyTensor, Any, AnyTensor]:
            i, state, table = carry
            batch, step_key = batch_at(i), random.fold_in(key, done + i)
            after, names[:], row = _run_step(checked_step, state, batch, step_key)
            return i + 1, after, set_row(table, i, row)

        start = zeros((), Int32), state, zeros((MAX_STEPS, MAX_METRICS), Float64)
        _, after, table = while_loop(lambda c: c[0] < count, body, start, max_steps=MAX_STEPS)
        return after, names, table

    steps.__name__ = getattr(step, "__name__", "step")
    compiled = function(steps, backend=backend)
    return CompiledSteps(compiled, compiled)
