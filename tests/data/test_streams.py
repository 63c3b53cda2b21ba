import os
import uuid
from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tests.data.records import (
    Bytes,
    Photo,
    Photos,
    column,
    example,
    photo,
    photos,
    pixels,
    write,
    write_photos,
)
from tfdsl.io import Feature

KEY = td.random.key(3)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), [9, 0, 14])


def test_photos_are_decoded_in_order_with_their_defaults(shards):
    batches = list(photos(shards, 10))
    assert column(batches, "labels") == [list(range(10)), list(range(10, 20)), [20, 21, 22]]
    assert batches[0].weights.numpy()[:4].tolist() == [0.5, 1, 1, 0.5]
    np.testing.assert_array_equal(np.floor(batches[2].pixels.numpy()[1]), pixels(21))
    assert [int(x.label) for x in td.io.read_examples(shards, Photo)] == list(range(23))


def test_order_and_augmentation_depend_only_on_the_key_and_the_epoch(shards):
    def read(batches, epoch):
        found = list(batches.epoch(epoch))
        noise = np.concatenate([x.pixels.numpy()[:, 0, 0, 0] % 1 for x in found])
        return np.concatenate(column(found, "labels")).tolist(), noise.round(4).tolist()

    data = photos(shards, 10, shuffle=KEY, buffer=8)
    (labels, noise), (later, later_noise) = read(data, 0), read(data, 1)
    assert sorted(labels) == sorted(later) == list(range(23)) and labels != later
    assert len({*noise, *later_noise}) > 40
    assert read(photos(shards, 4, shuffle=KEY, buffer=8), 1) == (later, later_noise)
    assert read(photos(shards, 4, shuffle=KEY, buffer=8, drop_last=True), 0)[0] == labels[:20]


@frozen
class Labels:
    label: Annotated[td.I32, "n"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_shards_on_another_file_system(compression):
    folder = f"ram://{uuid.uuid4().hex}"
    pattern = write_photos(folder, [2, 1], compression)
    td.io.write_records(f"{folder}/more.gz", [photo(7)])
    data = td.data.from_records([pattern, f"{folder}/more.gz"], Photo, Labels, 3)
    assert column(data, "label") == [[0, 1, 2], [7]]
    tf.io.gfile.remove(pattern[:-1] + "00001-of-00002")
    with pytest.raises(FileNotFoundError, match=f"shard {folder}/.*00001-of-00002 is missing"):
        next(td.io.read_examples(pattern, Photo))


def test_missing_files_are_named_before_anything_is_read(tmp_path, monkeypatch):
    (folder := tmp_path / "set [1]").mkdir()
    pattern = write_photos(folder, [1, 1, 1])
    os.remove(lost := pattern[:-1] + "00001-of-00003")
    monkeypatch.chdir(folder)
    for files, words in [
        ("photos-*", f"The shard {lost} is missing"),
        ([lost.replace("00001", "00000"), "gone"], str(folder / "gone")),
        ("test-*", "No file matches the pattern"),
        (folder, "is a folder"),
    ]:
        with pytest.raises(OSError) as caught:
            photos(files, 2)
        assert words in str(caught.value)
    assert len(list(td.io.read_examples("photos-*-0000[02]-of-*", Photo))) == 2
    with pytest.raises(ValueError, match='has the scheme "nowhere"'):
        photos("nowhere://bucket/train-*", 2)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (b"\xff\xff", td.io.FormatError, " is not an Example"),
        ({"image/class/label": 1.5}, td.io.FormatError, "must be a int64_list .got a float_list"),
        ({"image/class/label": [1, 2]}, td.io.FormatError, '"image/class/label" must be ""'),
        ({"image/class/label": 2**40}, td.io.FormatError, "Int32"),
        ({}, td.io.FormatError, 'has no feature "image/class/label"'),
        ({"image/class/label": 1}, td.RunError, "cannot be decoded: .*image"),
    ],
)
def test_a_bad_record_is_named_with_its_file(tmp_path, change, error, words):
    bad = change if isinstance(change, bytes) else example({"image/encoded": b"x"} | change)
    write(tmp_path / "a", [photo(i) for i in range(3)])
    write(tmp_path / "b", [photo(3), bad, photo(4)])
    with pytest.raises(error, match=f"^{tmp_path / 'b'}: record 1.*{words}"):
        list(photos(tmp_path / "?", 2, shuffle=KEY))


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_truncated_shard_is_an_error_after_its_good_batches(tmp_path, compression):
    path = write(tmp_path / "a", [photo(i) for i in range(40)], compression)
    path.write_bytes(path.read_bytes()[:-30])
    batches = iter(td.data.from_records(path, Photo, Labels, 6))
    assert [len(next(batches).label) for _ in range(5)] == [6] * 5
    with pytest.raises(td.io.FormatError, match=f"^{path}: record 3[0-9] at offset"):
        list(batches)


