"""`backend="auto"`: start on the graph backend, and time it against XLA once a function is hot."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfdsl.core.dtypes import Inexact, Resource, String, Variant, float_info, from_numpy
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.loader import device_array, tensorflow
from tfdsl.runtime.errors import RunError

# A function is hot when its calls have taken this many seconds, plus as long as it took to lower.
# XLA takes about that long to compile, so a short script never waits for it.
HOT_SECONDS = 1.0
_RACE_TIME = 0.02
# Two results agree if they differ by at most this many rounding errors of their largest element.
_ROUNDINGS = 64
# Caps the epsilon, since that many bfloat16 rounding errors would be half of the value.
_MAX_EPSILON = 2**-10


def can_autotune(graph: Graph) -> bool:
    """Whether the graph has no effects and XLA can compile it, so both backends can be timed."""
    held = (inner for step in graph.steps for inner in step.subgraphs)
    return (
        not (graph.has_effects or graph.ragged or {Resource, String, Variant} & {*graph.arguments})
        and all(step.op.xla and step.site.device is None for step in graph.steps)
        and all(map(can_autotune, held))
    )


def _best_time(kernel: Executable, inputs: Sequence[Any]) -> float:
    best, runs, deadline = math.inf, 0, time.perf_counter() + _RACE_TIME
    while runs < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        # A GPU runs asynchronously, so read a result to wait for it.
        kernel.launch(inputs)[-1].numpy()
        best, runs = min(best, time.perf_counter() - start), runs + 1
    return best


def _distance(a: Any, b: Any) -> float:
    """The largest absolute difference, or infinity if the NaNs and infinities do not match."""
    wide = np.complex128 if a.dtype.is_complex else np.float64
    x, y = np.asarray(a).astype(wide), np.asarray(b).astype(wide)
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return math.inf
    return float(np.abs(x[finite] - y[finite]).max(initial=0))


def _epsilon(x: Any) -> float:
    is_float = x.dtype.is_floating or x.dtype.is_complex
    return float(float_info(from_numpy(np.dtype(x.dtype.as_numpy_dtype))).eps) if is_float else 0


def _coarsest_epsilon(graph: Graph) -> float:
    """A result is no more precise than the narrowest float that it was computed in."""
    params = (value for step in graph.all_steps() for _, value in step.params)
    dtypes = {*graph.arguments, *(value for value in params if isinstance(value, type))}
    return max((float(float_info(d).eps) for d in dtypes if issubclass(d, Inexact)), default=0)


def _rounding_error(x: Any, epsilon: float) -> float:
    sizes = np.abs(np.asarray(x)) if _epsilon(x) else np.zeros(0)
    largest = float(sizes[np.isfinite(sizes)].max(initial=0))
    return min(max(epsilon, _epsilon(x)), _MAX_EPSILON) * largest


def _nudged(x: Any) -> Any:
    """Change each float of `x` in its last digit."""
    if not _epsilon(x):
        return x
    values = np.asarray(x)
    factors = 1 + _epsilon(x) * np.random.default_rng(0).choice([-1, 1], values.shape)
    with np.errstate(over="ignore"):
        return device_array((values * factors).astype(values.dtype), x.dtype.name)


def outputs_agree(
    graph: Graph, kernel: Executable, inputs: Sequence[Any], theirs: Sequence[Any]
) -> bool:
    """Whether `theirs` are the outputs of `kernel`, up to float rounding."""
    ours, epsilon = kernel.launch(inputs), _coarsest_epsilon(graph)
    excess = [
        _distance(a, b) / _ROUNDINGS - _rounding_error(a, epsilon)
        for a, b in zip(ours, theirs, strict=True)
    ]
    if max(excess) <= 0 or max(excess) == math.inf:
        return max(excess) <= 0
    # Many training steps in one call amplify rounding errors. Perturbed inputs show by how much.
    nearby = kernel.launch(list(map(_nudged, inputs)))
    return all(gap <= _distance(a, b) for gap, a, b in zip(excess, ours, nearby, strict=True))


def pick_faster(
    graph: Graph,
    kernel: Executable,
    xla_candidate: Callable[[bool], Executable | None],
    inputs: Sequence[Any],
) -> Executable:
    """Return the XLA candidate if it compiles, is faster and agrees. Otherwise return `kernel`."""
    for save_residuals in (True, False):
        with suppress(RunError, tensorflow().errors.OpError):
            if (other := xla_candidate(save_residuals)) is None or other.is_slow:
                break
            arguments = inputs[: other.arity]
            outputs = other.launch(arguments)
            is_quicker = _best_time(other, arguments) < _best_time(kernel, inputs)
            return other if is_quicker and outputs_agree(graph, kernel, inputs, outputs) else kernel
    return kernel
