"""Finds the files of a data set that is stored in shards."""

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from tfdsl.io._atomic import is_temp_name
from tfdsl.io._files import AnyPath, PathLike, parse_path, tf_error_reason
from tfdsl.runtime.backend.loader import tensorflow

Files: TypeAlias = PathLike | Iterable[PathLike]

_WILDCARD = re.compile(r"[*?[]")
_SHARD = re.compile(r"(.*\D|)(\d+)-of-(\d+)(\D.*|)", re.DOTALL)


def list_shards(files: Files) -> list[AnyPath]:
    """Expand a path or a pattern, or a list of them. The matches of a pattern are sorted."""
    is_one = isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable)
    # The order of a set differs from one process to the next.
    given = [files] if is_one else sorted(files, key=str) if isinstance(files, set) else list(files)  # type: ignore[arg-type]
    if not given:
        raise ValueError("The list of files is empty")
    return [path for each in given for path in _expand(parse_path(each))]  # type: ignore[arg-type]


def _expand(path: AnyPath) -> list[AnyPath]:
    if path.is_dir():
        advice = f"Pass a pattern for its files, such as {path / 'train-*'}"
        raise IsADirectoryError(errno.EISDIR, f"{path} is a folder. {advice}")
    if path.exists():
        return [path]
    if not _WILDCARD.search(str(path)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    found = [each for each in map(parse_path, sorted(_glob(path))) if each.is_file()]
    found = [each for each in found if not is_temp_name(each.name)]
    if not found:
        raise FileNotFoundError(errno.ENOENT, f"No file matches the pattern {path}")
    _check_complete(path, found)
    return found


def _glob(pattern: AnyPath) -> list[str]:
    if isinstance(pattern, Path):
        # A folder that exists, such as the current one, is meant literally.
        root = next(folder for folder in pattern.parents if folder.is_dir())
        return glob.glob(os.path.join(glob.escape(str(root)), pattern.relative_to(root)))
    try:
        return list(tensorflow().io.gfile.glob(str(pattern)))
    except tensorflow().errors.OpError as error:
        raise OSError(f"Cannot list {pattern}: {tf_error_reason(error)}") from None


def _check_complete(pattern: AnyPath, found: list[AnyPath]) -> None:
    """A name such as `train-00002-of-00008` shows which other files the pattern should match."""
    groups: dict[tuple[AnyPath, str, str, str], dict[int, str]] = {}
    for path in found:
        if match := _SHARD.fullmatch(path.name):
            start, number, total, end = match.groups()
            groups.setdefault((path.parent, start, total, end), {})[int(number)] = number
    for (folder, start, total, end), numbers in groups.items():
        # Most data sets count from 0, and some from 1.
        first, width = int(int(total) in numbers), min(map(len, numbers.values()))
        absent = (i for i in range(first, first + int(total)) if i not in numbers)
        names = (f"{start}{i:0{width}}-of-{total}{end}" for i in absent)
        if name := next((x for x in names if fnmatch.fnmatchcase(x, pattern.name)), None):
            raise FileNotFoundError(
                errno.ENOENT,
                f"The shard {folder / name} is missing: {pattern} matches only {len(numbers)} of "
                f"{int(total)}. To read some of the shards, pass a list of them",
            )
