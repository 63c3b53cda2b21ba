"""A diffusion model that draws scikit-learn's 8x8 digits, with an EMA and early stopping."""

import argparse
import math
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from attrs import frozen
from matplotlib import pyplot
from sklearn.datasets import load_digits

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.nn import Dense, Embedding, LayerNorm
from tfdsl.random import Key

HELD_OUT, SAMPLING_STEPS = 256, 50
Images: TypeAlias = Annotated[F32, "n 64"]
Labels: TypeAlias = Annotated[I32, "n"]
Times: TypeAlias = Annotated[F32, "n"]


@frozen
class Digits:
    pixels: Images
    labels: Labels


@frozen
class Block:
    norm: Annotated[LayerNorm, "128"]
    up: Annotated[Dense, "128 256"]
    down: Annotated[Dense, "256 128"]

    @staticmethod
    def init(key: Key) -> "Block":
        first, second = td.random.split(key)
        return Block(LayerNorm.init(128), Dense.init(first, 128, 256), Dense.init(second, 256, 128))


@frozen
class Denoiser:
    pixels: Annotated[Dense, "64 128"]
    time: Annotated[Dense, "16 128"]
    label: Annotated[Embedding, "10 128"]
    blocks: tuple[Block, ...]
    out: Annotated[Dense, "128 64"]

    @staticmethod
    def init(key: Key) -> "Denoiser":
        keys = td.random.split(key, 5)
        return Denoiser(
            Dense.init(keys[0], 64, 128),
            Dense.init(keys[1], 16, 128),
            Embedding.init(keys[2], 10, 128, deviation=0.5),
            tuple(Block.init(each) for each in td.random.split(keys[3], 3)),
            Dense.init(keys[4], 128, 64),
        )

    def __call__(self, noisy: Images, times: Times, labels: Labels) -> Images:
        """Predict the velocity: how a noisy image moves as its time goes from 0 (clean) to 1."""
        waves = td.cos(math.pi * times[:, None] * td.astype(td.arange(16), td.Float32)[None])
        x, condition = self.pixels(noisy), self.time(waves) + self.label(labels)
        for block in self.blocks:
            x = x + block.down(td.nn.silu(block.up(block.norm(x) + condition)))
        return self.out(x)


State: TypeAlias = tuple[Denoiser, td.optim.OptState[Denoiser], td.optim.EMA[Denoiser]]


def rotate(x: Images, y: Images, times: Times) -> tuple[Images, Images]:
    """Turn (image, noise) into (noisy image, velocity). Negative times turn them back."""
    cos, sin = td.cos(math.pi / 2 * times)[:, None], td.sin(math.pi / 2 * times)[:, None]
    return cos * x + sin * y, cos * y - sin * x


def loss(model: Denoiser, batch: Digits, key: Key) -> Annotated[F32, ""]:
    first, second = td.random.split(key)
    times = td.random.uniform(first, batch.labels.shape)
    noisy, velocity = rotate(batch.pixels, td.random.normal(second, batch.pixels.shape), times)
    return td.mean((model(noisy, times, batch.labels) - velocity) ** 2)


@td.function
def sample(model: Denoiser, labels: Labels, key: Key) -> Images:
    """Denoise with DDIM: estimate the image and the noise, and mix them for an earlier time."""

    def denoise(noisy: Images, time: Annotated[F32, ""]) -> tuple[Images, None]:
        times = td.full(labels.shape, time)
        image, noise = rotate(noisy, model(noisy, times, labels), -times)
        return rotate(td.clip(image, -1, 1), noise, times - 1 / SAMPLING_STEPS)[0], None

    times = td.linspace(1.0, 1 / SAMPLING_STEPS, SAMPLING_STEPS)
    return td.scan(denoise, td.random.normal(key, (labels.shape[0], 64)), times)[0]


def read_digits(rows: slice) -> Digits:
    pixels, labels = load_digits(return_X_y=True)
    x = td.ensure_shape(td.asarray(pixels[rows] / 8 - 1, dtype=td.Float32), "n 64")
    return Digits(x, td.ensure_shape(td.asarray(labels[rows], dtype=td.Int32), "n"))


def main() -> tuple[td.train.History, Annotated[F32, "80 64"]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=1000, help="the most to train for")
    parser.add_argument("--out", type=Path, default=Path("diffusion"), help="a folder for results")
    options = parser.parse_args()
    for_model, for_order, for_noise, for_test, for_samples = td.random.split(td.random.key(0), 5)
    held_out, test_loss = read_digits(slice(HELD_OUT)), td.function(loss)

    def evaluate(state: State) -> dict[str, float]:
        # The noise is the same in each epoch, so only the averaged model changes the result.
        return {"loss": float(test_loss(state[2].params, held_out, for_test))}

    model, optimizer = Denoiser.init(for_model), td.optim.adam(2e-3)
    best = td.train.BestCheckpoint(options.out / "best", minimize="evaluation/loss")
    state, history = td.train.fit(
        td.train.descent(loss, optimizer, ema=0.995),
        (model, optimizer.init(model), td.optim.EMA.init(model)),
        td.data.batches(read_digits(slice(HELD_OUT, None)), 64, shuffle=for_order, drop_last=True),
        epochs=options.epochs,
        key=for_noise,
        evaluate=evaluate,
        stop=td.train.EarlyStopping(20, minimize="evaluation/loss"),
        best=best,
    )
    lowest = history["evaluation/loss"].min()
    print(f"Stopped after {history.epochs} epochs. The best held-out loss was {lowest:.3f}.")

    average = td.io.load(best.path, like=state)[2].params
    images = sample(average, td.arange(80) % 10, for_samples)
    framed = np.full((8, 10, 10, 10), -1.0)
    framed[..., 1:9, 1:9] = images.numpy().reshape(8, 10, 8, 8)
    grid = framed.swapaxes(1, 2).reshape(80, 100)
    pyplot.imsave(options.out / "samples.png", grid.repeat(6, 0).repeat(6, 1), cmap="gray_r")
    history.plot().savefig(options.out / "loss.png")
    return history, images


if __name__ == "__main__":
    main()
