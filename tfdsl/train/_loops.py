"""Runs several training steps per call, to update state in place and avoid Python overhead."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np

from tfdsl import random, tree
from tfdsl.core.dtypes import Float64, Int32
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten, flatten_like, unflatten
from tfdsl.core.trees.selection import hide_leaves
from tfdsl.data._cursor import Block, batch_of, batch_reader
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.inputs import asarray
from tfdsl.ops.joining import stack, unstack
from tfdsl.ops.updates import set_row
from tfdsl.random import Key
from tfdsl.runtime.function import Compiled, assigns_variables, function, will_retrace
from tfdsl.runtime.options import Backend
from tfdsl.runtime.run import run
from tfdsl.runtime.shards import NestedEffectError, shard_worker_rows
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import Size
from tfdsl.shapes.text import show_all
from tfdsl.train._caching import ByIdentity
from tfdsl.train._divergence import Steps
from tfdsl.train._pacing import MAX_STEPS, Pace
from tfdsl.train._steps import as_scalar_metrics
from tfdsl.transforms.while_loop import check_same_carry, while_loop

MAX_METRICS = 32
_MAX_PACES = 64
# Under a strategy, the batches of one call are gathered before it, up to this many elements.
_STACKED_ELEMENTS = 2**22
_Step = Callable[..., Any]
# Pairs of a position in the next state, and that of the same tensor in the state before.
_Positions = frozenset[tuple[int, int]]


class CompiledSteps(NamedTuple):
    run: Callable[[Any, Steps, Key], Result]
    # The `td.function` that `run` calls.
    function: Compiled[..., Any]
    # For the shapes of each state and batch. A later call of `fit` starts where the last one ended.
    paces: dict[Any, Pace]

    def pace_for(self, state: Any, block: Block) -> Pace:
        if len(self.paces) > _MAX_PACES or will_retrace(self.function):
            self.paces.clear()
        rows = [x._shape[1:] for x in tree.leaves(block.examples)]
        shapes = [x._shape for x in flatten(state)[0] if isinstance(x, Tensor)]
        return self.paces.setdefault((block.size, *rows, *shapes), Pace())


class Result(NamedTuple):
    """What a compiled call returns."""

    # The next state. It has None at the positions in `unchanged`.
    state: Any
    # The leaves that the step passes on as they are, such as frozen weights. Returning them would
    # copy them under XLA, and lose their identity.
    unchanged: _Positions
    names: list[str]
    # A row of metrics for each step.
    table: AnyTensor

    def next_state(self, before: Any) -> Any:
        if not self.unchanged:
            return self.state
        (leaves, structure), old = flatten(self.state), flatten(before)[0]
        for i, source in self.unchanged:
            leaves[i] = old[source]
        return unflatten(structure, leaves)


def _find_unchanged(before: Any, after: Any) -> _Positions:
    leaves, structure = flatten(before)
    results = flatten_like(structure, after, "The states")
    kept = {id(x): i for i, x in enumerate(leaves) if x is results[i] and isinstance(x, Tensor)}
    # A leaf may also repeat one that is kept, as an EMA does the frozen weights of its model.
    return frozenset(
        (i, i if x is leaves[i] else kept[id(x)]) for i, x in enumerate(results) if id(x) in kept
    )


def _make_result(before: Any, after: Any, unchanged: _Positions, names: Any, table: Any) -> Result:
    structure = flatten(before)[1]
    leaves = flatten_like(structure, after, "The states")
    hidden = dict(unchanged)
    state = hide_leaves(structure, leaves, [i in hidden for i in range(len(leaves))])
    return Result(state, unchanged, names, table)


def _run_once(step: _Step, state: Any, batch: Any, key: Key) -> Result:
    after, names, row = _run_step(step, state, batch, key)
    return _make_result(state, after, _find_unchanged(state, after), names, row[None])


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


def _run_loop(
    step: _Step,
    state: Any,
    batch_at: Callable[[AnyTensor], Any],
    key: Key,
    done: AnyTensor,
    count: AnyTensor,
) -> Result:
    """Take `count` steps, after `done` earlier ones."""
    unchanged: list[_Positions] = []
    names: list[str] = []

    def body(carry: tuple[AnyTensor, Any, AnyTensor]) -> tuple[AnyTensor, Any, AnyTensor]:
        i, state, table = carry
        batch, step_key = batch_at(i), random.fold_in(key, done + i)
        after, names[:], row = _run_step(step, state, batch, step_key)
        unchanged.append(_find_unchanged(state, after))
        return i + 1, after, set_row(table, i, row)

    start = zeros((), Int32), state, zeros((MAX_STEPS, MAX_METRICS), Float64)
    _, after, table = while_loop(lambda c: c[0] < count, body, start, max_steps=MAX_STEPS)
    same = frozenset.intersection(*unchanged) if unchanged else frozenset()
    return _make_result(state, after, same, names, table)


def _check_rows(batch: Any) -> None:
    shapes = [x._shape for x in tree.leaves(batch)]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ShapeError(
            "Under a strategy, the tensors of a batch must have the same number of rows "
            f"(got {show_all(shapes)})"
        )


def _shard_steps(step: _Step, backend: Backend, strategy: Any) -> CompiledSteps:
    """Compile steps for a strategy. Each replica receives only its own rows of their batches."""
    checked_step, assigns = checked(step), False

    def split(
        state: Any,
        batches: Any,
        size: Annotated[Size, "batch"],
        key: Key,
        done: AnyTensor,
        count: AnyTensor | None,
    ) -> Any:
        """`batches` is this worker's rows of a stack of batches, or with no `count`, of one."""
        axis = 0 if count is None else 1
        shards = tree.map(lambda x: shard_worker_rows(x, size, axis), batches)
        if count is None:
            return _run_once(checked_step, state, shards, random.fold_in(key, done))
        return _run_loop(
            checked_step, state, lambda i: tree.map(lambda x: x[i], shards), key, done, count
        )

    split.__name__ = getattr(step, "__name__", "step")
    compiled = function(split, backend=backend, strategy=strategy, split="batch")

    def take(state: Any, steps: Steps, key: Key) -> tuple[Result, int]:
        """Take as many of `steps` as fit in one call, which is the same on all workers."""
        nonlocal assigns
        block, done = steps.block, asarray(np.int32(steps.done))
        row = sum(math.prod(x.shape[1:]) for x in tree.leaves(block.examples))
        width = min(block.steps, MAX_STEPS, _STACKED_ELEMENTS // max(row * block.global_size, 1))
        if width > 1 and not assigns:
            numbers = np.minimum(np.arange(width, dtype=np.int32) + steps.first, block.steps - 1)
            batches = run(batch_of(block.examples, block.rows, asarray(numbers)))
            count = min(steps.count, width)
            try:
                given = asarray(np.int32(count))
                return compiled(state, batches, block.global_size, key, done, given), count
            except NestedEffectError:
                # Replicas cannot share an assignment inside the loop of steps.
                assigns = True
        batch = run(batch_of(block.examples, block.rows, asarray(np.int32(steps.first))))
        _check_rows(batch)
        return compiled(state, batch, block.global_size, key, done, None), 1

    def run_steps(state: Any, steps: Steps, key: Key) -> Result:
        tables = []
        while steps.count:
            result, count = take(state, steps, key)
            state = result.next_state(state)
            tables.append(result.table.numpy()[:count])
            steps = steps.skip(count)
        return Result(state, frozenset(), result.names, asarray(np.concatenate(tables)))

    return CompiledSteps(run_steps, compiled, {})


def check_no_assignments(steps: CompiledSteps) -> None:
    """Raise if the compiled steps assign to a variable, which a checkpoint would not hold."""
    if assigns_variables(steps.function):
        raise TypeError(
            "The step assigns to a variable, which the checkpoint would not hold.\n"
            "Keep that value in the state, and return the new one."
        )


@lru_cache(maxsize=8)
def compile_steps(given: ByIdentity, backend: Backend, strategy: Any) -> CompiledSteps:
    """Compile a function that takes several steps, and returns a `Result`.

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
            return _run_once(checked_step, state, examples, random.fold_in(key, done))
        batch_at = batch_reader(examples, rows, first, MAX_STEPS)
        return _run_loop(checked_step, state, batch_at, key, done, count)

    steps.__name__ = getattr(step, "__name__", "step")
    compiled = function(steps, backend=backend)

    def run_steps(state: Any, call: Steps, key: Key) -> Any:
        counts = asarray(np.array([call.done, call.first, call.count], np.int32))
        return compiled(state, call.block.examples, call.block.rows, key, counts)

    return CompiledSteps(run_steps, compiled, {})