@frozen
class Scene:
    left: Annotated[td.F32, "k", Feature("image/object/bbox/xmin", default=[])]
    classes: Annotated[td.I32, "k", Feature("image/object/class/label", default=[])]
    points: Annotated[td.F32, "p 2", Feature("image/object/keypoint/xy")]


@frozen
class Scenes:
    left: Annotated[td.F32, "n k"]
    classes: Annotated[td.I32, "n k"]
    points: Annotated[td.F32, "n p 2"]
    is_box: Annotated[td.Mask, "n k"]


def scene(boxes, classes, points=0):
    features = {} if points is None else {"image/object/keypoint/xy": np.ones(points)}
    if boxes:
        features["image/object/bbox/xmin"] = np.full(boxes, 0.5)
        features["image/object/class/label"] = np.arange(classes)
    return example(features)


def test_several_features_of_varying_length(tmp_path):
    pad = [
        td.data.Padding("k", [3], mask="is_box", value={"classes": -1}),
        td.data.Padding("p", [2]),
    ]
    path = write(tmp_path / "a", [scene(2, 2), scene(0, 0, 2)])
    data = td.data.from_records(path, Scene, Scenes, 2, pad=pad)
    (batch,) = data
    assert batch.classes.numpy().tolist() == [[0, 1, -1], [-1, -1, -1]]
    assert batch.is_box.numpy().tolist() == [[True, True, False], [False] * 3]
    assert batch.points.numpy().tolist() == [[[0, 0], [0, 0]], [[1, 1], [0, 0]]]
    assert [x.left.shape for x in td.io.read_examples(path, Scene)] == [(2,), (0,)]
    for bad, words in [
        (scene(2, 1), "classes"),
        (scene(1, 1, None), 'has no feature "image/object/keypoint/xy"'),
        (scene(1, 1, 3), 'must be "p 2"'),
        (scene(4, 4), 'The longest padding of "k" is 3'),
    ]:
        write(path, [scene(1, 1), bad])
        with pytest.raises((td.io.FormatError, td.RunError), match=f"^{path}: record 1.*{words}"):
            list(data)


@frozen
class Video:
    name: Annotated[Bytes, "", Feature("id")]
    rgb: Annotated[Bytes, "t", Feature(sequence=True)]
    audio: Annotated[td.F32, "t 2", Feature(sequence=True)]
    notes: Annotated[td.I64, "2", Feature(sequence=True, default=-1)]


@frozen
class Videos:
    rgb: Annotated[Bytes, "n t"]
    audio: Annotated[td.F32, "n t 2"]
    notes: Annotated[td.I64, "n 2"]


