import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from attrs import frozen

import tfdsl as td
from tests.ops.harness import sample
from tfdsl.core.dtypes import HOST_DTYPES

formats = pytest.mark.parametrize("name", ["model", "model.safetensors"])
STORED = Path(__file__).with_name("version_1")


@frozen
class Model:
    layers: tuple
    extras: dict
    key: td.random.Key
    epoch: int


def model(n):
    """With an `n` of 1, this is what `STORED` holds."""
    layers = (td.nn.Dense(td.reshape(n * td.arange(6.0), (2, 3)), td.full(3, n / 2)),)
    extras = {"counts": np.array([n, 2 * n], np.int64), "note": f"r\u00fcn {n}"}
    return Model(layers, extras, td.random.key(n), 7 * n)


@formats
def test_a_tree_comes_back_and_later_saves_leave_nothing_behind(tmp_path, name):
    path = tmp_path / "a [b]*" / name
    td.io.save(path, model(2))
    count = len(list(tmp_path.rglob("*")))
    td.io.save(path, model(3))
    loaded = td.io.load(path, like=model(0))
    assert td.tree.equal(loaded, model(3)) and type(loaded.extras["counts"]) is np.ndarray
    assert len(list(tmp_path.rglob("*"))) == count


@formats
def test_format_version_1_still_opens(name):
    assert td.tree.equal(td.io.load(STORED / name, like=model(0)), model(1))
    keys = ["extras/counts", "key/bits", "layers/0/bias", "layers/0/kernel"]
    wanted = [key.replace("/", ".") for key in keys] if "." in name else keys
    assert sorted(td.io.read_checkpoint(STORED / name)) == wanted


@formats
def test_every_dtype_scalars_and_empty_tensors(tmp_path, name):
    lacking = (td.String, td.Complex128) if "." in name else ()
    values = {td.String: [b"a", b"\xff"], td.Bool: [True, False]}
    tree = {
        str(dtype): [x := td.asarray(values.get(dtype, [1, 2]), dtype=dtype), x[0], x[:0]]
        for dtype in HOST_DTYPES
        if dtype not in lacking
    }
    td.io.save(tmp_path / name, tree)
    assert td.tree.equal(td.io.load(tmp_path / name, like=tree), tree)
    for dtype in lacking:
        with pytest.raises(td.DTypeError, match="safetensors has no"):
            td.io.save(tmp_path / name, td.asarray(values.get(dtype, [1]), dtype=dtype))


@formats
def test_loading_lists_every_fault_and_is_partial_on_request(tmp_path, name):
    path, one = tmp_path / name, td.ones(2)
    td.io.save(path, {"same": one, "shape": one, "dtype": one, "extra": one})
    like = {"same": one * 0, "shape": td.ones(3), "dtype": td.arange(2), "missing": one * 5}
    with pytest.raises(td.io.MismatchError) as caught:
        td.io.load(path, like=like)
    assert str(caught.value).splitlines()[1:] == [
        '  shape: stored as Float32 "2", but the tree has Float32 "3"',
        '  dtype: stored as Float32 "2", but the tree has Int32 "2"',
        "  missing: not in the checkpoint",
        "  extra: not in the tree",
        "To load only what both have, pass partial=True.",
    ]
    found = td.io.load(path, like={"same": one * 0, "missing": one * 5}, partial=True)
    assert td.tree.equal(found, {"same": one, "missing": one * 5})
    for wrong in (like, {"other": one}):
        with pytest.raises(td.io.MismatchError):
            td.io.load(path, like=wrong, partial=True)


def test_a_size_that_no_tensor_shows_must_match_too(tmp_path):
    td.io.save(tmp_path, td.nn.MultiHeadAttention.init(td.random.key(0), 4, 2, 3))
    with pytest.raises(td.io.MismatchError, match="heads: stored as 2, but the tree has 3"):
        td.io.load(tmp_path, like=td.nn.MultiHeadAttention.init(td.random.key(0), 4, 3, 2))


def test_what_would_be_lost_is_refused(tmp_path):
    with pytest.raises(ValueError, match='both have the name "a/b"'):
        td.io.save(tmp_path, {"a/b": td.ones(1), "a": {"b": td.ones(1)}})
    with pytest.raises(TypeError, match='Cannot save "seen", which is a set'):
        td.io.save(tmp_path, {"seen": {1}})


