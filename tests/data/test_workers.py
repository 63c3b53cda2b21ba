"""Workers together see the batches that one process sees."""

import sys
from typing import Annotated

import numpy as np
import psutil
import pytest
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tests.data.records import Photo, example, photo, photos, write, write_photos
from tfdsl.data._cursor import Cursor, as_batches, batch_of

KEY = td.random.key(5)


def read(batches, **share):
    cursor, found = Cursor(batches, **share), []
    signature = {name: x.tolist() for name, x in cursor.signature().items()}
    for block, _ in cursor.start_epoch():
        for i in range(block.steps):
            batch = td.run(batch_of(block.examples, block.rows, td.asarray(i)))
            found.append(
                (block.offset, block.global_size, [*map(np.asarray, td.tree.leaves(batch))])
            )
        cursor.advance(block, 0, block.steps, track=True)
    return found, (signature, cursor.describe())


def check_shares(batches, workers, replicas=1):
    whole, position = read(batches)
    parts = [read(batches, worker=i, workers=workers, replicas=replicas) for i in range(workers)]
    assert all(each == position for _, each in parts)
    for (_, total, leaves), *shares in zip(whole, *(found for found, _ in parts), strict=True):
        offsets = [int(np.ceil(total * i / workers)) for i in range(workers)]
        assert [share[:2] for share in shares] == [(offset, total) for offset in offsets]
        for i, leaf in enumerate(leaves):
            np.testing.assert_array_equal(np.concatenate([x[2][i] for x in shares]), leaf)


def test_arrays_lists_and_datasets():
    check_shares(td.data.batches((td.arange(15), td.ones((15, 2))), 7, shuffle=KEY), 3, 2)
    check_shares(as_batches([np.arange(5), np.arange(1)], 1), 2)
    check_shares(as_batches(tf.data.Dataset.range(7).batch(3), 1), 2)


# Of five workers, the third has one row of 8 and two of 7. Of two, the second has no row of 1.
@pytest.mark.parametrize(("count", "workers", "compression"), [(15, 5, ""), (17, 2, "GZIP")])
def test_augmented_records(tmp_path, count, workers, compression):
    pattern = write_photos(tmp_path, [4, count - 4], compression)
    check_shares(photos(pattern, 8, shuffle=KEY, buffer=5), workers)


def test_bucketed_records(tmp_path):
    @frozen
    class Sentence:
        words: Annotated[td.I64, "t"]

    @frozen
    class Sentences:
        words: Annotated[td.I64, "n t"]

    path = write(tmp_path / "a", [example({"words": np.arange(i)}) for i in range(9)])
    pad = td.data.Padding("t", [4, 8], bucket=True)
    check_shares(td.data.from_records(path, Sentence, Sentences, 3, shuffle=KEY, pad=pad), 2)


@frozen
class Labels:
    label: Annotated[td.I32, "n"]


def test_a_worker_parses_and_checks_only_its_own_records(tmp_path):
    path = write(tmp_path / "a", [photo(0), b"\xff", photo(2), photo(3)])
    data = td.data.from_records(path, Photo, Labels, 2)
    assert [x[2][0].tolist() for x in read(data, worker=0, workers=2)[0]] == [[0], [2]]
    with pytest.raises(td.io.FormatError, match="record 1 is not an Example"):
        read(data, worker=1, workers=2)
    whole = write(path, [photo(i) for i in range(4)]).read_bytes()
    for bad, words in [
        (whole[:-9] + b"?" + whole[-8:], "bad checksum"),
        (whole[:-9], "ends inside"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(td.io.FormatError, match=f"^{path}: record 3 .*{words}"):
            read(data, worker=1, workers=2)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts the bytes that are read")
def test_a_worker_reads_its_share_of_the_bytes(tmp_path):
    record = example({"image/encoded": bytes(50_000), "image/class/label": 1})
    path = write(tmp_path / "a", [record] * 200)
    data = td.data.from_records(path, Photo, Labels, 10, shuffle=KEY)
    read(data, worker=0, workers=2)
    before = psutil.Process().io_counters().read_chars
    read(data, worker=1, workers=2)
    assert 0.49 < (psutil.Process().io_counters().read_chars - before) / path.stat().st_size < 0.55
