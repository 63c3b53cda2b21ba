"""The parts of neural networks."""

from tfdsl.ops.activations import gelu, log_softmax, relu, sigmoid, silu, softmax, softplus
from tfdsl.ops.losses import cross_entropy, squared_error

__all__ = [
    "cross_entropy",
    "gelu",
    "log_softmax",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "squared_error",
]
