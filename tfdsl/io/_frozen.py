"""Frozen weights in checkpoints: fingerprints in their place, and their old optimizer moments."""

import copy
import json
from collections.abc import Container, Mapping
from typing import Any

from tfdsl.core.dtypes import UInt64
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten, split_node, unflatten
from tfdsl.io._naming import Entry, collect_entries, map_entries
from tfdsl.io._readers import Checkpoint
from tfdsl.ops.inputs import asarray
from tfdsl.optim._optimizer import PartialOptState
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import device_tensor, run

# The key in a checkpoint's training metadata that lists the entries which hold fingerprints.
FINGERPRINTS = "fingerprints"
# The key that maps each entry which was saved as None to the entry that holds the same tensor.
ALIASES = "aliases"
_NO_MOMENT = object()


def fingerprint(x: AnyTensor) -> AnyTensor:
    """A scalar hash of the dtype, shape and data of `x`. TensorFlow never changes its method."""
    tf, x = tensorflow(), run(x)
    content = tf.fingerprint(tf.reshape(device_tensor(x), (1, -1))).numpy().tobytes()
    whole = tf.fingerprint([f"{x.dtype.name} {x.shape} ".encode() + content]).numpy()
    return from_host(whole.view("<u8").reshape(()), UInt64)


def leave_out(tree: Any, frozen: Mapping[int, AnyTensor], separator: str) -> tuple[Any, list[str]]:
    """Replace tensors by their fingerprints, which `frozen` has by `id`. Return their names too."""
    names = []

    def visit(entry: Entry) -> Any:
        if id(entry.value) in frozen:
            names.append(entry.name)
        return frozen.get(id(entry.value), entry.value)

    return map_entries(visit, tree, separator), names


def store_once(tree: Any, shared: Container[int], separator: str) -> tuple[Any, dict[str, str]]:
    """Replace each repeat of a tensor whose `id` is in `shared` by None. Return the aliases too."""
    first, aliases = dict[int, str](), dict[str, str]()

    def visit(entry: Entry) -> Any:
        name, value, _ = entry
        if id(value) not in shared or first.setdefault(id(value), name) == name:
            return value
        aliases[name] = first[id(value)]
        return None

    return map_entries(visit, tree, separator), aliases


def stored_fingerprints(checkpoint: Checkpoint) -> set[int]:
    names = (checkpoint._metadata().training or {}).get(FINGERPRINTS, ())
    return {int(checkpoint[name]) for name in names}


class _Overlay:
    """A checkpoint's source, with some tensors supplied from elsewhere and some made None."""

    def __init__(self, source: Any, supplied: Mapping[str, AnyTensor], dropped: set[str]) -> None:
        self._source, self._supplied, self._dropped = source, supplied, dropped
        self.entries = {name: x for name, x in source.entries.items() if name not in dropped}
        self.entries |= {name: (x.shape, x.dtype.name) for name, x in supplied.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def metadata(self) -> str | None:
        if (text := self._source.metadata()) is None:
            return None
        metadata = json.loads(text)
        metadata["static"] |= dict.fromkeys(self._dropped)
        if metadata.get("training"):
            names = metadata["training"].get(FINGERPRINTS, ())
            metadata["training"][FINGERPRINTS] = [n for n in names if n not in self._supplied]
            metadata["training"].pop(ALIASES, None)
        return json.dumps(metadata)

    def read(self, name: str, *arguments: Any) -> Any:
        if name in self._supplied:
            return self._supplied[name]
        return self._source.read(name, *arguments)


def _mark_missing_moments(tree: Any) -> Any:
    if isinstance(tree, PartialOptState):
        leaves, structure = flatten(tree)
        return unflatten(structure, [_NO_MOMENT if x is None else x for x in leaves])
    structure, children = split_node(tree)
    return unflatten(structure, map(_mark_missing_moments, children)) if structure else tree


def complete_frozen(checkpoint: Checkpoint, like: Any) -> tuple[Checkpoint, list[str]]:
    """Return a view of `checkpoint` to load into `like`, and the frozen weights that differ.

    A weight that was saved as a fingerprint is taken from `like`, where it must be the same. The
    moments that version 0.1.0 kept for frozen weights, and never read, are left out.
    """
    separator, training = checkpoint._source.separator, checkpoint._metadata().training or {}
    names = set(training.get(FINGERPRINTS, ()))
    like = _mark_missing_moments(map_entries(lambda entry: entry.value, like, separator))
    found = {name: entry.value for name, entry in collect_entries(like, separator).items()}
    arrays = {name: x for name, x in found.items() if name in names and isinstance(x, LEAF_TYPES)}
    supplied = {name: run(asarray(x)) for name, x in arrays.items()}
    differing = [n for n, x in supplied.items() if int(fingerprint(x)) != int(checkpoint[n])]
    aliases = training.get(ALIASES, {})
    supplied |= {name: checkpoint[source] for name, source in aliases.items() if name in found}
    dropped = {name for name, x in found.items() if x is _NO_MOMENT and name in checkpoint}
    if not supplied and not dropped:
        return checkpoint, []
    view = copy.copy(checkpoint)
    view._source = _Overlay(checkpoint._source, supplied, dropped)  # type: ignore[assignment]
    return view, differing


def describe_frozen_mismatch(checkpoint: Checkpoint, names: list[str]) -> str:
    listed = "".join(f"\n  {name}" for name in names)
    return (
        f"The checkpoint {checkpoint._path} was saved without its frozen weights, and these differ "
        f"from the ones that it was trained with:{listed}\n"
        "Pass a tree that has the original frozen weights."
    )
