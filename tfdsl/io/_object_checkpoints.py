"""Matches the variables of a `tf.train.Checkpoint` to a tree, by walking its object graph."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from tfdsl.io._files import FormatError, message_class
from tfdsl.io._readers import Checkpoint

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_KERAS_CONFIG = ".ATTRIBUTES/OBJECT_CONFIG_JSON"
# `tf.train.Checkpoint.save` adds this by itself.
_SAVE_COUNTER = f"save_counter{_VALUE}"


class _Renamed:
    """A checkpoint's source under other names. `keys` maps those to the stored ones."""

    def __init__(self, source: Any, keys: Mapping[str, str]) -> None:
        self._source, self._keys = source, keys
        self.entries = {name: source.entries[key] for name, key in keys.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(self, name: str, *arguments: Any) -> Any:
        return self._source.read(self._keys[name], *arguments)


def read_objects(checkpoint: Checkpoint) -> Any:
    """The nodes of a checkpoint's object graph. The first is the root."""
    from google.protobuf import message

    content = checkpoint[OBJECT_GRAPH].numpy().item()
    try:
        return message_class("TrackableObjectGraph").FromString(content).nodes
    except (message.DecodeError, TypeError):
        raise FormatError(f"The object graph in {checkpoint._path} is corrupt") from None


def variable_key(node: Any) -> str | None:
    return next((x.checkpoint_key for x in node.attributes if x.name == "VARIABLE_VALUE"), None)


def _find_key(nodes: Any, path: str, start: int = 0) -> str | None:
    """The key of the variable at `path`. A step of it may itself contain a slash."""
    for child in nodes[start].children if start < len(nodes) else ():
        if path == child.local_name and child.node_id < len(nodes):
            return variable_key(nodes[child.node_id])
        rest = path.removeprefix(f"{child.local_name}/")
        if rest != path and (key := _find_key(nodes, rest, child.node_id)):
            return key
    return None


def match_objects(checkpoint: Checkpoint, names: Iterable[str]) -> Checkpoint:
    """A view of `checkpoint` in which each variable has the name that the tree gives it.

    A variable that several objects share is stored under one of its paths, but any may be used.
    """
    if OBJECT_GRAPH not in checkpoint:
        return checkpoint
    nodes, keys = read_objects(checkpoint), dict[str, str]()
    for name in names:
        # The second form covers an optimizer's slots, which are not children of any object.
        for key in (name, name + _VALUE, _find_key(nodes, name)):
            if key is not None and key in checkpoint:
                keys.setdefault(name, key)
    hidden = {*keys.values(), OBJECT_GRAPH, _SAVE_COUNTER}
    others = [key for key in checkpoint if key not in hidden and not key.endswith(_KERAS_CONFIG)]
    keys = {key.removesuffix(_VALUE): key for key in others} | keys
    view = copy.copy(checkpoint)
    view._source = _Renamed(checkpoint._source, keys)  # type: ignore[assignment]
    return view
