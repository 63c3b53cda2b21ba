"""TensorFlow's other file systems, for which ram:// stands in."""

import os
import threading
import uuid
from typing import Annotated

import pytest
import tensorflow as tf

import tfdsl as td
from tests.io.formats import FORMATS, each_format, tree
from tests.ops.harness import sample
from tfdsl.io import _file_sets
from tfdsl.io._files import parse_path

gfile = tf.io.gfile


@pytest.fixture
def ram(tmp_path, monkeypatch):
    """A new folder. Nothing may land in the current one, as if the URL were a relative path."""
    monkeypatch.chdir(tmp_path)
    yield f"ram://{uuid.uuid4().hex}"
    assert not list(tmp_path.glob("ram*"))


def contents(folder):
    found, pending = {}, [parse_path(folder)]
    while pending:
        if (path := pending.pop()).is_dir():
            pending += path.iterdir()
        else:
            found[str(path).removeprefix(f"{folder}/")] = path.read_bytes()
    return found


def put(folder, files):
    for name, content in files.items():
        gfile.makedirs(os.path.dirname(f"{folder}/{name}"))
        with gfile.GFile(f"{folder}/{name}", "wb") as file:
            file.write(content)


@each_format
def test_each_format_is_replaced_whole_and_keeps_its_neighbours(ram, tmp_path, form):
    # ram:// reports a prefix of a name as a folder.
    form.write(f"{ram}/m[1]0", 5)
    form.write(f"{ram}/m[1]", 1)
    count = len(contents(ram))
    form.write(f"{ram}/m[1]", 3)
    assert [form.read(f"{ram}/{name}") for name in ("m[1]", "m[1]0")] == [3, 5]
    assert len(contents(ram)) == count and not any(".tfdsl" in name for name in contents(ram))
    put(tmp_path, contents(ram))
    assert form.read(tmp_path / "m[1]") == 3
    with pytest.raises(FileNotFoundError, match=ram):
        form.read(f"{ram}/m")


@each_format
def test_a_file_url_is_a_local_path(tmp_path, form):
    form.write(f"file://{tmp_path}/m", 1)
    assert form.read(tmp_path / "m") == form.read(f"file://localhost{tmp_path}/m") == 1


@each_format
def test_a_kill_at_any_point_leaves_the_old_or_the_new(ram, form):
    moments = []

    def as_on_an_object_store(original):
        def call(source, *args, **kwargs):
            moments.append(contents(f"{ram}/live"))
            if original.__name__.startswith("rename"):
                # A rename there copies, and then deletes.
                name = args[0].removeprefix(f"{ram}/live/")
                moments.append(moments[-1] | {name: parse_path(source).read_bytes()})
            return original(source, *args, **kwargs)

        return call

    form.write(f"{ram}/live/m", 1)
    count = len(contents(ram))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("copy", "rename", "remove", "rmtree"):
            patch.setattr(gfile, name, as_on_an_object_store(getattr(gfile, name)))
        form.write(f"{ram}/live/m", 2)
    for i, moment in enumerate(moments):
        put(f"{ram}/{i:03}", moment)
    folders = [f"{ram}/{i:03}" for i in range(len(moments))]
    found = [form.read(f"{folder}/m") for folder in folders]
    assert found == sorted(found) and set(found) == {1, 2}
    for folder in sample(folders, 3):
        form.write(f"{folder}/m", 3)
        assert form.read(f"{folder}/m") == 3 and len(contents(folder)) == count


@each_format
def test_a_file_of_another_program_is_not_replaced(ram, form):
    put(ram, {f"m{form.suffix}": b"my notes"})
    with pytest.raises(FileExistsError, match=ram):
        form.write(f"{ram}/m", 1)
    assert contents(ram) == {f"m{form.suffix}": b"my notes"}
    with pytest.raises(td.io.FormatError, match=f"{ram}/m"):
        form.read(f"{ram}/m")


@pytest.mark.parametrize("name", ["v2", "shards", "served"])
def test_a_save_during_a_download_gives_the_new_files(ram, monkeypatch, name):
    form, download, pending = FORMATS[name], _file_sets.RemotePath.download, [3]
    form.write(f"{ram}/m", 1)

    def interrupted(self, file):
        download(self, file)
        if pending:
            form.write(f"{ram}/m", pending.pop())

    monkeypatch.setattr(_file_sets.RemotePath, "download", interrupted)
    assert form.read(f"{ram}/m") == 3


