"""ResNet-18, trained by SGD with momentum or run for inference."""

from typing import NamedTuple

import numpy as np

from benchmarks.speed.workloads.weights import noise

RATE, MOMENTUM, CLASSES = 1e-3, 0.9, 1000


def _units():
    yield "stem", ((7, 7, 3, 64), 2)
    i = 64
    for block, o in enumerate([64, 64, 128, 128, 256, 256, 512, 512]):
        yield f"first{block}", ((3, 3, i, o), o // i)
        yield f"second{block}", ((3, 3, o, o), 1)
        if i != o:
            yield f"shortcut{block}", ((1, 1, i, o), 2)
        i = o


# A unit is a convolution and a batch norm. Each has its kernel's shape and its stride.
UNITS = dict(_units())


def kernels():
    for seed, (name, (shape, stride)) in enumerate(UNITS.items()):
        yield name, noise(shape, seed, np.prod(shape[:3]) ** -0.5), stride


def head():
    return noise((512, CLASSES), len(UNITS), 512**-0.5), np.zeros(CLASSES, np.float32)


def features(x, unit, relu, pool):
    x = pool(relu(unit("stem", x)))
    for block in range(8):
        y = unit(f"second{block}", relu(unit(f"first{block}", x)))
        x = relu(y + (unit(f"shortcut{block}", x) if f"shortcut{block}" in UNITS else x))
    return x


class Images(NamedTuple):
    batch: int
    side: int

    def data(self):
        labels = np.random.default_rng(0).integers(CLASSES, size=self.batch, dtype=np.int32)
        return noise((self.batch, self.side, self.side, 3), 100), labels
