"""The file operations of a training loop: checkpoints with metadata, and scalar logs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfdsl.io._files import PathLike, local_path
from tfdsl.io._layouts import has_checkpoint
from tfdsl.io._loading import PARTIAL_ADVICE, MismatchError, load_from
from tfdsl.io._readers import open_checkpoint
from tfdsl.io._saving import check_save, save_checkpoint
from tfdsl.io._summaries import log_numbers

__all__ = [
    "RESTART_ADVICE",
    "PathLike",
    "check_save",
    "has_checkpoint",
    "load_run",
    "local_path",
    "log_numbers",
    "save_checkpoint",
]

RESTART_ADVICE = (
    'To start a new run from its state, pass td.io.load(path, like={"state": state}, '
    'partial=True)["state"] to fit, with a new checkpoint.'
)


def load_run(path: Path, like: Callable[[Any], Any]) -> tuple[Any, dict[str, Any] | None]:
    """Load a run's tree and training metadata. `like(history)` builds the tree to load into."""
    with open_checkpoint(path) as stored:
        # The path separator depends on the format, but is always one character.
        names = [name for name in stored if name.startswith("history")]
        history = {name[len("history/") :]: np.empty(stored.shape(name)) for name in names}
        try:
            return load_from(stored, like(history)), stored._metadata().training
        except MismatchError as error:
            problems = str(error).removesuffix(PARTIAL_ADVICE)
            raise MismatchError(f"{problems}\n{RESTART_ADVICE}") from None
