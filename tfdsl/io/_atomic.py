"""Atomic file replacement: write into a temporary folder, then rename.

For a remote path that folder is local, and its files are uploaded under hidden names and renamed.
"""

import errno
import hashlib
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from tfdsl.core.forks import fork_safe_lock
from tfdsl.io._files import AnyPath
from tfdsl.io._identify import identify
from tfdsl.io._remote import RemotePath

P = TypeVar("P", bound=AnyPath)

_TEMP_NAME = re.compile(r"\.tfdsl-[0-9a-f]{32}\.(part|lock)")
_REMOTE_TEMP_NAME = re.compile(r"\.tfdsl-[0-9a-f]{32}\.([0-9a-f]{32}\.upload|staged)")

# Remote file systems have no locks, so these serialize only the writers in this process.
_remote_locks: WeakValueDictionary[RemotePath, Any] = WeakValueDictionary()
_remote_locks_lock = fork_safe_lock()


def make_hidden_path(target: AnyPath, suffix: str) -> AnyPath:
    """Return a hidden path next to `target`. The name is hashed, so its length is fixed."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]
    return target.with_name(f".tfdsl-{digest}{suffix}")


def is_temp_name(name: str) -> bool:
    return bool(_TEMP_NAME.fullmatch(name) or _REMOTE_TEMP_NAME.fullmatch(name))


def fsync_path(path: AnyPath) -> None:
    """Flush a file, or a folder's entries, to disk so that it survives a power failure."""
    if os.name == "posix" and isinstance(path, Path):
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
    temps = filter(_TEMP_NAME.fullmatch, os.listdir(own.parent))
    for stem in {name.rpartition(".")[0] for name in temps}:
        if stem != own.stem:
            # Skip a folder that is in use (`TimeoutError`) or belongs to another user.
            with suppress(OSError), _hold_lock(own.with_name(f"{stem}.lock"), wait=False):
                _remove_temp(own.with_name(f"{stem}.part"))


def _enter_local_temp(stack: ExitStack, target: Path) -> Path:
    temp = Path(make_hidden_path(target, ".part"))
    stack.enter_context(_hold_lock(temp.with_suffix(".lock"), wait=True))
    _remove_temp(temp)
    _remove_stale_temps(temp)
    temp.mkdir(0o700)
    stack.callback(shutil.rmtree, temp, ignore_errors=True)
    return temp


def _enter_remote_temp(stack: ExitStack, target: RemotePath) -> Path:
    with _remote_locks_lock:
        lock = _remote_locks.setdefault(target, fork_safe_lock())
    stack.enter_context(lock)
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfdsl-")))


@contextmanager
def locked_temp_folder(target: AnyPath) -> Iterator[Path]:
    """Yield an empty local folder to write `target` in, and lock out other writers of `target`.

    A folder is needed because TensorFlow and safetensors put temporary files next to their output.
    """
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(target, Path):
                temp = _enter_local_temp(stack, target)
            else:
                temp = _enter_remote_temp(stack, target)
        except OSError as error:
            raise OSError(error.errno, f"Cannot write {target}: {error.strerror}") from None
        yield temp


def move_unused(file: Path, target: AnyPath) -> None:
    """Move a temporary file to a path that nothing reads yet, so it need not appear at once."""
    if isinstance(target, Path):
        file.replace(target)
    else:
        target.upload(file)


def move_atomically(file: Path, target: AnyPath) -> None:
    """Move a temporary file to `target`, where readers see either the old file or all of this."""
    if isinstance(target, Path):
        file.replace(target)
        return
    # The name is unique, so that the uploads of two processes never mix.
    stem = make_hidden_path(target, ".").name
    upload = target.with_name(f"{stem}{uuid.uuid4().hex}.upload")
    try:
        upload.upload(file)
        upload.replace(target)
    finally:
        # This also removes what a killed writer of `target` left.
        with suppress(OSError):
            for other in target.parent.iterdir():
                if other.name.startswith(stem) and other.suffix == ".upload":
                    other.unlink()


def check_replaceable(file: P, kind: str, is_ours: Callable[[P], bool]) -> None:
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
    if isinstance(file, Path) and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, f"Cannot replace {file}: it is read-only")


def copy_permissions(old: AnyPath, new: Path) -> None:
    """Give `new` the mode of `old`, if that exists, and its owner and group if permitted."""
    if not (isinstance(old, Path) and old.exists()):
        return
    status = old.stat()
    for owner in ((status.st_uid, -1), (-1, status.st_gid)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(new, *owner)
    # Some file systems have no modes, and refuse any change.
    if stat.S_IMODE(new.stat().st_mode) != stat.S_IMODE(status.st_mode):
        new.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def replace_file(path: P, check: Callable[[P], None]) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds.

    `check` raises if the existing file must not be replaced. Symbolic links are followed.
    """
    target = cast(P, path.resolve())
    check(target)
    with locked_temp_folder(target) as temp:
        new, blank = temp / "new", temp / "blank"
        yield new
        check(target)
        # safetensors ignores the umask, so take the default mode from a new empty file.
        blank.touch()
        copy_permissions(target if target.exists() else blank, new)
        fsync_path(new)
        move_atomically(new, target)
        fsync_path(target.parent)
