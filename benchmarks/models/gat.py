"""A graph attention network, with its weights and its settings in dicts."""

from typing import Annotated

import numpy as np

import tfdsl as td
from tfdsl import F32, Mask
from tfdsl.random import Key

CONFIG = {"features": 9, "hidden": 6, "heads": 4, "classes": 3, "layers": 3}


def init_layer(key: Key, inputs: int, outputs: int, heads: int) -> dict[str, F32]:
    w, source, target = td.random.split(key, 3)
    return {
        "w": td.random.normal(w, (inputs, heads * outputs)),
        "source": td.random.normal(source, (heads, outputs)),
        "target": td.random.normal(target, (heads, outputs)),
    }


def init(key: Key, config: dict[str, int]) -> list[dict[str, F32]]:
    layers, width = [], config["features"]
    for _ in range(config["layers"] - 1):
        key, sub = td.random.split(key)
        layers.append(init_layer(sub, width, config["hidden"], config["heads"]))
        width = config["hidden"] * config["heads"]
    layers.append(init_layer(key, width, config["classes"], 2))
    return layers


def attend(
    p: dict[str, F32], x: Annotated[F32, "n f"], edges: Annotated[Mask, "n n"]
) -> Annotated[F32, "n h o"]:
    heads, outputs = p["source"].shape
    h = td.reshape(x @ p["w"], (x.shape[0], heads, outputs))
    source = td.sum(h * p["source"], axis=-1)
    target = td.sum(h * p["target"], axis=-1)
    scores = td.nn.leaky_relu(source[:, None, :] + target[None, :, :])
    weights = td.nn.softmax(td.where(edges[:, :, None], scores, -1e9), axis=1)
    return td.einsum("ijh,jho->iho", weights, h)


def forward(
    layers: list[dict[str, F32]], x: Annotated[F32, "n f"], edges: Annotated[Mask, "n n"]
) -> Annotated[F32, "n c"]:
    *hidden, last = layers
    for layer in hidden:
        x = td.nn.elu(td.reshape(attend(layer, x, edges), (x.shape[0], -1)))
    return td.mean(attend(last, x, edges), axis=1)


def main() -> None:
    nodes = 13
    x = td.asarray(np.random.randn(nodes, CONFIG["features"]), td.Float32)
    edges = td.asarray((np.random.rand(nodes, nodes) < 0.3) | np.eye(nodes, dtype=bool))
    labels = td.asarray(np.random.randint(0, 3, nodes), td.Int32)
    layers = init(td.random.key(0), CONFIG)

    def loss(layers: list[dict[str, F32]]) -> Annotated[F32, ""]:
        return td.mean(td.nn.cross_entropy(forward(layers, x, edges), labels))

    grads = td.grad(loss)(layers)
    print(td.tree.map(lambda p, g: p - 0.1 * g, layers, grads))
