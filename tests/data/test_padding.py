from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tfdsl.data import Padding


@frozen
class Sentences:
    words: Annotated[td.I32, "n t"]
    labels: Annotated[td.I32, "n"]
    mask: Annotated[td.Mask, "n t"]


LENGTHS = [1, 9, 4, 2, 16, 5, 3, 8, 7, 12, 0]


def sentences(size, pad, **options):
    words = tf.ragged.constant([[t] * t for t in LENGTHS])
    dataset = tf.data.Dataset.from_tensor_slices((words, LENGTHS))
    return td.data.from_dataset(dataset, Sentences, size, pad=pad, **options)


@pytest.mark.parametrize("bucket", [False, True])
def test_each_batch_has_the_smallest_length_that_holds_it(bucket):
    pad, seen = Padding("t", [16, 4, 8], mask="mask", value=-1, bucket=bucket), []
    for batch in sentences(2, pad, shuffle=td.random.key(0)).epoch(1):
        lengths, t = batch.labels.numpy(), batch.words.shape[1]
        needed = [min(x for x in (4, 8, 16) if x >= length) for length in lengths]
        assert t == max(needed) and (not bucket or t == min(needed))
        mask = np.arange(t) < lengths[:, None]
        np.testing.assert_array_equal(batch.mask, mask)
        np.testing.assert_array_equal(batch.words, np.where(mask, lengths[:, None], -1))
        seen += lengths.tolist()
    assert sorted(seen) == sorted(LENGTHS)


def test_the_lengths_bound_the_number_of_compilations():
    shapes = []

    def step(total, batch, key):
        shapes.append(batch.words.shape)
        return total + td.sum(td.where(batch.mask, 1, 0)), {}

    pad = Padding("t", [4, 8, 16], mask="mask", bucket=True)
    data = sentences(2, pad, shuffle=td.random.key(0))
    total, _ = td.train.fit(step, td.asarray(0), data, epochs=3, progress=False)
    assert int(total) == 3 * sum(LENGTHS) and len(shapes) <= 6


def test_what_cannot_be_padded_is_refused():
    with pytest.raises(td.RunError, match=r'longest padding of "t" is 8, but "words" reached 9$'):
        list(sentences(2, Padding("t", [8], mask="mask")))
    for pad, error, words in [
        (Padding("s", [8]), td.ShapeError, 'Cannot pad "s"'),
        (Padding("t", [8], mask="labels"), TypeError, 'The mask "labels" must be'),
        (Padding("t", [8], mask="mask", value=0.5), td.DTypeError, 'Cannot pad "words" with 0.5'),
        (Padding("t", [8], mask="mask", value={"word": 1}), ValueError, 'a value for "word"'),
        ([8, 16], TypeError, "pad must be a td.data.Padding"),
    ]:
        with pytest.raises(error, match=words):
            sentences(2, pad)
    with pytest.raises(ValueError, match="positive lengths"):
        Padding("t", [])


def test_no_axis_is_padded_unasked():
    @frozen
    class Pairs:
        source: Annotated[td.I64, "n s"]
        target: Annotated[td.I64, "n t"]

    @frozen
    class Aligned:
        source: Annotated[td.I64, "n s"]
        target: Annotated[td.I64, "n s"]

    dataset = tf.data.Dataset.range(1, 5).map(lambda i: (tf.range(i), tf.range(5 - i)))
    with pytest.raises(td.RunError, match="pass pad="):
        list(td.data.from_dataset(dataset, Pairs, 2))
    with pytest.raises(td.ShapeError, match=r'"target" of Pairs has an axis that is not padded'):
        td.data.from_dataset(dataset, Pairs, 2, pad=Padding("s", [4]))
    with pytest.raises(td.RunError, match='must have the same length "s"'):
        list(td.data.from_dataset(dataset, Aligned, 2, pad=Padding("s", [4])))
    data = td.data.from_dataset(dataset, Pairs, 2, pad=[Padding(x, [2, 4]) for x in "st"])
    assert [(x.source.shape[1], x.target.shape[1]) for x in data] == [(2, 4), (4, 2)]
