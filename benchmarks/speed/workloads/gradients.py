"""The inputs of causal attention's gradient, and of per-example gradients."""

import numpy as np

from benchmarks.speed.workloads.training import TRAINING
from benchmarks.speed.workloads.weights import noise

CNN = TRAINING["CNN"]._replace(batch=(32, 28, 28, 1), steps=1)


def attention_inputs(length):
    """Queries, keys, values and the output's cotangent."""
    return [noise((1, 12, length, 64), seed) for seed in range(4)]


def sample(arrays):
    """A few thousand elements from all over each array."""
    flat = [np.asarray(x).ravel() for x in arrays]
    return np.concatenate([x[:: len(x) // 2000 | 1] for x in flat])
