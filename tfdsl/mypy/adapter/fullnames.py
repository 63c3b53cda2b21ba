"""mypy's fullnames for tfdsl's objects, derived from the objects so that they survive a move."""

import inspect
import sys
from typing import Any

import tfdsl as td
from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.shapes.symbolic import Shaped


def fullname(definition: Any) -> str:
    """Return the name that mypy gives a function, a method, a class or a type alias.

    mypy uses the defining module, whereas `__module__` may be set to the exporting one.
    """
    if isinstance(definition, type):
        return f"{_defining_module(definition)}.{definition.__qualname__}"
    if inspect.isfunction(function := inspect.unwrap(definition)):
        return f"{function.__globals__['__name__']}.{function.__qualname__}"
    return f"{definition.__module__}.{definition.__name__}"


def _defining_module(cls: type) -> str:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tfdsl" and vars(module).get(cls.__name__) is cls:
            source = inspect.getsource(module)
            if any(f"\nclass {cls.__name__}{end}" in source for end in "([:"):
                return name
    raise LookupError(f"No module of tfdsl defines {cls!r}")


COMPILED = fullname(td.Compiled)
CONTROL_NODE = fullname(td.ControlNode)
DIMS_DECORATOR = fullname(td.dims)
DTYPE_BASE = fullname(td.DType)
DTYPES = {fullname(dtype): dtype for dtype in ALL_DTYPES}
KEY = fullname(td.random.Key)
LIST_OF = fullname(td.ListOf)
QUEUE = fullname(td.Queue)
RUN = fullname(td.run)
SESSION = fullname(td.Session)
SHAPED = fullname(Shaped)
SEQUENTIAL = fullname(td.nn.Sequential)
SIZE = fullname(td.Size)
STACKED = fullname(td.Stacked)
STATE = fullname(td.State)
TENSOR = fullname(td.Tensor)
