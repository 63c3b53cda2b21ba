"""Each model's maths, in terms of `xp`: a framework's own best form of each layer."""

from typing import NamedTuple

import numpy as np

RATE = 1e-3
# Decoding has the sizes of DistilGPT2.
WORDS, WIDTH, HEADS, LAYERS, TOKENS = 50257, 768, 12, 6, 8


class Training(NamedTuple):
    logits: object
    weights: dict
    batch: tuple
    classes: int
    # The batches of one epoch, which is one timed run, and the arithmetic in one step's products.
    steps: int
    flop: float
    tokens: bool = False

    def data(self):
        chance, shape = np.random.default_rng(1), (self.steps * self.batch[0], *self.batch[1:])
        if self.tokens:
            return tuple(chance.integers(self.classes, size=(2, *shape), dtype=np.int32))
        x = chance.standard_normal(shape, np.float32)
        return x, chance.integers(self.classes, size=len(x), dtype=np.int32)

    def loss(self, xp, p, x, y):
        return xp.cross_entropy(self.logits(xp, p, x), y)


def parameters(weights):
    """Each name is a matrix and its bias, a norm's gain and its bias, or one table."""
    chance, made = np.random.default_rng(0), {}
    for name, shape in weights.items():
        scale = np.float32(np.prod(shape[:-1]) ** -0.5)
        w = chance.standard_normal(shape, np.float32) * scale
        made[name] = np.ones_like(w) if len(shape) == 1 else w
        if not name.startswith("table"):
            made[f"{name}_b"] = np.zeros(shape[-1], np.float32)
    return made


def _of(p, name):
    return p[name], p[f"{name}_b"]


def mlp(xp, p, x):
    return xp.dense(xp.relu(xp.dense(x, *_of(p, "hidden"))), *_of(p, "out"))


def cnn(xp, p, x):
    for name in ("first", "second"):
        x = xp.pool(xp.relu(xp.conv(x, *_of(p, name))))
    return xp.dense(xp.reshape(x, (x.shape[0], -1)), *_of(p, "out"))


def lstm(xp, p, x):
    return xp.dense(xp.lstm(x, *_of(p, "input"), p["table"]), *_of(p, "out"))


def _feed_forward(xp, p, i, x):
    hidden = xp.gelu(xp.dense(xp.norm(x, *_of(p, f"after{i}")), *_of(p, f"up{i}")))
    return x + xp.dense(hidden, *_of(p, f"down{i}"))


def _projections(p, i):
    return [_of(p, f"{name}{i}") for name in "qkvo"]


def transformer(xp, p, ids):
    x = xp.embed(p["table"], ids) + p["table_places"]
    for i in range(2):
        x = x + xp.attend(xp.norm(x, *_of(p, f"before{i}")), _projections(p, i), 4)
        x = _feed_forward(xp, p, i, x)
    return xp.dense(xp.norm(x, *_of(p, "last")), *_of(p, "out"))


def decode(xp, p, token, place, caches):
    """The next token, and the caches with this one in them."""
    x, after = xp.embed(p["table"], token) + xp.embed(p["table_places"], place), []
    for i, cache in enumerate(caches):
        normal = xp.norm(x, *_of(p, f"before{i}"))
        seen, cache = xp.attend_cached(normal, _projections(p, i), HEADS, cache, place)
        x, after = _feed_forward(xp, p, i, x + seen), [*after, cache]
    return xp.argmax(xp.scores(xp.norm(x, *_of(p, "last")), p["table"])), after


def _blocks(count, d, words, places):
    block = dict.fromkeys("qkvo", (d, d)) | {"up": (d, 4 * d), "down": (4 * d, d)}
    block |= {"before": (d,), "after": (d,)}
    found = {f"{name}{i}": shape for i in range(count) for name, shape in block.items()}
    return found | {"table": (words, d), "table_places": (places, d), "last": (d,)}


DECODER = _blocks(LAYERS, WIDTH, WORDS, TOKENS)
CACHE = (1, HEADS, TOKENS, WIDTH // HEADS)
DECODER_FLOP = 2 * WIDTH * (WORDS + 12 * LAYERS * WIDTH)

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
    "transformer": Training(
        transformer,
        _blocks(2, 128, 256, 64) | {"out": (128, 256)},
        (16, 64),
        256,
        8,
        6 * 1024 * 128 * (2 * (12 * 128 + 2 * 64) + 256),
        tokens=True,
    ),
    "LSTM": Training(
        lstm,
        {"input": (32, 512), "table": (128, 512), "out": (128, 10)},
        (32, 32, 32),
        10,
        16,
        1024 * 512 * (4 * 32 + 6 * 128),
    ),
}
CALLS = 1000
