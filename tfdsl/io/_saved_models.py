"""Writes a SavedModel, keeping the other files in its folder, and opens one."""

from __future__ import annotations

import errno
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfdsl.io._atomic import (
    check_replaceable,
    fsync_path,
    is_temp_name,
    locked_temp_folder,
    move_atomically,
)
from tfdsl.io._file_sets import Snapshot, list_folder
from tfdsl.io._files import AnyPath, FormatError, message_class, tf_error_reason, wrap_write_errors
from tfdsl.io._identify import explain_format
from tfdsl.io._layouts import SAVED_MODEL, hint_model_files, saved_model_set
from tfdsl.io._optimizer_slots import detach_slots, restore_slots
from tfdsl.runtime.backend.loader import tensorflow


def _is_own_graph(file: AnyPath) -> bool:
    """Whether its root object has exactly the children that `export_saved_model` writes."""
    from google.protobuf import message

    try:
        model = message_class("SavedModel").FromString(file.read_bytes())
    except message.DecodeError:
        return False
    roots = [root for graph in model.meta_graphs for root in graph.object_graph_def.nodes[:1]]
    return [{x.local_name for x in root.children} for root in roots] == [{"weights", "signatures"}]


def _check_folder(folder: AnyPath) -> None:
    """Raise unless `folder` is empty, or has a SavedModel that tfdsl exported."""
    files = saved_model_set(folder)
    if SAVED_MODEL in files.current():
        check_replaceable(files.target, "a SavedModel that tfdsl exported", _is_own_graph)
        if (folder / "variables").is_symlink():
            raise FileExistsError(
                f'Cannot export to {folder}: its "variables" is a link to another folder'
            )
    elif not all(map(is_temp_name, list_folder(folder))):
        raise FileExistsError(f"Cannot export to {folder}: it exists, and is not a SavedModel")


def write_saved_model(folder: AnyPath, write: Callable[[str], None]) -> None:
    """Have `write` create a SavedModel in a temporary folder, then move it to `folder`."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(
            f"Cannot export to {folder}: it is a file, and a SavedModel is a folder"
        )
    with wrap_write_errors(folder):
        if isinstance(folder, Path) and not folder.exists():
            # A server that watches for new versions must not see the folder until it is complete.
            with locked_temp_folder(folder) as temp:
                if not folder.exists():
                    write(str(new := temp / "new"))
                    for path in (*new.rglob("*"), new):
                        fsync_path(path)
                    new.rename(folder)
                    fsync_path(folder.parent)
                    return
        files = saved_model_set(folder)
        with locked_temp_folder(files.target) as temp:
            _check_folder(folder)
            write(str(new := temp / "new"))
            for asset in filter(Path.is_file, new.glob("assets/*")):
                (folder / "assets").mkdir(parents=True, exist_ok=True)
                move_atomically(asset, folder / "assets" / asset.name)
            files.replace(new)


def _remote_extras(folder: AnyPath) -> dict[str, AnyPath]:
    """The other files that loading may read. Those of a local folder are linked instead."""
    found, pending = dict[str, AnyPath](), [f"{SAVED_MODEL}txt", "assets"]
    while pending:
        if (path := folder / (name := pending.pop())).is_file():
            found[name] = path
        else:
            pending += [f"{name}/{child}" for child in list_folder(path)]
    return found


def open_saved_model(folder: AnyPath, tags: Sequence[str] | None) -> Any:
    """`tf.saved_model.load` on a snapshot of one complete export, under any folder name."""

    def locate() -> dict[str, AnyPath]:
        files = saved_model_set(folder).current()
        if SAVED_MODEL in files or (folder / f"{SAVED_MODEL}txt").is_file():
            return files if isinstance(folder, Path) else _remote_extras(folder) | files
        if not folder.exists():
            raise FileNotFoundError(errno.ENOENT, "There is no SavedModel", str(folder))
        cause = f'it is not a folder with a file "{SAVED_MODEL}"{hint_model_files(folder)}'
        raise FormatError(f"Cannot read the SavedModel {folder}: {explain_format(folder, cause)}")

    tf, snapshot = tensorflow(), Snapshot(locate)
    if isinstance(folder, Path):
        for name in set(list_folder(folder)) - set(list_folder(snapshot.folder)):
            (snapshot.folder / name).symlink_to(folder / name)
    try:
        slots = detach_slots(snapshot.folder)
        # The checkpoint does not have the slots where they are now.
        options = tf.saved_model.LoadOptions(allow_partial_checkpoint=bool(slots))
        model = tf.saved_model.load(str(snapshot.folder), tags, options)
        if slots:
            restore_slots(snapshot.folder, model, slots)
    except (OSError, LookupError, RuntimeError, ValueError, tf.errors.OpError) as error:
        cause = snapshot.with_real_paths(tf_error_reason(error))
        raise FormatError(f"Cannot read the SavedModel {folder}: {cause}") from None
    finally:
        snapshot.close_files()
    # The model reads its assets through the snapshot, so keep the snapshot alive.
    model._tfdsl_snapshot = snapshot
    return model
