"""GPT-2 with published weights: greedy decoding with a cache of keys and values."""

import argparse
import json
from pathlib import Path
from typing import Annotated, TypeAlias

from attrs import frozen
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.nn import Dense, Embedding, KVCache, LayerNorm, MultiHeadAttention

Cache: TypeAlias = Annotated[KVCache, "b heads s k"]


@td.dims("heads k")
@frozen
class Block:
    before_attention: Annotated[LayerNorm, "heads*k"]
    attention: Annotated[MultiHeadAttention, "heads*k heads k"]
    before_mlp: Annotated[LayerNorm, "heads*k"]
    up: Annotated[Dense, "heads*k 4*heads*k"]
    down: Annotated[Dense, "4*heads*k heads*k"]

    def __call__(
        self, x: Annotated[F32, "b t heads*k"], cache: Cache
    ) -> tuple[Annotated[F32, "b t heads*k"], Cache]:
        seen, cache = self.attention.decode(self.before_attention(x), cache)
        x = x + seen
        return x + self.down(td.nn.gelu(self.up(self.before_mlp(x)), approximate=True)), cache


@td.dims("words places heads k")
@frozen
class GPT2:
    tokens: Annotated[Embedding, "words heads*k"]
    positions: Annotated[Embedding, "places heads*k"]
    blocks: tuple[Annotated[Block, "heads k"], ...]
    norm: Annotated[LayerNorm, "heads*k"]

    def empty_caches(self, b: Annotated[Size, "b"], s: Annotated[Size, "s"]) -> list[Cache]:
        return [block.attention.empty_cache(b, s) for block in self.blocks]

    def __call__(
        self, ids: Annotated[I32, "b t"], caches: list[Cache]
    ) -> tuple[Annotated[F32, "b t words"], list[Cache]]:
        x = self.tokens(ids) + self.positions(caches[0].length + td.arange(ids.shape[1]))
        after = []
        for block, cache in zip(self.blocks, caches, strict=True):
            x, cache = block(x, cache)
            after.append(cache)
        return self.norm(x) @ self.tokens.table.T, after


Model: TypeAlias = Annotated[GPT2, "words places heads k"]


@td.function
def step(
    model: Model, ids: Annotated[I32, "b t"], caches: list[Cache]
) -> tuple[Annotated[I32, "b 1"], list[Cache]]:
    """The likeliest next token. One shape serves the prompt, and another all later tokens."""
    logits, caches = model(ids, caches)
    return td.argmax(logits[:, -1], axis=-1)[:, None], caches


def generate(model: Model, prompt: Annotated[I32, "1 t"], count: int) -> list[int]:
    caches, found = model.empty_caches(1, prompt.shape[1] + count), []
    token, caches = step(model, prompt, caches)
    while True:
        found.append(int(token.numpy().item()))
        if len(found) == count:
            return found
        token, caches = step(model, token, caches)


def load(folder: Path) -> Model:
    config = json.loads((folder / "config.json").read_bytes())
    stored = td.io.read_checkpoint(folder / "model.safetensors")
    root = "transformer." if "transformer.wte.weight" in stored else ""
    heads: Annotated[Size, "heads"] = config["n_head"]
    k: Annotated[Size, "k"] = config["n_embd"] // heads
    d = heads * k

    def norm(name: str) -> Annotated[LayerNorm, "heads*k"]:
        gain = td.ensure_shape(stored[f"{name}.weight"], (d,))
        bias = td.ensure_shape(stored[f"{name}.bias"], (d,))
        return LayerNorm(gain, bias, config["layer_norm_epsilon"])

    def dense(
        name: str, i: Annotated[Size, "i"], o: Annotated[Size, "o"]
    ) -> Annotated[Dense, "i o"]:
        w = td.ensure_shape(stored[f"{name}.weight"], (i, o))
        return Dense(w, td.ensure_shape(stored[f"{name}.bias"], (o,)))

    def block(name: str) -> Annotated[Block, "heads k"]:
        # Queries, keys and values are stored side by side.
        w = td.ensure_shape(stored[f"{name}.attn.c_attn.weight"], (d, 3 * d))
        b = td.ensure_shape(stored[f"{name}.attn.c_attn.bias"], (3 * d,))
        query, key, value = map(Dense, td.split(w, 3, axis=1), td.split(b, 3))
        out = dense(f"{name}.attn.c_proj", d, d)
        return Block(
            norm(f"{name}.ln_1"),
            MultiHeadAttention(query, key, value, out, heads, causal=True),
            norm(f"{name}.ln_2"),
            dense(f"{name}.mlp.c_fc", d, 4 * d),
            dense(f"{name}.mlp.c_proj", 4 * d, d),
        )

    tokens = Embedding(td.ensure_shape(stored[f"{root}wte.weight"], "words heads*k"))
    positions = Embedding(td.ensure_shape(stored[f"{root}wpe.weight"], "places heads*k"))
    blocks = tuple(block(f"{root}h.{i}") for i in range(config["n_layer"]))
    return td.run(GPT2(tokens, positions, blocks, norm(f"{root}ln_f")))


def find(model: str) -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    options = parser.parse_args()
    folder = find(options.model)
    tokenizer, model = Tokenizer.from_file(str(folder / "tokenizer.json")), load(folder)
    ids = tokenizer.encode(options.prompt).ids
    room = model.positions.table.shape[0] - len(ids)
    if not ids or not 1 <= options.tokens <= room:
        parser.error(f"the prompt must not be empty, and --tokens must be from 1 to {room}")
    prompt = td.ensure_shape(td.asarray([ids]), "1 t")
    print(tokenizer.decode(ids + generate(model, prompt, options.tokens), False))


if __name__ == "__main__":
    main()
