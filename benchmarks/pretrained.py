"""Compares the logits of the GPT-2, Llama and ResNet-18 examples with those of transformers."""

import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import tfdsl as td
from examples import gpt2, llama, resnet18

TEXT = "A typed functional language proves the shapes of a model before anything runs, and so"
TEXTS = [TEXT, "Hello there", "The capital of France is Paris, and"]


def gpt2_logits():
    name = "distilbert/distilgpt2"
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    wanted = transformers.AutoModelForCausalLM.from_pretrained(name).eval()(ids).logits
    model, call = gpt2.load(gpt2.find(name)), td.function(gpt2.GPT2.__call__)
    caches, parts = model.empty_caches(1, ids.shape[1]), []
    for piece in np.split(ids.int().numpy(), range(5, ids.shape[1]), axis=1):
        logits, caches = call(model, piece, caches)
        parts.append(logits.numpy())
    return np.concatenate(parts, axis=1), wanted.numpy()


def _llama_batch(texts, side, dtype=td.Float32):
    """Our model, a padded batch, and transformers' logits for its tokens."""
    name = llama.DEFAULT_MODEL
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    positions = (batch.attention_mask.cumsum(1) - 1).clamp(min=0)
    wanted = theirs(**batch, position_ids=positions).logits.numpy()
    ids, is_token = batch.input_ids.int().numpy(), batch.attention_mask.bool().numpy()
    return llama.load(llama.find(name), dtype), ids, is_token, wanted[is_token]


def llama_logits(texts=(TEXT,), side="left", dtype=td.Float32):
    model, ids, is_token, wanted = _llama_batch(list(texts), side, dtype)
    return td.function(llama.Llama.__call__)(model, ids, is_token).numpy()[is_token], wanted


def llama_logits_left_padded():
    return llama_logits(TEXTS)


def llama_logits_right_padded_bfloat16_weights():
    return llama_logits(TEXTS, "right", td.BFloat16)


def llama_logits_left_padded_with_a_cache():
    model, ids, is_token, wanted = _llama_batch(TEXTS, "left")
    decode, caches, parts = td.function(llama.Llama.decode), model.empty_caches(*ids.shape), []
    for piece in np.split(ids, range(ids.shape[1] - 5, ids.shape[1]), axis=1):
        x, caches = decode(model, piece, caches, is_token)
        parts.append(model.logits(x).numpy())
    return np.concatenate(parts, axis=1)[is_token], wanted


def _their_name(name):
    """What transformers' ResNet calls one of timm's weights."""
    *place, part, field = name.split(".")
    if part == "fc":
        return f"classifier.1.{field}"
    kind = "convolution" if part.startswith("conv") or part == "0" else "normalization"
    if not place:
        return f"resnet.embedder.embedder.{kind}.{field}"
    unit = "shortcut" if "downsample" in place else f"layer.{int(part[-1]) - 1}"
    return f"resnet.encoder.stages.{int(place[0][-1]) - 1}.layers.{place[1]}.{unit}.{kind}.{field}"


def resnet_logits():
    path = resnet18.find("timm/resnet18.a1_in1k")
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    theirs = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(layer_type="basic", **sizes)
    ).eval()
    theirs.load_state_dict(
        {_their_name(n): w for n, w in safetensors.torch.load_file(path).items()}
    )
    images = resnet18.prepare(Image.fromarray(load_sample_image("china.jpg"))).numpy()
    scaled = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    wanted = theirs(torch.tensor(scaled).float().permute(0, 3, 1, 2)).logits
    return resnet18.load(path)(images).numpy(), wanted.numpy()


COMPARISONS = (
    gpt2_logits,
    llama_logits,
    llama_logits_left_padded,
    llama_logits_right_padded_bfloat16_weights,
    llama_logits_left_padded_with_a_cache,
    resnet_logits,
)

if __name__ == "__main__":
    with torch.no_grad():
        for compare in COMPARISONS:
            ours, theirs = compare()
            print(f"{compare.__name__}: the greatest difference is {abs(ours - theirs).max():.1e}")
