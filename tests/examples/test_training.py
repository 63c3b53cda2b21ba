"""The LoRA example on a tiny random model, and the diffusion example for a few epochs."""

import numpy as np
from matplotlib import pyplot

import tfdsl as td
from tests.examples.test_llama import write_model
from tests.examples.test_scripts import script  # noqa: F401
from tests.ops.harness import on_request
from tfdsl.runtime.backend.loader import tensorflow


def test_lora_lowers_the_loss_resumes_and_exports(script, tmp_path):  # noqa: F811
    (text := tmp_path / "text").write_text("a b c " * 180)
    options = "--model", write_model(tmp_path), "--text", text, "--out", tmp_path
    first = script("lora", *options, "--epochs", 1).main()["loss"]
    lora = script("lora", *options, "--epochs", 20)
    losses = lora.main()["loss"]
    assert losses[:2].tolist() == first.tolist() and losses[-1] < 0.9 * losses[0]

    stored = td.io.read_checkpoint(tmp_path / "checkpoint")
    assert {name[-2:] for name in stored if len(stored.shape(name)) == 3} == {"/a", "/b"}
    assert np.abs(stored["state/0/blocks/attention/value/b"].numpy()).max(axis=(1, 2)).all()
    ids = lora.read_rows(text, tmp_path / "tokenizer.json").numpy()
    served = tensorflow().saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    logits = td.asarray(served(ids=ids[:, :-1])["value"].numpy())
    assert float(td.mean(td.nn.cross_entropy(logits, ids[:, 1:]))) < 0.9 * losses[0]


@on_request
def test_diffusion_learns_and_plots_samples(script, tmp_path):  # noqa: F811
    history, images = script("diffusion", "--epochs", 3, "--out", tmp_path).main()
    assert history["evaluation/loss"][-1] < 0.8 * history["evaluation/loss"][0]
    assert np.abs(images.numpy()).max() < 1.001
    assert pyplot.imread(tmp_path / "samples.png").shape[:2] == (480, 600)
