"""Whether the outputs of two executables are equal up to float rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from tfdsl.core.dtypes import Inexact, float_info, from_numpy
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend.background import give_way
from tfdsl.runtime.backend.internals import adopt_array, aligned_array, host_view
from tfdsl.runtime.backend.loader import tensorflow

# Two results agree if they differ by at most this many rounding errors of their largest element.
_TOLERANCE_ULPS = 64
# Caps the epsilon, since that many bfloat16 rounding errors would be half of the value.
_MAX_EPSILON = 2**-10
# The elements that are compared at a time, so that a large model is never copied whole.
_CHUNK = 2**16


def _chunks(x: Any) -> Iterator[Any]:
    flat = host_view(x).reshape(-1)
    wide = np.complex128 if np.iscomplexobj(flat) else np.float64
    for start in range(0, flat.size, _CHUNK):
        give_way()
        yield flat[start : start + _CHUNK].astype(wide)


def _distance(a: Any, b: Any) -> float:
    """The largest absolute difference, or infinity if the NaNs and infinities do not match."""
    largest = 0.0
    for x, y in zip(_chunks(a), _chunks(b), strict=True):
        finite = np.isfinite(x) & np.isfinite(y)
        if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
            return math.inf
        largest = max(largest, float(np.abs(x[finite] - y[finite]).max(initial=0)))
    return largest


def _epsilon(x: Any) -> float:
    dtype = from_numpy(np.dtype(tensorflow().as_dtype(x.dtype).as_numpy_dtype))
    return float(float_info(dtype).eps) if issubclass(dtype, Inexact) else 0


def _coarsest_epsilon(graph: Graph) -> float:
    """A result is no more precise than the narrowest float that it was computed in."""
    params = (value for step in graph.all_steps() for _, value in step.params)
    dtypes = {*graph.arguments, *(value for value in params if isinstance(value, type))}
    return max((float(float_info(d).eps) for d in dtypes if issubclass(d, Inexact)), default=0)


def _rounding_error(x: Any, epsilon: float) -> float:
    chunks = _chunks(x) if _epsilon(x) else ()
    largest = max((np.abs(c[np.isfinite(c)]).max(initial=0) for c in chunks), default=0)
    return min(max(epsilon, _epsilon(x)), _MAX_EPSILON) * float(largest)


def _perturb(x: Any) -> Any:
    """Change each float of `x` in its last digit."""
    if not _epsilon(x):
        return x
    values = host_view(x)
    factors = 1 + _epsilon(x) * np.random.default_rng(0).choice([-1, 1], min(values.size, _CHUNK))
    nearby = aligned_array(values.shape, values.dtype)
    with np.errstate(all="ignore"):
        for start, chunk in zip(count(0, _CHUNK), _chunks(values)):
            nearby.reshape(-1)[start : start + _CHUNK] = chunk * factors[: chunk.size]
    return adopt_array(nearby)


def outputs_agree(
    graph: Graph,
    launch: Callable[[Sequence[Any]], list[Any]],
    inputs: Sequence[Any],
    expected: Sequence[Any],
    candidates: Sequence[Any],
) -> bool:
    """Whether `candidates` equal `expected`, which is `launch(inputs)`, up to float rounding."""
    epsilon = _coarsest_epsilon(graph)
    excess = [
        _distance(a, b) / _TOLERANCE_ULPS - _rounding_error(a, epsilon)
        for a, b in zip(expected, candidates, strict=True)
    ]
    if max(excess) <= 0 or max(excess) == math.inf:
        return max(excess) <= 0
    # Many training steps in one call amplify rounding errors. Perturbed inputs show by how much.
    nearby = launch(list(map(_perturb, inputs)))
    return all(gap <= _distance(a, b) for gap, a, b in zip(excess, expected, nearby, strict=True))
