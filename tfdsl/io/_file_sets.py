"""Atomic replacement and consistent reading of a set of files in a shared folder."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tfdsl.io._atomic import copy_permissions, fsync_path, make_hidden_path, move_atomically
from tfdsl.io._files import AnyPath, FormatError
from tfdsl.io._remote import RemotePath

# A concurrent save can make an attempt to open the files fail, but not this often with one error.
_ATTEMPTS = 20


class _FolderStage(NamedTuple):
    """Staged files in a local folder, whose name is the phase: "ready", and then "moving"."""

    target: Path

    def folder(self, phase: str) -> AnyPath | None:
        folder = make_hidden_path(self.target, f".{phase}")
        return folder if folder.exists() else None

    def commit(self, temp: Path, names: list[str]) -> None:
        temp.rename(make_hidden_path(self.target, ".ready"))

    def start_moving(self) -> None:
        os.rename(*(make_hidden_path(self.target, phase) for phase in (".ready", ".moving")))

    def remove(self) -> None:
        shutil.rmtree(make_hidden_path(self.target, ".moving"))


class _MarkerStage(NamedTuple):
    """Staged files in a remote folder. It cannot be renamed at once, so a file marks the phase."""

    target: RemotePath

    def _path(self, suffix: str) -> RemotePath:
        return self.target.with_name(make_hidden_path(self.target, f".{suffix}").name)

    def folder(self, phase: str) -> AnyPath | None:
        current = next((x for x in ("moving", "ready") if self._path(x).is_file()), None)
        return self._path("staged") if phase == current else None

    def commit(self, temp: Path, names: list[str]) -> None:
        self._path("staged").remove_tree()
        for name in names:
            (file := self._path("staged") / name).parent.mkdir(parents=True, exist_ok=True)
            file.upload(temp / name)
        self._path("ready").touch()

    def start_moving(self) -> None:
        self._path("moving").touch()

    def remove(self) -> None:
        self._path("ready").unlink(missing_ok=True)
        self._path("staged").remove_tree()
        self._path("moving").unlink()


class FileSet(NamedTuple):
    """Files that are replaced together, in a way that a kill at any point leaves readable.

    The new files are staged in a hidden folder, which one atomic step marks as "ready". The old
    files are then removed, the stage is marked as "moving", and its files are moved into place. Old
    and new files never mix, readers check the stage first, and the next writer completes an
    interrupted replacement.
    """

    # Writers hold `locked_temp_folder(target)`. The set is in the folder of `target`.
    target: AnyPath
    # Lists the relative paths of the set's files in a folder. The first is moved into place last.
    members: Callable[[AnyPath], list[str]]

    def _files_in(self, folder: AnyPath | None) -> dict[str, AnyPath]:
        return {} if folder is None else {name: folder / name for name in self.members(folder)}

    def _stage(self) -> _FolderStage | _MarkerStage:
        target = self.target
        return _FolderStage(target) if isinstance(target, Path) else _MarkerStage(target)

    def installed(self) -> dict[str, AnyPath]:
        return self._files_in(self.target.parent)

    def current(self) -> dict[str, AnyPath]:
        """The path of each file of the newest version, whether it is staged or installed."""
        ready, moving = (self._files_in(self._stage().folder(x)) for x in ("ready", "moving"))
        return ready or self.installed() | moving

    def replace(self, temp: Path) -> None:
        self.finish()
        old, new = self.installed(), {name: temp / name for name in self.members(temp)}
        for name, file in new.items():
            if old:
                copy_permissions(old.get(name, next(iter(old.values()))), file)
            fsync_path(file)
            fsync_path(file.parent)
        if len({*old, *new}) == 1:
            move_atomically(file, self.target.parent / name)
        else:
            self._stage().commit(temp, list(new))
        fsync_path(self.target.parent)
        self.finish()

    def finish(self) -> None:
        """Complete a replacement, if one has begun."""
        stage = self._stage()
        if stage.folder("ready"):
            for file in self.installed().values():
                file.unlink()
                fsync_path(file.parent)
            stage.start_moving()
        if moving := stage.folder("moving"):
            for name, file in reversed(self._files_in(moving).items()):
                destination = self.target.parent / name
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
                fsync_path(destination.parent)
            stage.remove()


def list_folder(folder: AnyPath) -> list[str]:
    try:
        return sorted(child.name for child in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _version(file: AnyPath) -> object:
    """A value that changes when a remote file is replaced. Some file systems have no times."""
    status = file.stat()
    if status.st_mtime_ns:
        return status
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


class Snapshot:
    """A temporary folder of links to the current version of some files, for TensorFlow to read.

    TensorFlow treats a path as a glob, with no escaping, and reopens it for each tensor. The links
    have plain names and point to open file descriptors, which a later save does not affect.
    Remote files cannot be held open, so they are copied.
    """

    def __init__(self, locate: Callable[[], Mapping[str, AnyPath]]) -> None:
        """`locate` maps link names to files. It is retried until no concurrent save interferes."""
        self.folder = Path(tempfile.mkdtemp(prefix="tfdsl-"))
        self._open = ExitStack()
        # Runs when the snapshot is garbage-collected, unless it was called earlier.
        self.discard = weakref.finalize(self, _discard, self.folder, self._open)
        self.files: Mapping[str, AnyPath] = {}
        failures: list[str] = []
        while True:
            try:
                if self._pin(locate):
                    return
            except (FileNotFoundError, FormatError) as error:
                failures.append(str(error))
                if failures[-_ATTEMPTS:] == [str(error)] * _ATTEMPTS:
                    self.discard()
                    raise
            self.close_files()

    def close_files(self) -> None:
        """Close the file descriptors, which invalidates the links."""
        self._open.close()

    def _pin(self, locate: Callable[[], Mapping[str, AnyPath]]) -> bool:
        self.files = locate()
        local = {name: file for name, file in self.files.items() if isinstance(file, Path)}
        if len(local) < len(self.files):
            return self._download(locate)
        opened = {n: self._open.enter_context(p.open("rb", 0)) for n, p in local.items()}
        now = locate()
        if now.keys() != opened.keys() or not all(
            os.path.samestat(os.fstat(file.fileno()), os.stat(now[name]))
            for name, file in opened.items()
        ):
            return False
        for name, file in opened.items():
            (link := self.folder / name).parent.mkdir(exist_ok=True)
            if os.name == "posix":
                link.symlink_to(f"/dev/fd/{file.fileno()}")
            else:
                shutil.copyfile(now[name], link)
        return True

    def _download(self, locate: Callable[[], Mapping[str, AnyPath]]) -> bool:
        # An earlier attempt may have copied other files.
        shutil.rmtree(self.folder)
        self.folder.mkdir(0o700)
        versions = {name: _version(file) for name, file in self.files.items()}
        for name, file in self.files.items():
            assert isinstance(file, RemotePath)
            (copy := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.download(copy)
        return versions == {name: _version(file) for name, file in locate().items()}

    def with_real_paths(self, message: str) -> str:
        for name in sorted(self.files, key=len, reverse=True):
            message = message.replace(str(self.folder / name), str(self.files[name]))
        # The message may also name a missing file with the same stem.
        for name, file in self.files.items():
            message = message.replace(
                f"{(self.folder / name).with_suffix('')}.", f"{file.with_suffix('')}."
            )
        return message.replace(f"{self.folder}{os.sep}", "")


def _discard(folder: Path, files: ExitStack) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    files.close()
