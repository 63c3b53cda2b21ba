"""Hides installed libraries from interactive checks, as they are slow and add no shapes."""

import os
import re
from functools import cache
from importlib import metadata

_NEEDED = {"attr", "attrs", "jaxtyping", "numpy", "tfdsl", "typing_extensions"}


@cache
def _skipped_packages() -> set[str]:
    """Return the installed packages, except those needed for shapes and those that use tfdsl."""
    return {
        package
        for package, names in metadata.packages_distributions().items()
        if not any(
            re.match(r"tfdsl\b", need) for name in names for need in metadata.requires(name) or ()
        )
    } - _NEEDED


def is_skipped(path: str) -> bool:
    """Whether `path` is the top folder or file of an installed package that is not read."""
    folder, name = os.path.split(path)
    if not folder.endswith(("site-packages", "dist-packages")):
        return False
    return name.partition(".")[0] in _skipped_packages()
