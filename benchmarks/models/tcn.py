"""A temporal convolutional network for forecasting, in plain classes with no annotations."""

import numpy as np

import tfdsl as td
from tfdsl import nn


class CausalConv:
    def __init__(self, key, inputs, outputs, kernel, dilation):
        self.weight = td.random.normal(key, (kernel, inputs, outputs)) * 0.1
        self.bias = td.zeros(outputs)
        self.padding = (kernel - 1) * dilation
        self.dilation = dilation

    def __call__(self, x):
        x = td.pad(x, ((0, 0), (self.padding, 0), (0, 0)))
        return nn.conv1d(x, self.weight, dilation=self.dilation) + self.bias


class TemporalBlock:
    def __init__(self, key, inputs, outputs, kernel, dilation):
        a, b, c = td.random.split(key, 3)
        self.first = CausalConv(a, inputs, outputs, kernel, dilation)
        self.second = CausalConv(b, outputs, outputs, kernel, dilation)
        self.shortcut = nn.Dense.init(c, inputs, outputs) if inputs != outputs else None

    def __call__(self, x):
        y = nn.relu(self.second(nn.relu(self.first(x))))
        residual = x if self.shortcut is None else self.shortcut(x)
        return nn.relu(y + residual)


class Forecaster:
    def __init__(self, key, features, channels, horizon, kernel=3):
        keys = td.random.split(key, len(channels) + 1)
        self.blocks = []
        for level, outputs in enumerate(channels):
            inputs = features if level == 0 else channels[level - 1]
            self.blocks.append(TemporalBlock(keys[level], inputs, outputs, kernel, 2**level))
        self.head = nn.Dense.init(keys[-1], channels[-1], horizon * features)
        self.horizon, self.features = horizon, features

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return td.reshape(self.head(x[:, -1]), (-1, self.horizon, self.features))


def windows(series, history, horizon):
    starts = range(len(series) - history - horizon + 1)
    past = np.stack([series[i : i + history] for i in starts])
    future = np.stack([series[i + history : i + history + horizon] for i in starts])
    return td.asarray(past, td.Float32), td.asarray(future, td.Float32)


def main():
    series = np.random.default_rng(0).normal(size=(41, 5))
    past, future = windows(series, 19, 4)
    model = Forecaster(td.random.key(0), 5, [8, 8, 14], 4)
    print(td.mean((model(past) - future) ** 2))
