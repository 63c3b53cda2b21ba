"""What tfdsl 0.1.0 stored must open whole. `version_1/contents.py` says what the files hold."""

import pickle
import shutil

import numpy as np
import pytest

import tfdsl as td
from tests.io.version_1 import contents
from tests.io.version_1.contents import FOLDER


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "copy")


@pytest.mark.parametrize("name", ["settings", "settings.safetensors"])
def test_settings_open_and_can_be_saved_over(copy, name):
    assert td.tree.equal(td.io.load(copy / name, like=contents.settings(0)), contents.settings(1))
    td.io.save(copy / name, contents.settings(2))
    assert td.tree.equal(td.io.load(copy / name, like=contents.settings(0)), contents.settings(2))


def test_a_none_that_was_not_stored_is_not_taken_for_a_number():
    with pytest.raises(td.io.MismatchError, match="best: not in the checkpoint"):
        td.io.load(FOLDER / "settings", like=contents.settings(0) | {"best": 0.5})


def test_every_layer_opens():
    like = td.tree.map(np.zeros_like, contents.layers())
    assert td.tree.equal(td.io.load(FOLDER / "layers.safetensors", like=like), contents.layers())


@pytest.mark.parametrize(("name", "shards"), [("table.ckpt", 1), ("shards.ckpt", 2)])
def test_v1_files_open_and_can_be_saved_over(copy, name, shards):
    assert td.tree.equal(td.io.load(copy / name, like=contents.table(0)), contents.table(1))
    with pytest.raises(FileExistsError, match="may not have been written by tfdsl"):
        td.io.save_v1(copy / name, contents.table(2), shards=3)
    td.io.save_v1(copy / name, contents.table(2), shards=shards)
    assert td.tree.equal(td.io.load(copy / name, like=contents.table(0)), contents.table(2))


@pytest.mark.parametrize("name", ["tensors", "layers"])
def test_pickles_open(name):
    loaded = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert td.tree.equal(loaded, getattr(contents, name)())
    assert all(isinstance(x, td.Tensor) for x in td.tree.leaves(loaded))


def test_a_saved_model_opens_and_can_be_exported_over(copy):
    for _ in range(2):
        served = td.io.import_saved_model(copy / "served")(contents.double)
        assert served(td.ones(2)).numpy().tolist() == [2, 2]
        td.io.export_saved_model(copy / "served", contents.double)


@pytest.mark.parametrize(("name", "steps"), [("fit_epoch.safetensors", 4), ("fit_middle", 6)])
def test_a_run_resumes(copy, name, steps):
    before = td.io.read_checkpoint(copy / name)
    whole, history = contents.train(epochs=3)
    resumed, joined = contents.train(epochs=3, checkpoint=copy / name, key=td.random.key(9))
    assert before["position"].numpy()[0] == steps
    td.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), resumed, whole)
    np.testing.assert_allclose(joined["loss"], history["loss"], 1e-5)


@pytest.mark.parametrize(("size", "words"), [(10, "now has only 1"), (2, "of 4, but an epoch now")])
def test_a_run_whose_position_shows_another_batch_size_is_refused(copy, size, words):
    with pytest.raises(ValueError, match=words):
        contents.train(size, epochs=3, checkpoint=copy / "fit_middle")


def test_each_name_that_a_pickle_may_hold_is_still_found():
    """A line has a module of version 0.1.0, and the public functions and classes defined in it."""
    for module, *names in map(str.split, (FOLDER / "pickled_names.txt").read_text().splitlines()):
        for name in names:
            assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name
