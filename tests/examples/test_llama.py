"""The Llama example on a tiny random model, against the same computation in NumPy."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tfdsl as td
from examples import llama
from tests.ops import nn_references, references

CONFIG = {
    "model_type": "llama",
    "vocab_size": 11,
    "num_hidden_layers": 2,
    "hidden_size": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "intermediate_size": 5,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_theta": 50, "rope_type": "default"},
    "tie_word_embeddings": False,
}
LAYER = {
    "input_layernorm": (6,),
    "self_attn.q_proj": (16, 6),
    "self_attn.k_proj": (8, 6),
    "self_attn.v_proj": (8, 6),
    "self_attn.o_proj": (6, 16),
    "post_attention_layernorm": (6,),
    "mlp.gate_proj": (5, 6),
    "mlp.up_proj": (5, 6),
    "mlp.down_proj": (6, 5),
}
SHAPES = {"model.embed_tokens": (11, 6), "model.norm": (6,), "lm_head": (11, 6)} | {
    f"model.layers.{i}.{name}": shape for i in range(2) for name, shape in LAYER.items()
}
_RANDOM = np.random.default_rng(0)
WEIGHTS = {name: _RANDOM.normal(size=s).astype(td.BFloat16.type) for name, s in SHAPES.items()}


def write_model(folder, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    td.io.save(folder / "model.safetensors", {f"{name}.weight": w for name, w in WEIGHTS.items()})
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate("abcdefghijk")}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def logits_of(ids, head="lm_head"):
    def apply(name, x):
        w = WEIGHTS[name].astype(float)
        return x @ w.T if w.ndim == 2 else x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w

    x = WEIGHTS["model.embed_tokens"].astype(float)[ids]
    for at in ("model.layers.0.", "model.layers.1."):
        y = apply(f"{at}input_layernorm", x)
        q, k, v = (apply(f"{at}self_attn.{c}_proj", y).reshape(1, len(x), -1, 4) for c in "qkv")
        q, k = (nn_references.rotary(z.swapaxes(1, 2), np.arange(len(x)), 50) for z in (q, k))
        y = nn_references.attention(q, k, v.swapaxes(1, 2), causal=True).swapaxes(1, 2)
        x = x + apply(f"{at}self_attn.o_proj", y.reshape(len(x), -1))
        y = apply(f"{at}post_attention_layernorm", x)
        y = references.silu(apply(f"{at}mlp.gate_proj", y)) * apply(f"{at}mlp.up_proj", y)
        x = x + apply(f"{at}mlp.down_proj", y)
    return apply(head, apply("model.norm", x))


def continued(ids, count):
    return continued([*ids, int(logits_of(ids)[-1].argmax())], count - 1) if count else ids


def test_logits_of_a_padded_batch_with_tied_bfloat16_weights(tmp_path):
    model = llama.load(write_model(tmp_path, tie_word_embeddings=True), td.BFloat16)
    assert {w.dtype for w in td.tree.leaves(model)} == {td.BFloat16} and model.head is None
    ids = np.array([[3, 1, 4, 1, 5], [0, 0, 9, 2, 6], [5, 3, 0, 0, 0]], np.int32)
    found = td.function(llama.Llama.__call__)(model, ids, ids > 0).numpy()
    for row, logits in zip(ids, found, strict=True):
        wanted = logits_of(row[row > 0], "model.embed_tokens")
        np.testing.assert_allclose(logits[row > 0], wanted, atol=1e-3)


def test_prompts_are_continued_greedily(tmp_path, monkeypatch, capsys):
    prompts = [[3, 1, 4, 1], [9, 2]]
    found = llama.generate(llama.load(write_model(tmp_path)), prompts, 4)
    assert found == [continued(prompt, 4)[-4:] for prompt in prompts]
    arguments = ["--model", str(tmp_path), "--prompt", "d b e", "--tokens", "3"]
    monkeypatch.setattr("sys.argv", ["llama", *arguments])
    llama.main()
    assert capsys.readouterr().out.split() == ["abcdefghijk"[i] for i in continued([3, 1, 4], 3)]


@pytest.mark.parametrize("change", [{"rope_scaling": {"type": "linear"}}, {"mlp_bias": True}])
def test_a_setting_that_is_not_implemented_is_refused(tmp_path, change):
    with pytest.raises(ValueError, match=r"in config\.json"):
        llama.load(write_model(tmp_path, **change))
