"""Lists the available devices, and copies data to a device."""

from __future__ import annotations

from typing import Any, TypeVar, overload

from tfdsl.core.dtypes import D
from tfdsl.core.kinds import Kind, Value
from tfdsl.core.operands import data
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import flatten, unflatten
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import device_tensor, run
from tfdsl.runtime.sessions.engines import EagerEngine
from tfdsl.runtime.sessions.stores import Store, current_store

T = TypeVar("T")


def devices() -> list[str]:
    """The names of the devices that the current session can use.

    >>> "CPU:0" in td.devices()
    True
    """
    return current_store().devices()


@overload
def to_device(tree: Tensor[Kind, D], device: str, /) -> Tensor[Value, D]: ...
@overload
def to_device(tree: T, device: str, /) -> T: ...
def to_device(tree: Any, device: str, /) -> Any:
    """Run a tree, and return a copy whose tensors are on `device`, a device of this process.

    >>> td.to_device(td.ones(2), "CPU:0").device
    'CPU:0'
    """
    if not isinstance(device, str):
        raise TypeError(f'A device must be a string, such as "CPU:0" (got {device!r})')
    leaves, structure = flatten(run(tree))
    with Store(EagerEngine()).on_device(device):
        for i, x in enumerate(leaves):
            if isinstance(x, Tensor):
                leaves[i] = data(tensorflow().identity(device_tensor(x)), x._shape, x._dtype)
    return unflatten(structure, leaves)
