"""The parts of neural networks."""

from tfdsl.ops.activations import gelu, log_softmax, relu, sigmoid, silu, softmax, softplus
from tfdsl.ops.convolution import avg_pool2d, conv2d, max_pool2d
from tfdsl.ops.embedding import embedding_lookup
from tfdsl.ops.losses import cross_entropy, sigmoid_cross_entropy, squared_error

__all__ = [
    "avg_pool2d",
    "conv2d",
    "cross_entropy",
    "embedding_lookup",
    "gelu",
    "log_softmax",
    "max_pool2d",
    "relu",
    "sigmoid",
    "sigmoid_cross_entropy",
    "silu",
    "softmax",
    "softplus",
    "squared_error",
]