@pytest.mark.parametrize("name", ["v2", "safetensors", "shards"])
def test_threads_take_turns_and_an_open_checkpoint_outlives_them(ram, name):
    form = FORMATS[name]
    form.write(f"{ram}/m", 1)
    opened = td.io.read_checkpoint(f"{ram}/m{form.suffix}")
    writers = [threading.Thread(target=form.write, args=(f"{ram}/m", n)) for n in (2, 3, 4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert form.read(f"{ram}/m") in (2, 3, 4)
    assert [x.numpy().tolist() for x in opened.values()] == [[1, 1]] * 3


def test_tensorflow_reads_what_we_wrote_and_we_read_its_files(ram):
    td.io.save(f"{ram}/ours", tree(2))
    prefix = tf.train.get_checkpoint_state(f"{ram}/ours").model_checkpoint_path
    assert tf.compat.v1.train.NewCheckpointReader(prefix).get_tensor("parts/0").tolist() == [2, 2]
    tf.raw_ops.SaveV2(prefix=f"{ram}/c", tensor_names=["w"], shape_and_slices=[""], tensors=[3.0])
    put(ram, {"elsewhere/checkpoint": f'model_checkpoint_path: "{ram}/c"'})
    for name in ("c", "c.index", "elsewhere/"):
        assert float(td.io.read_checkpoint(f"{ram}/{name}")["w"]) == 3
    put(ram, {"graph.pb": td.io.export_graph({"y": td.asarray(5) * 2}).SerializeToString()})
    assert int(td.io.import_graph(f"{ram}/graph.pb").tensor("y", "", td.Int32)) == 10


def test_a_pointer_file_cannot_send_a_reader_to_another_file_system(ram, tmp_path):
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{ram}/c"')
    with pytest.raises(td.io.FormatError, match="on another file system"):
        td.io.read_checkpoint(tmp_path)


def test_assets_of_a_saved_model_are_read_and_exported_again(ram, tmp_path):
    (tmp_path / "word").write_text("asset")
    root = tf.Module()
    root.file = tf.saved_model.Asset(str(tmp_path / "word"))
    lines = tf.lookup.TextFileIndex
    root.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            root.file, tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )
    lookup = tf.function(lambda x: root.table.lookup(x))
    signature = lookup.get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(root, f"{ram}/first", signature)

    def find(x: Annotated[td.Tensor[td.Kind, td.String], "n"]) -> Annotated[td.I64, "n"]: ...

    td.io.export_saved_model(f"{ram}/second", td.io.import_saved_model(f"{ram}/first")(find))
    assert contents(f"{ram}/second/assets") == {"word": b"asset"}
    found = td.io.import_saved_model(f"{ram}/second")(find)(td.asarray(["asset", "other"]))
    assert found.numpy().tolist() == [0, -1]


def test_logs(ram):
    with td.io.EventWriter(f"{ram}/logs") as writer:
        writer.write(td.io.scalar_summary("loss", 0.25), step=7)
        events = list(tf.data.TFRecordDataset(str(writer.path)).as_numpy_iterator())
    assert tf.compat.v1.Event.FromString(events[1]).step == 7
    assert gfile.exists(writer.path)


@pytest.mark.parametrize("suffix", ["", ".safetensors"])
def test_fit_resumes_keeps_its_best_state_and_logs(ram, suffix):
    best = td.train.BestCheckpoint(f"{ram}/best{suffix}", maximize="evaluation/score")
    scored = []

    def evaluate(w):
        scored.append(float(w))
        return {"score": -abs(float(w) - 2)}

    def fit(epochs, path=f"{ram}/run{suffix}"):
        data, step = td.data.batches(td.ones(1), 1), lambda w, x, key: (w + 1, {"w": w})
        with td.io.EventWriter(f"{ram}/logs") as log:
            options = {"checkpoint": path, "best": best, "log": log, "progress": False}
            last, _ = td.train.fit(
                step, td.zeros(()), data, epochs=epochs, evaluate=evaluate, **options
            )
        return last, list(td.io.read_records(log.path))

    fit(1)
    last, events = fit(4)
    assert scored == [1, 2, 3, 4] and float(last) == 4
    assert float(td.io.load(best.path, like=last)) == 2
    assert any(b"evaluation/score" in event for event in events)
    with pytest.raises(ValueError, match="must have different paths"):
        fit(5, f"{best.path}/")
