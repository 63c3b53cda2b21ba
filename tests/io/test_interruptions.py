"""Saves that are cut short or overlap, and loads that meet a save."""

import os
import shutil
import threading

import pytest

import tfdsl as td
from tests.io.formats import FORMATS, each_format, files_in, tree
from tests.ops.harness import sample
from tfdsl.io import _file_sets


def _before_each_change(patch, action):
    """Call `action` before each call that renames or removes a file."""
    busy = []

    def wrap(original):
        def call(*args, **kwargs):
            if not busy:
                busy.append(True)
                action()
                busy.clear()
            return original(*args, **kwargs)

        return call

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch.setattr(os, name, wrap(getattr(os, name)))


@each_format
def test_a_kill_at_any_point_leaves_the_old_or_the_new_and_the_next_save_cleans_up(tmp_path, form):
    live, moments = tmp_path / "live", []
    form.write(live / "m", 1)
    count = len(files_in(live))

    def copy():
        moments.append(shutil.copytree(live, tmp_path / str(len(moments))))

    with pytest.MonkeyPatch.context() as patch:
        _before_each_change(patch, copy)
        form.write(live / "m", 2)
    found = [form.read(moment / "m") for moment in moments]
    assert found == sorted(found) and set(found) == {1, 2}
    for moment in sample(moments, 4):
        form.write(moment / "m", 3)
        assert form.read(moment / "m") == 3 and len(files_in(moment)) == count
        assert not list(moment.rglob(".*"))


def test_a_save_removes_abandoned_drafts_but_not_one_in_use(tmp_path):
    (tmp_path / f".tfdsl-{'a' * 32}.part").write_text("left by version 0.1.0")

    def records():
        yield b"first"
        td.io.write_records(tmp_path / "inner", [b"other"])
        yield b"second"

    td.io.write_records(tmp_path / "outer", records())
    assert sorted(os.listdir(tmp_path)) == ["inner", "outer"]
    assert list(td.io.read_records(tmp_path / "outer")) == [b"first", b"second"]


@pytest.mark.parametrize("name", ["v2", "safetensors", "v1", "shards"])
def test_an_open_checkpoint_outlives_a_save(tmp_path, name):
    form = FORMATS[name]
    form.write(tmp_path / "m", 1)
    opened = td.io.read_checkpoint(tmp_path / f"m{form.suffix}")
    form.write(tmp_path / "m", 3)
    assert [x.numpy().tolist() for x in opened.values()] == [[1, 1]] * 3


@pytest.mark.parametrize("name", ["v2", "v1", "shards", "served"])
def test_a_save_while_a_load_finds_its_files_gives_the_new_ones(tmp_path, monkeypatch, name):
    form, pin, pending = FORMATS[name], _file_sets.Snapshot._pin, [3]
    form.write(tmp_path / "m", 1)

    def interrupted(self, locate):
        def locate_and_save():
            files = locate()
            if pending:
                form.write(tmp_path / "m", pending.pop())
            return files

        return pin(self, locate_and_save)

    monkeypatch.setattr(_file_sets.Snapshot, "_pin", interrupted)
    assert form.read(tmp_path / "m") == 3


@pytest.mark.parametrize("name", ["v2", "safetensors", "shards"])
def test_writers_and_a_reader_at_once(tmp_path, name):
    form, path, errors = FORMATS[name], tmp_path / "m", []
    form.write(path, 0)

    def keep_saving(start):
        try:
            for n in range(start, start + 6):
                form.write(path, n)
        except Exception as error:
            errors.append(error)

    writers = [threading.Thread(target=keep_saving, args=(start,)) for start in (10, 20)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        form.read(path)
    assert not errors and form.read(path) in (15, 25) and not list(tmp_path.rglob(".*"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts open files")
def test_a_load_leaves_no_file_open(tmp_path):
    td.io.save(tmp_path, tree(1))
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        td.io.load(tmp_path, like=tree(0))
    assert len(os.listdir("/proc/self/fd")) <= before
