"""Finds the files of a data set that is stored in shards."""

import errno
import fnmatch
import glob
import os
import re
from collections import Counter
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
    expanded = [(path, _expand(path)) for path in map(parse_path, given)]  # type: ignore[arg-type]
    counts = Counter(path for _, found in expanded for path in found)
    for pattern, found in expanded:
        if found != [pattern] and (twice := next((x for x in found if counts[x] > 1), None)):
            raise ValueError(
                f"{twice} would be read twice: it matches {pattern}, and another entry too.\n"
                "To repeat a file on purpose, list its own path several times."
            )
    return [path for _, found in expanded for path in found]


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
    totals: dict[tuple[AnyPath, str, str], str] = {}
    for folder, start, total, end in groups:
        if (other := totals.setdefault((folder, start, end), total)) != total:
            raise ValueError(
                f"{pattern} matches a set of {int(other)} shards and a set of {int(total)}, so one "
                f'may be left from an earlier run.\nRemove it, or match only "*-of-{total}{end}".'
            )
    for (folder, start, total, end), numbers in groups.items():
        # Most data sets count from 0, and some from 1.
        first, width = int(int(total) in numbers), min(map(len, numbers.values()))
        absent = (i for i in range(first, first + int(total)) if i not in numbers)
        names = (f"{start}{i:0{width}}-of-{total}{end}" for i in absent)
        if name := next((x for x in names if fnmatch.fnmatchcase(x, pattern.name)), None):
            is_unclear = not first and all(i in numbers for i in range(1, int(total)))
            last = f" (or number {int(total)}, if they count from 1)" if is_unclear else ""
            raise FileNotFoundError(
                errno.ENOENT,
                f"The shard {folder / name} is missing{last}: "
                f"{pattern} matches only {len(numbers)} of "
                f"{int(total)}. To read some of the shards, pass a list of them",
            )
