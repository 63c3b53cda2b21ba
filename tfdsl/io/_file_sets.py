"""Atomic replacement and consistent reading of a set of files in a shared folder."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tfdsl.io._atomic import copy_permissions, fsync_path, make_hidden_path
from tfdsl.io._files import FormatError

# A concurrent save can make an attempt to open the files fail, but not this often with one error.
_ATTEMPTS = 20


class FileSet(NamedTuple):
    """Files that are replaced together. Renaming one staging folder is the atomic commit.

    The new files are staged in a `.ready` folder while the old ones are removed. The folder is then
    renamed to `.moving`, and its files are moved into place. Old and new files never mix, readers
    check the staging folders first, and the next writer completes an interrupted replacement.
    """

    # Writers hold `drafting(target)`. The set is in the folder of `target`.
    target: Path
    # Lists the relative paths of the set's files in a folder. The first is moved into place last.
    members: Callable[[Path], list[str]]

    def _files_in(self, folder: Path) -> dict[str, Path]:
        return {name: folder / name for name in self.members(folder)}

    def _stages(self) -> tuple[Path, Path]:
        return make_hidden_path(self.target, ".ready"), make_hidden_path(self.target, ".moving")

    def installed(self) -> dict[str, Path]:
        return self._files_in(self.target.parent)

    def current(self) -> dict[str, Path]:
        """The path of each file of the newest version, whether it is staged or installed."""
        ready, moving = map(self._files_in, self._stages())
        return ready or self.installed() | moving

    def replace(self, temp: Path) -> None:
        self.finish()
        old, new = self.installed(), self._files_in(temp)
        for name, file in new.items():
            if old:
                copy_permissions(old.get(name, next(iter(old.values()))), file)
            fsync_path(file)
            fsync_path(file.parent)
        if len(old | new) == 1:
            file.replace(self.target.parent / name)
        else:
            temp.rename(self._stages()[0])
        fsync_path(self.target.parent)
        self.finish()

    def finish(self) -> None:
        """Complete a replacement, if one has begun."""
        ready, moving = self._stages()
        if ready.exists():
            for file in self.installed().values():
                file.unlink()
                fsync_path(file.parent)
            ready.rename(moving)
        if moving.exists():
            for name, file in reversed(self._files_in(moving).items()):
                destination = self.target.parent / name
                destination.parent.mkdir(exist_ok=True)
                file.replace(destination)
                fsync_path(destination.parent)
            shutil.rmtree(moving)


def list_folder(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


class Snapshot:
    """A temporary folder of links to the current version of some files, for TensorFlow to read.

    TensorFlow treats a path as a glob, with no escaping, and reopens it for each tensor. The links
    have plain names and point to open file descriptors, which a later save does not affect.
    """

    def __init__(self, locate: Callable[[], Mapping[str, Path]]) -> None:
        """`locate` maps link names to files. It is retried until no concurrent save interferes."""
        self.folder = Path(tempfile.mkdtemp(prefix="tfdsl-"))
        self._open = ExitStack()
        # Runs when the snapshot is garbage-collected, unless it was called earlier.
        self.discard = weakref.finalize(self, _discard, self.folder, self._open)
        self.files: Mapping[str, Path] = {}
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

    def _pin(self, locate: Callable[[], Mapping[str, Path]]) -> bool:
        self.files = locate()
        opened = {n: self._open.enter_context(p.open("rb", 0)) for n, p in self.files.items()}
        now = locate()
        if now.keys() != opened.keys() or not all(
            os.path.samestat(os.fstat(file.fileno()), now[name].stat())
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
