"""Trains on sharded TFRecord files of PNG images, which are decoded and augmented as they stream.

With no --data, it first writes scikit-learn's digits as such files, in a temporary folder.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Annotated

import tensorflow as tf
from attrs import frozen
from images import Images, digits

import tfdsl as td
from tfdsl import F32, I32, U8
from tfdsl.io import Feature
from tfdsl.nn import Conv2d, Dense

Bytes = td.Tensor[td.Kind, td.String]


@frozen
class Stored:
    """One `tf.train.Example`, with the feature names of ImageNet's."""

    png: Annotated[Bytes, "", Feature("image/encoded")]
    label: Annotated[I32, "", Feature("image/class/label")]


@td.io.from_tensorflow(lambda png: tf.io.decode_png(png, channels=1))
def decode_png(png: Annotated[Bytes, ""]) -> Annotated[U8, "28 28 1"]: ...


def decode(
    example: Stored, key: td.random.Key
) -> tuple[Annotated[F32, "28 28 1"], Annotated[I32, ""]]:
    return td.astype(decode_png(example.png), td.Float32) / 255, example.label


def augment(
    example: Stored, key: td.random.Key
) -> tuple[Annotated[F32, "28 28 1"], Annotated[I32, ""]]:
    """Shift the image by up to two pixels each way."""
    pixels = td.astype(decode_png(example.png), td.Float32) / 255
    corner = td.random.randint(key, (2,), 0, 5)
    padded = td.pad(pixels, ((2, 2), (2, 2), (0, 0)))
    return td.dynamic_slice(padded, (corner[0], corner[1], 0), (28, 28, 1)), example.label


def write_shards(images: Images, prefix: Path, count: int) -> None:
    pixels = td.astype(td.round(td.clip(images.pixels, 0, 1) * 255), td.UInt8).numpy()
    pngs = td.ensure_shape(td.asarray(tf.io.encode_png(pixels).numpy(), td.String), "n")
    pngs, labels = td.run((pngs, images.labels))
    for i in range(count):
        examples = (Stored(pngs[j], labels[j]) for j in range(i, len(pngs), count))
        td.io.write_examples(f"{prefix}-{i:05}-of-{count:05}", examples)


@frozen
class Model:
    first: Annotated[Conv2d, "1 16 4 2 1"]
    second: Annotated[Conv2d, "16 32 4 2 1"]
    out: Annotated[Dense, "7*7*32 10"]

    def __call__(self, pixels: Annotated[F32, "n 28 28 1"]) -> Annotated[F32, "n 10"]:
        x = td.nn.relu(self.second(td.nn.relu(self.first(pixels))))
        return self.out(td.rearrange(x, "n h w c -> n (h w c)"))


def loss(model: Model, batch: Images, key: td.random.Key) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(batch.pixels), batch.labels))


def metrics(model: Model, batch: Images) -> td.train.Metrics:
    return {"accuracy": td.train.accuracy(model(batch.pixels), batch.labels)}


def train(folder: str, epochs: int) -> float:
    a, b, c, order = td.random.split(td.random.key(0), 4)
    batches = td.data.from_records(
        f"{folder}/train-*", Stored, Images, 64, decode=augment, shuffle=order
    )
    tests = td.data.from_records(f"{folder}/test-*", Stored, Images, 500, decode=decode)
    model = Model(
        Conv2d.init(a, 1, 16, 4, 2, 1), Conv2d.init(b, 16, 32, 4, 2, 1), Dense.init(c, 1568, 10)
    )
    optimizer = td.optim.adam(5e-3)
    step = td.train.descent(loss, optimizer)
    (model, _), _ = td.train.fit(step, (model, optimizer.init(model)), batches, epochs=epochs)
    return td.train.evaluate(metrics, model, tests)["accuracy"]


def main() -> float:
    parser = argparse.ArgumentParser(description="Trains on TFRecord files of 28 by 28 images.")
    parser.add_argument("--data", help="a folder or a URL, with the shards train-* and test-*")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.data:
            known, held_out = digits()
            write_shards(known, Path(folder, "train"), 4)
            write_shards(held_out, Path(folder, "test"), 1)
        score = train(options.data or folder, options.epochs)
    print(f"Accuracy on held-out images: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
