"""The 784-500-10 network of tensorflow/haskell's MNIST example."""

from typing import Annotated

from attrs import frozen
from images import train

import tfdsl as td
from tfdsl import F32


@frozen
class MLP:
    hidden: Annotated[td.nn.Dense, "784 500"]
    out: Annotated[td.nn.Dense, "500 10"]


def logits(
    model: MLP, pixels: Annotated[F32, "n 28 28 1"], key: td.random.Key | None
) -> Annotated[F32, "n 10"]:
    return model.out(td.nn.relu(model.hidden(td.reshape(pixels, (pixels.shape[0], 784)))))


def main() -> float:
    first, second = td.random.split(td.random.key(0))
    model = MLP(td.nn.Dense.init(first, 784, 500), td.nn.Dense.init(second, 500, 10))
    return train(model, logits, epochs=8)


if __name__ == "__main__":
    main()