def test_a_variable_is_restored_in_a_new_session(tmp_path):
    a = td.variable(0.0, name="a")
    with td.Session():
        td.run(td.assign(a, 134.0))
        td.io.save(tmp_path, {"a": a})
    with td.Session():
        td.io.restore(tmp_path, {"a": a})
        assert float(a) == 134


@formats
def test_a_corrupt_empty_or_absent_file_is_named(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(FileNotFoundError):
        td.io.load(path, like=model(0))
    td.io.save(path, model(1))
    for file in [path] if path.is_file() else [*path.glob("tfdsl-*"), path / "checkpoint"]:
        whole = file.read_bytes()
        for bad in (b"", whole[: len(whole) // 4], b"<html>" * 99, b"\xff" * 7 + b"\0" + whole[8:]):
            file.write_bytes(bad)
            with pytest.raises((td.io.FormatError, FileNotFoundError), match=name):
                td.io.load(path, like=model(0))
        file.write_bytes(whole)


def test_a_later_format_is_refused(tmp_path):
    notes = {"_tfdsl": json.dumps({"version": 3, "static": {}})}
    safetensors.numpy.save_file({"value": np.ones(1)}, tmp_path / "a.safetensors", notes)
    with pytest.raises(td.io.FormatError, match="format version 3"):
        td.io.load(tmp_path / "a.safetensors", like=np.ones(1))


def _parts(x, cuts, axis):
    return td.io.Partitioned([td.asarray(part) for part in np.split(x, cuts, axis)], axis)


@pytest.mark.parametrize("form", ["v2", "v1", "shards", "a.safetensors"])
def test_slices_are_read_under_another_partitioning(tmp_path, form):
    x, path = np.arange(30, dtype=np.float32).reshape(6, 5), tmp_path / form
    tree = {"table": _parts(x, [1, 4], 0), "step": td.asarray(3)}
    if form in ("v1", "shards"):
        td.io.save_v1(path, tree, shards=1 if form == "v1" else 3)
    else:
        td.io.save(path, tree)
    stored = td.io.read_checkpoint(path)
    np.testing.assert_array_equal(stored["table"], x)
    np.testing.assert_array_equal(stored.slice("table", (0, 1), (5, 2)), x[:5, 1:3])
    state = td.variables({"table": _parts(0 * x, [2], 1), "step": td.asarray(0)})
    td.io.restore(path, state)
    assert td.tree.equal(state.read(), {"table": _parts(x, [2], 1), "step": td.asarray(3)})
    with pytest.raises(td.ShapeError, match="has no block"):
        stored.slice("table", (5, 0), (2, 5))
    if form == "shards":
        next(tmp_path.iterdir()).unlink()
        with pytest.raises(td.io.FormatError, match="not a complete set"):
            td.io.read_checkpoint(path)


# It forks before TensorFlow runs anything, so that each of the many writers starts at once.
_WRITERS = """
import itertools, os, sys
import numpy as np, tensorflow, tfdsl as td
for line in sys.stdin:
    if not os.fork():
        for n in itertools.count():
            tree = {"n": n, "parts": [np.full(50_000, n, np.int32)] * 3}
            for path in sys.argv[1:]:
                td.io.save(path, tree)
            if not n:
                print(os.getpid(), flush=True)
    os.wait()
    print("ended", flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_writer_that_is_killed_leaves_one_whole_checkpoint(tmp_path):
    paths, delays = [tmp_path / "model", tmp_path / "model.safetensors"], random.Random(0)
    like, seen = {"n": 0, "parts": [np.zeros(50_000, np.int32)] * 3}, set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", _WRITERS, *paths], text=True, **pipes) as parent:
        for _ in sample(range(50), 7):
            print(file=parent.stdin, flush=True)
            writer = int(parent.stdout.readline())
            time.sleep(delays.uniform(0, 0.06))
            os.kill(writer, signal.SIGKILL)
            assert parent.stdout.readline() == "ended\n"
            for path in paths:
                found = td.io.load(path, like=like)
                assert (np.array(found["parts"]) == found["n"]).all()
                seen.add(found["n"])
    assert len(seen) > 1


@formats
def test_a_write_that_fails_leaves_the_old_checkpoint(tmp_path, name):
    resource = pytest.importorskip("resource")
    td.io.save(tmp_path / name, model(1))
    before, big = set(tmp_path.rglob("*")), td.run(td.ones(2**23))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match="Cannot write"):
            td.io.save(tmp_path / name, big)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert td.tree.equal(td.io.load(tmp_path / name, like=model(0)), model(1))
    assert set(tmp_path.rglob("*")) == before
