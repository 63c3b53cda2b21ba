"""The ten models are proved by mypy, and run."""

import importlib

import numpy as np
import pytest

import tfdsl as td
from examples.models import transformer
from tests.examples.models import MODELS, SOURCES
from tests.mypy.programs import ROOT, mypy


def test_they_are_proved_with_no_unknown_shape(cache):
    assert len(MODELS) == 10
    assert not mypy(ROOT, cache, "--enable-error-code", "unknown-shape", "examples/models")
    escapes = ("ignore", "cast(", "ensure_shape")
    assert not any(word in source for source in SOURCES.values() for word in escapes)


def test_mypy_without_the_plugin_accepts_them_and_sees_dtypes(tmp_path):
    wrong = tmp_path / "wrong.py"
    wrong.write_text("import tfdsl as td\ntd.ones(2) + td.arange(2)\ntd.feed(td.ones(2), 1.0)\n")
    settings = "[mypy]\nstrict = True\n[mypy-tfdsl.*]\nignore_errors = True\n"
    found = mypy(ROOT, tmp_path, "examples/models", wrong, config=settings)
    assert {name: [line for line, _ in said] for name, said in found.items()} == {
        "wrong.py": [2, 3]
    }


@pytest.mark.parametrize("name", MODELS)
def test_training_lowers_the_loss(name):
    module = importlib.import_module(f"examples.models.{name}")
    model, *batch = td.run(module.example(td.random.key(0)))
    loss = td.checked(module.loss)

    @td.function
    def step(model, *batch):
        value, grads = td.value_and_grad(loss)(model, *batch)
        return td.tree.map(lambda p, g: p - 0.01 * g, model, grads), value

    values = []
    for _ in range(5):
        model, value = step(model, *batch)
        values.append(float(value))
    assert values[-1] < values[0]


def test_generating_from_the_cache_matches_reading_the_whole_text():
    model, prompt = td.run(transformer.example(td.random.key(0)))
    tokens = td.function(transformer.generate)(model, prompt, 3)
    logits, _ = model(tokens[:, :-1], model.empty_caches(3))
    assert tokens.shape == (3, 21)
    np.testing.assert_array_equal(td.argmax(logits[:, -3:], axis=-1), tokens[:, -3:])
