"""Writes in a hidden folder first, so that a file is replaced whole or not at all."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfdsl.io._identify import identify

_TEMP_NAME = re.compile(r"\.tfdsl-[0-9a-f]{32}\.(part|lock)")


def make_hidden_path(target: Path, suffix: str) -> Path:
    """A path for the work on `target`. Its name is short however long the target's is."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]
    return target.with_name(f".tfdsl-{digest}{suffix}")


def is_leftover(name: str) -> bool:
    return bool(_TEMP_NAME.fullmatch(name))


def sync(path: Path) -> None:
    """Have a file, or a folder's list of files, survive a loss of power."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _hold_lock(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold a lock whose file is removed afterwards. The system releases it if we are killed."""
    import filelock

    while True:
        with path.open("ab") as file, filelock.FileLock(path, timeout=-1 if wait else 0):
            # The last holder may have removed the file that we were waiting for.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return


def _remove_temp(temp: Path) -> None:
    if temp.is_dir():
        shutil.rmtree(temp)
    else:
        temp.unlink(missing_ok=True)


def _remove_stale_temps(own: Path) -> None:
    """A draft whose lock is free was left by a writer that was killed."""
    for stem in {name.rpartition(".")[0] for name in filter(is_leftover, os.listdir(own.parent))}:
        if stem != own.stem:
            # It is in use, which gives a `TimeoutError`, or is another user's.
            with suppress(OSError), _hold_lock(own.with_name(f"{stem}.lock"), wait=False):
                _remove_temp(own.with_name(f"{stem}.part"))


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Gives an empty private folder beside `target`. Other writers of `target` wait for the block.

    It is a folder because TensorFlow and safetensors put temporary files beside what they write.
    """
    temp = make_hidden_path(target, ".part")
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_hold_lock(temp.with_suffix(".lock"), wait=True))
            _remove_temp(temp)
            _remove_stale_temps(temp)
            temp.mkdir(0o700)
        except OSError as error:
            raise OSError(error.errno, f"Cannot write {target}: {error.strerror}") from None
        stack.callback(shutil.rmtree, temp, ignore_errors=True)
        yield temp


def check_replaceable(file: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Raise unless `file` is absent, is empty, or `is_ours`. `kind` says what that would be."""
    if not file.exists():
        return
    if file.is_dir():
        raise IsADirectoryError(f"Cannot write {file}: it is a folder")
    if not file.is_file() or (file.stat().st_size and not is_ours(file)):
        found = f" It is {known.name}." if (known := identify(file)) else ""
        raise FileExistsError(
            f"Cannot replace {file}, which is not {kind}.{found}\n"
            "Choose another path, or remove that file."
        )
    if not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, f"Cannot replace {file}: it is read-only")


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, if that exists, and its owner and group where we may."""
    if not old.exists():
        return
    status = old.stat()
    for owner in ((status.st_uid, -1), (-1, status.st_gid)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(new, *owner)
    # Some file systems have no modes, and refuse any change.
    if stat.S_IMODE(new.stat().st_mode) != stat.S_IMODE(status.st_mode):
        new.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def replace_file(path: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` only if the block succeeds.

    `check` raises if the file that is there must stay. A symbolic link is written through.
    """
    target = path.resolve()
    check(target)
    with drafting(target) as temp:
        new, blank = temp / "new", temp / "blank"
        yield new
        check(target)
        # A blank file has the mode that the umask gives, which safetensors ignores.
        blank.touch()
        copy_permissions(target if target.exists() else blank, new)
        sync(new)
        new.replace(target)
        sync(target.parent)
