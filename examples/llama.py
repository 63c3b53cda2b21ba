"""A Llama-style model with published weights: stacked layers, a cache, and padded batches."""

import argparse
import json
from pathlib import Path
from typing import Annotated, Any, Final, TypeAlias

from attrs import frozen
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tfdsl as td
from tfdsl import F32, I32, Mask, Size
from tfdsl.nn import Dense, Embedding, GroupedQueryAttention, KVCache, RMSNorm

DEFAULT_MODEL: Final = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The weights may have any float dtype. The activations are always Float32.
Weights: TypeAlias = td.Tensor[td.Kind, Any]
Hidden: TypeAlias = Annotated[F32, "b t d"]
Cache: TypeAlias = Annotated[KVCache, "b groups s k"]
Caches: TypeAlias = Annotated[td.Stacked[KVCache], "layers b groups s k"]


@td.dims("d heads groups k f")
@frozen
class Block:
    before_attention: Annotated[RMSNorm[Any], "d"]
    attention: Annotated[GroupedQueryAttention[Any], "d heads groups k"]
    before_mlp: Annotated[RMSNorm[Any], "d"]
    gate: Annotated[Dense[Any], "d f"]
    up: Annotated[Dense[Any], "d f"]
    down: Annotated[Dense[Any], "f d"]

    def add_mlp(self, x: Hidden) -> Hidden:
        y = self.before_mlp(x)
        return x + self.down(td.nn.silu(self.gate(y)) * self.up(y))

    def __call__(self, x: Hidden, is_token: Annotated[Mask, "b t"]) -> Hidden:
        y, positions = self.before_attention(x), count_tokens(is_token)
        return self.add_mlp(x + self.attention(y, is_token[:, None], positions=positions))

    def decode(
        self, x: Hidden, cache: Cache, is_token: Annotated[Mask, "b s"]
    ) -> tuple[Hidden, Cache]:
        positions = td.dynamic_slice(count_tokens(is_token), (0, cache.length), x.shape[:2])
        y = self.before_attention(x)
        y, cache = self.attention.decode(y, cache, is_token[:, None], positions=positions)
        return self.add_mlp(x + y), cache


def count_tokens(is_token: Annotated[Mask, "b t"]) -> Annotated[I32, "b t"]:
    """The position of each token in its row, which padding does not advance."""
    return td.cumulative_sum(td.astype(is_token, td.Int32), axis=1) - 1


@td.dims("words layers d heads groups k f")
@frozen
class Llama:
    tokens: Annotated[Embedding[Any], "words d"]
    blocks: Annotated[td.Stacked[Block], "layers d heads groups k f"]
    norm: Annotated[RMSNorm[Any], "d"]
    # None if the output layer is tied to `tokens`.
    head: Annotated[Embedding[Any], "words d"] | None

    def embed(self, ids: Annotated[I32, "b t"]) -> Hidden:
        return td.astype(self.tokens(ids), td.Float32)

    def logits(self, x: Hidden) -> Annotated[F32, "b t words"]:
        head = self.tokens if self.head is None else self.head
        return self.norm(x) @ td.astype(head.table, td.Float32).T

    def __call__(
        self, ids: Annotated[I32, "b t"], is_token: Annotated[Mask, "b t"]
    ) -> Annotated[F32, "b t words"]:
        """The logits that follow each token. Rows may be padded on either side."""
        x, _ = td.scan(lambda x, block: (block(x, is_token), None), self.embed(ids), self.blocks)
        return self.logits(x)

    def empty_caches(self, b: Annotated[Size, "b"], s: Annotated[Size, "s"]) -> Caches:
        def empty(block: Annotated[Block, "d heads groups k f"]) -> Cache:
            return block.attention.empty_cache(b, s)

        return td.vmap(empty)(self.blocks)

    def decode(
        self, ids: Annotated[I32, "b t"], caches: Caches, is_token: Annotated[Mask, "b s"]
    ) -> tuple[Hidden, Caches]:
        """Continue after the tokens in `caches`. `is_token` is false at the padding among them."""
        layers = self.blocks, caches
        return td.scan(
            lambda x, each: each[0].decode(x, each[1], is_token), self.embed(ids), layers
        )


Model: TypeAlias = Annotated[Llama, "words layers d heads groups k f"]


@td.function
def step(
    model: Model, ids: Annotated[I32, "b t"], caches: Caches, is_token: Annotated[Mask, "b s"]
) -> tuple[Annotated[I32, "b 1"], Caches]:
    """The likeliest next tokens. One shape serves the prompts, and another all later tokens."""
    x, caches = model.decode(ids, caches, is_token)
    return td.argmax(model.logits(x[:, -1:]), axis=-1), caches


