"""`fit` on each kind of data, whole and resumed."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tests.data.records import example, photos, write, write_photos

# One step serves every kind of batch here.
pytestmark = pytest.mark.filterwarnings("ignore:.*has been traced")

ROWS = np.arange(12, dtype=np.float32)


def step(w, batch, key):
    """The result depends on every row, and on the order of the batches."""
    total = sum(td.mean(td.astype(x, td.Float32)) for x in td.tree.leaves(batch))
    return 0.9 * w + total, {"loss": total}


def fit(batches, **options):
    return td.train.fit(step, td.asarray(0.0), batches, progress=False, backend="graph", **options)


def interrupt(batches, path, steps):
    """Leave a checkpoint of two epochs, from shortly before the end of the second."""
    ends = []

    def evaluate(state):
        if ends:
            raise KeyboardInterrupt
        ends.append(state)
        return {}

    with pytest.raises(KeyboardInterrupt):
        fit(batches, epochs=2, checkpoint=path, checkpoint_every=steps - 1, evaluate=evaluate)


@frozen
class Rows:
    x: Annotated[td.F32, "n"]


def test_every_kind_of_source_gives_the_same_result():
    expected = fit(td.data.batches(ROWS, 5), epochs=2)[1]["loss"]
    parts, dataset = np.split(ROWS, [5, 10]), tf.data.Dataset.from_tensor_slices(ROWS).batch(5)
    for source in [
        parts,
        [{"x": tf.constant(x), "name": "a"} for x in parts],
        lambda epoch: iter(parts),
        lambda epoch: dataset,
        dataset,
        td.data.from_dataset(dataset, Rows),
    ]:
        np.testing.assert_array_equal(fit(source, epochs=2)[1]["loss"], expected)
    np.testing.assert_array_equal(fit(iter(parts))[1]["loss"], expected[:3])
    assert td.train.evaluate(lambda _, x: {"x": td.mean(x)}, None, dataset) == {"x": 5.5}


def test_what_is_not_batches_is_refused():
    used = iter([ROWS])
    for source, error, words in [
        (ROWS, TypeError, r"td.data.batches\(examples, size\)"),
        ((ROWS, ROWS), TypeError, r"td.data.batches\(examples, size\)"),
        ({"x": ROWS}, TypeError, r"td.data.batches\(examples, size\)"),
        (iter([ROWS]), TypeError, "gives its batches only once"),
        (lambda epoch: used, ValueError, "empty in epoch 2"),
        (lambda epoch: None, TypeError, "must return an iterable"),
        ([], ValueError, "empty"),
        ([[1.0, 2.0]], TypeError, "tree of tensors or arrays"),
        ([tf.ragged.constant([[1.0], []])], TypeError, "RaggedTensor"),
        (tf.data.Dataset.range(3), td.ShapeError, "is not a batch"),
    ]:
        with pytest.raises(error, match=words):
            fit(source, epochs=2)


def shuffled(epoch):
    return np.split(np.random.default_rng(epoch).permutation(ROWS), 4)


def bucketed(folder):
    @frozen
    class Sentence:
        words: Annotated[td.I32, "t"]

    @frozen
    class Sentences:
        words: Annotated[td.I32, "n t"]

    path = write(folder / "a", [example({"words": np.arange(i)}) for i in range(1, 9)])
    pad = td.data.Padding("t", [4, 8], bucket=True)
    return td.data.from_records(path, Sentence, Sentences, 2, shuffle=td.random.key(0), pad=pad)


SOURCES = {
    "list": lambda folder: shuffled(0),
    "function": lambda folder: shuffled,
    "dataset": lambda folder: tf.data.Dataset.from_tensor_slices(ROWS).shuffle(9, 1).batch(3),
    "records": lambda folder: photos(
        write_photos(folder, [5, 6]), 3, shuffle=td.random.key(0), buffer=4
    ),
    "buckets": bucketed,
}


@pytest.mark.parametrize("name", SOURCES)
def test_resuming_inside_an_epoch_is_exact(tmp_path, name):
    def make():
        return SOURCES[name](tmp_path)

    expected, history = fit(make(), epochs=2)
    interrupt(make(), tmp_path / "run", len(history["loss"]))
    found, resumed = fit(make(), epochs=2, checkpoint=tmp_path / "run")
    assert float(found) == float(expected)
    np.testing.assert_array_equal(resumed["loss"], history["loss"])


def test_resuming_says_why_it_cannot_be_exact(tmp_path):
    chance, path = np.random.default_rng(0), tmp_path / "run"
    interrupt(lambda epoch: np.split(chance.permutation(ROWS), 4), path, 8)
    with pytest.raises(ValueError, match="3 batches of epoch 2, and those batches are now differ"):
        fit(lambda epoch: np.split(chance.permutation(ROWS), 4), epochs=2, checkpoint=path)
    with pytest.raises(ValueError, match="that epoch now has only 1"):
        fit([ROWS], epochs=2, checkpoint=path)
    fit(shuffled(0), checkpoint=tmp_path / "finished")
    with pytest.raises(ValueError, match="finished all 1 epochs on other data"):
        fit(shuffled(1), checkpoint=tmp_path / "finished")
    data = photos(write_photos(tmp_path, [5, 6]), 3)
    interrupt(data, tmp_path / "records", 8)
    write(tmp_path / "photos-train.tfrecord-00000-of-00002", [b""] * 5)
    with pytest.raises(ValueError, match="the data or its order now differs in records"):
        fit(data, epochs=2, checkpoint=tmp_path / "records")


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_seeded_shuffle_goes_on_as_in_one_run(repeats, is_rebuilt):
    def make():
        shuffled = tf.data.Dataset.from_tensor_slices(ROWS).shuffle(12, seed=1)
        return (shuffled.repeat(2) if repeats else shuffled).batch(4)

    first = make()
    w, history = fit(first)
    options = {"history": history, "epochs": 2, "progress": False, "backend": "graph"}
    _, continued = td.train.fit(step, w, make() if is_rebuilt else first, **options)
    np.testing.assert_equal(continued["loss"], fit(make(), epochs=3)[1]["loss"])
