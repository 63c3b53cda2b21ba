"""`backend="auto"`: start on the graph backend, and time it against XLA once a function is hot."""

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
_TIMING_SECONDS = 0.02
# Two results agree if they differ by at most this many rounding errors of their largest element.
_TOLERANCE_ULPS = 64
# Caps the epsilon, since that many bfloat16 rounding errors would be half of the value.
_MAX_EPSILON = 2**-10


def can_autotune(graph: Graph) -> bool:
    """Whether the graph has no effects and XLA can compile it, so both backends can be timed."""
    subgraphs = (inner for step in graph.steps for inner in step.subgraphs)
    return (
        not (graph.has_effects or graph.ragged or {Resource, String, Variant} & {*graph.arguments})
        and all(step.op.xla and step.site.device is None for step in graph.steps)
        and all(map(can_autotune, subgraphs))
    )


def _best_time(executable: Executable, inputs: Sequence[Any]) -> float:
    best, runs, deadline = math.inf, 0, time.perf_counter() + _TIMING_SECONDS
    while runs < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        # A GPU runs asynchronously, so read a result to wait for it.
        executable.launch(inputs)[-1].numpy()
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


def _perturb(x: Any) -> Any:
    """Change each float of `x` in its last digit."""
    if not _epsilon(x):
        return x
    values = np.asarray(x)
    factors = 1 + _epsilon(x) * np.random.default_rng(0).choice([-1, 1], values.shape)
    with np.errstate(over="ignore"):
        return device_array((values * factors).astype(values.dtype), x.dtype.name)


def outputs_agree(
    graph: Graph, executable: Executable, inputs: Sequence[Any], candidates: Sequence[Any]
) -> bool:
    """Whether `candidates` are the outputs of `executable`, up to float rounding."""
    expected, epsilon = executable.launch(inputs), _coarsest_epsilon(graph)
    excess = [
        _distance(a, b) / _TOLERANCE_ULPS - _rounding_error(a, epsilon)
        for a, b in zip(expected, candidates, strict=True)
    ]
    if max(excess) <= 0 or max(excess) == math.inf:
        return max(excess) <= 0
    # Many training steps in one call amplify rounding errors. Perturbed inputs show by how much.
    nearby = executable.launch(list(map(_perturb, inputs)))
    return all(gap <= _distance(a, b) for gap, a, b in zip(excess, expected, nearby, strict=True))


def pick_faster(
    graph: Graph,
    executable: Executable,
    xla_candidate: Callable[[bool], Executable | None],
    inputs: Sequence[Any],
) -> Executable:
    """Return the XLA candidate if it compiles, is faster and agrees. Else return `executable`."""
    for save_residuals in (True, False):
        with suppress(RunError, tensorflow().errors.OpError):
            if (candidate := xla_candidate(save_residuals)) is None or candidate.is_slow:
                break
            arguments = inputs[: candidate.arity]
            outputs = candidate.launch(arguments)
            is_faster = _best_time(candidate, arguments) < _best_time(executable, inputs)
            wins = is_faster and outputs_agree(graph, executable, inputs, outputs)
            return candidate if wins else executable
    return executable