def generate(model: Model, prompts: list[list[int]], count: int) -> list[list[int]]:
    """Continue each prompt by `count` tokens. Padding goes on the left, so all end together."""
    longest = max(map(len, prompts))
    ids = td.ensure_shape(td.asarray([[0] * (longest - len(p)) + p for p in prompts]), "b t")
    b, t = ids.shape
    starts = td.ensure_shape(td.asarray([longest - len(p) for p in prompts]), (b,))
    is_token = td.run(td.arange(t + count)[None] >= starts[:, None])
    token, caches = step(model, ids, model.empty_caches(b, t + count), is_token)
    found = [token.numpy()[:, 0].tolist()]
    for _ in range(count - 1):
        token, caches = step(model, token, caches, is_token)
        found.append(token.numpy()[:, 0].tolist())
    return [list(row) for row in zip(*found, strict=True)]


def read_config(folder: Path) -> dict[str, Any]:
    """Read the configuration, and refuse any setting that this model does not implement."""
    config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    config = {"rope_theta": 10000.0, "rope_type": rope.get("type", "default")} | config | rope
    implemented = {"model_type": "llama", "hidden_act": "silu", "rope_type": "default"}
    for name, value in (implemented | {"attention_bias": False, "mlp_bias": False}).items():
        if config.get(name, value) != value:
            raise ValueError(f"{name} must be {value!r} in config.json (got {config[name]!r})")
    return config


def load(folder: Path, dtype: type[td.Floating] = td.Float32) -> Model:
    """Read a model in transformers' format, and hold its weights in `dtype`."""
    config = read_config(folder)
    files = [td.io.read_checkpoint(path) for path in sorted(folder.glob("model*.safetensors"))]
    stored = {name: file for file in files for name in file}
    words: Annotated[Size, "words"] = config["vocab_size"]
    layers: Annotated[Size, "layers"] = config["num_hidden_layers"]
    d: Annotated[Size, "d"] = config["hidden_size"]
    heads: Annotated[Size, "heads"] = config["num_attention_heads"]
    groups: Annotated[Size, "groups"] = config.get("num_key_value_heads") or heads
    k: Annotated[Size, "k"] = config.get("head_dim") or d // heads
    f: Annotated[Size, "f"] = config["intermediate_size"]
    eps, base = float(config["rms_norm_eps"]), float(config["rope_theta"])

    def read(name: str) -> Any:
        return stored[f"{name}.weight"][f"{name}.weight"]

    def stack(name: str, shape: tuple[int, ...]) -> td.Tensor[td.Kind, Any]:
        names = [f"model.layers.{i}.{name}" for i in range(layers)]
        return td.stack([td.ensure_shape(read(name), shape) for name in names])

    # Each weight is converted as it is read, so that the whole model is never held twice.
    def table(name: str) -> Annotated[Embedding[Any], "words d"]:
        return Embedding(td.run(td.astype(td.ensure_shape(read(name), (words, d)), dtype)))

    def gains(name: str) -> Annotated[Weights, "layers d"]:
        return td.run(td.astype(stack(name, (d,)), dtype))

    def kernels(
        name: str, i: Annotated[Size, "i"], o: Annotated[Size, "o"]
    ) -> Annotated[Weights, "layers i o"]:
        return td.run(td.astype(stack(name, (o, i)).mT, dtype))

    blocks = td.vmap(
        lambda first, query, key, value, out, second, gate, up, down: Block(
            RMSNorm(first, eps),
            GroupedQueryAttention(
                Dense(query), Dense(key), Dense(value), Dense(out), heads, groups, True, base
            ),
            RMSNorm(second, eps),
            Dense(gate),
            Dense(up),
            Dense(down),
        )
    )(
        gains("input_layernorm"),
        kernels("self_attn.q_proj", d, heads * k),
        kernels("self_attn.k_proj", d, groups * k),
        kernels("self_attn.v_proj", d, groups * k),
        kernels("self_attn.o_proj", heads * k, d),
        gains("post_attention_layernorm"),
        kernels("mlp.gate_proj", d, f),
        kernels("mlp.up_proj", d, f),
        kernels("mlp.down_proj", f, d),
    )
    norm = RMSNorm(td.astype(td.ensure_shape(read("model.norm"), (d,)), dtype), eps)
    head = None if config.get("tie_word_embeddings") else table("lm_head")
    return td.run(Llama(table("model.embed_tokens"), blocks, norm, head))


def find(model: str) -> Path:
    files = ["config.json", "model*.safetensors", "tokenizer.json"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--bfloat16", action="store_true", help="hold the weights in 16 bits")
    options = parser.parse_args()
    folder = find(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(options.prompt).ids
    if not ids or options.tokens < 1:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    model = load(folder, td.BFloat16 if options.bfloat16 else td.Float32)
    print(tokenizer.decode(ids + generate(model, [ids], options.tokens)[0], False))


if __name__ == "__main__":
    main()
