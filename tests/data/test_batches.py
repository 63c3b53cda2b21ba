import gzip
from collections import namedtuple
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl.runtime.backend.loader import tensorflow

KEY = td.random.key(0)
IDX = bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 6])


@frozen
class Pairs:
    x: Annotated[td.F32, "n 2"]
    y: Annotated[td.I32, "n"]


def arrays(n):
    return np.arange(2 * n, dtype=np.float32).reshape(n, 2), np.arange(n, dtype=np.int32)


def from_arrays(n, size, **options):
    return td.data.batches(Pairs(*map(td.asarray, arrays(n))), size, **options)


def from_dataset(n, size, **options):
    dataset = tensorflow().data.Dataset.from_tensor_slices(arrays(n))
    return td.data.from_dataset(dataset, Pairs, size, **options)


def order(batches):
    return [batch.y.numpy().tolist() for batch in batches]


sources = pytest.mark.parametrize("make", [from_arrays, from_dataset])


@sources
def test_the_last_batch_is_short_unless_dropped(make):
    assert order(make(5, 2)) == [[0, 1], [2, 3], [4]]
    assert order(make(5, 2, drop_last=True)) == [[0, 1], [2, 3]]
    assert order(make(2, 8)) == [[0, 1]]
    assert len(make(5, 2)) == 3


@sources
def test_each_epoch_has_its_own_order_of_whole_examples(make):
    data = make(23, 5, shuffle=KEY)
    first, again, second = (order(data.epoch(number)) for number in (0, 0, 1))
    assert first == again != second
    assert sorted(np.concatenate(second)) == list(range(23))
    assert all((batch.x.numpy()[:, 0] == 2 * batch.y.numpy()).all() for batch in data)


@sources
def test_nothing_to_batch_is_an_error(make):
    with pytest.raises(ValueError, match="The data set is empty"):
        make(0, 4)
    with pytest.raises(ValueError, match="fewer than the 4 examples"):
        make(3, 4, drop_last=True)
    with pytest.raises(ValueError, match="must be a positive int"):
        make(3, 0)
    with pytest.raises(TypeError, match="shuffle must be a key"):
        make(3, 1, shuffle=True)


def test_unequal_lengths_are_named():
    with pytest.raises(td.ShapeError, match=r"""3 in "examples\['x'\]" and 4 in"""):
        td.data.batches({"x": np.zeros((3, 2)), "y": np.zeros(4)}, 2)


def test_a_dataset_is_held_to_the_record():
    slices, (x, y) = tensorflow().data.Dataset.from_tensor_slices, arrays(4)
    assert order(td.data.from_dataset(slices({"y": y, "x": x, "other": y}), Pairs, 4))[0][3] == 3
    for items, error, words in [
        ((x[:, :1], y), td.ShapeError, "Batch 0"),
        ((x, y.astype(np.int64)), td.DTypeError, "Int32"),
        ({"x": x}, TypeError, "must have"),
    ]:
        with pytest.raises(error, match=words):
            list(td.data.from_dataset(slices(items), Pairs, 2))
    with pytest.raises(ValueError, match="The data set is empty"):
        list(td.data.from_dataset(slices((x, y)).filter(lambda x, y: y < 0), Pairs, 2))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_is_read_whatever_its_name_and_every_cut_is_an_error(tmp_path, pack):
    path, content = tmp_path / "data", pack(IDX)
    path.write_bytes(content)
    assert td.data.read_idx(path, "n 3", td.UInt8).numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(td.ShapeError, match="IDX file"):
        td.data.read_idx(path, "n", td.UInt8)
    with pytest.raises(td.DTypeError, match=r"must have dtype Int32 \(got UInt8\)"):
        td.data.read_idx(path, "n 3", td.Int32)
    huge = IDX[:4] + b"\xff" * 8
    for bad in [
        *(content[:n] for n in range(len(content))),
        pack(IDX + b"!"),
        pack(huge),
        b"<p>hi",
    ]:
        path.write_bytes(bad)
        with pytest.raises(td.io.FormatError, match="Cannot read the IDX file"):
            td.data.read_idx(path, "n 3", td.UInt8)


def test_idx_numbers_are_big_endian(tmp_path):
    (tmp_path / "data").write_bytes(bytes([0, 0, 0x0B, 1, 0, 0, 0, 1, 1, 2]))
    assert td.data.read_idx(tmp_path / "data", "1", td.Int16).numpy().tolist() == [258]


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2],
        ("a", "b", "c"),
        [np.int64(0), np.int64(1), None],
        [[0], [1, 2], []],
        [{"id": 0}, {"id": 1}, {"id": 2}],
        {"nested": ([0, 1, 2],)},
        {0: "a", 1: "b", 2: "c"},
        range(3),
        b"abc",
        iter([0, 1, 2]),
        tensorflow().range(3),
    ],
)
def test_a_column_that_is_not_an_array_is_refused(labels):
    with pytest.raises(TypeError, match=r"""Cannot batch "examples\['y'\](.|\n)*td.asarray"""):
        td.data.batches({"x": np.zeros(3), "y": labels}, 2)


def test_settings_go_into_every_batch():
    settings = {"name": "abc", "size": (28, 28), "classes": ["cat", "dog"], "f": td.tanh}
    (batch,) = td.data.batches((np.zeros(3), settings, None), 3)
    assert batch[1:] == (settings, None)


@frozen
class Person:
    height: Annotated[td.I32, "n"]
    age: Annotated[td.I32, "n"]
    label: Annotated[td.I32, "n"]


def _people(items):
    return td.data.from_dataset(tensorflow().data.Dataset.from_tensors(items), Person, 1)


@pytest.mark.parametrize(
    "items",
    [
        ({"age": 2, "height": 1}, 3),
        (3, {"age": 2, "height": 1, "unused": 9}),
        {"features": {"age": 2, "height": 1}, "label": 3},
        ({"one": 1}, (2, 3)),
        namedtuple("Shuffled", "label age unused height")(3, 2, 9, 1),
        namedtuple("Others", "c b a")(1, 2, 3),
    ],
)
def test_fields_are_filled_by_name_and_then_in_order(items):
    assert td.tree.map(int, next(iter(_people(items)))) == Person(1, 2, 3)


@pytest.mark.parametrize(
    "items",
    [
        ({"h": 1, "a": 2}, 3),
        ({"height": 1, "a": 2}, 3),
        ({"height": 1, "age": 2}, {"age": 3}),
        {"height": {"b": 1, "a": 2}, "age": 2, "label": 3},
        {"all": (1, 2, 3)},
    ],
)
def test_fields_are_never_guessed(items):
    with pytest.raises(TypeError, match=r"must have \['height', 'age', 'label'\], by name"):
        _people(items)


def test_a_numpy_scalar_goes_into_each_batch():
    found = td.data.batches({"x": np.arange(4.0), "std": np.float32(0.5)}, 2)
    assert [(batch["x"] / batch["std"]).numpy().tolist() for batch in found] == [[0, 2], [4, 6]]


def test_a_list_of_rows_and_a_column_inside_an_object_are_refused():
    rows = [np.full(4, i) for i in range(4)]
    with pytest.raises(TypeError, match=r"Stack it with td\.stack"):
        td.data.batches({"y": np.arange(4), "tokens": rows}, 2)
    assert len(td.data.batches(tuple(rows), 2)) == 2
    with pytest.raises(TypeError, match=r"examples\[1\]\.ids"):
        td.data.batches((np.arange(4), SimpleNamespace(ids=list("abcd"))), 2)
