"""Trains a typed network on scikit-learn's handwritten digits."""

from __future__ import annotations

import math
from typing import Annotated

from attrs import frozen
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tfdsl as td
from tfdsl import F32, I32, Size

STEPS = 3000
BATCH = 64


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


def dense(
    key: td.random.Key, i: Annotated[Size, "i"], o: Annotated[Size, "o"]
) -> Annotated[Dense, "i o"]:
    return Dense(td.random.normal(key, (i, o)) * math.sqrt(2 / i), td.zeros(o))


@frozen
class Network:
    hidden: Annotated[Dense, "64 128"]
    out: Annotated[Dense, "128 10"]

    def __call__(self, pixels: Annotated[F32, "n 64"]) -> Annotated[F32, "n 10"]:
        return self.out(td.nn.relu(self.hidden(pixels)))


def loss(net: Network, x: Annotated[F32, "n 64"], y: Annotated[I32, "n"]) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(net(x), y))


optimizer = td.optim.adam(3e-3)
State = td.optim.OptState[Network]


@td.function
def step(
    net: Network,
    state: State,
    key: td.random.Key,
    x: Annotated[F32, "n 64"],
    y: Annotated[I32, "n"],
) -> tuple[Network, State, Annotated[F32, ""]]:
    for_picks, for_noise = td.random.split(td.random.fold_in(key, state.count))
    picks = td.random.randint(for_picks, (BATCH,), 0, x.shape[0])
    noisy = x[picks] + 0.2 * td.random.normal(for_noise, (BATCH, 64))
    value, grads = td.value_and_grad(loss)(net, noisy, y[picks])
    updates, state = optimizer.update(grads, state, net)
    return td.optim.apply_updates(net, updates), state, value


def accuracy(net: Network, x: Annotated[F32, "n 64"], y: Annotated[I32, "n"]) -> Annotated[F32, ""]:
    return td.mean(td.astype(td.argmax(net(x), axis=1) == y, td.Float32))


def main() -> float:
    pixels, labels = load_digits(return_X_y=True)
    parts = train_test_split(pixels / 16, labels, test_size=0.2, random_state=0, stratify=labels)
    x = td.ensure_shape(td.asarray(parts[0], dtype=td.Float32), "n 64")
    y = td.ensure_shape(td.asarray(parts[2], dtype=td.Int32), "n")
    test_x = td.ensure_shape(td.asarray(parts[1], dtype=td.Float32), "held_out 64")
    test_y = td.ensure_shape(td.asarray(parts[3], dtype=td.Int32), "held_out")

    first, second, batches = td.random.split(td.random.key(0), 3)
    net = Network(dense(first, 64, 128), dense(second, 128, 10))
    state = optimizer.init(net)
    x, y = td.run((x, y))
    with trange(STEPS, desc="Training", unit="step") as bar:
        for _ in bar:
            net, state, value = step(net, state, batches, x, y)
            bar.set_postfix_str(f"loss {value:.4f}", refresh=False)
    score = float(accuracy(net, test_x, test_y))
    print(f"Accuracy on {len(test_x)} held-out digits: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
