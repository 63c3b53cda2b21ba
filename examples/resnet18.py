"""ResNet-18 with timm's ImageNet weights. It prints the five likeliest classes of an image."""

import argparse
from pathlib import Path
from typing import Annotated

import numpy as np
from attrs import frozen
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.nn import BatchNorm, BatchStats, Conv2d, Dense, relu


@td.dims("i o k s p")
@frozen
class Unit:
    """A convolution, and batch normalization with its stored statistics."""

    conv: Annotated[Conv2d, "i o k s p"]
    norm: Annotated[BatchNorm, "o"]
    stats: Annotated[BatchStats, "o"]

    def __call__(
        self, x: Annotated[F32, "n h w i"]
    ) -> Annotated[F32, "n (h+2*p-k)//s+1 (w+2*p-k)//s+1 o"]:
        return self.norm(self.conv(x), self.stats, training=False)[0]


@td.dims("c")
@frozen
class Block:
    first: Annotated[Unit, "c c 3 1 1"]
    second: Annotated[Unit, "c c 3 1 1"]

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n h w c"]:
        return relu(x + self.second(relu(self.first(x))))


@td.dims("c")
@frozen
class Stage:
    """Halves the height and the width, and doubles the channels."""

    first: Annotated[Unit, "c 2*c 3 2 1"]
    second: Annotated[Unit, "2*c 2*c 3 1 1"]
    shortcut: Annotated[Unit, "c 2*c 1 2 0"]
    block: Annotated[Block, "2*c"]

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n (h+1)//2 (w+1)//2 2*c"]:
        return self.block(relu(self.shortcut(x) + self.second(relu(self.first(x)))))


@frozen
class ResNet18:
    stem: Annotated[Unit, "3 64 7 2 3"]
    blocks: tuple[Annotated[Block, "64"], Annotated[Block, "64"]]
    stages: tuple[Annotated[Stage, "64"], Annotated[Stage, "128"], Annotated[Stage, "256"]]
    head: Annotated[Dense, "512 1000"]

    @td.function
    def __call__(self, images: Annotated[F32, "n h w 3"]) -> Annotated[F32, "n 1000"]:
        """The logits for images whose values are from 0 to 1."""
        x = (images - td.asarray([0.485, 0.456, 0.406])) / td.asarray([0.229, 0.224, 0.225])
        x = td.nn.max_pool2d(relu(self.stem(x)), 3, 2, 1)
        for block in self.blocks:
            x = block(x)
        for stage in self.stages:
            x = stage(x)
        return self.head(td.mean(x, axis=(1, 2)))


def load(path: Path) -> ResNet18:
    stored = td.io.read_checkpoint(path)

    def vector(name: str, size: Annotated[Size, "size"]) -> Annotated[F32, "size"]:
        return td.ensure_shape(stored[name], (size,))

    def unit(
        conv: str,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        s: Annotated[Size, "s"],
        p: Annotated[Size, "p"],
    ) -> Annotated[Unit, "i o k s p"]:
        norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
        kernel = td.ensure_shape(stored[f"{conv}.weight"], (o, i, k, k))
        return Unit(
            Conv2d(td.permute_dims(kernel, (2, 3, 1, 0)), None, s, p),
            BatchNorm(vector(f"{norm}.weight", o), vector(f"{norm}.bias", o)),
            BatchStats(vector(f"{norm}.running_mean", o), vector(f"{norm}.running_var", o)),
        )

    def block(name: str, c: Annotated[Size, "c"]) -> Annotated[Block, "c"]:
        return Block(unit(f"{name}.conv1", c, c, 3, 1, 1), unit(f"{name}.conv2", c, c, 3, 1, 1))

    def stage(name: str, c: Annotated[Size, "c"]) -> Annotated[Stage, "c"]:
        return Stage(
            unit(f"{name}.0.conv1", c, 2 * c, 3, 2, 1),
            unit(f"{name}.0.conv2", 2 * c, 2 * c, 3, 1, 1),
            unit(f"{name}.0.downsample.0", c, 2 * c, 1, 2, 0),
            block(f"{name}.1", 2 * c),
        )

    model = ResNet18(
        unit("conv1", 3, 64, 7, 2, 3),
        (block("layer1.0", 64), block("layer1.1", 64)),
        (stage("layer2", 64), stage("layer3", 128), stage("layer4", 256)),
        Dense(td.ensure_shape(stored["fc.weight"], "1000 512").T, vector("fc.bias", 1000)),
    )
    return td.run(model)


def find(model: str) -> Path:
    name = "model.safetensors"
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def prepare(image: Image.Image) -> Annotated[F32, "1 224 224 3"]:
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (224, 224))
    pixels = td.ensure_shape(td.asarray(np.asarray(square), dtype=td.Float32), "224 224 3")
    return pixels[None] / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="by default, scikit-learn's photo of a temple")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name or a folder")
    options = parser.parse_args()
    image = Image.fromarray(load_sample_image("china.jpg"))
    logits = load(find(options.model))(
        prepare(Image.open(options.image) if options.image else image)
    )
    chances, classes = td.run(td.top_k(td.nn.softmax(logits[0]), 5))
    for chance, number in zip(chances.numpy(), classes.numpy(), strict=True):
        print(f"ImageNet class {number}: {chance:.1%}")


if __name__ == "__main__":
    main()
