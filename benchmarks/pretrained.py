"""Compares the logits of the GPT-2 and ResNet-18 examples with those of transformers."""

import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import tfdsl as td
from examples import gpt2, resnet18

TEXT = "A typed functional language proves the shapes of a model before anything runs, and so"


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


if __name__ == "__main__":
    with torch.no_grad():
        for compare in (gpt2_logits, resnet_logits):
            ours, theirs = compare()
            print(f"{compare.__name__}: the greatest difference is {abs(ours - theirs).max():.1e}")
