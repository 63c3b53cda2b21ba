"""The file operations of a training loop: checkpoints with metadata, and scalar logs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tfdsl.core.tensor import AnyTensor
from tfdsl.io._files import AnyPath, PathLike, parse_path
from tfdsl.io._frozen import (
    ALIASES,
    FINGERPRINTS,
    complete_frozen,
    describe_frozen_mismatch,
    fingerprint,
    leave_out,
    store_once,
    stored_fingerprints,
)
from tfdsl.io._layouts import has_checkpoint
from tfdsl.io._loading import PARTIAL_ADVICE, MismatchError, load_from
from tfdsl.io._readers import Checkpoint, open_checkpoint
from tfdsl.io._saving import check_save, save_checkpoint, separator_for
from tfdsl.io._summaries import log_numbers

__all__ = [
    "RESTART_ADVICE",
    "AnyPath",
    "PathLike",
    "check_save",
    "fingerprint",
    "has_checkpoint",
    "load_progress",
    "load_run",
    "load_training_metadata",
    "log_numbers",
    "parse_path",
    "save_run",
]

RESTART_ADVICE = (
    'To start a new run from its state, pass td.io.load(path, like={"state": state}, '
    'partial=True)["state"] to fit, with a new checkpoint.'
)


def save_run(
    path: AnyPath,
    tree: Any,
    training: dict[str, Any] | None,
    frozen: Mapping[int, AnyTensor],
    shared: Collection[int],
) -> None:
    """Save `tree`, but of each tensor whose `id` is in `frozen`, only that fingerprint.

    A tensor whose `id` is in `shared` is stored once, however often the tree has it.
    """
    if frozen and has_checkpoint(path):
        # This file may have the only copy of a weight that an earlier stage trained, under any
        # name. So leave out only what it left out.
        with open_checkpoint(path) as stored:
            absent = stored_fingerprints(stored)
        frozen = {key: value for key, value in frozen.items() if int(value) in absent}
    if frozen:
        tree, names = leave_out(tree, frozen, separator_for(path))
        training = (training or {}) | {FINGERPRINTS: names}
    if shared:
        tree, aliases = store_once(tree, shared, separator_for(path))
        training = (training or {}) | {ALIASES: aliases} if aliases else training
    save_checkpoint(path, tree, training)


def load_training_metadata(path: AnyPath) -> dict[str, Any]:
    with open_checkpoint(path) as stored:
        return stored._metadata().training or {}


def _empty_history(stored: Checkpoint) -> dict[str, Any]:
    # The path separator depends on the format, but is always one character.
    names = [name for name in stored if name.startswith("history")]
    return {name[len("history/") :]: np.empty(stored.shape(name)) for name in names}


def load_progress(path: AnyPath) -> tuple[list[int], dict[str, Any]]:
    """Load only a run's position and history."""
    with open_checkpoint(path) as stored:
        like = {"position": np.zeros(3, np.int64), "history": _empty_history(stored)}
        loaded: Any = load_from(stored, like, partial=True)
    return loaded["position"].tolist(), loaded["history"]


def load_run(path: AnyPath, like: Callable[[Any], Any]) -> tuple[Any, dict[str, Any] | None]:
    """Load a run's tree and training metadata. `like(history)` builds the tree to load into."""
    with open_checkpoint(path) as stored:
        tree, metadata = like(_empty_history(stored)), stored._metadata().training
        completed, problems = complete_frozen(stored, tree)
        if problems:
            raise MismatchError(describe_frozen_mismatch(stored, problems))
        try:
            loaded = load_from(completed, tree)
        except MismatchError as error:
            message = str(error).removesuffix(PARTIAL_ADVICE)
            raise MismatchError(f"{message}\n{RESTART_ADVICE}") from None
    own = FINGERPRINTS, ALIASES
    return loaded, metadata and {name: x for name, x in metadata.items() if name not in own}
