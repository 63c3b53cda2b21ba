import random
import struct
import tracemalloc
from typing import Annotated

import pytest
from attrs import frozen

import tfdsl as td
from tfdsl.io._records import _checksum

RECORDS = [b"first", b"", b"the third"]
OFFSETS = [0, 21, 37, 62]


@frozen
class Review:
    words: Annotated[td.I32, "t"]
    box: Annotated[td.F32, "2 2"]
    title: Annotated[td.Tensor[td.Kind, td.String], ""]
    liked: Annotated[td.Mask, ""]


def review(t):
    return Review(td.arange(t), td.eye(2), td.asarray(b"caf\xc3\xa9"), td.asarray(True))


def read(path):
    return list(td.io.read_records(path))


def test_one_record_has_the_known_bytes(tmp_path):
    td.io.write_records(tmp_path / "a", [b"\x42"])
    assert (tmp_path / "a").read_bytes() == bytes.fromhex("0100000000000000 0175de41 42 52cfb81e")
    assert read(tmp_path / "a") == [b"\x42"]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_reading_undoes_writing(tmp_path, compression):
    chance = random.Random(0)
    # The first two lengths start a plain file with the magic numbers of gzip and of zlib.
    for lengths in ([0x8B1F], [0x9C78], [], [chance.randrange(300) for _ in range(200)]):
        records = list(map(chance.randbytes, lengths))
        td.io.write_records(tmp_path / "a", iter(records), compression=compression)
        assert read(tmp_path / "a") == records


def test_every_cut_inside_a_record_and_every_changed_byte_is_placed(tmp_path):
    path = tmp_path / "a"
    td.io.write_records(path, RECORDS)
    whole = path.read_bytes()
    for at in range(len(whole)):
        number = sum(offset <= at for offset in OFFSETS) - 1
        changed = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for bad in [changed] if at in OFFSETS else [changed, whole[:at]]:
            path.write_bytes(bad)
            with pytest.raises(td.io.FormatError) as caught:
                read(path)
            assert str(caught.value).startswith(
                f"{path}: record {number} at offset {OFFSETS[number]}: "
            )


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_every_cut_of_a_compressed_file_is_reported(tmp_path, compression):
    path = tmp_path / "a"
    td.io.write_records(path, RECORDS, compression=compression)
    whole = path.read_bytes()
    for at in range(1, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(td.io.FormatError, match=r"record \d at offset"):
            read(path)


@pytest.mark.parametrize("claimed", [2**31 - 1, 2**60])
def test_a_false_length_takes_no_memory(tmp_path, claimed):
    length = struct.pack("<Q", claimed)
    (tmp_path / "a").write_bytes(length + struct.pack("<I", _checksum(length)) + b"short")
    tracemalloc.start()
    try:
        with pytest.raises(td.io.FormatError, match=str(claimed)):
            read(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    td.io.write_records(tmp_path / "a", RECORDS)
    with pytest.raises(TypeError, match=r"Record 1 must be bytes \(got str\)"):
        td.io.write_records(tmp_path / "a", [b"fine", "text"])
    assert read(tmp_path / "a") == RECORDS and len(list(tmp_path.iterdir())) == 1


def test_examples_are_records(tmp_path):
    td.io.write_examples(tmp_path / "a.gz", [review(3), review(0)])
    found = list(td.io.read_examples(tmp_path / "a.gz", Review))
    assert td.tree.equal(found, [review(3), review(0)])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda features: features.pop("box"), 'has no feature "box"'),
        (lambda features: features["box"].float_list.value.pop(), '"box" must be "2 2"'),
        (lambda features: features["words"].int64_list.value.append(2**40), "Int32"),
        (lambda features: features["words"].float_list.value.append(1), "must be a int64_list"),
    ],
)
def test_an_example_that_does_not_fit_is_named(tmp_path, tf, change, words):
    path = tmp_path / "a"
    td.io.write_examples(path, [review(3)])
    (good,) = read(path)
    change((bad := tf.train.Example.FromString(good)).features.feature)
    td.io.write_records(path, [good, bad.SerializeToString()])
    with pytest.raises(td.io.FormatError, match=f"record 1.*{words}"):
        list(td.io.read_examples(path, Review))
