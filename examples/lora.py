"""Fine-tunes every layer of a Llama-style model with low-rank adapters, resumes and exports."""

import argparse
from pathlib import Path
from typing import Annotated, Any

from attrs import field, frozen
from llama import DEFAULT_MODEL, Hidden, Model, Weights, find, load
from tokenizers import Tokenizer

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.nn import Dense
from tfdsl.random import Key

RANK, BATCH, LENGTH = 8, 4, 64
TEXT = Path(__file__).parents[1] / "docs" / "tutorial.md"


@td.dims("i o")
@frozen
class LoRA(Dense[Any]):
    """A dense layer plus a product of two thin matrices, which starts at zero."""

    a: Annotated[F32, "i rank"] = field(kw_only=True)
    b: Annotated[F32, "rank o"] = field(kw_only=True)

    def __call__(self, x: Annotated[Weights, "*batch i"]) -> Annotated[Weights, "*batch o"]:
        return super().__call__(x) + x @ self.a @ self.b


def adapt(
    layers: Annotated[td.Stacked[Dense[Any]], "l i o"], key: Key
) -> Annotated[td.Stacked[LoRA], "l i o"]:
    count, i, o = layers.kernel.shape
    a, b = td.random.normal(key, (count, i, RANK)) / i**0.5, td.zeros((count, RANK, o))
    return td.vmap(lambda old, a, b: LoRA(old.kernel, old.bias, a=a, b=b))(layers, a, b)


def add_adapters(model: Model, key: Key) -> Model:
    attention, keys = model.blocks.attention, td.random.split(key)
    new = adapt(attention.query, keys[0]), adapt(attention.value, keys[1])
    return td.tree.replace(
        model, lambda m: (m.blocks.attention.query, m.blocks.attention.value), new
    )


def adapters(model: Model) -> object:
    return td.tree.map_with_path(lambda path, w: w if path[-2:] in (".a", ".b") else None, model)


def logits(model: Model, ids: Annotated[I32, "b t"]) -> Annotated[F32, "b t words"]:
    # The gradient of a scan over `model.blocks` would keep a copy of each layer's weights. This
    # keeps only each layer's input, and reads the weights again.
    def layer(x: Hidden, index: Annotated[I32, ""]) -> tuple[Hidden, None]:
        block = td.tree.map(lambda w: w[index], model.blocks)
        return block(x, td.ones(x.shape[:2], td.Bool)), None

    indices = td.arange(model.blocks.gate.kernel.shape[0])
    return model.logits(td.scan(td.remat(layer), model.embed(ids), indices)[0])


def loss(model: Model, ids: Annotated[I32, "b t+1"], key: Key) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(logits(model, ids[:, :-1]), ids[:, 1:]))


def read_rows(text: Path, tokenizer: Path) -> Annotated[I32, "n t+1"]:
    """The text's tokens, in rows of `LENGTH` inputs and one more for the last label."""
    ids = Tokenizer.from_file(str(tokenizer)).encode(text.read_text("utf-8")).ids
    rows = [ids[i : i + LENGTH + 1] for i in range(0, len(ids) - LENGTH, LENGTH)]
    if len(rows) < BATCH:
        raise ValueError(f"{text} must have over {BATCH * LENGTH} tokens (got {len(ids)})")
    return td.ensure_shape(td.asarray(rows), "n t+1")


def main() -> td.train.History:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=TEXT)
    parser.add_argument("--epochs", type=int, default=3, help="raise it to train a run further")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--out", type=Path, default=Path("lora"), help="a folder for the results")
    options = parser.parse_args()
    folder, (first, second) = find(options.model), td.random.split(td.random.key(0))
    rows = read_rows(options.text, folder / "tokenizer.json")
    batches = td.data.batches(rows, BATCH, shuffle=second, drop_last=True)
    model = add_adapters(load(folder), first)
    optimizer = td.optim.train_only(td.optim.adam(2e-3), adapters)
    (tuned, _), history = td.train.fit(
        td.train.descent(loss, optimizer),
        (model, optimizer.init(model)),
        batches,
        epochs=options.epochs,
        checkpoint=options.out / "checkpoint",
        save_frozen=False,
        # "auto" would also try XLA, which more than doubles the peak memory.
        backend="graph",
    )
    means = history["loss"][: len(batches)].mean(), history["loss"][-len(batches) :].mean()
    print("The loss was {:.3f} in the first epoch, and {:.3f} in the last".format(*means))

    def serve(ids: Annotated[I32, "b t"]) -> Annotated[F32, "b t _"]:
        return logits(tuned, ids)

    td.io.export_saved_model(options.out / "served", serve)
    return history


if __name__ == "__main__":
    main()
