"""Lets TensorFlow load a Keras 2 SavedModel whose optimizer has slots, without Keras 2.

The loader asks the optimizer to make each slot, so it needs that class. We give it a copy of the
graph in which the slots are ordinary variables, and then assign their values.
"""

from pathlib import Path
from typing import Any

from tfdsl.io._files import message_class
from tfdsl.io._layouts import SAVED_MODEL
from tfdsl.io._object_checkpoints import read_objects, variable_key
from tfdsl.io._readers import open_checkpoint
from tfdsl.runtime.run import device_tensor


def detach_slots(snapshot: Path) -> dict[str, int]:
    """Make each slot an attribute of the root. Return the node of each such attribute."""
    from google.protobuf import message

    file, slots = snapshot / SAVED_MODEL, dict[str, int]()
    try:
        model = message_class("SavedModel").FromString(file.read_bytes())
    except (FileNotFoundError, message.DecodeError):
        # The graph is in text form, or the loader will say what is wrong with it.
        return slots
    for nodes in (graph.object_graph_def.nodes for graph in model.meta_graphs):
        for optimizer in (node for node in nodes if node.slot_variables):
            for number in (slot.slot_variable_node_id for slot in optimizer.slot_variables):
                slots[name := f"tfdsl_slot_{number}"] = number
                nodes[0].children.add(node_id=number, local_name=name)
            optimizer.ClearField("slot_variables")
            optimizer.user_object.identifier = "_generic_user_object"
    if slots:
        # The file is a link to the user's, which must not be written through.
        file.unlink()
        file.write_bytes(model.SerializeToString())
    return slots


def restore_slots(snapshot: Path, model: Any, slots: dict[str, int]) -> None:
    """A signature that trains may read them. Both graphs of objects number their nodes alike."""
    with open_checkpoint(snapshot / "variables" / "variables") as checkpoint:
        nodes = read_objects(checkpoint)
        for name, number in slots.items():
            getattr(model, name).assign(
                device_tensor(checkpoint[variable_key(nodes[number]) or name])
            )
