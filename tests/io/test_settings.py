"""What is not a tensor is kept by a file too, or refused."""

import dataclasses
import enum
import shutil
from functools import partial
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32
from tfdsl.runtime.backend.loader import tensorflow

W = td.ones(2)
formats = pytest.mark.parametrize("name", ["model", "model.safetensors"])


class Mode(enum.Enum):
    MEAN = 1
    MAX = 2


class Pool:
    def __init__(self, mode):
        self.mode = mode

    def __call__(self, x):
        return x


@formats
def test_dtypes_and_the_lengths_of_lists_of_numbers_come_from_the_file(tmp_path, name):
    saved = {"dtype": td.BFloat16, "host": np.dtype("int8"), "losses": [0.9, 0.5], "tags": ["a"]}
    like = {"dtype": td.Float32, "host": np.dtype("float32"), "losses": [], "tags": ["b", "c"]}
    td.io.save(tmp_path / name, (W, saved))
    assert td.io.load(tmp_path / name, like=(W, like))[1] == saved


@pytest.mark.parametrize(
    ("saved", "like"),
    [
        (Pool(Mode.MAX), Pool(Mode.MEAN)),
        (Pool(td.BFloat16), Pool(td.Float32)),
        (partial(td.nn.dropout, rate=0.5), partial(td.nn.dropout, rate=0.1)),
        (partial(td.multiply, 2), partial(td.multiply, 3)),
    ],
)
def test_the_settings_of_a_callable_must_match(tmp_path, saved, like):
    td.io.save(tmp_path, (W, saved))
    assert td.io.load(tmp_path, like=(W, saved))[1] is saved
    with pytest.raises(td.io.MismatchError, match="stored callable has"):
        td.io.load(tmp_path, like=(W, like))


def test_a_dict_subclass_is_refused_only_if_a_copy_would_differ(tmp_path):
    class Params(dict):
        __getattr__ = dict.__getitem__

        def __init__(self, *items, step=0):
            super().__init__(*items)
            self.step = step

    td.io.save(tmp_path, Params({"w": W}))
    assert td.io.load(tmp_path, like=Params({"w": 0 * W})).w.numpy().tolist() == [1, 1]
    with pytest.raises(TypeError, match='a value in the attribute "step"'):
        td.io.save(tmp_path, Params({"w": W}, step=900))


def test_an_attribute_that_is_no_field_is_not_left_out_of_an_example(tmp_path):
    row = dataclasses.make_dataclass("Row", [("x", Annotated[F32, "2"])])(W)
    row.y = td.asarray(1)
    with pytest.raises(TypeError, match='"y", which is not a field'):
        td.io.write_examples(tmp_path / "rows", [row])


def test_a_save_keeps_a_checkpoint_that_was_copied_into_its_folder(tmp_path):
    for name in "ab":
        td.io.save(tmp_path / name, W)
    copies = [shutil.copy(file, tmp_path / "b") for file in (tmp_path / "a").glob("tfdsl-*")]
    td.io.save(tmp_path / "b", 2 * W)
    assert td.io.load(copies[0], like=W).numpy().tolist() == [1, 1]


def test_shards_of_two_saves_are_refused(tmp_path):
    for name in "ab":
        td.io.save_v1(tmp_path / name / "m", (W, W), shards=2)
    shutil.copy(tmp_path / "a" / "m-00001-of-00002", tmp_path / "b")
    with pytest.raises(td.io.FormatError, match="from different saves"):
        td.io.read_checkpoint(tmp_path / "b" / "m")


def test_an_export_gives_its_numbers_and_strings_as_tensors(tmp_path):
    def predict(x: Annotated[F32, "n"]):
        return {"x": x, "classes": ["cat"], "threshold": 0.5, "count": x.shape[0], "none": None}

    td.io.export_saved_model(tmp_path, predict)
    tf = tensorflow()
    found = tf.saved_model.load(tmp_path).signatures["serving_default"](x=tf.ones(3))
    found = {name: np.asarray(y).tolist() for name, y in found.items()}
    assert found == {"x": [1, 1, 1], "classes.0": b"cat", "threshold": 0.5, "count": 3}
    assert "rate" in [node.name for node in td.io.export_graph({"w": W, "rate": 0.5}).node]
    with pytest.raises(TypeError, match='Cannot export the result "mode", which is a Mode'):
        td.io.export_graph({"w": W, "mode": Mode.MAX})


def test_an_export_holds_the_variables_and_tables_of_imported_code(tmp_path):
    tf = tensorflow()
    scale = tf.Variable(3.0)
    pairs = tf.lookup.KeyValueTensorInitializer([1, 2], [10.0, 20.0])
    table = tf.lookup.StaticHashTable(pairs, 0.0)

    def signature(ids: Annotated[td.I32, "n"]) -> Annotated[F32, "n"]: ...

    f = td.io.from_tensorflow(lambda ids: scale * table.lookup(ids))(signature)
    for name in "ab":
        td.io.export_saved_model(tmp_path / name, f)
        f = td.io.import_saved_model(tmp_path / name)(signature)
        assert f(td.asarray([2, 1, 7])).numpy().tolist() == [60, 30, 0]
