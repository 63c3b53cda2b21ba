"""The parts of neural networks."""

from tfdsl.ops.activations import gelu, log_softmax, relu, sigmoid, silu, softmax, softplus
from tfdsl.ops.convolution import avg_pool2d, conv2d, max_pool2d
from tfdsl.ops.losses import cross_entropy, squared_error

__all__ = [
    "avg_pool2d",
    "conv2d",
    "cross_entropy",
    "gelu",
    "log_softmax",
    "max_pool2d",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "squared_error",
]
