"""The peak memory of examples/lora.py, and of the same job in PyTorch.

Each job loads the model in Float32, trains rank-8 adapters on the queries and values with Adam,
saves them after each epoch, and writes the whole model. The example uses `td.remat`, so PyTorch is
measured both with gradient checkpointing and without. Each job runs in a new process. The figure is
its peak resident size, less the resident size once its libraries are imported. It needs Linux.
"""

import multiprocessing
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
EPOCHS = 2


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def import_example():
    sys.path.insert(0, str(EXAMPLES))
    import lora

    return lora


def with_tfdsl(out):
    lora = import_example()
    # TensorFlow is imported when it is first needed.
    lora.td.run(lora.td.ones(1) + 1)
    before = megabytes("VmRSS")
    sys.argv = ["lora", "--epochs", str(EPOCHS), "--out", out]
    losses = lora.main()["loss"]
    return megabytes("VmHWM") - before, losses


def describe_job():
    lora = import_example()
    folder = lora.find(lora.DEFAULT_MODEL)
    return (
        folder,
        lora.read_rows(lora.TEXT, folder / "tokenizer.json").numpy(),
        lora.RANK,
        lora.BATCH,
    )


def with_torch(out, job, recomputes):
    import torch
    from transformers import LlamaForCausalLM

    class LoRA(torch.nn.Module):
        def __init__(self, base):
            super().__init__()
            i, o = base.in_features, base.out_features
            self.base = base
            self.down = torch.nn.Parameter(torch.randn(i, rank) / i**0.5)
            self.up = torch.nn.Parameter(torch.zeros(rank, o))

        def forward(self, x):
            return self.base(x) + x @ self.down @ self.up

    folder, rows, rank, size = job
    torch.manual_seed(0)
    before = megabytes("VmRSS")
    model = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    for attention in (layer.self_attn for layer in model.model.layers):
        attention.q_proj, attention.v_proj = LoRA(attention.q_proj), LoRA(attention.v_proj)
    if recomputes:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    trained = {name: w for name, w in model.train().named_parameters() if w.requires_grad}
    optimizer, losses = torch.optim.Adam(trained.values(), 2e-3), []
    for _ in range(EPOCHS):
        order = torch.randperm(len(rows))[: len(rows) // size * size]
        for ids in torch.from_numpy(rows).long()[order].split(size):
            logits = model(ids[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            del logits
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        torch.save([trained, optimizer.state_dict()], Path(out) / "checkpoint.pt")
    torch.save(model.state_dict(), Path(out) / "model.pt")
    return megabytes("VmHWM") - before, np.array(losses)


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def report(name, function, *arguments):
    with tempfile.TemporaryDirectory() as out:
        peak, losses = in_new_process(function, out, *arguments)
    first, *_, last = losses.reshape(EPOCHS, -1).mean(axis=1)
    print(f"{name}: {peak:.0f} MB, and the loss falls from {first:.2f} to {last:.2f}", flush=True)


if __name__ == "__main__":
    job = in_new_process(describe_job)
    report("tfdsl", with_tfdsl)
    report("PyTorch", with_torch, job, False)
    report("PyTorch with gradient checkpointing", with_torch, job, True)
