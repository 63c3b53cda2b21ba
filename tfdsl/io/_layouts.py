"""Resolves a path to the files that make up a TensorFlow checkpoint or a SavedModel."""

from __future__ import annotations

import errno
import re
from pathlib import Path
from typing import Any

from tfdsl.io._file_sets import FileSet, list_folder
from tfdsl.io._files import AnyPath, FormatError, parse_path
from tfdsl.io._identify import explain_format, identify, is_table
from tfdsl.io._shard_index import INDEX_SUFFIX
from tfdsl.runtime.backend.internals import private_api

POINTER = "checkpoint"
SAFETENSORS = ".safetensors"
SAVED_MODEL = "saved_model.pb"
# The checkpoint's prefix inside a `Snapshot`, whatever its real name.
PREFIX = "tensors"

V2_SUFFIX = r"\.(index|data-\d{5}-of-\d{5})"
V1_SUFFIX = r"-\d{5}-of-\d{5}"
OWN_PREFIX = r"tfdsl-[0-9a-f]{32}"
# During a save, this file lists the old and new prefixes. The unused one is deleted afterwards.
JOURNAL = ".tfdsl-replacing"


def _find_names(folder: AnyPath, pattern: str) -> list[str]:
    return list(filter(re.compile(pattern).fullmatch, list_folder(folder)))


def v1_set(path: AnyPath) -> FileSet:
    """The V1 file at `path`, and all shards of that name."""

    def members(folder: AnyPath) -> list[str]:
        found = _find_names(folder, f"{re.escape(path.name)}({V1_SUFFIX})?")
        return [name for name in found if not (folder / name).is_dir()]

    return FileSet(path, members)


def saved_model_set(path: AnyPath) -> FileSet:

    def members(folder: AnyPath) -> list[str]:
        graph = _find_names(folder, r"saved_model\.pb") + _find_names(folder, r"fingerprint\.pb")
        weights = _find_names(folder / "variables", f"variables{V2_SUFFIX}")
        return graph + [f"variables/{name}" for name in weights]

    return FileSet(path / SAVED_MODEL, members)


def read_pointer(file: AnyPath) -> Any:
    """The `CheckpointState` in a pointer file, or None if it is not one."""
    from google.protobuf import text_format

    try:
        state = text_format.Parse(file.read_text("utf-8"), private_api("CheckpointState")())
    except (FileNotFoundError, IsADirectoryError, UnicodeDecodeError, text_format.ParseError):
        return None
    return state if state.model_checkpoint_path else None


def pointer_names(file: AnyPath) -> set[str]:
    state = read_pointer(file)
    return {state.model_checkpoint_path, *state.all_model_checkpoint_paths} if state else set()


def is_own_pointer(file: AnyPath) -> bool:
    names = pointer_names(file)
    return len(names) == 1 and bool(re.fullmatch(OWN_PREFIX, names.pop()))


def journal_names(folder: AnyPath) -> set[str]:
    journal = folder / JOURNAL
    return set(journal.read_text().split()) if journal.exists() else set()


def has_checkpoint(path: AnyPath) -> bool:
    """Whether a save to `path` was finished, even if the pointer has been lost since."""
    if not path.is_dir():
        return path.is_file()
    prefixes = {Path(name).stem for name in _find_names(path, OWN_PREFIX + V2_SUFFIX)}
    return (path / POINTER).exists() or bool(prefixes - journal_names(path))


def _read_error(path: AnyPath, cause: str) -> FormatError:
    return FormatError(f"Cannot read the checkpoint {path}: {cause}")


