"""Every writer and reader takes the path that it is given, and touches no file but its own."""

import gzip
import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tfdsl as td
from tests.io.formats import FORMATS, each_format, files_in, tree

posix = pytest.mark.skipif(os.name != "posix", reason="it needs modes and links")


@each_format
def test_odd_relative_and_home_paths(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    form.write("a1/\u00fc1", 1)
    form.write("a[1]/\u00fc[1]\\*", 2)
    form.write("~/m", 3)
    assert [form.read(path) for path in ("a[1]/\u00fc[1]\\*", "~/m", "home/m")] == [2, 3, 3]
    assert sorted(os.listdir()) == ["a1", "a[1]", "home"]
    with pytest.raises(FileNotFoundError):
        form.read("a?/\u00fc1")


def test_a_folder_that_is_called_tilde_or_like_a_scheme_still_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    td.io.save("./~/m", tree(1))
    td.io.save("./gs:/m", tree(2))
    assert [FORMATS["v2"].read(path) for path in ("~/m", "./gs:/m")] == [1, 2]


@pytest.mark.parametrize("path", [Path("ram://b/m"), "file://m", "x-y://b/m"])
def test_an_unknown_scheme_or_a_malformed_url_is_refused_everywhere(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    data = td.data.batches(td.ones(2), 1)
    for call in [
        *(lambda form=form: form.write(path, 1) for form in FORMATS.values()),
        *(lambda form=form: form.read(path) for form in FORMATS.values()),
        lambda: td.io.EventWriter(path),
        lambda: td.io.import_graph(path),
        lambda: td.io.import_function(path, "f"),
        lambda: td.data.read_idx(path, "n", td.UInt8),
        lambda: td.train.fit(lambda *_: 1 / 0, td.ones(1), data, checkpoint=path),
    ]:
        with pytest.raises(ValueError, match="has the scheme"):
            call()
    assert not os.listdir()


@posix
@each_format
def test_modes_follow_the_umask_and_then_are_kept(tmp_path, form):
    umask = os.umask(0o027)
    try:
        form.write(tmp_path / "m", 1)
        assert {file.stat().st_mode & 0o777 for file in files_in(tmp_path)} == {0o640}
        for file in files_in(tmp_path):
            file.chmod(0o604)
        form.write(tmp_path / "m", 2)
        assert {file.stat().st_mode & 0o777 for file in files_in(tmp_path)} == {0o604}
    finally:
        os.umask(umask)


@posix
@each_format
def test_a_link_is_written_through(tmp_path, form):
    (link := tmp_path / f"link{form.suffix}").symlink_to(f"real/m{form.suffix}")
    form.write(tmp_path / "real/m", 1)
    form.write(tmp_path / "link", 2)
    assert link.is_symlink() and form.read(tmp_path / "link") == form.read(tmp_path / "real/m") == 2


@each_format
def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch, form):
    form.write(tmp_path / "m", 1)
    # For root, no mode is read-only.
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with pytest.raises(PermissionError, match="read-only"):
        form.write(tmp_path / "m", 2)
    assert form.read(tmp_path / "m") == 1


@each_format
def test_a_file_of_another_kind_is_not_replaced(tmp_path, form):
    for content in (b"my notes", gzip.compress(b"my long notes")):
        (file := tmp_path / f"m{form.suffix}").write_bytes(content)
        with pytest.raises(FileExistsError):
            form.write(tmp_path / "m", 1)
        assert {file: content} == {file: file.read_bytes() for file in files_in(tmp_path)}


@pytest.mark.parametrize("name", ["v2", "served"])
def test_other_files_in_the_folder_are_kept(tmp_path, name):
    FORMATS[name].write(tmp_path, 1)
    names = [
        ".lock",
        "labels.txt",
        "variables/notes",
        "assets/words",
        f"tfdsl-{'0' * 32}.index.bak",
    ]
    for file in (tmp_path / name for name in names):
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    FORMATS[name].write(tmp_path, 2)
    assert FORMATS[name].read(tmp_path) == 2
    assert all((tmp_path / name).read_text() == "mine" for name in names)


def test_a_checkpoint_beside_a_saved_model_is_the_one_that_loads(tmp_path):
    FORMATS["served"].write(tmp_path, 1)
    FORMATS["v2"].write(tmp_path, 2)
    FORMATS["served"].write(tmp_path, 3)
    assert (FORMATS["v2"].read(tmp_path), FORMATS["served"].read(tmp_path)) == (2, 3)


def test_another_programs_checkpoints_are_not_replaced(tmp_path, tf):
    tf.train.Checkpoint(w=tf.Variable(1.0)).save(tmp_path / "objects" / "m")
    tf.saved_model.save(tf.Module(), str(tmp_path / "served"))
    safetensors.numpy.save_file({"w": np.ones(1)}, tmp_path / "m.safetensors")
    tf.raw_ops.Save(filename=str(tmp_path / "saver"), tensor_names=["w"], data=[1.0])
    (tmp_path / "saver.meta").write_bytes(b"graph")
    before = {file: file.read_bytes() for file in files_in(tmp_path)}
    for name, path in [
        ("v2", "objects"),
        ("v1", "objects/m-1"),
        ("served", "served"),
        ("safetensors", "m"),
        ("v1", "saver"),
        ("shards", "saver"),
    ]:
        with pytest.raises(FileExistsError):
            FORMATS[name].write(tmp_path / path, 2)
    assert before == {file: file.read_bytes() for file in files_in(tmp_path)}


def test_v1_shards_replace_all_of_the_last_save(tmp_path):
    for n, shards in enumerate([1, 3, 2, 1]):
        td.io.save_v1(tmp_path / "m", tree(n), shards=shards)
        assert FORMATS["v1"].read(tmp_path / "m") == n and len(os.listdir(tmp_path)) == shards


def test_a_v1_file_does_not_hide_newer_shards(tmp_path):
    FORMATS["shards"].write(tmp_path / "m", 1)
    FORMATS["v1"].write(tmp_path / "other", 2)
    shutil.copy(tmp_path / "other", tmp_path / "m")
    assert FORMATS["v1"].read(tmp_path / "m") == 2
    os.utime(tmp_path / "m", (0, 0))
    with pytest.raises(td.io.FormatError, match="both a file and newer shards"):
        td.io.read_checkpoint(tmp_path / "m")


def test_a_pointer_is_followed_to_the_file_that_it_names(tmp_path):
    FORMATS["v1"].write(tmp_path / "m", 1)
    FORMATS["v1"].write(tmp_path / "sub" / "m", 2)
    for named, n in [("sub/m", 2), ("/moved/away/m", 1)]:
        (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{named}"')
        assert FORMATS["v1"].read(tmp_path) == n


def test_a_missing_file_is_named_by_its_real_path(tmp_path):
    FORMATS["v2"].write(tmp_path, 1)
    (file := next(tmp_path.glob("*.data-*"))).unlink()
    with pytest.raises(td.io.FormatError, match=file.name):
        FORMATS["v2"].read(tmp_path)


def _zip(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return content.getvalue()


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    import tensorflow as tf

    folder = tmp_path_factory.mktemp("foreign")
    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    model.save(folder / "m.keras")
    model.save_weights(folder / "m.weights.h5")
    with tf.Graph().as_default():
        tf.constant(1)
        tf.compat.v1.train.export_meta_graph(str(folder / "m.meta"))
    np.save(folder / "m.npy", np.ones(1))
    np.savez(folder / "m.npz", np.ones(1))
    (folder / "m.pt").write_bytes(_zip("m/data.pkl", "m/version"))
    (folder / "m.pkl").write_bytes(pickle.dumps([1]))
    (folder / "m.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    return folder


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("m.keras", r"a Keras model(.|\n)*td.io.from_tensorflow"),
        ("m.weights.h5", r"an HDF5 file(.|\n)*load_weights"),
        ("m.meta", r'a MetaGraphDef(.|\n)*without ".meta"'),
        ("m.npy", "a NumPy array"),
        ("m.npz", "an archive of NumPy arrays"),
        ("m.pt", "a PyTorch file"),
        ("m.pkl", "a pickle"),
        ("m.safetensors", "a Git LFS pointer"),
    ],
)
def test_every_reader_names_a_file_of_another_kind(foreign, name, words):
    for read in [
        td.io.read_checkpoint,
        td.io.import_saved_model,
        *([] if name == "m.meta" else [td.io.import_graph]),
        lambda path: td.io.import_function(path, "f"),
        lambda path: list(td.io.read_records(path)),
        lambda path: td.data.read_idx(path, "n", td.UInt8),
    ]:
        with pytest.raises(td.io.FormatError, match=words):
            read(foreign / name)


def test_a_folder_or_an_unknown_file_is_explained(foreign, tmp_path):
    with pytest.raises(td.io.FormatError, match=r'It has "m.keras", which is a Keras model'):
        td.io.read_checkpoint(foreign)
    (tmp_path / "m").write_text("no idea" * 99)
    with pytest.raises(td.io.FormatError, match=r"it is in another format, or is truncated$"):
        td.io.read_checkpoint(tmp_path / "m")
