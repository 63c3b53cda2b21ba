"""`backend="auto"`: a function starts on the graph, and once it is hot, races that against XLA."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tfdsl.core.dtypes import Resource, String, Variant
from tfdsl.core.graph import Graph
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.kernels import Kernel
from tfdsl.runtime.loading import tensorflow

# A function is hot when its calls have taken this many seconds, plus as long as it took to lower.
# That is of the order of what XLA takes to compile, so a short script never waits for it.
HOT = 1.0
_RACE_TIME = 0.02


def is_portable(graph: Graph) -> bool:
    """Whether it can be run twice, and under XLA, with no one the wiser."""
    held = (value for step in graph.steps for _, value in step.params if isinstance(value, Graph))
    return (
        not (graph.has_effects or graph.ragged or {Resource, String, Variant} & {*graph.arguments})
        and all(step.op.portable and step.site.device is None for step in graph.steps)
        and all(map(is_portable, held))
    )


def _best_time(kernel: Kernel, inputs: Sequence[Any]) -> float:
    best, runs, deadline = math.inf, 0, time.perf_counter() + _RACE_TIME
    while runs < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        # A GPU's work is done only when its result is read.
        kernel.launch(inputs)[-1].numpy()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best


def winner(kernel: Kernel, rival: Callable[[bool], Kernel | None], inputs: Sequence[Any]) -> Kernel:
    """The quicker on these inputs. `kernel` wins if XLA cannot compile a rival."""
    for hopeful in (True, False):
        with suppress(RunError, tensorflow().errors.OpError):
            if (other := rival(hopeful)) is None or other.is_slow:
                break
            arguments = inputs[: other.arity]
            other.launch(arguments)
            return other if _best_time(other, arguments) < _best_time(kernel, inputs) else kernel
    return kernel
