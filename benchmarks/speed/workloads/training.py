"""Models that are trained with Adam."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.speed.workloads.transformer import transformer, transformer_weights
from benchmarks.speed.workloads.weights import layer

RATE = 1e-3


class Training(NamedTuple):
    logits: object
    weights: dict
    batch: tuple
    classes: int
    # The batches of one epoch, which is one call, and the arithmetic in one step's products.
    steps: int = 1
    flop: float = 0
    tokens: bool = False

    def data(self):
        chance, shape = np.random.default_rng(1), (self.steps * self.batch[0], *self.batch[1:])
        if self.tokens:
            return tuple(chance.integers(self.classes, size=(2, *shape), dtype=np.int32))
        x = chance.standard_normal(shape, np.float32)
        return x, chance.integers(self.classes, size=len(x), dtype=np.int32)

    def loss(self, xp, p, x, y):
        return xp.cross_entropy(self.logits(xp, p, x), y)


def mlp(xp, p, x):
    return xp.dense(xp.relu(xp.dense(x, *layer(p, "hidden"))), *layer(p, "out"))


def cnn(xp, p, x):
    for name in ("first", "second"):
        x = xp.pool(xp.relu(xp.conv(x, *layer(p, name))))
    return xp.dense(xp.reshape(x, (x.shape[0], -1)), *layer(p, "out"))


def lstm(xp, p, x):
    return xp.dense(xp.lstm(x, *layer(p, "input"), p["table"]), *layer(p, "out"))


def _convolutions(strides, xp, p, x):
    for i, stride in enumerate(strides):
        kernel, bias = layer(p, f"conv{i}")
        convolve = xp.depthwise if kernel.shape[3] == 1 else xp.conv
        x = xp.relu(convolve(x, kernel, bias, stride, kernel.shape[0] // 2))
    return xp.dense(xp.average(x), *layer(p, "out"))


def conv_net(batch, side, layers):
    """Each layer is (kernel size, stride, channels). With None for channels, it is depthwise."""
    weights, channels = {}, 3
    for i, (size, _, out) in enumerate(layers):
        weights[f"conv{i}"] = (size, size, channels, out or 1)
        channels = out or channels
    logits = partial(_convolutions, [stride for _, stride, _ in layers])
    return Training(logits, weights | {"out": (channels, 10)}, (batch, side, side, 3), 10)


def language_model(depth, width, batch, length, steps=1):
    weights = transformer_weights(depth, width, 256, length) | {"out": (width, 256)}
    flop = 6 * batch * length * width * (depth * (12 * width + 2 * length) + 256)
    return Training(transformer, weights, (batch, length), 256, steps, flop, tokens=True)


CONV_NETS = {
    "conv 8 channels": conv_net(32, 64, [(3, 1, 8)] * 3),
    "conv 24 channels": conv_net(16, 32, [(3, 1, 24)] * 3),
    "conv 128 channels": conv_net(32, 8, [(3, 1, 128)] * 3),
    "conv strided": conv_net(32, 48, [(3, 2, 16), (3, 2, 32), (3, 2, 64), (3, 2, 128)]),
    "conv 5x5": conv_net(16, 28, [(5, 1, 16), (5, 2, 32), (5, 1, 32)]),
    "conv depthwise": conv_net(
        16, 32, [(3, 1, 32), (3, 1, None), (1, 1, 64), (3, 2, None), (1, 1, 96)]
    ),
}

TRAINING = {
    "small MLP": Training(
        mlp, {"hidden": (32, 64), "out": (64, 10)}, (32, 32), 10, 1000, 32 * (4 * 2048 + 6 * 640)
    ),
    "MLP": Training(
        mlp, {"hidden": (784, 500), "out": (500, 10)}, (100, 784), 10, 64, 100 * 500 * 3196
    ),
    "CNN": Training(
        cnn,
        {"first": (3, 3, 1, 32), "second": (3, 3, 32, 64), "out": (1600, 10)},
        (64, 28, 28, 1),
        10,
        8,
        64 * (4 * 676 * 288 + 6 * 121 * 18432 + 6 * 16000),
    ),
    "transformer": language_model(2, 128, 16, 64, steps=8),
    "LSTM": Training(
        lstm,
        {"input": (32, 512), "table": (128, 512), "out": (128, 10)},
        (32, 32, 32),
        10,
        16,
        1024 * 512 * (4 * 32 + 6 * 128),
    ),
}
