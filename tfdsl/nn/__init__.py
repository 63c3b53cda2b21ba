"""Neural network layers, which are immutable records, and stateless functions."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.nn._attention import GroupedQueryAttention, KVCache, MultiHeadAttention
from tfdsl.nn._convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    DepthwiseConv2d,
)
from tfdsl.nn._dense import Dense, Embedding, dropout
from tfdsl.nn._dot_product import attention, rotary
from tfdsl.nn._general_convolution import GeneralConv1d, GeneralConv2d, GeneralConv3d
from tfdsl.nn._normalization import BatchNorm, BatchStats, GroupNorm, LayerNorm, RMSNorm
from tfdsl.nn._recurrent import GRU, LSTM, Bidirectional
from tfdsl.nn._sampling import keep_top_k, keep_top_p, sample
from tfdsl.nn._sequential import Sequential
from tfdsl.ops.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from tfdsl.ops.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    depthwise_conv2d,
)
from tfdsl.ops.embedding import embedding_lookup
from tfdsl.ops.losses import (
    absolute_error,
    cross_entropy,
    huber_error,
    sigmoid_cross_entropy,
    soft_cross_entropy,
    squared_error,
)
from tfdsl.ops.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    resize,
    resize1d,
)
from tfdsl.random._initializers import glorot_uniform, he_normal, lecun_normal, orthogonal

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "BatchStats",
    "Bidirectional",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dense",
    "DepthwiseConv2d",
    "Embedding",
    "GeneralConv1d",
    "GeneralConv2d",
    "GeneralConv3d",
    "GroupNorm",
    "GroupedQueryAttention",
    "KVCache",
    "LayerNorm",
    "MultiHeadAttention",
    "RMSNorm",
    "Sequential",
    "absolute_error",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "embedding_lookup",
    "gelu",
    "glorot_uniform",
    "he_normal",
    "huber_error",
    "keep_top_k",
    "keep_top_p",
    "leaky_relu",
    "lecun_normal",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "orthogonal",
    "relu",
    "resize",
    "resize1d",
    "rotary",
    "sample",
    "sigmoid",
    "sigmoid_cross_entropy",
    "silu",
    "soft_cross_entropy",
    "softmax",
    "softplus",
    "squared_error",
]

_wrap_exports(globals())
