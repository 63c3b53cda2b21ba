"""Atomic file replacement: write into a hidden temporary folder, then rename."""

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
    """Return a hidden path next to `target`. The name is hashed, so its length is fixed."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]
    return target.with_name(f".tfdsl-{digest}{suffix}")


def is_temp_name(name: str) -> bool:
    return bool(_TEMP_NAME.fullmatch(name))


def fsync_path(path: Path) -> None:
    """Flush a file, or a folder's entries, to disk so that it survives a power failure."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _hold_lock(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold a file lock and then remove its file. The OS releases it if the process is killed."""
    import filelock

    while True:
        with path.open("ab") as file, filelock.FileLock(path, timeout=-1 if wait else 0):
            # The previous holder may have unlinked the file while we waited; if so, retry.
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
    """Remove the temporary folders whose lock is free, since their writer was killed."""
    for stem in {name.rpartition(".")[0] for name in filter(is_temp_name, os.listdir(own.parent))}:
        if stem != own.stem:
            # Skip a folder that is in use (`TimeoutError`) or belongs to another user.
            with suppress(OSError), _hold_lock(own.with_name(f"{stem}.lock"), wait=False):
                _remove_temp(own.with_name(f"{stem}.part"))


@contextmanager
def locked_temp_folder(target: Path) -> Iterator[Path]:
    """Yield an empty temporary folder next to `target`, and lock out other writers of `target`.

    A folder is needed because TensorFlow and safetensors put temporary files next to their output.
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
    """Raise unless `file` is absent, empty or `is_ours`. `kind` names our files in the error."""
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
    """Give `new` the mode of `old`, if that exists, and its owner and group if permitted."""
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
    """Yield a temporary path, which atomically replaces `path` if the block succeeds.

    `check` raises if the existing file must not be replaced. Symbolic links are followed.
    """
    target = path.resolve()
    check(target)
    with locked_temp_folder(target) as temp:
        new, blank = temp / "new", temp / "blank"
        yield new
        check(target)
        # safetensors ignores the umask, so take the default mode from a new empty file.
        blank.touch()
        copy_permissions(target if target.exists() else blank, new)
        fsync_path(new)
        new.replace(target)
        fsync_path(target.parent)
