"""Several files that are replaced together and read together, among files that are not ours."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tfdsl.io._drafts import copy_permissions, make_hidden_path, sync
from tfdsl.io._files import FormatError

# A save in progress can make one look at the files fail, but not so many in the same way.
_ATTEMPTS = 20


class FileSet(NamedTuple):
    """No call replaces several files at once, so one rename of a folder stands for that.

    The new files wait in a folder `.ready` while the old ones are removed. It is then renamed to
    `.moving`, and emptied into their place. Old and new are never side by side, a reader looks in
    those folders first, and the next writer finishes the work of one that was killed.
    """

    # Writers hold `drafting(target)`. The set is in the folder of `target`.
    target: Path
    # The relative paths of the members that a folder has. The first is moved in last.
    members: Callable[[Path], list[str]]

    def _files_in(self, folder: Path) -> dict[str, Path]:
        return {name: folder / name for name in self.members(folder)}

    def _stages(self) -> tuple[Path, Path]:
        return make_hidden_path(self.target, ".ready"), make_hidden_path(self.target, ".moving")

    def installed(self) -> dict[str, Path]:
        """The members that are in their place."""
        return self._files_in(self.target.parent)

    def current(self) -> dict[str, Path]:
        """Where each member of the newest set is."""
        ready, moving = map(self._files_in, self._stages())
        return ready or self.installed() | moving

    def replace(self, temp: Path) -> None:
        """Make the members in `temp` the set, in place of all the old ones."""
        self.finish()
        old, new = self.installed(), self._files_in(temp)
        for name, file in new.items():
            if old:
                copy_permissions(old.get(name, next(iter(old.values()))), file)
            sync(file)
            sync(file.parent)
        if len(old | new) == 1:
            file.replace(self.target.parent / name)
        else:
            temp.rename(self._stages()[0])
        sync(self.target.parent)
        self.finish()

    def finish(self) -> None:
        """Complete a replacement, if one has begun."""
        ready, moving = self._stages()
        if ready.exists():
            for file in self.installed().values():
                file.unlink()
                sync(file.parent)
            ready.rename(moving)
        if moving.exists():
            for name, file in reversed(self._files_in(moving).items()):
                destination = self.target.parent / name
                destination.parent.mkdir(exist_ok=True)
                file.replace(destination)
                sync(destination.parent)
            shutil.rmtree(moving)


def names_in(folder: Path) -> list[str]:
    """What a folder has, if it is there."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


class Snapshot:
    """A temporary folder of links to some files as they are now, for TensorFlow to read.

    TensorFlow takes a path for a glob, with no way to escape it, and opens it again for each
    tensor. The links have plain names, and lead to open descriptors, which outlive a later save.
    """

    def __init__(self, locate: Callable[[], Mapping[str, Path]]) -> None:
        """`locate` gives the file for each link. It is asked until no save comes in between."""
        self.folder = Path(tempfile.mkdtemp(prefix="tfdsl-"))
        self._open = ExitStack()
        # It is called when the snapshot is freed, if no one has called it before.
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
        """The links to them are of no use after this."""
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
        """An error of TensorFlow's, which names the links, in terms of the files."""
        for name in sorted(self.files, key=len, reverse=True):
            message = message.replace(str(self.folder / name), str(self.files[name]))
        # It may name a missing file that belongs with these.
        for name, file in self.files.items():
            message = message.replace(
                f"{(self.folder / name).with_suffix('')}.", f"{file.with_suffix('')}."
            )
        return message.replace(f"{self.folder}{os.sep}", "")


def _discard(folder: Path, files: ExitStack) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    files.close()