def checkpoint_files(path: AnyPath) -> dict[str, AnyPath]:
    """The files of the checkpoint at `path`, keyed by their names with `PREFIX` as the prefix."""
    if not path.is_dir():
        return _files_at(path.with_name(re.sub(f"{V2_SUFFIX}$", "", path.name)))
    served = {} if is_own_pointer(path / POINTER) else saved_model_set(path).current()
    if SAVED_MODEL in served:
        weights = {PREFIX + x.suffix: x for n, x in served.items() if n.startswith("variables/")}
        return _check_v2(path, weights) if weights else _files_at(path / "variables" / "variables")
    state = read_pointer(path / POINTER)
    if state is None:
        cause = f'the folder has no file "{POINTER}" that names a checkpoint'
        if own := _find_names(path, rf"{OWN_PREFIX}\.index"):
            line = f'model_checkpoint_path: "{Path(own[0]).stem}"'
            raise _read_error(path, f"{cause}.\nMake that file, with the line: {line}")
        raise _read_error(path, cause + hint_model_files(path))
    # A Saver names a sharded V1 checkpoint by a pattern.
    named = re.sub(r"-\?{5}-of-\d{5}$", "", state.model_checkpoint_path)
    nearby = path / Path(named).name
    is_relative = "://" not in named and not Path(named).is_absolute()
    if is_relative and _is_prefix(path / named):
        return _files_at(path / named)
    # The folder may have been moved or copied since the path was written into it.
    if _is_prefix(nearby):
        return _files_at(nearby)
    if is_relative:
        return _files_at(path / named)
    # What a file says must not make us contact a host that the user did not name.
    if _host(named) != _host(str(path)):
        raise _read_error(
            path,
            f'its file "{POINTER}" names {named}, which is on another file system or host.\n'
            "To read that checkpoint, pass its path.",
        )
    return _files_at(parse_path(named))


def _host(path: str) -> tuple[str, str] | None:
    scheme, is_url, location = path.partition("://")
    return (scheme, location.partition("/")[0]) if is_url and scheme != "file" else None


def hint_model_files(folder: AnyPath) -> str:
    """A hint for an error message: the first file of a known format in `folder`, if any."""
    # An index says more than any of the shards that it lists.
    names = sorted(list_folder(folder), key=lambda name: not name.endswith(INDEX_SUFFIX))
    for file in (folder / name for name in names):
        if kind := identify(file):
            return f'.\nIt has "{file.name}", which is {kind.name}. {kind.advice}'
    return ""


def _is_prefix(prefix: AnyPath) -> bool:
    return prefix.with_name(f"{prefix.name}.index").exists() or bool(v1_set(prefix).current())


def _files_at(prefix: AnyPath) -> dict[str, AnyPath]:
    v2 = _find_names(prefix.parent, re.escape(prefix.name) + V2_SUFFIX)
    if f"{prefix.name}.index" in v2:
        return _check_v2(prefix, {PREFIX + Path(n).suffix: prefix.with_name(n) for n in v2})
    real = prefix.resolve()
    v1 = {PREFIX + n.removeprefix(real.name): x for n, x in v1_set(real).current().items()}
    if v1:
        return _check_v1(prefix, v1)
    if v2:
        raise _read_error(prefix, f'its file "{prefix.name}.index" is missing')
    raise FileNotFoundError(errno.ENOENT, "There is no checkpoint", str(prefix))


def _check_v2(path: AnyPath, files: dict[str, AnyPath]) -> dict[str, AnyPath]:
    index = files.get(f"{PREFIX}.index")
    if index is None or not is_table(index):
        cause = "its index is missing, corrupt or truncated"
        raise _read_error(index or path, explain_format(index, cause) if index else cause)
    return files


def _check_v1(prefix: AnyPath, files: dict[str, AnyPath]) -> dict[str, AnyPath]:
    names = sorted(file.name for file in files.values())
    if PREFIX in files:
        if any(x.stat().st_mtime_ns > files[PREFIX].stat().st_mtime_ns for x in files.values()):
            raise _read_error(
                prefix,
                f"both a file and newer shards have that name: {names}.\n"
                "Remove those that are out of date.",
            )
        files = {PREFIX: files[PREFIX]}
    elif set(files) != {f"{PREFIX}-{i:05}-of-{len(files):05}" for i in range(len(files))}:
        raise _read_error(prefix, f"its shards are not a complete set: {names}")
    for file in files.values():
        if not (file.is_file() and is_table(file)):
            raise _read_error(
                file, explain_format(file, "it is in another format, or is truncated")
            )
    return files