def test_sequence_examples(tmp_path):
    def video(t, **more):
        lists = {"rgb": [b"\0a\0"] * t, "audio": np.ones((t, 2))} | more
        return example({"id": b"v", "labels": [3, 4]}, lists)

    path = write(tmp_path / "a", [video(1), video(3), video(0), video(2, notes=[5, 6])])
    pad = td.data.Padding("t", [1, 4], bucket=True)
    data = td.data.from_records(path, Video, Videos, 2, pad=pad)
    short, long = data
    assert short.rgb.numpy().tolist() == [[b"\0a\0"], [b""]]
    assert long.audio.numpy().sum((1, 2)).tolist() == [6, 4] and long.audio.shape == (2, 4, 2)
    assert long.notes.numpy().tolist() == [[-1, -1], [5, 6]]
    videos = list(td.io.read_examples(path, Video))
    td.io.write_examples(tmp_path / "b", videos)
    assert td.tree.equal(list(td.io.read_examples(tmp_path / "b", Video)), videos)
    assert td.tree.equal(
        list(td.data.from_records(tmp_path / "b", Video, Videos, 2, pad=pad)), [short, long]
    )
    for bad, words in [
        (video(1, audio=[[1.0]]), r"2 values in each step \(got 1 in step 0"),
        (example({"id": b"v"}, {}), 'has no feature list "rgb"'),
        (example({"id": b"v", "rgb": b"x"}), "sequence=False"),
    ]:
        write(path, [bad])
        with pytest.raises(td.io.FormatError, match=f"^{path}: record 0.*{words}"):
            list(data)


def test_a_decoder_is_checked(shards):
    @td.io.from_tensorflow(lambda x: x + tf.random.uniform(()))
    def jitter(x: Annotated[td.F32, ""]) -> Annotated[td.F32, ""]: ...

    def read(decode):
        return next(iter(td.data.from_records(shards, Photo, Labels, 2, decode=decode)))

    with pytest.raises(ValueError, match="RandomUniform, whose results cannot be repeated"):
        read(lambda x, key: td.astype(jitter(x.weight), td.Int32))
    with pytest.raises(td.DTypeError, match="label"):
        read(lambda x, key: x.weight)
    with pytest.raises(td.ShapeError, match="label"):
        read(lambda x, key: x.label[None])
    with pytest.raises(TypeError, match=r"must have .'pixels', 'labels', 'weights'."):
        td.data.from_records(shards, Photo, Photos, 2)


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (Annotated[td.I32, "2", Feature(default=[1, 2, 3])], "cannot default to"),
        (Annotated[td.I32, "", Feature(default=0.5)], "cannot default to"),
        (Annotated[td.I32, "k", Feature(default=0)], r"its default must be \[\]"),
        ('Annotated[td.I32, "2 k", Feature(sequence=True)]', "a first axis for its steps"),
    ],
)
def test_a_feature_must_fit_its_field(shards, hint, words):
    record = frozen(type("Record", (), {"__annotations__": {"x": hint}, "__module__": __name__}))
    with pytest.raises((ValueError, td.ShapeError), match=words):
        next(td.io.read_examples(shards, record))


def test_no_record_is_read_twice_by_accident(tmp_path):
    for total in (1, 2):
        for i in range(total):
            write(tmp_path / f"train-{i:05}-of-{total:05}", [photo(i)])
    with pytest.raises(ValueError, match="a set of 1 shards and a set of 2"):
        list(td.io.read_examples(tmp_path / "train-*", Photo))
    with pytest.raises(ValueError, match="train-00001-of-00002 would be read twice"):
        list(td.io.read_examples([tmp_path / "*-of-00002", tmp_path / "train-00001-*"], Photo))
    assert len(list(td.io.read_examples([tmp_path / "train-00000-of-00001"] * 2, Photo))) == 2


@pytest.mark.parametrize("sequence", [False, True])
def test_a_default_does_not_hide_a_feature_of_the_other_kind(tmp_path, sequence):
    @frozen
    class Stored:
        words: Annotated[td.I32, "t", Feature(sequence=sequence, default=[])]

    @frozen
    class Batch:
        words: Annotated[td.I32, "n t"]

    record = example({"words": [7, 8]}) if sequence else example({}, {"words": [7, 8]})
    path = write(tmp_path / "words", [record])
    for source in (td.io.read_examples(path, Stored), td.data.from_records(path, Stored, Batch, 1)):
        with pytest.raises(td.io.FormatError, match=f"record 0.*sequence={not sequence}"):
            list(source)
