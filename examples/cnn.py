"""A small convolutional network, with dropout."""

from typing import Annotated

from attrs import frozen
from images import train

import tfdsl as td
from tfdsl import F32
from tfdsl.nn import Conv2d, Dense


@frozen
class CNN:
    # The sizes of a convolution are: inputs, outputs, kernel, stride and padding.
    first: Annotated[Conv2d, "1 32 3 1 1"]
    second: Annotated[Conv2d, "32 64 3 1 1"]
    hidden: Annotated[Dense, "7*7*64 128"]
    out: Annotated[Dense, "128 10"]


def logits(
    model: CNN, pixels: Annotated[F32, "n 28 28 1"], key: td.random.Key | None
) -> Annotated[F32, "n 10"]:
    x = td.nn.relu(td.nn.max_pool2d(model.first(pixels), 2))
    x = td.nn.relu(td.nn.max_pool2d(model.second(x), 2))
    x = td.nn.relu(model.hidden(td.rearrange(x, "n h w c -> n (h w c)")))
    return model.out(td.nn.dropout(key, x, 0.25))


def main() -> float:
    a, b, c, d = td.random.split(td.random.key(0), 4)
    model = CNN(
        Conv2d.init(a, 1, 32, 3, 1, 1),
        Conv2d.init(b, 32, 64, 3, 1, 1),
        Dense.init(c, 7 * 7 * 64, 128),
        Dense.init(d, 128, 10),
    )
    return train(model, logits, epochs=5)


if __name__ == "__main__":
    main()
