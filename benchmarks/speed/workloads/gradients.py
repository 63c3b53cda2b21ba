"""The inputs of the gradients of attention and of a long recurrence, and of per-example ones."""

import numpy as np

from benchmarks.speed.workloads.training import TRAINING
from benchmarks.speed.workloads.weights import noise

CNN = TRAINING["CNN"]._replace(batch=(32, 28, 28, 1), steps=1)


def attention_inputs(length):
    """Queries, keys, values and the output's cotangent."""
    return [noise((1, 12, length, 64), seed) for seed in range(4)]


def recurrence_inputs(length):
    """The weights of a tanh RNN, and a batch of 8 for each step."""
    return [noise((64, 64), 0) / 12, noise((length, 8, 64), 1)]


def sample(arrays):
    """A few thousand elements from all over each array."""
    flat = [np.asarray(x).ravel() for x in arrays]
    return np.concatenate([x[:: len(x) // 2000 | 1] for x in flat])
