"""The examples that a newcomer runs."""

import importlib
import sys

import numpy as np
import pytest

from tests.mypy.programs import PLUGIN, ROOT, mypy
from tests.ops.harness import on_request

EXAMPLES = ROOT / "examples"


@pytest.fixture
def script(monkeypatch):
    def load(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return importlib.import_module(name)

    return load


def published(module, name):
    try:
        return module.find(name)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def test_they_are_proved_with_no_unknown_shape(cache):
    names = sorted({path.name for path in EXAMPLES.glob("*.py")} - {"demo.py", "digits.py"})
    settings = PLUGIN + "[mypy-sklearn.*,tensorflow.*]\nignore_missing_imports = True\n"
    assert not mypy(EXAMPLES, cache, "--enable-error-code=unknown-shape", *names, config=settings)
    assert not any("ignore" in (EXAMPLES / name).read_text() for name in names)


def test_the_regression_finds_its_line(script, capsys):
    script("regression").main()
    assert capsys.readouterr().out == "y = 3.000 * x + 8.000\n"


@pytest.mark.parametrize("name", ["mlp", pytest.param("cnn", marks=on_request)])
def test_a_classifier_learns_the_digits(script, name):
    assert script(name).main() > 0.9


@on_request
def test_a_classifier_learns_from_shards_of_pngs(script):
    assert script("records", "--epochs", 2).main() > 0.7


def test_a_classifier_reads_a_folder_of_idx_files(script, tmp_path):
    labels = np.arange(200, dtype=np.uint8) % 10
    images = 255 * np.eye(784, dtype=np.uint8)[labels].reshape(-1, 28, 28)
    for part in ("train", "t10k"):
        for kind, x in (("images-idx3", images), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{kind}-ubyte").write_bytes(header + x.tobytes())
    assert script("mlp", "--data", tmp_path).main() == 1


def test_gpt2_writes_what_transformers_does_and_compiles_twice(script, capsys):
    gpt2 = script("gpt2", "--model", published(script("gpt2"), "distilbert/distilgpt2"))
    gpt2.main()
    assert capsys.readouterr().out == (
        "The meaning of life is to be understood as a whole, and to be understood as a whole, and "
        "to be understood as\n"
    )
    assert gpt2.step.compile_count == 2


def test_resnet_sees_a_tower(script, capsys):
    published(script("resnet18"), "timm/resnet18.a1_in1k")
    script("resnet18").main()
    assert capsys.readouterr().out.startswith("ImageNet class 442: 6")
