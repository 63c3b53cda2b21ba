"""Labelled 28 by 28 images, and a command that trains a classifier on them."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from attrs import frozen
from sklearn.datasets import load_digits

import tfdsl as td
from tfdsl import F32, I32

M = TypeVar("M")


@frozen
class Images:
    pixels: Annotated[F32, "n 28 28 1"]
    labels: Annotated[I32, "n"]


def read(folder: Path, part: str) -> Images:
    """One part of MNIST or Fashion-MNIST, under its usual names, gzipped or not."""

    def find(kind: str) -> Path:
        found = sorted(path for path in folder.glob(f"{part}-{kind}*") if path.is_file())
        if not found:
            raise SystemExit(f"{folder} has no file {part}-{kind}*")
        return found[0]

    pixels = td.data.read_idx(find("images"), "n 28 28", td.UInt8)
    labels = td.data.read_idx(find("labels"), "n", td.UInt8)
    return Images(td.astype(pixels[..., None], td.Float32) / 255, td.astype(labels, td.Int32))


def digits() -> tuple[Images, Images]:
    """scikit-learn's digits, enlarged. Every fifth is held out."""
    data = load_digits()
    small = td.ensure_shape(td.asarray(data.images / 16, dtype=td.Float32), "n 8 8")
    labels = td.ensure_shape(td.asarray(data.target, dtype=td.Int32), "n")
    pixels = td.nn.resize(small[..., None], 28)
    (kept,) = td.nonzero(td.arange(labels.shape[0]) % 5 != 0)
    return Images(pixels[kept], labels[kept]), Images(pixels[::5], labels[::5])


def train(
    model: M,
    logits: Callable[
        [M, Annotated[F32, "n 28 28 1"], td.random.Key | None], Annotated[F32, "n 10"]
    ],
    epochs: int,
) -> float:
    """Train as the command line says, and give the accuracy on held-out images."""
    parser = argparse.ArgumentParser(description="Trains a classifier of 28 by 28 images.")
    parser.add_argument("--data", type=Path, help="a folder of IDX files; by default, digits")
    parser.add_argument("--epochs", type=int, default=epochs)
    options = parser.parse_args()
    known, held_out = digits()
    if options.data:
        known, held_out = read(options.data, "train"), read(options.data, "t10k")
    batches = td.data.batches(known, 100, shuffle=td.random.key(1))
    tests = td.data.batches(held_out, 500)

    def loss(model: M, batch: Images, key: td.random.Key) -> Annotated[F32, ""]:
        return td.mean(td.nn.cross_entropy(logits(model, batch.pixels, key), batch.labels))

    def metrics(model: M, batch: Images) -> td.train.Metrics:
        return {"accuracy": td.train.accuracy(logits(model, batch.pixels, None), batch.labels)}

    optimizer = td.optim.adam(td.optim.cosine_schedule(3e-3, 0, options.epochs * len(batches)))
    _, history = td.train.fit(
        td.train.descent(loss, optimizer),
        (model, optimizer.init(model)),
        batches,
        epochs=options.epochs,
        evaluate=lambda state: td.train.evaluate(metrics, state[0], tests),
    )
    score = float(history["evaluation/accuracy"][-1])
    print(f"Accuracy on held-out images: {score:.1%}")
    return score
